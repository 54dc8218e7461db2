"""Measures a line with probes. It judges no node, so it needs no key, and it may overfill the bridge on purpose."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trinet.link.base import Link
from trinet.session.breaks import Break
from trinet.session.channel import Channel
from trinet.session.conditions import Flaw, Signer, judge
from trinet.session.greeting import greet
from trinet.session.v1_groups import Nonces, Probes
from trinet.session.window import Window
from trinet.wire.common import ZERO_KEY, Op, Status

GROUP = 256
LATENCY_PROBES = 16


@dataclass
class Measurement:
    window: int
    answered: int = 0
    holes: int = 0
    damaged: int = 0
    jobs_a_second: float = 0
    latency_ms: float | None = None
    """The mean round trip of a lone request."""
    longest_pause_ms: float = 0
    """The longest that the host went without reading."""
    tags_checked: bool = False

    @property
    def clean(self) -> bool:
        return self.answered > 0 and not self.holes and not self.damaged


class _Stopwatch(Link):
    def __init__(self, link: Link) -> None:
        self._link, self.name = link, link.name
        self._last_read: float | None = None
        self.longest_pause = 0.0

    def write(self, data: bytes) -> None:
        self._link.write(data)

    def read(self, wanted: int, timeout: float) -> bytes:
        if self._last_read is not None:
            self.longest_pause = max(self.longest_pause, time.perf_counter() - self._last_read)
        data = self._link.read(wanted, timeout)
        self._last_read = time.perf_counter()
        return data


class LineTest:
    def __init__(self, link: Link, keys: Mapping[int, bytes], timeout: float) -> None:
        """Raises `Break` if nothing answers."""
        self._link, self._timeout, self._nonces = link, timeout, Nonces()
        probe, raw = greet(Channel(link, timeout), self._nonces, Op.MAC32)
        first = probe.read(raw[: probe.answer_ends[0]])
        self._status = Status.NO_KEY if first.status[0] == Status.NO_KEY else Status.OK
        key = ZERO_KEY if self._status == Status.NO_KEY else keys.get(int(first.node_id[0]))
        self._signer, self._ignored = Signer(int(first.node_id[0]), key or ZERO_KEY), 0 if key else Flaw.TAG

    def measure(self, window: int, jobs: int) -> Measurement:
        result, lone = Measurement(window, tags_checked=not self._ignored), Measurement(1)
        self._stream(lone, LATENCY_PROBES)
        result.latency_ms = 1000 / lone.jobs_a_second if lone.clean else None
        self._stream(result, jobs)
        return result

    def _stream(self, result: Measurement, jobs: int) -> None:
        link, started, left = _Stopwatch(self._link), self._link.now(), jobs
        while left:
            channel, window = Channel(link, self._timeout), Window(link.limits(result.window, rtscts=True))
            sizes = [min(GROUP, left - at) for at in range(0, left, GROUP)]
            for group in channel.exchange(window, map(self._probes, sizes)):
                bad = judge(group, bytes(window.received), self._signer).flaws & ~int(self._ignored) != 0
                if bad.any():
                    channel.drain(window)
                    if not window.in_step():
                        break
                result.answered += int((~bad).sum())
                result.damaged += int(bad.sum())
                left -= len(group)
            else:
                break
            result.answered += int(np.argmax(bad))
            result.holes += 1
            left -= len(group)
            try:
                greet(Channel(self._link, self._timeout), self._nonces, Op.MAC32, after_break=True)
            except Break:
                break
        result.jobs_a_second = result.answered / (self._link.now() - started)
        result.longest_pause_ms = 1000 * link.longest_pause

    def _probes(self, count: int) -> Probes:
        probes = Probes(self._nonces, count)
        probes.status = self._status
        return probes
