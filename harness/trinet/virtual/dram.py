"""Version 3 of the protocol in the software node, with a DRAM that must be started and levelled before it works."""

import numpy as np

from trinet.virtual.resident import ResidentUnit
from trinet.wire import v2, v3
from trinet.wire.common import Op
from trinet.wire.node import NodeSpec
from trinet.wire.v3 import PatternMode, Register

TAPS_A_BIT, EYE_TAPS = 16, 11
FIRST_EYE, SKEW = 40, 7
"""Where lane 0 reads right, in taps, and how much later each other lane does. These are made up."""
FIRST_ALLOCATION = 1 << 20


class DramUnit(ResidentUnit):
    """Its memory grows as it is written. A test's pattern is noted, and not stored."""

    def __init__(self, spec: NodeSpec, is_model: bool = False) -> None:
        """With `is_model`, it starts open."""
        self._is_model = is_model
        super().__init__(spec, min(spec.weight_words, FIRST_ALLOCATION))

    def reset(self) -> None:
        super().reset()
        self.registers: dict[int, int] = {Register.OPEN: int(self._is_model)}
        self._slips, self._taps = [0] * 4, [0] * 4
        self._patterns: dict[int, tuple[int, bytes, int]] = {}

    @property
    def capacity(self) -> int:
        return self._spec.weight_words * (self.registers[Register.OPEN] & 1)

    def write_weights(self, address: int, data: bytes) -> None:
        end = min(address + len(data) // v2.WORD_BYTES, self._spec.weight_words)
        if end > len(self.weights):
            self.weights.resize((min(end + end // 8, self._spec.weight_words), v2.WORD_BYTES), refcheck=False)
        self._forget_patterns(address, end)
        super().write_weights(address, data[: len(data) - len(data) % (self._spec.burst_words * v2.WORD_BYTES)])

    def _is_valid(self, header: v2.Header, data: bytes) -> bool:
        spec = self._spec
        if header.op in (Op.LOAD, Op.MULTIPLY, Op.DIGEST, Op.TEST) and header.address % spec.burst_words:
            return False
        if header.op == Op.TEST:
            return header.address < spec.weight_words and header.words > 0 and len(data) == 4
        if header.op != Op.MULTIPLY:
            return header.op == Op.SETUP or super()._is_valid(header, data)
        if len(data) != v3.SHAPE.size or header.address >= self.capacity or header.words % spec.burst_words:
            return False
        rows, planes, vectors = v3.SHAPE.unpack(data)
        counts = (planes, v3.MOST_PLANES), (vectors, spec.vectors), (header.width, v3.MOST_BITS)
        return (
            all(0 < count <= most for count, most in counts)
            and 0 < header.words * vectors <= spec.vector_words
            and 0 < rows * vectors <= v3.most_results(header.width)
        )

    def _execute(self, header: v2.Header, data: bytes, node_id: int, key: bytes) -> bytes:
        wrong_bits = 0
        if header.op == Op.SETUP:
            for register, value, _ in v3.read_setup(data):
                self._write_register(register, value)
        elif header.op == Op.TEST:
            wrong_bits = self._test(header, data)
        else:
            return super()._execute(header, data, node_id, key)
        notes = sum(self.registers.get(Register.NOTES + index, 0) << 16 * index for index in range(4))
        return v3.MEMORY_STATE.pack(self._spec.weight_words, wrong_bits, notes)

    def _digested(self, header: v2.Header) -> bytes:
        return v3.DIGEST_PADDING + super()._digested(header)

    def _multiply(self, header: v2.Header, data: bytes) -> bytes:
        rows, planes, vectors = v3.SHAPE.unpack(data)
        sums = self._sums(header, rows * planes, vectors).reshape(rows, planes, vectors)
        results = sums[:, 0]
        for plane in range(1, planes):
            results = 3 * results + sums[:, plane]
        return v3.pack_results(results, header.width)

    def _write_register(self, register: int, value: int) -> None:
        self.registers[register] = value
        for lane in range(4):
            if self.registers.get(Register.LANES, 0) >> lane & 1:
                slip, tap = self._slips[lane], self._taps[lane]
                self._slips[lane] = (slip + (register == Register.SLIP_STEP)) % 8 * (register != Register.SLIP_RESET)
                self._taps[lane] = (tap + (register == Register.TAP_STEP)) % 32 * (register != Register.TAP_RESET)

    def _test(self, header: v2.Header, seed: bytes) -> int:
        end = header.address + header.words * self._spec.burst_words
        pattern, lanes = (end, seed, header.rows & PatternMode.INVERTED), range(self._spec.dram_bits // 8)
        is_zeros = not any(seed) and not pattern[-1]
        if header.rows & PatternMode.WRITE:
            self.weights[header.address : end] = 0
            self._patterns.pop(header.address, None)
            self._patterns |= {} if is_zeros else {header.address: pattern}
            return 0
        found = self._patterns.get(header.address)
        holds = not (found or np.any(self.weights[header.address : end])) if is_zeros else found == pattern
        return sum(0xFF << 8 * lane for lane in lanes if not (holds and self._reads_right(lane)))

    def _forget_patterns(self, start: int, stop: int) -> None:
        self._patterns = {at: pattern for at, pattern in self._patterns.items() if at >= stop or pattern[0] <= start}

    def _reads_right(self, lane: int) -> bool:
        into_eye = TAPS_A_BIT * self._slips[lane] + self._taps[lane] - FIRST_EYE - SKEW * lane
        return self._is_model or (self.registers.get(Register.CONTROL) == 1 and 0 <= into_eye < EYE_TAPS)
