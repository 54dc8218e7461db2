"""The five conditions. Every answer of every protocol is judged here and nowhere else."""

from dataclasses import dataclass, field
from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

from trinet.core.receipts import Receipts
from trinet.core.task import node_name
from trinet.session.groups import RequestGroup
from trinet.wire.common import Answers, Status, sign_all


class Flaw(IntFlag):
    """Ways to fail, in the order in which they are reported."""

    FRAME = 1
    STATUS = 2
    NONCE = 4
    NODE_ID = 8
    TAG = 16
    RESULT = 32


@dataclass(frozen=True)
class Signer:
    """The node that gave the first answer, and its key."""

    node_id: int
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Judgement:
    group: RequestGroup
    answers: Answers
    signer: Signer
    flaws: NDArray[np.int64]

    @property
    def signed_wrong(self) -> NDArray[np.bool_]:
        """Wrong answers that only a holder of the key can have made: no fault of the line explains them."""
        signed = self.flaws & (Flaw.TAG | Flaw.NONCE).value == 0
        return np.asarray(signed & (self.flaws & (Flaw.RESULT | Flaw.NODE_ID).value != 0))

    @property
    def damaged(self) -> NDArray[np.bool_]:
        """Failed answers that the line may have spoilt."""
        return np.asarray((self.flaws != 0) & ~self.signed_wrong)

    @property
    def any_damaged(self) -> bool:
        return bool(self.flaws.any() and self.damaged.any())

    def receipts(self) -> Receipts | None:
        """Those of the group's jobs, up to the first that failed."""
        count = int(self.flaws.nonzero()[0][0]) if self.flaws.any() else len(self.flaws)
        return self.group.receipts(self.answers, count) if count else None

    def first_flaw(self, index: int) -> Flaw:
        flaws = Flaw(int(self.flaws[index]))
        if self.signed_wrong[index]:
            flaws &= Flaw.NODE_ID | Flaw.RESULT
        return next(iter(flaws))

    def reason(self, index: int) -> str:
        return str(self.first_flaw(index).name).lower()

    def explain(self, index: int) -> str:
        answers, group = self.answers, self.group
        match self.first_flaw(index):
            case Flaw.FRAME:
                return "the answer does not start with the magic byte"
            case Flaw.STATUS if int(answers.status[index]) == Status.NO_KEY:
                return "status 04: the node has no key; if it had one, it has lost it in a reset"
            case Flaw.STATUS:
                return f"status {answers.status[index]:02x}, where {group.status:02x} was due"
            case Flaw.NONCE:
                got, due = answers.nonce[index], group.nonces[index]
                return f"nonce {got:#x}, where {due:#x} was due: a duplicate, a replay, or one that was never issued"
            case Flaw.NODE_ID:
                got_id, first_id = node_name(int(answers.node_id[index])), node_name(self.signer.node_id)
                return f"node {got_id} answered, but the first answer came from {first_id}"
            case Flaw.TAG:
                # SETKEY's message holds the key.
                shown = "withheld" if group.status == Status.KEY_SET else group.messages(answers)[index].hex()
                return (
                    "the tag does not verify: the node has another key, or the line changed a bit; "
                    f"the message that should have been signed is {shown}"
                )
            case _:
                return f"the node signed a wrong answer: {group.mismatch(answers, index)}"


def judge(group: RequestGroup, raw: bytes, signer: Signer) -> Judgement:
    """Judge a group's answers by their positions in `raw`. Answers that are cut off fail."""
    size = group.answer_ends[-1]
    answers = group.read(raw[:size].ljust(size, b"\0"))
    # NumPy gets plain integers: it probes an enum in Python code, and drops a Ctrl-C that lands there.
    flaws = np.zeros(len(group), np.int64)
    flaws[~answers.framed | (np.arange(len(group)) >= _whole_answers(group, raw))] |= Flaw.FRAME.value
    flaws[answers.status != group.status.value] |= Flaw.STATUS.value
    # Each nonce is issued once and due in one place, so this also refuses a second answer to it.
    flaws[answers.nonce != group.nonces] |= Flaw.NONCE.value
    flaws[answers.node_id != signer.node_id] |= Flaw.NODE_ID.value
    flaws[answers.tag != sign_all(group.messages(answers), signer.key)] |= Flaw.TAG.value
    flaws[group.wrong(answers, authentic=not flaws.any())] |= Flaw.RESULT.value
    return Judgement(group, answers, signer, flaws)


def _whole_answers(group: RequestGroup, raw: bytes) -> int:
    return len(group) if len(raw) >= group.answer_ends[-1] else sum(end <= len(raw) for end in group.answer_ends)
