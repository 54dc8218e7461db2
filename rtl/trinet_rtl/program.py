"""Every operation of the protocol, as steps for the sequencer. Read it beside the protocol pages in docs/."""

import struct
from itertools import accumulate

from trinet.wire import v1, v2
from trinet.wire.common import KEY_SIZE, TAG_SIZE, Status
from trinet_rtl.request_queue import SLOT
from trinet_rtl.steps import Branch, Bytes, Condition, Kind, Move, Source, Step, Target

INFO_SIZES = {name: struct.calcsize(code) for name, code in zip(v2.Info._fields, v2.INFO_FORMAT, strict=True)}
REGISTER_SIZES = {"status": 1, "node_id": 4, **INFO_SIZES, "claim": TAG_SIZE}
"""The bytes that steps can read, in order. The small node has only the first two."""
_REGISTER_STARTS = dict(zip(REGISTER_SIZES, accumulate(REGISTER_SIZES.values(), initial=0), strict=False))

TAG = Bytes(Source.TAG, count=TAG_SIZE)
DOT = Bytes(Source.DOT)
DATA = Bytes(Source.REQUEST, SLOT, kind=Kind.MOVE_DATA)
RESULTS = Bytes(Source.RESULTS, kind=Kind.MOVE_ALL)


def request(start: int, count: int = 1) -> Bytes:
    return Bytes(Source.REQUEST, start, count)


def payload(start: int, count: int = 1) -> Bytes:
    return request(5 + start, count)


def constant(value: int) -> Bytes:
    return Bytes(Source.CONSTANT, int(value))


def registers(first: str, last: str | None = None) -> Bytes:
    start, last = _REGISTER_STARTS[first], last or first
    return Bytes(Source.REGISTERS, start, _REGISTER_STARTS[last] + REGISTER_SIZES[last] - start)


def do(target: Target) -> Move:
    return Move(constant(0), target)


def jump(label: str, when: Condition = Condition.ALWAYS) -> Branch:
    return Branch(Kind.JUMP_IF, when, label)


def jump_unless(label: str, condition: Condition) -> Branch:
    return Branch(Kind.JUMP_UNLESS, condition, label)


def program(full: bool) -> list[Step]:
    return [
        "idle",
        Branch(Kind.WAIT_FOR, Condition.WAITING),
        Move(request(0), Target.OP),
        *(_VERSION_2_DISPATCH if full else []),
        jump("setkey", Condition.IS_SETKEY),
        jump("setx", Condition.IS_SETX),
        jump("dot6", Condition.IS_DOT6),
        *_MAC32,
        *_setkey(full),
        *_SETX,
        *_DOT6,
        *([*_INFO, *_TAGGED] if full else []),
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


def _setkey(full: bool) -> list[Step]:
    return [
        "setkey",
        Move(constant(Status.KEY_LOCKED), Target.STATUS),
        jump("acknowledge", Condition.KEYED),
        *([Move(request(1, 4), Target.EPOCH)] if full else []),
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
_ONE_PLANE = [Move(Bytes(Source.STORE, count=v1.CHUNK_BYTES), Target.OPERAND), Move(DOT, hash=True, send=True)]
_DOT6: list[Step] = [
    "dot6",
    Move(request(0, 5), hash=True),
    Move(payload(0, 8), Target.WEIGHTS, hash=True),
    Move(payload(8), hash=True),
    Move(payload(9), Target.MASK, hash=True),
    # The words are signed ahead of the results, so they are read twice.
    *_FIRST_PLANE,
    Move(Bytes(Source.STORE, count=v1.PLANES * v1.CHUNK_BYTES), hash=True),
    *_FIRST_PLANE,
    _V1_MAGIC,
    *_ONE_PLANE * v1.PLANES,
    jump("reply"),
]

_VERSION_2_DISPATCH: list[Step] = [
    jump("tagged", Condition.IS_TAGGED),
    jump("info", Condition.IS_INFO),
    jump("reject", Condition.UNTRUSTED),
]


def _context(domain: bytes) -> list[Step]:
    parts = *map(constant, domain), registers("node_id"), registers("epoch")
    return [Move(part, hash=True) for part in parts]


_V2_HEAD: list[Step] = [
    Move(constant(v2.ANSWER_MAGIC), send=True),
    Move(registers("status"), hash=True, send=True),
    Move(request(1, 8), send=True),
    Move(registers("node_id"), send=True),
]

_INFO: list[Step] = [
    "info",
    *_context(v2.INFO_DOMAIN),
    Move(request(0, 1 + v2.CHALLENGE_SIZE), hash=True),
    *_V2_HEAD,
    Move(registers(v2.Info._fields[0], v2.Info._fields[-1]), hash=True, send=True),
    jump("sign"),
]

_TAGGED: list[Step] = [
    "tagged",
    *_context(v2.REQUEST_DOMAIN),
    Move(request(0, v2.HEADER.size), Target.HEADER, hash=True),
    Move(request(v2.HEADER.size, TAG_SIZE), Target.CLAIM),
    jump_unless("verify", Condition.HAS_DATA),
    Move(DATA, hash=True),
    "verify",
    Move(TAG, Target.COMPARE),
    jump_unless("reject", Condition.ADMITTED),
    do(Target.ACCEPT),
    jump_unless("refuse", Condition.VALID),
    do(Target.START),
    jump("digest", Condition.IS_DIGEST),
    jump_unless("answer", Condition.HAS_DATA),
    Move(DATA, Target.DATA),
    "answer",
    *_context(v2.ANSWER_DOMAIN),
    Move(request(0, SLOT), hash=True),
    Move(registers("weights_stamp", "vector_stamp"), hash=True),
    *_V2_HEAD,
    jump_unless("sign", Condition.VALID),
    jump("results", Condition.IS_MULTIPLY),
    jump_unless("sign", Condition.IS_DIGEST),
    Move(registers("claim"), hash=True, send=True),
    jump("sign"),
    "results",
    Move(RESULTS, hash=True, send=True),
    jump("sign"),
    "digest",
    *_context(v2.DIGEST_DOMAIN),
    Move(request(0, v2.HEADER.size), hash=True),
    Move(RESULTS, hash=True),
    Move(TAG, Target.CLAIM),
    jump("answer"),
    "refuse",
    Move(constant(Status.REFUSED), Target.STATUS),
    jump("answer"),
    "reject",
    do(Target.REJECT),
    jump("done"),
]
