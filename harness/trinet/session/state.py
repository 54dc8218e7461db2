"""What a session decides: which answers are credited, and what happens when one fails. It does no I/O."""

from collections.abc import Mapping
from functools import partial
from typing import NoReturn

import numpy as np

from trinet.core.tally import HOLE, Failure
from trinet.core.task import Peer, Task
from trinet.session.breaks import Break, Retries, diagnose, failure_of, signed_wrong_after
from trinet.session.conditions import Flaw, Judgement
from trinet.session.identity import Identity
from trinet.session.window import Window

MAX_UNSIGNED_REJECTIONS = 1000
STATE_CHANGED = "the tag does not verify: another host has written to the node since the greeting, or a bit was changed"


class SessionState:
    def __init__(self, peer: Peer, keys: Mapping[int, bytes], retries: Retries) -> None:
        self.peer, self.retries, self.identity = peer, retries, Identity(peer, keys, retries)
        self.task = Task()
        """The one that is being served."""
        self.unfinished: Window | None = None
        """The window in use, or that of the last break until no more of its answers can come."""
        self.just_greeted = False

    def settle(self, window: Window, judgement: Judgement) -> Break | None:
        """Credit or reject a group's answers, as far as a break. If any is damaged, drain the window first."""
        group, flaws = judgement.group, judgement.flaws
        settled, broken = len(group), None
        follows_greeting, self.just_greeted = self.just_greeted, False
        if follows_greeting and group.signs_state and flaws[0] == Flaw.TAG.value:
            # Another host may have written between our greeting and our first request, so the node is not blamed.
            settled, broken = 0, Break(Failure(HOLE, group.where(0), STATE_CHANGED))
        elif judgement.any_damaged and not self._goes_on_past_damage(window, judgement):
            settled = int(judgement.damaged.argmax())
            broken = diagnose(window, judgement, settled)
        rejected = np.flatnonzero(flaws[:settled]).tolist()
        for index in rejected:
            self.task.reject(self.peer, judgement.reason(index), partial(failure_of, judgement, index))
        window.settled = settled
        if rejected and not group.is_work:
            raise Break(failure_of(judgement, rejected[0])).error()
        group.credit(judgement.answers, flaws[:settled] == 0)
        tally = self.task.tally_of(self.peer)
        tally.accept(settled - len(rejected) - group.spares, group.is_work)
        tally.accept(group.spares, is_work=False)
        if settled and group.is_progress:
            self.retries.earn_back(with_results=group.is_work)
        return broken

    def reject_late_lies(self, leftovers: bytes) -> bool:
        """Look behind the last break, however late. A signed wrong answer to an open request is never retried."""
        if not (self.unfinished and self.identity.signer):
            return False
        failures = list(signed_wrong_after(self.unfinished, leftovers, self.identity.signer))
        for failure in failures:
            self._reject(failure)
            self.unfinished = None
        return bool(failures)

    def retry(self, broken: Break, leftovers: bytes, now: float, timeout: float) -> None:
        """Spend a retry on this break, or raise its error."""
        if self.reject_late_lies(leftovers) or broken.final or not self.retries.spend(broken, now, timeout):
            self.give_up(broken.failure)
        self.task.tally_of(self.peer).retries += 1
        self.task.on_trouble(self.peer.node_id, broken.failure, "retried")

    def give_up(self, failure: Failure) -> NoReturn:
        self._reject(failure)
        raise Break(failure).error()

    def _reject(self, failure: Failure) -> None:
        self.task.reject(self.peer, failure.reason, lambda: failure)

    def _goes_on_past_damage(self, window: Window, judgement: Judgement) -> bool:
        """With no retries, count bad answers and go on, for as long as the stream stays in step."""
        return (
            self.retries.limit == 0
            and judgement.group.is_work
            and not (judgement.flaws & Flaw.FRAME.value).any()
            and window.in_step()
            and self.task.tally_of(self.peer).rejected.total() < MAX_UNSIGNED_REJECTIONS
        )
