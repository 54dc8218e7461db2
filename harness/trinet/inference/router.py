"""Decides how far a compiled model's low level may answer. The rule is in integers, so an auditor can apply it too."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq

import numpy as np

from trinet.core.trits import Int64s
from trinet.inference.decoder import Decoder, Logits
from trinet.model.network import Outside
from trinet.model.types import Model

WINDOW = 8


def margins(logits: Logits) -> Int64s:
    """The gap between the two best logits at each position."""
    rest, best = logits.copy(), logits.argmax(-1)[..., None]
    np.put_along_axis(rest, best, logits.min(), -1)
    return np.asarray(logits.max(-1).astype(np.int64) - rest.max(-1))


def recent_margins(gaps: Int64s) -> Int64s:
    """From position 1 on, the mean of the last few margins, rounded down. Position 0 has read no text."""
    totals = gaps[1:].cumsum()
    totals[WINDOW:] -= totals[:-WINDOW].copy()
    return np.asarray(totals // np.arange(1, len(gaps)).clip(max=WINDOW))


def inside_envelope(gaps: Int64s, margin: int, context: int) -> int:
    """How many positions of a sequence the low level answers, given its margin at each."""
    low = np.flatnonzero(recent_margins(gaps) < margin)
    return min(int(low[0]) + 1 if len(low) else len(gaps), context)


class RoutedDecoder:
    """One sequence through a model. With a router, the low level answers while it is inside the envelope."""

    def __init__(self, model: Model, decoder: Decoder) -> None:
        self.model, self._router = model, model.router
        self.decoder = decoder.fresh(model.router.network if model.router else model.network)
        self.tokens: list[int] = []
        """Those that the present level has read."""
        self.left_at: int | None = None
        """The first position that the low level may not answer."""
        self._gaps = np.empty(0, np.int64)

    @property
    def outside(self) -> Outside | None:
        """What is due, if the sequence has left the envelope and is still on the low level."""
        return self._router.outside if self._router and self.left_at is not None else None

    def advance(self, tokens: Sequence[int]) -> Int64s:
        self.note(tokens, hidden := self.decoder.advance(tokens))
        return hidden

    def note(self, tokens: Sequence[int], hidden: Int64s) -> None:
        """These have gone through the decoder's cache."""
        if router := self._router:
            self._gaps = np.append(self._gaps, [margins(logits) for logits in self.decoder.logit_rows(hidden)])
            if (inside := inside_envelope(self._gaps, router.margin, router.context)) < len(self._gaps):
                self.left_at = inside
        self.tokens += tokens

    def escalate(self) -> None:
        """The top level cannot use the low level's keys and values, so it starts from the first token."""
        self.decoder, self._router, self.tokens = self.decoder.fresh(self.model.network), None, []

    def read_whole(self, tokens: Sequence[int]) -> Int64s:
        """Each position's state on the level that answers it. They end early if the router abstains."""
        hidden = self.advance(tokens)
        if self.outside == "escalate":
            self.escalate()
            hidden[self.left_at :] = self.advance(tokens)[self.left_at :]
        return hidden[: self.left_at] if self.outside else hidden

    def read_again(self, position: int) -> None:
        """After a pass that raised: forget whatever it left, and any positions from this one on."""
        del self.tokens[position:]
        self.decoder.cache.length, self._gaps = len(self.tokens), self._gaps[: len(self.tokens)]

    def take_over(self, earlier: "RoutedDecoder", tokens: Sequence[int]) -> None:
        """Start with the cache of another sequence of this model, as far as that read `tokens`. It is then spent."""
        count = sum(takewhile(bool, map(eq, earlier.tokens, tokens)))
        if earlier.left_at is not None and (earlier.outside or count <= earlier.left_at):
            return
        self._router, self.left_at, self._gaps = earlier._router, earlier.left_at, earlier._gaps[:count]
        self.decoder.network, self.decoder.cache = earlier.decoder.network, earlier.decoder.cache
        self.tokens, earlier.tokens, self.decoder.cache.length = list(tokens[:count]), [], count
        earlier.decoder = earlier.decoder.fresh()
