"""Generates text, a verified token at a time."""

import datetime
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec.structs import asdict, replace

from trinet.core.challenge import derived_seed
from trinet.core.errors import InputError
from trinet.core.schema import to_data
from trinet.engine.base import Engine
from trinet.inference.decoder import Logits
from trinet.inference.prompt import prompt_tokens, reads_clock
from trinet.inference.request import DEFAULT_TOKENS, GivenPrompt, TextRequest, conversation
from trinet.inference.router import RoutedDecoder
from trinet.inference.sampler import Sampler
from trinet.inference.stop_strings import StopStrings
from trinet.inference.text_work import TextWork
from trinet.model.text.tokenizer import TextStream
from trinet.model.types import Model

PROMPT_BATCH, CHUNKED_PROMPT_BATCH = 256, 8
"""The positions of a prompt that go in one batch, which bounds the results or receipts that are held at once."""
SEED_PURPOSE = "sampling seed"


def template_sha256(template: str | None) -> str | None:
    return hashlib.sha256(template.encode(errors="replace")).hexdigest() if template else None


class Step(NamedTuple):
    token: int
    text: str
    """What is newly safe to show: whole characters, and no part of a stop string. It is often empty."""


class Generation(TextWork):
    """Up to `max_tokens` tokens after a prompt. If an engine raises, `tokens` and `text` keep what was verified."""

    def __init__(
        self,
        model: Model,
        prompt: GivenPrompt,
        max_tokens: int = DEFAULT_TOKENS,
        *,
        system: str | None = None,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        stop: str | Sequence[str] = (),
        seed: int | None = None,
        chat: bool = True,
        date: datetime.date | None = None,
        challenge: bytes | None = None,
    ) -> None:
        super().__init__(model, challenge)
        stops: Any = (stop,) if isinstance(stop, str) else stop
        seed = derived_seed(self.challenge, SEED_PURPOSE) if seed is None else seed
        prompt = conversation(prompt, system)
        asked = TextRequest(prompt, max_tokens, temperature, top_k, top_p, stops, seed, chat, date).checked()
        self.sampler = Sampler(asked.temperature, int(seed), asked.top_k, asked.top_p)
        date = (asked.date or datetime.date.today()) if chat and reads_clock(model) else None
        self.request = replace(asked, date=date)
        """With its seed, and with a date if and only if the template reads the clock."""
        self.prompt_tokens = self._prompt_tokens()
        # The last new token is never fed back, so it takes no position.
        room = model.context - len(self.prompt_tokens) + 1
        if not 1 <= asked.max_tokens <= room:
            raise InputError(f"{max_tokens:,} tokens asked for; after this prompt the context holds 1 to {room:,}")
        self.chat_template_sha256 = template_sha256(model.chat_template if chat and model.chats else None)
        self.tokens: list[int] = []
        """The new tokens, without the stop token, and with those that spell a stop string."""
        self.ended_by: Literal["stop token", "stop string", "length", "abstention"] | None = None
        self.left_envelope_at: int | None = None
        self._pieces: list[str] = []
        self._characters, self._stops = TextStream(model.tokenizer, self.prompt_tokens), StopStrings(asked.stop)

    @classmethod
    def of(cls, model: Model, request: TextRequest, **others: Any) -> Self:
        """`others` are the constructor's arguments that no request holds, such as `challenge`."""
        return cls(model, **asdict(request), **others)

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @property
    def sequence(self) -> list[int]:
        """The tokens that the pass must read. `step` takes the logits after the last of them."""
        return [*self.prompt_tokens, *self.tokens][: -1 if self.ended_by in ("length", "stop string") else None]

    def step(self, logits: Logits) -> Step:
        """Choose the next token from one row of logits, until `ended_by` is set. No engine is needed."""
        if self.ended_by:
            raise RuntimeError(f"this text has ended already, by its {self.ended_by}")
        if logits.shape != (self.model.shape.vocabulary,) or logits.dtype != np.int32:
            raise InputError(f"a row of logits is {self.model.shape.vocabulary:,} int32 values")
        self._logits_hash.update(np.ascontiguousarray(logits, "<i4").data)
        token = self.sampler.choose(logits, len(self.tokens))
        if token in self.model.stop_tokens:
            self.ended_by = "stop token"
            return Step(token, self._release(""))
        self.tokens.append(token)
        self.ended_by = "length" if len(self.tokens) == self.request.max_tokens else None
        text = self._release(self._characters.add(token))
        self.ended_by = "stop string" if self._stops.found else self.ended_by
        return Step(token, text)

    def abstain(self) -> str:
        """End the text where its router gives up. Gives the text that was held back."""
        self.ended_by = "abstention"
        return self._release("")

    def stream(self, engine: Engine) -> Iterator[str]:
        """The text, in pieces. Each comes after every product behind it has been verified."""
        routed, sequence = RoutedDecoder(self.model, self._start(engine)), self.sequence
        size = PROMPT_BATCH if engine.sums_rows else CHUNKED_PROMPT_BATCH
        while self.ended_by is None:
            hidden, piece = routed.advance(batch := sequence[routed.decoder.position :][:size]), ""
            self.task.on_pass(batch)
            self.left_envelope_at = routed.left_at
            if routed.outside == "abstain":
                piece = self.abstain()
            elif routed.outside and routed.left_at is not None:
                self.task.on_escalation(routed.left_at)
                routed.escalate()
            elif routed.decoder.position == len(sequence):
                token, piece = self.step(routed.decoder.logits(hidden[-1:])[0])
                sequence.append(token)
            if piece:
                yield piece

    def _prompt_tokens(self) -> list[int]:
        return prompt_tokens(self.model, self.request.prompt, self.request.chat, self.request.date)

    def _release(self, piece: str) -> str:
        last = self.ended_by is not None
        self._pieces.append(self._stops.add(piece + self._characters.finish() if last else piece, last))
        return self._pieces[-1]

    def _claims(self) -> dict[str, Any]:
        asked = {name: value for name, value in asdict(self.request).items() if name not in ("prompt", "chat")}
        return {
            "text": self.text,
            "tokens": list(self.tokens),
            "ended_by": self.ended_by,
            "prompt_tokens": self.prompt_tokens,
            **to_data(asked | {"stop": list(self.request.stop)}),
            "stop_tokens": list(self.model.stop_tokens),
            "chat_template_sha256": self.chat_template_sha256,
            **({"left_envelope_at": self.left_envelope_at} if self.model.router else {}),
        }
