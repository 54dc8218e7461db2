"""Generates text, a verified token at a time."""

import hashlib
from collections.abc import Iterator
from typing import Any, Literal

from trinet.core.challenge import derived_seed
from trinet.core.errors import InputError
from trinet.engine.base import Engine
from trinet.inference.decoder import Logits
from trinet.inference.prompt import prompt_tokens
from trinet.inference.router import RoutedDecoder
from trinet.inference.sampler import Sampler
from trinet.inference.text_work import TextWork
from trinet.model.types import Model

DEFAULT_TOKENS = 64
PROMPT_BATCH, CHUNKED_PROMPT_BATCH = 256, 8
"""The positions of a prompt that go in one batch, which bounds the results or receipts that are held at once."""
SEED_PURPOSE = "sampling seed"


def template_sha256(template: str | None) -> str | None:
    return hashlib.sha256(template.encode(errors="replace")).hexdigest() if template else None


class Generation(TextWork):
    """Up to `max_tokens` tokens after a prompt. If an engine raises, `tokens` and `text` keep what was verified."""

    def __init__(
        self,
        model: Model,
        prompt: str,
        max_tokens: int = DEFAULT_TOKENS,
        *,
        temperature: float = 0,
        seed: int | None = None,
        chat: bool = True,
        challenge: bytes | None = None,
    ) -> None:
        super().__init__(model, challenge)
        if seed is None:
            seed = derived_seed(self.challenge, SEED_PURPOSE)
        self.sampler = Sampler(temperature, seed)
        self.prompt_tokens = prompt_tokens(model, prompt, chat)
        # The last new token is never fed back, so it takes no position.
        room = model.context - len(self.prompt_tokens) + 1
        if max_tokens not in range(1, room + 1):
            raise InputError(f"{max_tokens!r} tokens asked for; after this prompt the context holds 1 to {room:,}")
        self.prompt, self.max_tokens = prompt, int(max_tokens)
        self.chat_template_sha256 = template_sha256(model.chat_template if chat else None)
        self.tokens: list[int] = []
        """The new tokens, without the stop token."""
        self.ended_by: Literal["stop token", "length", "abstention"] | None = None
        self.left_envelope_at: int | None = None
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def stream(self, engine: Engine) -> Iterator[str]:
        """The text, in pieces. Each comes after every product behind it has been verified."""
        for piece in self.model.tokenizer.decode(self._choose_tokens(engine), self.prompt_tokens):
            self._pieces.append(piece)
            yield piece

    def choose(self, logits: Logits) -> int:
        """Take the next token from its logits. The auditor calls this too, with logits of its own."""
        self._logits_hash.update(logits.data)
        token = self.sampler.choose(logits, len(self.tokens))
        if token in self.model.stop_tokens:
            self.ended_by = "stop token"
        else:
            self.tokens.append(token)
            self.ended_by = "length" if len(self.tokens) == self.max_tokens else None
        return token

    def _choose_tokens(self, engine: Engine) -> Iterator[int]:
        routed, sequence = RoutedDecoder(self.model, self._start(engine)), list(self.prompt_tokens)
        size = PROMPT_BATCH if engine.sums_rows else CHUNKED_PROMPT_BATCH
        while self.ended_by is None:
            hidden = routed.advance(batch := sequence[routed.decoder.position :][:size])
            self.task.on_pass(batch)
            self.left_envelope_at = routed.left_at
            if routed.outside == "abstain":
                self.ended_by = "abstention"
                return
            if routed.outside and routed.left_at is not None:
                self.task.on_escalation(routed.left_at)
                routed.escalate()
            if routed.decoder.position < len(sequence):
                continue
            sequence.append(self.choose(routed.decoder.logits(hidden[-1:])[0]))
            if sequence[-1] not in self.model.stop_tokens:
                yield sequence[-1]

    def _claims(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "tokens": list(self.tokens),
            "ended_by": self.ended_by,
            "prompt_tokens": self.prompt_tokens,
            "max_tokens": self.max_tokens,
            "stop_tokens": list(self.model.stop_tokens),
            "temperature": self.sampler.temperature,
            "seed": self.sampler.seed,
            "chat_template_sha256": self.chat_template_sha256,
            **({"left_envelope_at": self.left_envelope_at} if self.model.router else {}),
        }
