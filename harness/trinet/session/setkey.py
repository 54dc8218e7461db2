"""Gives a node its key. It is written once, and a damaged frame would lock in a wrong one."""

from collections.abc import Callable

from trinet.core.task import HOLE, Failure
from trinet.session.breaks import Break
from trinet.session.conditions import Flaw, Judgement, Signer, judge
from trinet.session.groups import RequestGroup
from trinet.session.v1_groups import Nonces, Probes, SetKey
from trinet.session.window import Window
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


def _ask(window: Window, group: RequestGroup, signer: Signer) -> Judgement:
    next(window.exchange([group]))
    if window.lost:
        raise window.lost
    return judge(group, bytes(window.received), signer)
