"""Decides how far a compiled model's low level may answer. The rule is in integers, so an auditor can apply it too."""

from collections.abc import Sequence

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
        self._top, self._router = model.network, model.router
        self.decoder = decoder.fresh(model.router.network if model.router else model.network)
        self.left_at: int | None = None
        """The first position that the low level may not answer."""
        self._gaps = np.empty(0, np.int64)

    @property
    def outside(self) -> Outside | None:
        """What is due, if the sequence has left the envelope and is still on the low level."""
        return self._router.outside if self._router and self.left_at is not None else None

    def advance(self, tokens: Sequence[int]) -> Int64s:
        hidden = self.decoder.advance(tokens)
        if router := self._router:
            self._gaps = np.append(self._gaps, [margins(logits) for logits in self.decoder.logit_rows(hidden)])
            if (inside := inside_envelope(self._gaps, router.margin, router.context)) < len(self._gaps):
                self.left_at = inside
        return hidden

    def escalate(self) -> None:
        """The top level cannot use the low level's keys and values, so it starts from the first token."""
        self.decoder, self._router = self.decoder.fresh(self._top), None
