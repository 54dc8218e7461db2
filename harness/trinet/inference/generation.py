"""Generates text, a verified token at a time."""

import datetime
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec.structs import asdict, replace

from trinet.core.challenge import derived_seed
from trinet.core.errors import ContextError, InputError
from trinet.core.hashing import json_sha256
from trinet.core.schema import to_data
from trinet.core.trits import Int64s
from trinet.engine.base import Engine
from trinet.inference.decoder import Decoder, Logits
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
    """Up to `max_tokens` tokens after a prompt, or with None as many as the context holds.

    If an engine raises, `tokens` and `text` keep what was verified.
    """

    routed: RoutedDecoder
    """Its cache, once it has begun."""

    def __init__(
        self,
        model: Model,
        prompt: GivenPrompt,
        max_tokens: int | None = DEFAULT_TOKENS,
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
        asked = TextRequest(
            prompt, 1 if max_tokens is None else max_tokens, temperature, top_k, top_p, stops, seed, chat, date
        ).checked()
        self.sampler = Sampler(asked.temperature, int(seed), asked.top_k, asked.top_p)
        date = (asked.date or datetime.date.today()) if chat and reads_clock(model) else None
        self.request = replace(asked, date=date)
        """With its seed, and with a date if and only if the template reads the clock."""
        self.prompt_tokens = self._prompt_tokens()
        # The last new token is never fed back, so it takes no position.
        room = model.context - len(self.prompt_tokens) + 1
        if not 1 <= asked.max_tokens <= room:
            raise ContextError(f"{max_tokens:,} tokens asked for; after this prompt the context holds 1 to {room:,}")
        self.request = replace(self.request, max_tokens=room) if max_tokens is None else self.request
        self._hashes[1].update(json_sha256(to_data(self.request) | {"seed": str(seed)}).encode())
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
        self._commit(logits)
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

    def stream(self, engine: Engine, after: "Generation | None" = None) -> Iterator[str]:
        """The text, in pieces. Each comes after every product behind it has been verified.

        What this prompt shares with the text `after`, such as a chat's earlier turns, is not computed again.
        """
        self.begin(self._start(engine), getattr(after, "routed", None))
        while self.ended_by is None:
            yield from filter(None, advance_texts([self], batch_size(engine)))

    def begin(self, decoder: Decoder, earlier: RoutedDecoder | None = None, most: int | None = None) -> None:
        """Get ready for `advance_texts`, with at most `most` positions from an earlier sequence's cache."""
        self.routed = RoutedDecoder(self.model, decoder)
        # A log must hold every position.
        if earlier and earlier.model is self.model and not self.task.keeps_receipts:
            self.routed.take_over(earlier, self.prompt_tokens[:-1][:most])

    def unread(self, most: int) -> list[int]:
        """The next tokens for the pass."""
        start, prompt = len(self.routed.tokens), self.prompt_tokens
        return (prompt[start : start + most] + self.tokens[max(start - len(prompt), 0) :][:most])[:most]

    def after_pass(self, tokens: Sequence[int], hidden: Int64s) -> str:
        """Let the router judge these positions. Gives the text that was held back, if it abstains."""
        self.routed.note(tokens, hidden)
        self.task.on_pass(tokens)
        self.left_envelope_at = self.routed.left_at
        if self.routed.outside == "escalate" and self.left_envelope_at is not None:
            self.task.on_escalation(self.left_envelope_at)
            self.routed.escalate()
        return self.abstain() if self.routed.outside else ""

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


def batch_size(engine: Engine) -> int:
    return PROMPT_BATCH if engine.sums_rows else CHUNKED_PROMPT_BATCH


def advance_texts(texts: Sequence[Generation], size: int) -> list[str]:
    """One pass over the weights for texts that are on one level, and each one's new piece of text.

    Each gets a position, and the first prompts share `size` - 1 more.
    """
    decoder, batches = texts[0].routed.decoder, []
    for text in texts:
        batches.append(batch := text.unread(size))
        size -= len(batch) - 1
    states = decoder.advance_together(
        [(text.routed.decoder.cache, batch) for text, batch in zip(texts, batches, strict=True)]
    )
    pieces = [text.after_pass(batch, hidden) for text, batch, hidden in zip(texts, batches, states, strict=True)]
    if due := [at for at, text in enumerate(texts) if not (text.ended_by or text.unread(1))]:
        for at, logits in zip(due, decoder.logits(np.stack([states[at][-1] for at in due])), strict=True):
            pieces[at] = texts[at].step(logits).text
    return pieces
