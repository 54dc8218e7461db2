"""Gives a node its key. It is written once, and a damaged frame would lock in a wrong one."""

from collections.abc import Callable

from trinet.link.breaks import Break
from trinet.link.burst import Burst
from trinet.link.bursts_v1 import Probes, SetKey
from trinet.link.conditions import Flaw, Judgement, Signer, judge
from trinet.link.nonces import Nonces
from trinet.link.window import Window
from trinet.tally import HOLE, Failure
from trinet.wire.common import ZERO_KEY, Status

PROBES_BEFORE_KEY = 64


def set_key(signer: Signer, nonces: Nonces, new_window: Callable[[], Window]) -> None:
    """Prove the line clean, send the key, and verify the acknowledgement."""
    probes = Probes(nonces, PROBES_BEFORE_KEY)
    probes.status = Status.NO_KEY
    if _ask(new_window(), probes, Signer(signer.node_id, ZERO_KEY)).flaws.any():
        raise Break(Failure(HOLE, "the probes", "the line is not clean, so the key was not sent"))
    receipt = _ask(new_window(), SetKey(nonces, signer.key), signer)
    if receipt.flaws.any():
        reason = HOLE if receipt.flaws[0] & Flaw.FRAME else receipt.reason(0)
        detail = "no valid acknowledgement came, so the node may now hold a wrong key; reset it and try again"
        raise Break(Failure(reason, "SETKEY", detail))


def _ask(window: Window, burst: Burst, signer: Signer) -> Judgement:
    next(window.exchange([burst]))
    if window.lost:
        raise window.lost
    return judge(burst, bytes(window.received), signer)
