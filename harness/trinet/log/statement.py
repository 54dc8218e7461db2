"""A signed statement of one text or score: all that an auditor needs to repeat it. docs/statements.md specifies it."""

import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict, replace

from trinet.core.hashing import json_sha256
from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import Record, to_data
from trinet.inference.generation import Generation
from trinet.inference.request import Prompt, TextRequest
from trinet.inference.scoring import Scoring
from trinet.inference.tables import tables
from trinet.log.records import Hash, Label, Seed, Word
from trinet.log.signing import PublicKey, SigningKey

SIGNED_PREFIX = b"trinet statement 1\n"
"""Keeps this signature from standing for anything else that the same key signs."""
LONGEST_NAME = 80
FINISH_REASONS = {"stop token": "stop", "stop string": "stop", "length": "length", "abstention": "content_filter"}
"""Each way that a text can end, as a server's reply names it."""


class Generated(Record, frozen=True, tag_field="work", tag="generate"):
    prompt: Prompt
    max_tokens: Word
    temperature: float
    top_k: Word
    top_p: float
    stop: tuple[str, ...]
    seed: Seed
    chat: bool
    date: datetime.date | None
    stop_tokens: list[Word]
    chat_template_sha256: Hash | None
    framing_sha256: Hash
    tokens: list[Word]
    text: str
    ended_by: Label

    @property
    def request(self) -> TextRequest:
        fields = {name: getattr(self, name) for name in TextRequest.__struct_fields__}
        return replace(TextRequest(**fields), seed=int(self.seed))


class Scored(Record, frozen=True, tag_field="work", tag="score"):
    text: str
    context: Word


class Statement(Record, frozen=True):
    format: Literal["trinet statement 1"]
    model: Label
    model_sha256: Hash
    weights_sha256: Hash
    planes: Word
    contract_sha256: Hash
    tables_sha256: Hash
    tokenizer_sha256: Hash
    start_token: Word | None
    challenge: Annotated[str, Meta(pattern=r"\A([0-9a-f]{2}){1,64}\Z")]
    claim: Generated | Scored
    logits_sha256: Hash
    challenged_sha256: Hash
    log_root: Hash | None
    signer: Hash
    signature: Annotated[str, Meta(pattern=r"\A[0-9a-f]{128}\Z")]

    @classmethod
    def of(cls, work: Generation | Scoring, key: SigningKey, log_root: str | None = None) -> "Statement":
        """Only work that is whole, and whose every product passed, gets one."""
        model = work.model
        if work.task.failure or not (work.ended_by if isinstance(work, Generation) else work.score):
            raise ValueError("this work has not been finished, or has failed a check")
        return cls(
            "trinet statement 1",
            model.name[:LONGEST_NAME].encode("ascii", "replace").decode(),
            model.sha256,
            model.weights_sha256,
            model.planes,
            CONTRACT.sha256,
            tables().sha256,
            model.tokenizer.sha256,
            model.start_token,
            work.challenge.hex(),
            generated(work) if isinstance(work, Generation) else Scored(work.text, work.context),
            work.logits_sha256,
            work.challenged_sha256,
            log_root,
            signer="",
            signature="",
        ).signed(key)

    def signed(self, key: SigningKey) -> "Statement":
        unsigned = replace(self, signer=str(key.public))
        return replace(unsigned, signature=key.sign(unsigned._message()).hex())

    def verifies(self) -> bool:
        return PublicKey(bytes.fromhex(self.signer)).verifies(bytes.fromhex(self.signature), self._message())

    def as_json(self) -> dict[str, Any]:
        return dict(to_data(self))

    def _message(self) -> bytes:
        """Of the data and not its layout, so that a client may save it in any way."""
        fields = {name: value for name, value in self.as_json().items() if name != "signature"}
        return SIGNED_PREFIX + json_sha256(fields).encode()


def generated(text: Generation) -> Generated:
    asked: dict[str, Any] = asdict(text.request) | {"seed": str(text.request.seed)}
    return Generated(
        **asked,
        stop_tokens=list(text.model.stop_tokens),
        chat_template_sha256=text.chat_template_sha256,
        framing_sha256=text.model.framing.sha256,
        tokens=list(text.tokens),
        text=text.text,
        ended_by=text.ended_by or "",
    )
