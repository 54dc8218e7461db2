"""Every operation of the protocol, as steps for the sequencer. Read it beside the protocol pages in docs/."""

from itertools import accumulate

from trinet.wire import v1, v2, v3
from trinet.wire.common import KEY_SIZE, TAG_SIZE, Status
from trinet.wire.node import NodeSpec
from trinet_rtl.control.steps import Branch, ByteRun, Condition, Move, Source, Step, StepKind, Target
from trinet_rtl.lib.request_queue import ENTRY_SIZE

REGISTER_SIZES = {"status": 1, "node_id": 4, **v2.INFO.sizes, "tag": TAG_SIZE, **v2.DETAILS.sizes}
"""The bytes that steps can read, in order. The small node has only the first two."""
REGISTER_SIZES |= v3.MEMORY_STATE.sizes
_REGISTER_STARTS = dict(zip(REGISTER_SIZES, accumulate(REGISTER_SIZES.values(), initial=0), strict=False))

TAG = ByteRun(Source.TAG, count=TAG_SIZE)
DOT = ByteRun(Source.DOT)
DATA = ByteRun(Source.REQUEST, ENTRY_SIZE, kind=StepKind.MOVE_DATA)
RESULTS = ByteRun(Source.RESULTS, kind=StepKind.MOVE_ALL)


def request(start: int, count: int = 1) -> ByteRun:
    return ByteRun(Source.REQUEST, start, count)


def payload(start: int, count: int = 1) -> ByteRun:
    return request(5 + start, count)


def constant(value: int) -> ByteRun:
    return ByteRun(Source.CONSTANT, int(value))


def registers(first: str, last: str | None = None) -> ByteRun:
    start, last = _REGISTER_STARTS[first], last or first
    return ByteRun(Source.REGISTERS, start, _REGISTER_STARTS[last] + REGISTER_SIZES[last] - start)


def do(target: Target) -> Move:
    return Move(constant(0), target)


def jump(label: str, when: Condition = Condition.ALWAYS) -> Branch:
    return Branch(StepKind.JUMP_IF, when, label)


def jump_unless(label: str, condition: Condition) -> Branch:
    return Branch(StepKind.JUMP_UNLESS, condition, label)


def wait_for(condition: Condition) -> Branch:
    return Branch(StepKind.WAIT_FOR, condition)


def program(spec: NodeSpec) -> list[Step]:
    return [
        "idle",
        wait_for(Condition.WAITING),
        Move(request(0), Target.OP),
        *(_VERSION_2_DISPATCH if spec.has_version_2 else []),
        jump("setkey", Condition.IS_SETKEY),
        *([jump("setx", Condition.IS_SETX), jump("dot6", Condition.IS_DOT6)] if spec.has_dot6 else []),
        *_MAC32,
        *_setkey(spec),
        *([*_SETX, *_DOT6] if spec.has_dot6 else []),
        *([*_INFO, *_tagged(bool(spec.dram_bits))] if spec.has_version_2 else []),
    ]


_V1_MAGIC = Move(constant(v1.ANSWER_MAGIC), send=True)

_MAC32: list[Step] = [
    Move(request(0, 5), hash=True),
    Move(payload(0, 8), Target.WEIGHTS, hash=True),
    Move(payload(8, 8), Target.OPERAND, hash=True),
    _V1_MAGIC,
    Move(DOT, hash=True, send=True),
    "reply",
    Move(registers("status"), send=True),
    Move(request(1, 4), send=True),
    Move(registers("node_id"), hash=True, send=True),
    "sign",
    Move(TAG, send=True),
    "done",
    do(Target.RELEASE),
    jump("idle"),
]


def _setkey(spec: NodeSpec) -> list[Step]:
    return [
        "setkey",
        Move(constant(Status.KEY_LOCKED), Target.STATUS),
        jump("acknowledge", Condition.KEYED),
        *([Move(request(1, 4), Target.EPOCH)] if spec.has_version_2 else []),
        Move(payload(0, KEY_SIZE), Target.KEY),
        do(Target.LOCK),
        Move(constant(Status.KEY_SET), Target.STATUS),
        "acknowledge",
        Move(request(0, 5 + KEY_SIZE), hash=True),
        _V1_MAGIC,
        Move(constant(0), hash=True, send=True),
        jump("reply"),
    ]


_SETX: list[Step] = [
    "setx",
    Move(request(0, 5), hash=True),
    Move(payload(0), Target.PLANE, hash=True),
    Move(payload(1), Target.CHUNK, hash=True),
    Move(payload(2, 8), Target.STORE, hash=True),
    _V1_MAGIC,
    Move(payload(1), hash=True, send=True),
    jump("reply"),
]

_FIRST_PLANE = [Move(constant(0), Target.PLANE), Move(payload(8), Target.CHUNK)]
_ONE_PLANE = [Move(ByteRun(Source.STORE, count=v1.CHUNK_BYTES), Target.OPERAND), Move(DOT, hash=True, send=True)]
_DOT6: list[Step] = [
    "dot6",
    Move(request(0, 5), hash=True),
    Move(payload(0, 8), Target.WEIGHTS, hash=True),
    Move(payload(8), hash=True),
    Move(payload(9), Target.MASK, hash=True),
    # The words are signed ahead of the results, so they are read twice.
    *_FIRST_PLANE,
    Move(ByteRun(Source.STORE, count=v1.PLANES * v1.CHUNK_BYTES), hash=True),
    *_FIRST_PLANE,
    _V1_MAGIC,
    *_ONE_PLANE * v1.PLANES,
    jump("reply"),
]

_VERSION_2_DISPATCH: list[Step] = [
    jump("tagged", Condition.IS_TAGGED),
    jump("info", Condition.IS_INFO),
    jump("reject", Condition.FROM_NETWORK),
]


def _context(domain: bytes) -> list[Step]:
    parts = *map(constant, domain), registers("node_id"), registers("epoch")
    return [Move(part, hash=True) for part in parts]


_V2_HEAD: list[Step] = [
    Move(constant(v2.ANSWER_MAGIC), send=True),
    Move(registers("status"), hash=True, send=True),
    Move(request(v2.HEADER.starts["nonce"], v2.HEADER.sizes["nonce"]), send=True),
    Move(registers("node_id"), send=True),
]


def _body(layout: v2.WireLayout) -> list[Step]:
    first, *_, last = layout.sizes
    return [Move(registers(first, last), hash=True, send=True), jump("sign")]


_INFO: list[Step] = [
    "info",
    *_context(v2.INFO_DOMAIN),
    Move(request(0, 1 + v2.CHALLENGE_SIZE), hash=True),
    *_V2_HEAD,
    *_body(v2.INFO),
]

_DIGEST_BY_BYTES: list[Step] = [do(Target.START), Move(RESULTS, hash=True)]
_DIGEST_BY_WORDS: list[Step] = [
    Move(ByteRun(Source.CONSTANT, 0, len(v3.DIGEST_PADDING)), hash=True),
    do(Target.START),
    wait_for(Condition.IDLE),
]


def _tagged(version_3: bool) -> list[Step]:
    return [
        "tagged",
        *_context(v2.REQUEST_DOMAIN),
        Move(request(0, v2.HEADER.size), Target.HEADER, hash=True),
        *[Move(request(ENTRY_SIZE, v3.SHAPE.size), Target.OPERANDS)] * version_3,
        Move(request(v2.HEADER.size, TAG_SIZE), Target.TAG),
        jump_unless("verify", Condition.HAS_DATA),
        Move(DATA, hash=True),
        "verify",
        Move(TAG, Target.COMPARE),
        jump_unless("reject", Condition.ADMITTED),
        do(Target.ACCEPT),
        jump_unless("refuse", Condition.VALID),
        jump("digest", Condition.IS_DIGEST),
        do(Target.START),
        jump("answer", Condition.IS_MULTIPLY),
        jump_unless("finish", Condition.HAS_DATA),
        Move(DATA, Target.DATA),
        "finish",
        wait_for(Condition.IDLE),
        "answer",
        *_context(v2.ANSWER_DOMAIN),
        Move(request(0, ENTRY_SIZE), hash=True),
        Move(registers("weights_stamp", "vector_stamp"), hash=True),
        *_V2_HEAD,
        jump_unless("sign", Condition.VALID),
        jump("results", Condition.IS_MULTIPLY),
        jump("details", Condition.IS_DETAILS),
        *[jump("memory", Condition.TENDS_MEMORY)] * version_3,
        jump_unless("sign", Condition.IS_DIGEST),
        Move(registers("tag"), hash=True, send=True),
        jump("sign"),
        "details",
        *_body(v2.DETAILS),
        *(["memory", *_body(v3.MEMORY_STATE)] if version_3 else []),
        "results",
        Move(RESULTS, hash=True, send=True),
        jump("sign"),
        "digest",
        *_context(v2.DIGEST_DOMAIN),
        Move(request(0, v2.HEADER.size), hash=True),
        *(_DIGEST_BY_WORDS if version_3 else _DIGEST_BY_BYTES),
        Move(TAG, Target.TAG),
        jump("answer"),
        "refuse",
        Move(constant(Status.REFUSED), Target.STATUS),
        jump("answer"),
        "reject",
        do(Target.REJECT),
        jump("done"),
    ]
