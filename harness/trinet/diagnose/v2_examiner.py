"""Keeps the state that version 2's specification gives a node, and so knows what each request must bring back."""

from collections.abc import Sequence
from functools import lru_cache

from trinet.diagnose.examiner import Examiner, Exchange, MissingAnswer, Violation, compare
from trinet.link.udp import DatagramLink
from trinet.wire import v2, v3
from trinet.wire.common import MAGIC, TAG_SIZE, ZERO_KEY, Op, Status, sign

COUNTERS = ("framing_errors", "overruns", "rejected_requests")
NONCES_NEEDED = 1 << 48
_BODY = slice(v2.ANSWER_HEAD.size, -TAG_SIZE)


class V2Examiner(Examiner):
    """Memory that it has not written counts as zero, so a clause writes whatever it will read."""

    state: v2.Info
    """What INFO must say now."""

    def adopt_state(self) -> None:
        """Start from what the node says of itself."""
        self.state = self.ask_info()
        self._weights: dict[int, bytes] = {}
        self._vector: dict[int, bytes] = {}
        if problem := self.state.unusable():
            raise Violation(f"the node {problem}")
        if self.state.last_nonce + NONCES_NEEDED >= 1 << 64:
            raise Violation(f"INFO gives {self.state.last_nonce:#x} as the last nonce, which leaves none to use")

    def check_state(self, unchecked: Sequence[str] = ()) -> None:
        """An answer too many would displace INFO's."""
        for field, stated, due in zip(v2.Info._fields, self.ask_info(), self.state, strict=True):
            if stated != due and field not in unchecked:
                raise Violation(f"INFO gives {stated:#x} as {field.replace('_', ' ')}, where {due:#x} is right")

    def ask_info(self) -> v2.Info:
        challenge, status = self.noise(v2.CHALLENGE_SIZE), Status.OK if self.key else Status.NO_KEY
        request = MAGIC + bytes([Op.INFO]) + challenge + b"\0"
        got = self.round_trip(request, v2.INFO_ANSWER_SIZE)
        body = got[_BODY.start :][: v2.INFO.size].ljust(v2.INFO.size, b"\0")
        tag = sign(v2.info_message(self.node_id, challenge, status, body), self.key or ZERO_KEY)
        compare(
            got, Exchange(request, v2.answer(status, int.from_bytes(challenge[:8], "little"), self.node_id, body, tag))
        )
        return v2.Info.unpack(body)

    def ask_details(self) -> v2.Details | None:
        """None from a node that refuses the operation, as it may."""
        body = self.ask_for_body(self.header(Op.DETAILS), b"", v2.DETAILS.size)
        return None if body is None else v2.Details(*v2.DETAILS.unpack(body))

    def ask_for_body(self, header: v2.Header, data: bytes, size: int) -> bytes | None:
        """One that only the node can know. All the rest of its answer is checked."""
        request = self.tagged(header, data)
        self._carried_out(header, request)
        got = self.round_trip(request, v2.ANSWER_OVERHEAD)
        if got[1:2] == bytes([Status.REFUSED]):
            compare(got, self._signed(request, Status.REFUSED if header.op == Op.DETAILS else Status.OK, b""))
            return None
        got += b"" if self.link.datagrams else self.read(v2.ANSWER_OVERHEAD + size - len(got))
        compare(got, self._signed(request, Status.OK, got[_BODY].ljust(size, b"\0")[:size]))
        return got[_BODY]

    def round_trip(self, request: bytes, size: int) -> bytes:
        self.link.write(request)
        return self.read(size)

    def send(self, requests: Sequence[bytes], *exchanges: Exchange) -> None:
        """Exactly these answers must follow."""
        self.expect(b"".join(requests), *exchanges)

    def ask_all(self, *exchanges: Exchange) -> None:
        self.send([exchange.request for exchange in exchanges], *exchanges)

    def do(self, op: int, address: int = 0, data: bytes = b"", words: int = 0, rows: int = 0, width: int = 0) -> None:
        self.ask_all(self.admitted(self.header(op, address, data, words, rows, width), data))

    def must_reject(self, request: bytes) -> None:
        self.count_rejected()
        self.send([request])

    def count_rejected(self) -> None:
        self.state = self.state._replace(rejected_requests=(self.state.rejected_requests + 1) % (1 << 16))

    def header(
        self, op: int, address: int = 0, data: bytes = b"", words: int = 0, rows: int = 0, width: int = 0
    ) -> v2.Header:
        return v2.Header(op, self.state.last_nonce + 1, len(data), address, words, rows, width)

    def tagged(self, header: v2.Header, data: bytes = b"") -> bytes:
        return v2.request(header, data, self.node_id, self.state.epoch, self.key or ZERO_KEY)

    @property
    def most_data(self) -> int:
        return min(self.state.max_data, self.state.request_buffer - v2.REQUEST_OVERHEAD, v2.MAX_DATA)

    def admitted(self, header: v2.Header, data: bytes = b"") -> Exchange:
        """A rightly tagged request and its right answer. What the request does to the node is noted here too."""
        request, state, body = self.tagged(header, data), self.state, b""
        if not self.in_range(header, data):
            self.state = state._replace(last_nonce=header.nonce)
            return self._signed(request, Status.REFUSED, b"")
        self._carried_out(header, request)
        if header.op == Op.LOAD:
            whole = data[: len(data) - len(data) % (state.burst_words * v2.WORD_BYTES)]
            self._weights |= _words(whole, v2.WORD_BYTES, range(header.address, state.weight_words))
        elif header.op == Op.VECTOR:
            self._vector |= _words(data, v2.VECTOR_WORD_BYTES, range(header.address, state.vector_words))
        elif header.op == Op.MULTIPLY:
            body = self._results(header, data)
        else:
            body = v2.digest(header, self._digested(header), self.node_id, state.epoch, self.key or ZERO_KEY)
        return self._signed(request, Status.OK, body)

    def _carried_out(self, header: v2.Header, request: bytes) -> None:
        state, tag = self.state, int.from_bytes(request[v2.REQUEST_OVERHEAD - TAG_SIZE : v2.REQUEST_OVERHEAD], "little")
        self.state = state._replace(
            last_nonce=header.nonce,
            weights_stamp=state.weights_stamp ^ tag * (header.op in v3.WEIGHT_WRITES),
            vector_stamp=state.vector_stamp ^ tag * (header.op == Op.VECTOR),
        )

    def _results(self, header: v2.Header, data: bytes) -> bytes:
        sums = (self._row_sum(header.address + row * header.words, header.words) for row in range(header.rows))
        return b"".join((value % 256**header.width).to_bytes(header.width, "little") for value in sums)

    def _digested(self, header: v2.Header) -> bytes:
        return b"".join(self._weights.get(header.address + at, bytes(v2.WORD_BYTES)) for at in range(header.words))

    def in_range(self, header: v2.Header, data: bytes = b"") -> bool:
        state = self.state
        inside = header.address < state.weight_words
        shape = 0 < header.words <= state.vector_words and header.rows > 0 and 0 < header.width <= state.max_width
        ranges: dict[int, bool] = {
            Op.LOAD: inside,
            Op.VECTOR: header.address < state.vector_words,
            Op.MULTIPLY: inside and shape,
            Op.DIGEST: inside and header.words > 0,
        }
        return ranges.get(header.op, False)

    def _row_sum(self, address: int, words: int, vector: int = 0) -> int:
        total = 0
        for column in range(words):
            weights = _trits(self._weights.get(address + column, b""))
            digits = _trits(self._vector.get(vector + column, b""))
            for at, digit in enumerate(digits if weights else ()):
                place, trit = divmod(at, v2.WORD_TRITS)
                total += weights[trit] * digit * 3**place
        return total

    def _signed(self, request: bytes, status: int, body: bytes) -> Exchange:
        state, tagged_header = self.state, request[len(MAGIC) : v2.REQUEST_OVERHEAD]
        stamps = v2.STAMPS.pack(state.weights_stamp, state.vector_stamp)
        message = v2.answer_message(self.node_id, state.epoch, tagged_header, stamps, status, body)
        tag = sign(message, self.key or ZERO_KEY)
        return Exchange(request, v2.answer(status, v2.Header.unpack(tagged_header).nonce, self.node_id, body, tag))


class UdpExaminer(V2Examiner):
    """Each request is a datagram. A network may lose or repeat one, which raises only `MissingAnswer`."""

    link: DatagramLink
    _skips_strays = False

    def adopt_state(self) -> None:
        """Answers to a clause that failed may still be on their way."""
        self._skips_strays = True
        try:
            super().adopt_state()
        finally:
            self._skips_strays = False

    def check_state(self, unchecked: Sequence[str] = COUNTERS) -> None:
        super().check_state(unchecked)

    def round_trip(self, request: bytes, size: int) -> bytes:
        self.link.send_datagram(request.ljust(size, b"\0"))
        return self._collect([request])[0]

    def send(self, requests: Sequence[bytes], *exchanges: Exchange) -> None:
        for request in requests:
            self.link.send_datagram(request)
        for got, exchange in zip(self._collect([exchange.request for exchange in exchanges]), exchanges, strict=True):
            compare(got, exchange)

    def _collect(self, requests: Sequence[bytes]) -> list[bytes]:
        """Nothing is judged until all have come, since one lost write changes every later tag."""
        answers = dict.fromkeys((request[v2.NONCE_IN_REQUEST] for request in requests), b"")
        deadline = self.link.now() + self.timeout
        while not all(answers.values()):
            if (got := self.link.receive_datagram(deadline)) is None:
                raise MissingAnswer(f"{list(answers.values()).count(b'')} of {len(answers)} requests got no answer")
            if answers.get(got[v2.NONCE_IN_ANSWER]) == b"":
                answers[got[v2.NONCE_IN_ANSWER]] = got
            elif not self._skips_strays:
                raise MissingAnswer(f"{got.hex()} came in place of an answer that was due")
        return list(answers.values())


def _words(data: bytes, size: int, addresses: range) -> dict[int, bytes]:
    return {
        address: data[at : at + size]
        for address, at in zip(addresses, range(0, len(data) - size + 1, size), strict=False)
    }


@lru_cache(1024)
def _trits(packed: bytes) -> list[int]:
    return [(0, 1, -1)[byte // 3**place % 3] for byte in packed for place in range(5)]
