"""Gets in step with a node, whatever state its parser and the line were left in."""

from trinet.link.base import Link
from trinet.link.breaks import HOLE, Break
from trinet.link.burst import Burst
from trinet.link.bursts_v1 import Probes
from trinet.link.bursts_v2 import InfoQuestion
from trinet.link.nonces import Nonces
from trinet.tally import Failure, Tally
from trinet.wire import v1, v2
from trinet.wire.common import FLUSH, Op, Status

MAX_STALE_BYTES = 1 << 16
WHERE = "the greeting"


def greet(link: Link, tally: Tally, nonces: Nonces, ask_version: bool, timeout: float) -> tuple[Burst, bytes]:
    """Flush the parser, ask one question, and skip whatever comes ahead of its answer.

    Gives the question and the bytes of its answer, which the caller must judge.
    """
    probe = Probes(nonces, 1, Op.INFO if ask_version else Op.MAC32)
    forms: dict[int, Burst] = {v1.ANSWER_MAGIC: probe}
    if ask_version:
        forms[v2.ANSWER_MAGIC] = InfoQuestion(probe.requests)
    tally.bytes_sent += len(FLUSH) + len(probe.requests)
    link.write(FLUSH + probe.requests)
    received = b""
    while len(received) < MAX_STALE_BYTES and (data := link.read(1, timeout)):
        tally.bytes_received += len(data)
        received += data
        echo = received.find(probe.echo(0))
        for magic, form in forms.items():
            start = echo - form.nonce_offset
            if start >= 0 and received[start] == magic and len(received) >= start + form.answer_ends[0]:
                return form, received[start:]
    raise Break(_no_answer(link, received, probe))


def _no_answer(link: Link, received: bytes, probe: Probes) -> Failure:
    first = probe.read(received[: v1.ANSWER_SIZE].ljust(v1.ANSWER_SIZE, b"\0"))
    looks_whole = (first.framed[0] and Status.OK <= first.status[0] <= Status.NO_KEY) or (
        received.startswith(bytes([v2.ANSWER_MAGIC, Status.OK]))
    )
    if looks_whole and len(received) >= v1.ANSWER_SIZE and probe.echo(0) not in received:
        return Failure("nonce", WHERE, "an answer came, but to a nonce that this run never issued: a replay?")
    came = f"{len(received):,} bytes came, but no answer" if received else "nothing answers"
    advice = "check that a node is loaded, and find its baud rate with `trinet linktest`"
    return Failure(HOLE, WHERE, f"{came} on {link.name}; {advice}")
