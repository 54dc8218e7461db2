"""Gets in step with a node, whatever state its parser and the line were left in."""

import re

from trinet.link.base import Link
from trinet.link.breaks import HOLE, Break
from trinet.link.burst import Burst
from trinet.link.bursts_v1 import Probes
from trinet.link.bursts_v2 import InfoQuestion
from trinet.link.nonces import Nonces
from trinet.tally import Failure, Tally
from trinet.wire import v1, v2
from trinet.wire.common import FLUSH, Op

MAX_STALE_BYTES = 1 << 16
WHERE = "the greeting"
_WHOLE_ANSWER = re.compile(rb"(\xa5.[\x01-\x04]|\xa6\x01.).{16}", re.DOTALL)


def greet(
    link: Link,
    tally: Tally,
    nonces: Nonces,
    ask_version: bool,
    timeout: float,
    after_break: bool = False,
    late: bytearray | None = None,
) -> tuple[Burst, bytes]:
    """Flush the parser, ask one question, and skip whatever comes ahead of its answer.

    Gives the question and the bytes of its answer, which the caller must judge. All that is read is added to `late`.
    """
    # Only a cut version 2 request needs the whole flush, and a slow simulator takes long to swallow it.
    flushes = [b""] if link.datagrams else [FLUSH] if after_break else [FLUSH[: v1.REQUEST_SIZE], FLUSH]
    received, echoes, late = b"", [], bytearray() if late is None else late
    for flush in flushes:
        probe = Probes(nonces, 1, Op.INFO if ask_version else Op.MAC32)
        forms: dict[int, Burst] = {v1.ANSWER_MAGIC: probe}
        if ask_version:
            forms[v2.ANSWER_MAGIC] = InfoQuestion(probe.requests)
        tally.bytes_sent += len(flush) + len(probe.requests)
        link.write(flush + probe.requests)
        while len(received) < MAX_STALE_BYTES and (data := link.read(1, timeout)):
            tally.bytes_received += len(data)
            received += data
            late += data
            echo = received.find(probe.echo(0))
            for magic, form in forms.items():
                start = echo - form.nonce_offset
                if start >= 0 and received[start] == magic and len(received) >= start + form.answer_ends[0]:
                    return form, received[start:]
        echoes.append(probe.echo(0))
    # After a break, whole answers may be this run's own, come late.
    raise Break(_no_answer(link, received, after_break or any(echo in received for echo in echoes)))


def _no_answer(link: Link, received: bytes, may_be_ours: bool) -> Failure:
    if not may_be_ours and _WHOLE_ANSWER.match(received):
        return Failure("nonce", WHERE, "an answer came, but to a nonce that this run never issued: a replay?")
    came = f"{len(received):,} bytes came, but no answer" if received else "nothing answers"
    advice = "try ping" if link.datagrams else "find its baud rate with `trinet linktest`"
    return Failure(HOLE, WHERE, f"{came} on {link.name}; check that a node is loaded, and {advice}")
