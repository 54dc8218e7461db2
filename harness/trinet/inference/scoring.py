"""Measures how well a model predicts a text."""

import hashlib
import math
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.engine.base import Engine
from trinet.inference.decoder import Logits
from trinet.inference.router import RoutedDecoder
from trinet.inference.text_work import TextWork
from trinet.model.types import Model

DEFAULT_CONTEXT = 256
LONGEST_TEXT = 1 << 22


class Score(NamedTuple):
    bits_per_byte: float
    perplexity: float


class Scoring(TextWork):
    """A text cut into pieces of `context` tokens, each scored on its own after the start token.

    If the model takes none, each piece follows the token before it, and the text's first token is not scored.
    """

    def __init__(
        self,
        model: Model,
        text: str,
        context: int | None = None,
        *,
        challenge: bytes | None = None,
    ) -> None:
        super().__init__(model, challenge)
        model.shape.require_tokens("start token", model.start_token)
        if context is None:
            context = min(DEFAULT_CONTEXT, model.context)
        if context not in range(1, model.context + 1):
            raise InputError(f"the context is {context!r}, and this model takes 1 to {model.context:,}")
        if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
            raise InputError("the text to score must be a str that UTF-8 can hold")
        if len(text) > LONGEST_TEXT:
            raise InputError(f"the text is longer than the limit of {LONGEST_TEXT:,} characters")
        self.context = int(context)
        self.text, self._bytes = text, text.encode()
        whole, unscored = model.tokenizer.encode(text), int(model.start_token is None)
        self.tokens = whole[unscored:]
        """Those that are scored."""
        skipped = sum(len(model.tokenizer.piece(token, token)) for token in whole[:unscored])
        self._scored_bytes = max(len(self._bytes) - skipped, 1)
        if not self.tokens:
            raise InputError("there is no text to score")
        self.read = [
            [whole[at] if model.start_token is None else model.start_token, *self.tokens[at : at + self.context][:-1]]
            for at in range(0, len(self.tokens), self.context)
        ]
        """What the model reads for each piece."""
        self.scored = 0
        self.score: Score | None = None

    def run(self, engine: Engine, progress: Callable[[int, int], None] = lambda done, total: None) -> Score:
        """`progress` is told, after each piece, how many tokens have been scored and how many there are."""
        decoder, nats = self._start(engine), 0.0
        pieces = [self.tokens[start : start + self.context] for start in range(0, len(self.tokens), self.context)]

        for piece, inputs in zip(pieces, self.read, strict=True):
            if len(hidden := RoutedDecoder(self.model, decoder).read_whole(inputs)) < len(inputs):
                raise InputError("the router abstains on part of this text; score one level, with --level N")
            for token, logits in zip(piece, decoder.logit_rows(hidden), strict=True):
                self._commit(logits)
                nats += surprise(logits, token)
            self.scored += len(piece)
            progress(self.scored, len(self.tokens))
        perplexity = math.exp(min(nats / self.scored, math.log(sys.float_info.max)))
        self.score = Score(nats / math.log(2) / self._scored_bytes, perplexity)
        return self.score

    def _claims(self) -> dict[str, Any]:
        return {
            "tokens": self.scored,
            "bytes": len(self._bytes),
            "context": self.context,
            "start_token": self.model.start_token,
            "text_sha256": hashlib.sha256(self._bytes).hexdigest(),
        }


def surprise(logits: Logits, token: int) -> float:
    """Minus the natural log of the token's probability. It is a float, since it only reports on the logits."""
    best, unit = int(logits.max()), 2.0**-CONTRACT.logit_fraction_bits
    # Smaller shares would be subnormal, which is slow. The floor also keeps the subtraction within 32 bits.
    gaps = (np.maximum(logits, max(best - int(60 / unit), -(2**31))) - best).astype(np.float32)
    gaps *= unit
    return math.log(np.exp(gaps, out=gaps).sum()) + (best - int(logits[token])) * unit
