"""The steps that the sequencer runs: each moves bytes from one source to the hash, the answer and one target."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from amaranth.lib import data


class Source(IntEnum):
    CONSTANT = 0
    REQUEST = 1
    REGISTERS = 2
    DOT = 3
    STORE = 4
    TAG = 5
    RESULTS = 6


class Target(IntEnum):
    NONE = 0
    OP = 1
    STATUS = 2
    RELEASE = 3
    WEIGHTS = 4
    MASK = 5
    OPERAND = 6
    PLANE = 7
    CHUNK = 8
    STORE = 9
    KEY = 10
    LOCK = 11
    EPOCH = 12
    HEADER = 13
    TAG = 14
    COMPARE = 15
    ACCEPT = 16
    REJECT = 17
    START = 18
    DATA = 19
    OPERANDS = 20


class Condition(IntEnum):
    ALWAYS = 0
    WAITING = 1
    KEYED = 2
    IS_SETKEY = 3
    IS_SETX = 4
    IS_DOT6 = 5
    IS_INFO = 6
    IS_TAGGED = 7
    IS_MULTIPLY = 8
    IS_DIGEST = 9
    FROM_NETWORK = 10
    HAS_DATA = 11
    ADMITTED = 12
    VALID = 13
    IS_DETAILS = 14
    IDLE = 15
    TENDS_MEMORY = 16


class StepKind(IntEnum):
    MOVE = 0
    MOVE_DATA = 1  # as many bytes as the request's data has
    MOVE_ALL = 2  # until the source says that it has finished
    JUMP_IF = 3
    JUMP_UNLESS = 4
    WAIT_FOR = 5


INSTRUCTION = data.StructLayout(
    {
        "kind": StepKind,
        "source": Source,
        "operand": 8,  # a constant, the first offset, or the step to jump to
        "count": 6,  # or the condition
        "target": Target,
        "hash": 1,
        "send": 1,
    }
)


@dataclass(frozen=True)
class ByteRun:
    source: Source
    start: int = 0
    count: int = 1
    kind: StepKind = StepKind.MOVE


@dataclass(frozen=True)
class Move:
    what: ByteRun
    target: Target = Target.NONE
    hash: bool = False
    send: bool = False


@dataclass(frozen=True)
class Branch:
    kind: StepKind
    condition: Condition
    label: str | None = None


Step = Move | Branch | str
"""A string labels the step after it."""


def assemble(program: Sequence[Step]) -> list[dict[str, object]]:
    labels: dict[str | None, int] = {None: 0}
    steps: list[Move | Branch] = []
    for step in program:
        if isinstance(step, str):
            labels[step] = len(steps)
        else:
            steps.append(step)
    return [
        {"kind": step.kind, "count": int(step.condition), "operand": labels[step.label]}
        if isinstance(step, Branch)
        else {
            "kind": step.what.kind,
            "source": step.what.source,
            "operand": step.what.start,
            "count": step.what.count,
            "target": step.target,
            "hash": step.hash,
            "send": step.send,
        }
        for step in steps
    ]
