"""What version 3's specification changes in the answers that a node must give."""

from trinet.diagnose.v2_examiner import UdpExaminer, V2Examiner
from trinet.link.base import Link
from trinet.wire import v2, v3
from trinet.wire.common import Op


class V3Examiner(V2Examiner):
    def ask_memory(self, op: Op, address: int = 0, data: bytes = b"", words: int = 0, rows: int = 0) -> v3.MemoryState:
        """Of SETUP or TEST, whose answers only the node can know."""
        body = self.ask_for_body(self.header(op, address, data, words, rows), data, v3.MEMORY_STATE.size)
        return v3.MemoryState.unpack(body or b"")

    def in_range(self, header: v2.Header, data: bytes = b"") -> bool:
        state = self.state
        if header.op != Op.VECTOR and header.address % state.burst_words:
            return False
        if header.op != Op.MULTIPLY:
            return super().in_range(header, data)
        if len(data) != v3.SHAPE.size or header.address >= state.weight_words or header.words % state.burst_words:
            return False
        rows, planes, vectors = v3.SHAPE.unpack(data)
        return (
            0 < planes <= v3.MOST_PLANES
            and 0 < vectors <= state.most_vectors
            and 0 < header.width <= v3.MOST_BITS
            and 0 < header.words * vectors <= state.vector_words
            and 0 < rows * vectors * header.width <= 8 * v3.MOST_RESULT_BYTES
        )

    def _results(self, header: v2.Header, data: bytes) -> bytes:
        (rows, planes, vectors), bits = v3.SHAPE.unpack(data), header.width
        joined, overflowed = 0, False
        for index in range(rows * vectors):
            (row, vector), result = divmod(index, vectors), 0
            for plane in range(planes):
                address = header.address + (row * planes + plane) * header.words
                result = 3 * result + self._row_sum(address, header.words, vector * header.words)
            joined |= result % 2**bits << index * bits
            overflowed |= not -(2 ** (bits - 1)) <= result < 2 ** (bits - 1)
        return joined.to_bytes(-(-rows * vectors * bits // 8), "little") + bytes([overflowed])

    def _digested(self, header: v2.Header) -> bytes:
        return v3.DIGEST_PADDING + super()._digested(header)


class V3UdpExaminer(V3Examiner, UdpExaminer):
    pass


def examiner_for(
    link: Link, version: int, node_id: int, key: bytes | None, timeout: float, has_dot6: bool = True
) -> V2Examiner:
    over_uart, over_udp = (V3Examiner, V3UdpExaminer) if version == v3.VERSION else (V2Examiner, UdpExaminer)
    return (over_udp if link.datagrams else over_uart)(link, node_id, key, timeout, has_dot6)
