"""The node as software. It shares no arithmetic with the host's checks."""

import re
import struct

from siphash24 import siphash24

from trinet.virtual.dram import DramUnit
from trinet.virtual.resident import ResidentUnit
from trinet.wire import v1, v2
from trinet.wire.common import MAGIC, ZERO_KEY, Op, Status
from trinet.wire.node import KINDS, NodeSpec

_V1_BODY = v1.REQUEST_SIZE - len(MAGIC)
_V1_RUN = re.compile(b"(?:" + MAGIC + b"[^\x11-\x3f].{%d})+" % (_V1_BODY - 1), re.DOTALL)
_V1_FRAME = re.compile(b"..(.{%d})." % (_V1_BODY - 1), re.DOTALL)
_OPERANDS = struct.Struct("<5xQQ").unpack
_LOW_BITS = 0x5555555555555555
_BYTES = [bytes([value]) for value in range(256)]
_LENGTH = v2.HEADER.span("length", after=len(MAGIC))
# Enum members are slow to look up in the loop that every job goes through.
_MAC32, _ANSWER_MAGIC = int(Op.MAC32), _BYTES[v1.ANSWER_MAGIC]


class VirtualNode:
    def __init__(self, spec: NodeSpec = KINDS["resident"], is_model: bool = False) -> None:
        """With `is_model`, a DRAM needs no bring-up."""
        self.node_id, self._has_dot6 = spec.node_id, spec.has_dot6
        self.store = [bytes(v1.CHUNK_BYTES)] * v1.STORE_WORDS
        self.resident = (
            DramUnit(spec, is_model) if spec.dram_bits else ResidentUnit(spec) if spec.weight_words else None
        )
        self.reset()

    def reset(self) -> None:
        """Lose the key and any half-read request. The memories keep their contents."""
        self.sign_as(self.node_id, None)
        self._pending = b""
        if self.resident:
            self.resident.reset()

    def feed(self, data: bytes) -> bytes:
        """Take bytes from the line, and give the answers to the requests that they complete."""
        return b"".join(map(self.answer, self._frames(data)))

    def datagram(self, payload: bytes) -> bytes:
        """The answer to a datagram, if it earns one. The network gets only version 2, and no free amplification."""
        if not self.resident or len(payload) < v2.REQUEST_OVERHEAD or not payload.startswith(MAGIC):
            return b""
        if payload[2] not in v2.OPCODES:
            self.resident.count_rejected()
            return b""
        if payload[2] == Op.INFO:
            return self.answer(payload[2 : v1.REQUEST_SIZE - 1]) if len(payload) >= v2.INFO_ANSWER_SIZE else b""
        return self.answer(payload[2 : v2.request_size(payload)])

    def answer(self, frame: bytes) -> bytes:
        """The answer to one request, given without its magic and TRIG."""
        op = frame[0]
        if op == _MAC32:
            return self._signed(frame, _dot(frame), frame)
        if op == Op.SETKEY:
            return self._set_key(frame)
        if op == Op.SETX and self._has_dot6:
            self.store[_word(frame[5], frame[6])] = frame[7:15]
            return self._signed(frame, frame[6:7], frame[:15])
        if op == Op.DOT6 and self._has_dot6:
            words = self.planes(frame[13])
            start, mask = frame[:13], frame[14]
            results = [_dot(start + x) if mask >> plane & 1 else b"\0" for plane, x in enumerate(words)]
            return self._signed(frame, b"".join(results), frame[:15] + b"".join(words))
        if self.resident and op in v2.OPCODES:
            return self.resident.answer(frame, self.node_id, self.key)
        return self._signed(frame, _dot(frame), frame)

    def planes(self, chunk: int) -> list[bytes]:
        return [self.store[_word(plane, chunk)] for plane in range(v1.PLANES)]

    def _frames(self, data: bytes) -> list[bytes]:
        data, frames, at = self._pending + data, [], 0
        while (start := data.find(MAGIC, at)) >= 0:
            if run := _V1_RUN.match(data, start):
                frames += _V1_FRAME.findall(run[0])
                at = run.end()
                continue
            tagged = self.resident and len(data) > start + 2 and data[start + 2] in v2.OPCODES[1:]
            length = int.from_bytes(data[start : start + _LENGTH.stop][_LENGTH], "little") if tagged else 0
            if self.resident and length > v2.MAX_DATA:
                self.resident.count_rejected()
                at = start + _LENGTH.stop
                continue
            at = start + (v2.REQUEST_OVERHEAD + length if tagged else v1.REQUEST_SIZE)
            if at > len(data):
                self._pending = data[start:]
                return frames
            frames.append(data[start + len(MAGIC) : at if tagged else at - 1])
        self._pending = data[at:][-1:]
        return frames

    def _set_key(self, frame: bytes) -> bytes:
        if self.key is not None:
            return self._signed(frame, b"\0", frame, _BYTES[Status.KEY_LOCKED])
        self.sign_as(self.node_id, frame[5:])
        if self.resident:
            self.resident.begin_epoch(frame[1:5])
        return self._signed(frame, b"\0", frame, _BYTES[Status.KEY_SET])

    def sign_as(self, node_id: int, key: bytes | None) -> None:
        self.node_id, self.key = node_id, key
        # Worked out here, and not for each of a run's jobs.
        self._signing = node_id.to_bytes(4, "little"), key or ZERO_KEY, _BYTES[Status.OK if key else Status.NO_KEY]

    def _signed(self, frame: bytes, result: bytes, operands: bytes, status: bytes = b"") -> bytes:
        node_id, key, usual_status = self._signing
        tag = siphash24(operands + result + node_id, key=key).digest()
        return b"".join((_ANSWER_MAGIC, result, status or usual_status, frame[1:5], node_id, tag))


def _word(plane: int, chunk: int) -> int:
    return (v1.PLANE_WORDS * plane + chunk) % v1.STORE_WORDS


def _dot(mac32: bytes) -> bytes:
    w, x = _OPERANDS(mac32)
    both_nonzero = (w ^ w >> 1) & (x ^ x >> 1) & _LOW_BITS
    total: int = both_nonzero.bit_count() - 2 * ((w ^ x) & both_nonzero).bit_count()
    return _BYTES[total]
