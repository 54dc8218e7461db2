"""Gets in step with a node, whatever state its parser and the line were left in, and gives it its key."""

import math
import re
from collections.abc import Iterator

import numpy as np

from trinet.core.tally import HOLE, Failure
from trinet.link.base import Limits, Link
from trinet.session.breaks import GREETING, Break, as_text
from trinet.session.channel import Channel
from trinet.session.conditions import Flaw, Judgement, Signer, judge
from trinet.session.groups import RequestGroup
from trinet.session.v1_groups import Nonces, Probes, SetKey, V1Group
from trinet.session.v2_groups import InfoQuestion
from trinet.session.window import Window
from trinet.wire import v1, v2
from trinet.wire.common import FLUSH, ZERO_KEY, Op, Status

MAX_STALE_BYTES = 1 << 16
PROBES_BEFORE_KEY = 64
_WHOLE_ANSWER = re.compile(rb"(\xa5.[\x01-\x04]|\xa6\x01.).{16}", re.DOTALL)


def greet(
    channel: Channel, nonces: Nonces, op: Op, after_break: bool = False, late: bytearray | None = None
) -> tuple[RequestGroup, bytes]:
    """Flush the parser, ask one question, and skip whatever comes ahead of its answer.

    `op` is MAC32, or INFO or DOT6, which a node that lacks them answers as MAC32. Gives the question in the form in
    which it was answered, and the answer's bytes, which the caller must judge. All that is read is added to `late`.
    """
    link = channel.link
    # Only a cut version 2 request needs the whole flush, and a slow simulator takes long to swallow it.
    flushes = [b""] if link.datagrams else [FLUSH] if after_break else [FLUSH[: v1.REQUEST_SIZE], FLUSH]
    received, echoes, late = b"", [], bytearray() if late is None else late
    for flush in flushes:
        probe = Probes(nonces, 1, op)
        channel.write(flush + probe.requests)
        for data in _arrivals(channel):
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


def _arrivals(channel: Channel) -> Iterator[bytes]:
    """Until a silence, or a timeout after the first byte: a port that keeps printing must not hold the host."""
    deadline, size, now = math.inf, 0, channel.link.now
    while size < MAX_STALE_BYTES and now() < deadline and (data := channel.read(1)):
        deadline, size = min(deadline, now() + channel.timeout), size + len(data)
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
        return Failure("nonce", GREETING, "an answer came, but to a nonce that this run never issued: a replay?")
    came = f"{len(received):,} bytes came{as_text(received)}, but no answer" if received else "nothing answers"
    advice = "try ping" if link.datagrams else "find its baud rate with `trinet linktest`"
    return Failure(HOLE, GREETING, f"{came} on {link.name}; check that a node is loaded, and {advice}")


def set_key(channel: Channel, limits: Limits, nonces: Nonces, signer: Signer) -> None:
    """A key is written once, and a damaged frame would lock in a wrong one, so the line is proved clean first."""
    probes = Probes(nonces, PROBES_BEFORE_KEY)
    probes.status = Status.NO_KEY
    if _ask(channel, limits, probes, Signer(signer.node_id, ZERO_KEY)).flaws.any():
        raise Break(Failure(HOLE, "the probes", "the line is not clean, so the key was not sent"))
    receipt = _ask(channel, limits, SetKey(nonces, signer.key), signer)
    if receipt.flaws.any():
        reason = HOLE if receipt.flaws[0] & Flaw.FRAME else receipt.reason(0)
        detail = "no valid acknowledgement came, so the node may now hold a wrong key; reset it and try again"
        raise Break(Failure(reason, "SETKEY", detail))


def _ask(channel: Channel, limits: Limits, group: RequestGroup, signer: Signer) -> Judgement:
    next(channel.exchange(window := Window(limits), [group]))
    if window.lost:
        raise window.lost
    return judge(group, bytes(window.received), signer)
