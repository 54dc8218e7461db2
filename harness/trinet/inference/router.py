"""Runs a compiled model's low level until its margins fall, and from there its top level, or nothing."""

from collections.abc import Sequence

import numpy as np

from trinet.engine.base import Engine
from trinet.engine.matmul import Matmul
from trinet.errors import CheckError
from trinet.inference.decoder import Decoder, Logits
from trinet.inference.fixed_point import Int64s
from trinet.model.types import Network, Router

WINDOW = 8


class AbstainedError(CheckError):
    """The sequence left the router's envelope, and the contract allows no answer there."""


def margins(logits: Logits) -> Int64s:
    """The gap between the two best logits at each position."""
    rest, best = logits.copy(), logits.argmax(-1)[..., None]
    np.put_along_axis(rest, best, logits.min(), -1)
    return np.asarray(logits.max(-1).astype(np.int64) - rest.max(-1))


def recent_margins(gaps: Int64s) -> Int64s:
    """From position 1 on, the mean of the last few margins, rounded down. Position 0 has read no text."""
    totals = gaps[1:].cumsum()
    totals[WINDOW:] -= totals[:-WINDOW].copy()
    return totals // np.arange(1, len(gaps)).clip(max=WINDOW)


def inside_envelope(gaps: Int64s, margin: int, context: int) -> int:
    """How many positions of a sequence the low level answers, given its margin at each."""
    low = np.flatnonzero(recent_margins(gaps) < margin)
    return min(int(low[0]) + 1 if len(low) else len(gaps), context)


class RoutedDecoder(Decoder):
    """Escalating starts the top level on the whole sequence, since it cannot use the low level's keys and values."""

    escalated_at: int | None

    def __init__(self, network: Network, router: Router, engine: Engine, matmul: Matmul) -> None:
        self._router, self._low = router, Decoder(router.network, engine, matmul)
        super().__init__(network, engine, matmul)
        self._low._head = self._head

    def advance(self, tokens: Sequence[int]) -> Int64s:
        if self.escalated_at is not None:
            return super().advance(tokens)
        start, hidden = self._low.position, self._low.advance(tokens)
        self._tokens += tokens
        self._gaps = np.append(self._gaps, [margins(logits) for logits in self.logit_rows(hidden)])
        inside = inside_envelope(self._gaps, self._router.margin, self._router.context)
        if inside < len(self._tokens):
            if self._router.outside == "abstain":
                raise AbstainedError(f"the router abstains: position {inside:,} is outside its envelope")
            self.escalated_at = inside
            hidden[inside - start :] = super().advance(self._tokens)[inside:]
        return hidden

    def _start_sequence(self) -> None:
        super()._start_sequence()
        self._low = self._low.fresh()
        self._tokens: list[int] = []
        self._gaps = np.empty(0, np.int64)
        self.escalated_at = None
