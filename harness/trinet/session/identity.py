"""Who a node is, as its answers to greetings prove."""

from collections.abc import Mapping

from trinet.core.errors import InputError
from trinet.core.tally import HOLE, Failure
from trinet.core.task import Peer, node_name
from trinet.session.breaks import GREETING, Break, Retries, failure_of
from trinet.session.conditions import Judgement, Signer, judge
from trinet.session.groups import RequestGroup
from trinet.session.v2_groups import InfoQuestion
from trinet.wire import v2
from trinet.wire.common import ZERO_KEY, Status

NAMED_KEYS = 8


class Identity:
    def __init__(self, peer: Peer, keys: Mapping[int, bytes], retries: Retries) -> None:
        self._peer, self._keys, self._retries = peer, keys, retries
        self.signer: Signer | None = None
        """Set by the first proof. Every later answer must come from this node."""
        self.info: v2.Info | None = None
        """From the latest greeting, if it asked and the node speaks version 2."""
        self.has_dot6: bool | None = None
        """None until the node has been asked."""

    def prove(self, question: RequestGroup, raw: bytes) -> bool:
        """Judge the answer to a greeting. False for a node that has no key; `Break` for an answer that fails."""
        answer = question.read(raw[: question.answer_ends[0]])
        self._peer.node_id = self.signer.node_id if self.signer else int(answer.node_id[0])
        if int(answer.status[0]) == Status.NO_KEY:
            question.status = Status.NO_KEY
            _require(judge(question, raw, Signer(self._peer.node_id, ZERO_KEY)))
            return False
        signer = self.due_signer()
        _require(judge(question, raw, signer))
        self.signer = signer
        self.info = v2.Info.unpack(answer.body.tobytes()) if isinstance(question, InfoQuestion) else None
        return True

    def due_signer(self) -> Signer:
        """The key that the file has for the id that answered."""
        assert self._peer.node_id is not None
        if self._peer.node_id in self._keys:
            return Signer(self._peer.node_id, self._keys[self._peer.node_id])
        if self._retries.any_left:
            raise Break(Failure("node_id", GREETING, "the line may have changed the node's id"))
        name, known = node_name(self._peer.node_id), ", ".join(map(node_name, list(self._keys)[:NAMED_KEYS]))
        raise InputError(f"node {name} answers on {self._peer.port}, but there are keys only for {known}")

    def lacks_key(self, advice: str) -> Break:
        assert self._peer.node_id is not None
        # A node that had its key and was then reset has done nothing wrong: it is lost, as by a broken link.
        reason, state = (HOLE, "has lost its key, as in a reset") if self.signer else ("status", "has no key")
        return Break(Failure(reason, GREETING, f"node {node_name(self._peer.node_id)} {state}{advice}"), final=True)


def _require(judgement: Judgement) -> None:
    if judgement.flaws[0]:
        raise Break(failure_of(judgement, 0), final=bool(judgement.signed_wrong[0]))
