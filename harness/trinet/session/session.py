"""A conversation with one node: which answers are credited, and what happens when one fails."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from trinet.core.errors import CheckError
from trinet.core.task import HOLE, Failure, Tally
from trinet.link.base import Link, LinkLostError
from trinet.session.breaks import Break, Retries, diagnose, failure_of, signed_wrong_after
from trinet.session.conditions import Flaw, Judgement, judge
from trinet.session.evidence import LinkWitness
from trinet.session.greeting import WHERE, greet
from trinet.session.groups import RequestGroup
from trinet.session.identity import Identity
from trinet.session.setkey import set_key
from trinet.session.v1_groups import Nonces, Probes
from trinet.session.window import Limits, Window
from trinet.wire.common import Op

DEFAULT_TIMEOUT = 3.0
SLOW_NODE_FACTOR = 100
MAX_UNSIGNED_REJECTIONS = 1000
WITNESSED_REJECTIONS = 100
STATE_CHANGED = "the tag does not verify: another host has written to the node since the greeting, or a bit was changed"


@dataclass(frozen=True)
class Policy:
    limits: Limits
    timeout: float | None = None
    """Seconds of silence that count as a break. By default 3, or more for a node that was slow to greet."""
    retries: int = 0
    """Attempts in a row that may bring no progress."""
    setkey: bool = False
    ask_version: bool = False
    ask_dot6: bool = False


class Session:
    def __init__(self, link: Link, keys: Mapping[int, bytes], policy: Policy) -> None:
        self.link, self.policy = link, policy
        self.tally, self.nonces = Tally(), Nonces()
        self._retries = Retries(policy.retries, link)
        self.identity = Identity(link.name, keys, self._retries)
        self.dropped: str | None = None
        """Why a fleet stopped using this node."""
        self.witness = LinkWitness()
        self._timeout = policy.timeout or DEFAULT_TIMEOUT
        self._window: Window | None = None
        self._unfinished: Window | None = None
        """The window in use, or that of the last break until no more of its answers can come."""
        self._port_lost = self._just_greeted = False

    def open(self) -> None:
        """Greet the node, unless that has been done since the last break."""
        while self._window is None:
            self.link.raise_if_cancelled()
            reopened = self._port_lost
            try:
                if self._port_lost:
                    self.link.reopen()
                    self._port_lost = False
                self._window = self._greet()
            except LinkLostError as error:
                self._spend_retry(Break(Failure(HOLE, WHERE, str(error)), port_lost=True))
            except Break as broken:
                # Some bridges fall silent until they are opened again, so no retry fails without trying that.
                if broken.port_lost and self._retries.in_use and not reopened:
                    self._port_lost = True
                else:
                    self._spend_retry(broken)

    def greet_again(self) -> None:
        """Trust nothing about the line or the node's state at the next use."""
        self._window = None

    def give_up(self, failure: Failure) -> NoReturn:
        self._reject(failure.reason, lambda: failure)
        raise Break(failure).error()

    def carry(self, plan: Callable[[], Iterable[RequestGroup | None]]) -> Iterator[Judgement]:
        """Exchange the plan's groups, yielding each once it is settled. A retry asks `plan` for what is left."""
        try:
            yield from self._carry(plan)
        except (Exception, KeyboardInterrupt):
            # Whatever ended the work, a wrong answer that had already come is not lost with it.
            if not self.tally.failed:
                self._caught_lying()
            raise

    def _carry(self, plan: Callable[[], Iterable[RequestGroup | None]]) -> Iterator[Judgement]:
        while True:
            self.open()
            # Unless this ends cleanly, answers may still be on their way, and the next use must greet again.
            window = self._unfinished = self._window
            self._window = None
            assert window and self.identity.signer
            for group in window.exchange(plan()):
                judgement = judge(group, bytes(window.received), self.identity.signer)
                broken = self._settle(window, judgement)
                yield judgement
                if broken:
                    self._spend_retry(broken)
                    break
            else:
                self._window, self._unfinished = window, None
                return

    def _settle(self, window: Window, judgement: Judgement) -> Break | None:
        group, flaws = judgement.group, judgement.flaws
        settled, broken = len(group), None
        follows_greeting, self._just_greeted = self._just_greeted, False
        if flaws.any():
            if follows_greeting and group.signs_state and flaws[0] == Flaw.TAG:
                # Only until the node admits our first nonce can another host's writes go unnoticed.
                settled, broken = 0, Break(Failure(HOLE, group.where(0), STATE_CHANGED))
            elif (damaged := np.flatnonzero(judgement.damaged)).size:
                window.drain()
                if not self._goes_on_past_damage(window, judgement):
                    settled = int(damaged[0])
                    broken = diagnose(window, judgement, settled)
            rejected = np.flatnonzero(flaws[:settled]).tolist()
            for index in rejected:
                self._reject(judgement.reason(index), partial(failure_of, judgement, index))
            if rejected and not group.is_work:
                window.settled = settled
                raise Break(failure_of(judgement, rejected[0])).error()
        window.settled = settled
        accepted = flaws[:settled] == 0
        group.credit(judgement.answers, accepted)
        self.tally.accept(int(accepted.sum()), group.is_work)
        if settled and group.is_progress:
            self._retries.earn_back(with_results=group.is_work)
        return broken

    def _caught_lying(self) -> bool:
        """Look through what came behind the last break, however late. A signed wrong answer is never retried."""
        if not (self._unfinished and self.identity.signer):
            return False
        failures = list(signed_wrong_after(self._unfinished, self.link.leftovers(), self.identity.signer))
        for failure in failures:
            self._reject(failure.reason, partial(replace, failure))
            self._unfinished = None
        return bool(failures)

    def _goes_on_past_damage(self, window: Window, judgement: Judgement) -> bool:
        """Without retries the session is an instrument: it counts each bad answer for as long as it can read on."""
        return (
            self.policy.retries == 0
            and judgement.group.is_work
            and not (judgement.flaws & Flaw.FRAME).any()
            and window.in_step()
            and self.tally.rejected.total() < MAX_UNSIGNED_REJECTIONS
        )

    def _spend_retry(self, broken: Break) -> None:
        self._port_lost |= broken.port_lost
        if self._caught_lying() or broken.final or not self._retries.spend(broken, self._timeout):
            self.give_up(broken.failure)
        self.tally.retries += 1
        self.witness.troubled(self.identity.node_id, broken.failure, "retried")

    def _reject(self, reason: str, describe: Callable[[], Failure]) -> None:
        self.tally.reject(reason, describe)
        if self.tally.rejected[reason] <= WITNESSED_REJECTIONS:
            self.witness.troubled(self.identity.node_id, describe(), "lost" if reason == HOLE else "rejected")

    def _new_window(self) -> Window:
        limits = self.policy.limits
        if info := self.identity.info:
            limits = limits._replace(request_bytes=min(limits.request_bytes, info.request_buffer))
        return Window(self.link, self.tally, limits, self._timeout)

    def _greet(self, may_set_key: bool = True) -> Window:
        identity, started = self.identity, self.link.now()
        known, late = identity.signer is not None, self._unfinished.received if self._unfinished else bytearray()
        op = Op.INFO if self.policy.ask_version else Op.MAC32
        question, raw = greet(self.link, self.tally, self.nonces, op, self._timeout, known, late)
        if self._caught_lying():
            raise CheckError("the node signed a wrong answer, which came late, behind a break")
        self._unfinished = None
        if self.policy.timeout is None and not known:
            # A greeting that took longer than a timeout was waiting for the flush, and not for a slow node.
            took = (self.link.now() - started) % self._timeout
            self._timeout = max(DEFAULT_TIMEOUT, SLOW_NODE_FACTOR * took)
        if not identity.prove(question, raw):
            if not (self.policy.setkey and may_set_key and (not known or self._retries.spend_on_reset())):
                raise identity.lacks_key("" if self.policy.setkey else "; --setkey sets one, over the UART")
            set_key(identity.due_signer(), self.nonces, self._new_window)
            return self._greet(may_set_key=False)
        if not known:
            self.witness.joined(identity.due_signer().node_id, self.link.name, self.link.answerer)
        if self.policy.ask_dot6 and identity.info is None and identity.has_dot6 is None:
            question, raw = greet(self.link, self.tally, self.nonces, Op.DOT6, self._timeout)
            # A true DOT6 signs memory that we have not written yet, so only its shape counts.
            if isinstance(question, Probes) and not identity.prove(question, raw):
                raise identity.lacks_key("")
            identity.has_dot6 = not isinstance(question, Probes)
        window, self._just_greeted = self._new_window(), True
        window.received += raw[question.answer_ends[0] :]
        return window
