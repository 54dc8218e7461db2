"""Decides how far a compiled model's low level may answer. The rule is in integers, so an auditor can apply it too."""

from collections.abc import Iterable

import numpy as np

from trinet.inference.decoder import Logits
from trinet.inference.fixed_point import Int64s
from trinet.model.types import Router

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


class Envelope:
    """Follows one sequence on the low level."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self.left_at: int | None = None
        """The first position that the low level may not answer."""
        self._gaps = np.empty(0, np.int64)

    def follow(self, rows: Iterable[Logits]) -> int | None:
        """Takes the logits of the next positions, and gives `left_at`."""
        self._gaps = np.append(self._gaps, [margins(logits) for logits in rows])
        if (inside := inside_envelope(self._gaps, self.router.margin, self.router.context)) < len(self._gaps):
            self.left_at = inside
        return self.left_at
