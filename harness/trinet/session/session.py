"""A conversation with one node. It joins the channel, which does the I/O, to the state, which decides."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass

from trinet.core.errors import CheckError
from trinet.core.tally import HOLE, Failure
from trinet.core.task import Peer, Task
from trinet.link.base import DEFAULT_WINDOW, Link, LinkLostError
from trinet.session.breaks import GREETING, Break, Retries
from trinet.session.channel import DEFAULT_TIMEOUT, Channel
from trinet.session.conditions import Judgement, judge
from trinet.session.greeting import greet, set_key
from trinet.session.groups import RequestGroup
from trinet.session.state import SessionState
from trinet.session.v1_groups import Nonces, Probes
from trinet.session.window import Window
from trinet.wire.common import Op

SLOW_NODE_FACTOR = 100


@dataclass(frozen=True)
class Policy:
    window: int = DEFAULT_WINDOW
    rtscts: bool = False
    timeout: float | None = None
    """Seconds of silence that count as a break. By default 3, or more for a node that was slow to greet."""
    retries: int = 0
    """Attempts in a row that may bring no progress."""
    setkey: bool = False
    ask_version: bool = False
    ask_dot6: bool = False


class Session:
    def __init__(self, link: Link, keys: Mapping[int, bytes], policy: Policy) -> None:
        self.link, self.policy, self.limits = link, policy, link.limits(policy.window, policy.rtscts)
        self.peer, self.nonces = Peer(link.name, link.answerer), Nonces()
        self.state = SessionState(self.peer, keys, Retries(policy.retries, link.datagrams))
        self.identity, self._channel = self.state.identity, Channel(link, policy.timeout)
        self._window: Window | None = None
        self._port_lost = False

    def serve(self, task: Task) -> None:
        """What happens from now on is counted for this task."""
        self.state.task, self._channel.tally = task, task.tally_of(self.peer)

    def open(self) -> Window:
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
                self._retry(Break(Failure(HOLE, GREETING, str(error)), port_lost=True))
            except Break as broken:
                # Some bridges fall silent until they are opened again, so no retry fails without trying that.
                if broken.port_lost and self.state.retries.in_use and not reopened:
                    self._port_lost = True
                else:
                    self._retry(broken)
        return self._window

    def greet_again(self) -> None:
        """Trust nothing about the line or the node's state at the next use."""
        self._window = None

    def exchange(self, plan: Callable[[], Iterable[RequestGroup | None]]) -> Iterator[Judgement]:
        """Send the plan's groups, yielding each once it is settled. A retry asks `plan` for what is left."""
        try:
            while broken := (yield from self._until_a_break(plan)):
                self._retry(broken)
        except (Exception, KeyboardInterrupt):
            # Whatever ended the work, a wrong answer that had already come is not lost with it.
            if not self.state.task.tally_of(self.peer).rejected["result"]:
                self.state.reject_late_lies(self.link.leftovers())
            raise

    def _until_a_break(
        self, plan: Callable[[], Iterable[RequestGroup | None]]
    ) -> Generator[Judgement, None, Break | None]:
        # Unless this ends cleanly, answers may still be on their way, and the next use must greet again.
        window = self.state.unfinished = self.open()
        self._window, signer = None, self.identity.due_signer()
        for group in self._channel.exchange(window, plan()):
            judgement = judge(group, bytes(window.received), signer)
            if judgement.any_damaged:
                self._channel.drain(window)
            broken = self.state.settle(window, judgement)
            yield judgement
            if broken:
                return broken
        self._window, self.state.unfinished = window, None
        return None

    def _retry(self, broken: Break) -> None:
        self._port_lost |= broken.port_lost
        self.state.retry(broken, self.link.leftovers(), self.link.now(), self._channel.timeout)

    def _greet(self, may_set_key: bool = True) -> Window:
        state, identity, channel, policy = self.state, self.identity, self._channel, self.policy
        started = self.link.now()
        known, late = identity.signer is not None, state.unfinished.received if state.unfinished else None
        question, raw = greet(channel, self.nonces, Op.INFO if policy.ask_version else Op.MAC32, known, late)
        if state.reject_late_lies(self.link.leftovers()):
            raise CheckError("the node signed a wrong answer, which came late, behind a break")
        state.unfinished = None
        if policy.timeout is None and not known:
            # Whole timeouts in a greeting were spent flushing the line, so only the remainder shows the node's speed.
            channel.timeout = max(DEFAULT_TIMEOUT, SLOW_NODE_FACTOR * ((self.link.now() - started) % channel.timeout))
        if not identity.prove(question, raw):
            if not (policy.setkey and may_set_key and (not known or state.retries.spend_on_reset())):
                raise identity.lacks_key("" if policy.setkey else "; --setkey sets one, over the UART")
            set_key(channel, self.limits, self.nonces, identity.due_signer())
            return self._greet(may_set_key=False)
        if policy.ask_dot6 and identity.info is None and identity.has_dot6 is None:
            question, raw = greet(channel, self.nonces, Op.DOT6)
            # A true DOT6 signs memory that we have not written yet, so only its shape counts.
            if isinstance(question, Probes) and not identity.prove(question, raw):
                raise identity.lacks_key("")
            identity.has_dot6 = not isinstance(question, Probes)
        room = min(self.limits.request_bytes, identity.info.request_buffer if identity.info else math.inf)
        window = Window(self.limits._replace(request_bytes=int(room)), channel.position)
        window.received += raw[question.answer_ends[0] :]
        state.just_greeted = True
        return window
