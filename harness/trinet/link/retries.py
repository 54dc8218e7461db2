"""How often a session may start again."""

from trinet.link.base import Link
from trinet.link.breaks import Break
from trinet.tally import HOLE


class Retries:
    """`limit` attempts in a row may bring nothing, and a node may lose its key as often between two results."""

    def __init__(self, limit: int, link: Link) -> None:
        self._limit, self._link = limit, link
        self._attempts = self._resets = 0
        self._stuck_since: float | None = None

    @property
    def any_left(self) -> bool:
        return self._attempts < self._limit

    @property
    def in_use(self) -> bool:
        return self._attempts > 0

    def spend(self, broken: Break, timeout: float) -> bool:
        """Whether to try again after this break."""
        now = self._link.now()
        self._stuck_since = now if self._stuck_since is None else self._stuck_since
        # A network loses datagrams as a matter of course, so there only a whole timeout without progress is a break.
        if self._link.datagrams and broken.failure.reason == HOLE and now - self._stuck_since < timeout:
            return True
        if not self.any_left:
            return False
        self._attempts, self._stuck_since = self._attempts + 1, None
        return True

    def spend_on_reset(self) -> bool:
        """A reset undoes a load, so loading must not earn this back, or a node that always resets would never end."""
        self._resets += 1
        return self._resets <= self._limit

    def earn_back(self, with_results: bool) -> None:
        self._attempts, self._stuck_since = 0, None
        if with_results:
            self._resets = 0
