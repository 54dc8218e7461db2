"""Gets in step with a node, whatever state its parser and the line were left in."""

import math
import re
from collections.abc import Iterator

import numpy as np

from trinet.core.task import HOLE, Failure, Tally
from trinet.link.base import Link
from trinet.session.breaks import Break, as_text
from trinet.session.groups import RequestGroup
from trinet.session.v1_groups import Nonces, Probes, V1Group
from trinet.session.v2_groups import InfoQuestion
from trinet.wire import v1, v2
from trinet.wire.common import FLUSH, Op

MAX_STALE_BYTES = 1 << 16
WHERE = "the greeting"
_WHOLE_ANSWER = re.compile(rb"(\xa5.[\x01-\x04]|\xa6\x01.).{16}", re.DOTALL)


def greet(
    link: Link,
    tally: Tally,
    nonces: Nonces,
    op: Op,
    timeout: float,
    after_break: bool = False,
    late: bytearray | None = None,
) -> tuple[RequestGroup, bytes]:
    """Flush the parser, ask one question, and skip whatever comes ahead of its answer.

    `op` is MAC32, or INFO or DOT6, which a node that lacks them answers as MAC32. Gives the question in the form in
    which it was answered, and the answer's bytes, which the caller must judge. All that is read is added to `late`.
    """
    # Only a cut version 2 request needs the whole flush, and a slow simulator takes long to swallow it.
    flushes = [b""] if link.datagrams else [FLUSH] if after_break else [FLUSH[: v1.REQUEST_SIZE], FLUSH]
    received, echoes, late = b"", [], bytearray() if late is None else late
    for flush in flushes:
        probe = Probes(nonces, 1, op)
        tally.bytes_sent += len(flush) + len(probe.requests)
        link.write(flush + probe.requests)
        for data in _arrivals(link, timeout):
            tally.bytes_received += len(data)
            received += data
            late += data
            echo = received.find(probe.echo(0))
            for magic, form in _answer_forms(probe):
                start = echo - form.nonce_offset
                if start >= 0 and received[start] == magic and len(received) >= start + form.answer_ends[0]:
                    return form, received[start:]
        echoes.append(probe.echo(0))
    # After a break, whole answers may be this run's own, come late.
    failure = _no_answer(link, received, after_break or any(echo in received for echo in echoes))
    raise Break(failure, port_lost=not (received or link.datagrams))


def _arrivals(link: Link, timeout: float) -> Iterator[bytes]:
    """Until a silence, or a timeout after the first byte: a port that keeps printing must not hold the host."""
    deadline, size = math.inf, 0
    while size < MAX_STALE_BYTES and link.now() < deadline and (data := link.read(1, timeout)):
        deadline, size = min(deadline, link.now() + timeout), size + len(data)
        yield data


def _answer_forms(probe: Probes) -> Iterator[tuple[int, RequestGroup]]:
    yield v1.ANSWER_MAGIC, probe
    if probe.op == Op.INFO:
        yield v2.ANSWER_MAGIC, InfoQuestion(probe.requests)
    if probe.op == Op.DOT6:
        yield (
            v1.ANSWER_MAGIC,
            V1Group(Op.DOT6, probe.nonces.astype(np.uint32), probe.payloads, np.zeros(v1.PLANES, np.int8)),
        )


def _no_answer(link: Link, received: bytes, may_be_ours: bool) -> Failure:
    if not may_be_ours and _WHOLE_ANSWER.match(received):
        return Failure("nonce", WHERE, "an answer came, but to a nonce that this run never issued: a replay?")
    came = f"{len(received):,} bytes came{as_text(received)}, but no answer" if received else "nothing answers"
    advice = "try ping" if link.datagrams else "find its baud rate with `trinet linktest`"
    return Failure(HOLE, WHERE, f"{came} on {link.name}; check that a node is loaded, and {advice}")
