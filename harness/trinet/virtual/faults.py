"""A software node that misbehaves on purpose, to show that the host notices."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trinet.core.errors import InputError
from trinet.virtual.node import VirtualNode
from trinet.wire import v1, v2, v3
from trinet.wire.common import KEY_SIZE, MAGIC, TAG_SIZE, ZERO_KEY, Op, Status
from trinet.wire.node import KINDS, NodeSpec

HOLE_SIZE = 16
COMMON_MODULUS = 1_048_573
V1_TAIL = v1.ANSWER_SIZE - 2


@dataclass(frozen=True)
class Fault:
    name: str
    at: int | None = None
    """The request that it strikes, counted from 0 among those that it applies to. None strikes them all."""

    @classmethod
    def parse(cls, text: str) -> "Fault":
        name, found, at = text.partition("@")
        if name not in FAULTS or (found and not at.isdecimal()):
            raise InputError(f"unknown fault {text!r}; use NAME or NAME@N, with one of: {', '.join(FAULTS)}")
        return cls(name, int(at) if found else None)


@dataclass(frozen=True)
class UnsignedAnswer:
    frame: bytes
    body: bytes
    status: int
    node_id: int
    key: bytes


class FaultyNode(VirtualNode):
    def __init__(self, fault: Fault, spec: NodeSpec = KINDS["resident"]) -> None:
        super().__init__(spec)
        self.fault, self.version_3 = fault, bool(spec.dram_bits)
        if fault.name in VERSION_3_FAULTS and not self.version_3:
            raise InputError(f"the fault {fault.name} needs --node ddr3")
        self.seen = 0
        self.owed_error = 0

    def honest(self, frame: bytes) -> bytes:
        return super().answer(frame)

    def answer(self, frame: bytes) -> bytes:
        ops, strike = FAULTS[self.fault.name]
        if frame[0] not in ops or not self._is_a_job(frame):
            return self.honest(frame)
        struck = self.fault.at in (None, self.seen) or self.owed_error
        answer = strike(self, frame) if struck else self.honest(frame)
        self.seen += 1
        return answer

    def _is_a_job(self, frame: bytes) -> bool:
        """No fault strikes a probe, or a request that gets no answer."""
        if self.resident and frame[0] in v2.OPCODES:
            return self.key is not None and self.resident.admits(frame, self.node_id, self.key)
        return frame[-1] != v1.PROBE_MARK

    def carry_out(self, frame: bytes) -> UnsignedAnswer:
        """Carry a job out, and give what an honest answer would say."""
        answer = self.honest(frame)
        body = answer[v2.ANSWER_HEAD.size : -TAG_SIZE] if frame[0] in v2.OPCODES else answer[1:-V1_TAIL]
        return UnsignedAnswer(frame, body, Status.OK, self.node_id, self.key or ZERO_KEY)

    def sign(self, unsigned: UnsignedAnswer) -> bytes:
        frame = unsigned.frame
        if frame[0] in v2.OPCODES:
            assert self.resident
            return self.resident.signed(frame, unsigned.status, unsigned.body, unsigned.node_id, unsigned.key)
        operands = frame[:15] + b"".join(self.planes(frame[13])) if frame[0] == Op.DOT6 else frame
        own = self.node_id, self.key
        self.sign_as(unsigned.node_id, unsigned.key)
        answer = self._signed(frame, unsigned.body, operands, bytes([unsigned.status]))
        self.sign_as(*own)
        return answer

    def lie(self, frame: bytes, errors: list[int]) -> bytes:
        """A validly signed answer whose first results are off by `errors`."""
        unsigned = self.carry_out(frame)
        if self.version_3 and frame[0] == Op.MULTIPLY:
            bits, (rows, _, vectors) = v2.Header.unpack(frame).width, v3.SHAPE.unpack(frame[v2.TAGGED_HEADER_SIZE :])
            results, _ = v3.unpack_results(unsigned.body, [rows * vectors], bits)
            results[: len(errors)] += errors[: len(results)]
            return self.sign(replace(unsigned, body=v3.pack_results(results, bits)[:-1] + unsigned.body[-1:]))
        width = v2.Header.unpack(frame).width if frame[0] == Op.MULTIPLY else 1
        results = v2.unpack_results(np.frombuffer(unsigned.body, np.uint8), width)
        results[: len(errors)] += errors[: len(results)]
        return self.sign(replace(unsigned, body=v2.pack_results(results, width)))


def _wrong_key(node: FaultyNode, frame: bytes) -> bytes:
    return node.sign(replace(node.carry_out(frame), key=os.urandom(KEY_SIZE)))


def _no_key(node: FaultyNode, frame: bytes) -> bytes:
    return node.sign(replace(node.carry_out(frame), key=ZERO_KEY, status=Status.NO_KEY))


def _bad_status(node: FaultyNode, frame: bytes) -> bytes:
    return node.sign(replace(node.carry_out(frame), status=Status.KEY_LOCKED))


def _other_id(node: FaultyNode, frame: bytes) -> bytes:
    return node.sign(replace(node.carry_out(frame), node_id=node.node_id ^ 1))


def _foreign_nonce(node: FaultyNode, frame: bytes) -> bytes:
    renumbered = frame[:1] + bytes(byte ^ 0x5A for byte in frame[1:5]) + frame[5:]
    return node.sign(replace(node.carry_out(frame), frame=renumbered))


def _wrong_answer(node: FaultyNode, frame: bytes) -> bytes:
    return node.lie(frame, [1])


def _cancelling_errors(node: FaultyNode, frame: bytes) -> bytes:
    if frame[0] == Op.MULTIPLY:
        return node.lie(frame, [1, -1])
    error, node.owed_error = (node.owed_error, 0) if node.owed_error else (1, -1)
    return node.lie(frame, [error])


def _modulus_error(node: FaultyNode, frame: bytes) -> bytes:
    return node.lie(frame, [COMMON_MODULUS])


def _flipped_tag(node: FaultyNode, frame: bytes) -> bytes:
    answer = node.honest(frame)
    return answer[:-1] + bytes([answer[-1] ^ 0x10])


def _dropped(node: FaultyNode, frame: bytes) -> bytes:
    node.honest(frame)
    return b""


def _hole(node: FaultyNode, frame: bytes) -> bytes:
    answer = node.honest(frame)
    return answer[:2] + answer[2 + HOLE_SIZE :]


def _duplicate(node: FaultyNode, frame: bytes) -> bytes:
    return node.honest(frame) * 2


def _reset(node: FaultyNode, frame: bytes) -> bytes:
    node.reset()
    return node.honest(frame)


def _executed_as(node: FaultyNode, frame: bytes, address: int, data: bytes) -> bytes:
    """Carry the request out at another address or with other data, but sign it as it was sent."""
    assert node.resident and node.key
    header = v2.Header.unpack(frame)._replace(address=address, length=len(data))
    forged = v2.request(header, data, node.node_id, node.resident.epoch, node.key)[len(MAGIC) :]
    unsigned = node.carry_out(forged)
    # Take the forged request out of the stamps, and put the real one in.
    node.resident.stamp(forged)
    node.resident.stamp(frame)
    return node.sign(replace(unsigned, frame=frame))


def _write_ignored(node: FaultyNode, frame: bytes) -> bytes:
    return _executed_as(node, frame, 0, b"")


def _swapped_block(node: FaultyNode, frame: bytes) -> bytes:
    header, data = v2.Header.unpack(frame), frame[v2.TAGGED_HEADER_SIZE :]
    size = (v3.SHAPE.unpack(data)[0] if node.version_3 else header.rows) * header.words
    return _executed_as(node, frame, header.address + (size if header.address < size else -size), data)


def _replayed_load(node: FaultyNode, frame: bytes) -> bytes:
    """Acknowledge a LOAD, then obey an old one for the same place, as a node with no replay check would."""
    assert node.resident
    answer, header = node.honest(frame), v2.Header.unpack(frame)
    node.resident.write_weights(header.address, bytes(header.length))
    node.resident.weights_stamp ^= int.from_bytes(os.urandom(TAG_SIZE))
    return answer


def _flipped_memory(node: FaultyNode, frame: bytes) -> bytes:
    assert node.resident
    node.resident.weights[v2.Header.unpack(frame).address, 0] ^= 1
    return node.honest(frame)


def _says_overflowed(flag: int, node: FaultyNode, frame: bytes) -> bytes:
    unsigned = node.carry_out(frame)
    return node.sign(replace(unsigned, body=unsigned.body[:-1] + bytes([flag])))


def _reads_wrong(pins: int, from_word: int, node: FaultyNode, frame: bytes) -> bytes:
    unsigned, header = node.carry_out(frame), v2.Header.unpack(frame)
    state, shows = v3.MemoryState.unpack(unsigned.body), header.address >= from_word and not header.rows & 1
    wrong = state._replace(wrong_bits=state.wrong_bits | pins * shows)
    return node.sign(replace(unsigned, body=v3.MEMORY_STATE.pack(*wrong)))


_JOBS = (Op.MAC32, Op.DOT6, Op.MULTIPLY)
Faults = dict[str, tuple[tuple[Op, ...], Callable[[FaultyNode, bytes], bytes]]]
VERSION_3_FAULTS: Faults = {
    "hidden-overflow": ((Op.MULTIPLY,), partial(_says_overflowed, 0)),
    "false-overflow": ((Op.MULTIPLY,), partial(_says_overflowed, 1)),
    "dead-lane": ((Op.TEST,), partial(_reads_wrong, 0xFF00, 0)),
    "weak-cell": ((Op.TEST,), partial(_reads_wrong, 1 << 5, 1)),
}
FAULTS: Faults = {
    "wrong-key": (_JOBS, _wrong_key),
    "no-key": (_JOBS, _no_key),
    "other-id": (_JOBS, _other_id),
    "wrong-answer": (_JOBS, _wrong_answer),
    "cancelling-errors": (_JOBS, _cancelling_errors),
    "flipped-tag": (_JOBS, _flipped_tag),
    "bad-status": (_JOBS, _bad_status),
    "foreign-nonce": (_JOBS, _foreign_nonce),
    "dropped": (_JOBS, _dropped),
    "hole": (_JOBS, _hole),
    "duplicate": (_JOBS, _duplicate),
    "reset": (_JOBS, _reset),
    "modulus-error": ((Op.MULTIPLY,), _modulus_error),
    "swapped-block": ((Op.MULTIPLY,), _swapped_block),
    "flipped-memory": ((Op.MULTIPLY,), _flipped_memory),
    "stale-weights": ((Op.LOAD,), _write_ignored),
    "stale-vector": ((Op.VECTOR,), _write_ignored),
    "replayed-load": ((Op.LOAD,), _replayed_load),
    **VERSION_3_FAULTS,
}
