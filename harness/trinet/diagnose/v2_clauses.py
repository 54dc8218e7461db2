"""Each clause of version 2, as a test. A clause's docstring is how a report words it.

After every clause, INFO must show the state that it should have left, and nothing else may have been answered.
"""

from collections.abc import Callable

from trinet.diagnose.examiner import Exchange, Violation
from trinet.diagnose.v2_examiner import V2Examiner
from trinet.link.udp import MOST_UNANSWERED
from trinet.wire import v2
from trinet.wire.common import FLUSH, KEY_SIZE, MAGIC, TAG_SIZE, ZERO_KEY, Op

V2Clause = Callable[[V2Examiner], None]
ALL_PLUS, ALL_MINUS = 121, 242
"""Bytes of five equal trits."""
MOST_AT_ONCE = 16
"""So many answers with no body fit in a USB bridge."""


def write(node: V2Examiner, op: Op, address: int, data: bytes) -> None:
    size = v2.WORD_BYTES if op == Op.LOAD else v2.VECTOR_WORD_BYTES
    step = node.most_data // size * size
    for at in range(0, len(data), step):
        node.do(op, address + at // size, data[at : at + step])


def _fill(node: V2Examiner, op: Op, words: int, address: int = 0) -> None:
    size = v2.WORD_BYTES if op == Op.LOAD else v2.VECTOR_WORD_BYTES
    size *= node.state.burst_words
    write(node, op, address, bytes(node.random.randrange(ALL_MINUS + 1) for _ in range(words * size)))


def _multiply(node: V2Examiner, words: int, rows: int = 1, address: int = 0) -> None:
    node.do(Op.MULTIPLY, address, b"", min(words, node.state.vector_words), rows, min(node.state.max_width, 3))


def _a_load(node: V2Examiner) -> tuple[v2.Header, bytes]:
    data = node.random.randbytes(4 * TAG_SIZE)
    return node.header(Op.LOAD, 0, data), data


def unkeyed(node: V2Examiner) -> None:
    """Without a key INFO has status 04 and a tag under zeros, the state is zero, and no request is admitted."""
    node.state = node.state._replace(epoch=0, last_nonce=0, weights_stamp=0, vector_stamp=0)
    node.must_reject(node.tagged(*_a_load(node)))


def epoch(node: V2Examiner) -> None:
    """The epoch starts with the nonce of the SETKEY that was accepted, and a refused SETKEY leaves it alone."""
    if node.state.epoch.to_bytes(8, "little")[:4] != node.setkey_nonce:
        raise Violation(f"the epoch is {node.state.epoch:#x}, after a SETKEY with nonce {node.setkey_nonce.hex()}")
    node.ask(Op.SETKEY, node.noise(KEY_SIZE))


def power_up_memory(node: V2Examiner) -> None:
    """The weights and the vector are zero at power-up."""
    for address in 0, node.state.weight_words // 2, node.state.weight_words - 1:
        node.do(Op.DIGEST, address, words=8)
    write(node, Op.LOAD, 0, bytes([ALL_PLUS] * 8))
    _multiply(node, 2)


def info(node: V2Examiner) -> None:
    """INFO signs its challenge, states sizes that a host accepts, and changes nothing."""
    node.check_state()


def details(node: V2Examiner) -> None:
    """DETAILS is answered with its signed body, or refused."""
    node.ask_details()


def digest(node: V2Examiner) -> None:
    """LOAD writes words of weights, and DIGEST signs their bytes."""
    _fill(node, Op.LOAD, 12)
    _fill(node, Op.LOAD, 2, address=5)
    for address, words in (0, 12), (4, 1), (5, 3):
        node.do(Op.DIGEST, address, words=words)


def addresses(node: V2Examiner) -> None:
    """Every bit of an address counts, up to the capacity that INFO states."""
    last = node.state.weight_words - 1
    places = sorted({0, last, *(1 << bit for bit in range(last.bit_length()))})
    for address in places:
        _fill(node, Op.LOAD, 1, address)
    for address in places:
        node.do(Op.DIGEST, address, words=1)


def multiply(node: V2Examiner) -> None:
    """MULTIPLY gives each row's product with the vector, whose words have six digits, least significant first."""
    _fill(node, Op.LOAD, 16)
    _fill(node, Op.VECTOR, 3)
    for address, words, rows in (0, 3, 5), (1, 1, 7), (4, 2, 1):
        _multiply(node, words, rows, address)
    _fill(node, Op.VECTOR, 1, address=1)
    _multiply(node, 3, 2)


def widths(node: V2Examiner) -> None:
    """A result is exact in the largest width, and is cut to a smaller one."""
    words = min(6, node.state.vector_words)
    write(node, Op.LOAD, 0, bytes([ALL_PLUS] * 4 * words + [ALL_MINUS] * 4 * words))
    write(node, Op.VECTOR, 0, bytes([ALL_PLUS] * v2.VECTOR_WORD_BYTES * words))
    for width in range(1, min(node.state.max_width, 8) + 1):
        node.do(Op.MULTIPLY, 0, b"", words, 2, width)


def high_bytes(node: V2Examiner) -> None:
    """A byte above 242 holds the trits of that byte less 243, and is digested as it was sent."""
    high = bytes(range(ALL_MINUS + 1, 256)) * 8
    write(node, Op.LOAD, 0, high[:16])
    node.do(Op.DIGEST, words=4)
    for vector in bytes([ALL_PLUS] * v2.VECTOR_WORD_BYTES), high[: v2.VECTOR_WORD_BYTES]:
        write(node, Op.VECTOR, 0, vector)
        _multiply(node, 1, 4)


def whole_words(node: V2Examiner) -> None:
    """Data short of a whole word is signed and stamped, and not written."""
    _fill(node, Op.LOAD, 2)
    _fill(node, Op.VECTOR, 2)
    for op, size in (Op.LOAD, 7), (Op.LOAD, 0), (Op.VECTOR, 23), (Op.VECTOR, 0):
        node.do(op, 0, node.random.randbytes(size))
    node.do(Op.DIGEST, words=2)
    _multiply(node, 2)


def past_the_end(node: V2Examiner) -> None:
    """Past the end of a memory, writes are lost and reads give zero."""
    last = node.state.weight_words - 1
    _fill(node, Op.LOAD, 3)
    _fill(node, Op.VECTOR, 2)
    _fill(node, Op.LOAD, 3, last)
    _fill(node, Op.VECTOR, 3, node.state.vector_words - 1)
    for address in last, 0:
        node.do(Op.DIGEST, address, words=3)
        _multiply(node, 1, 3, address)


def unused_fields(node: V2Examiner) -> None:
    """A field or data that an operation does not use is signed, and otherwise ignored."""
    node.do(Op.LOAD, 0, node.random.randbytes(4), 0xFFFF, 0xFF, 0xFF)
    node.do(Op.VECTOR, 0, node.random.randbytes(v2.VECTOR_WORD_BYTES), 0xFFFF, 0xFF, 0xFF)
    node.do(Op.MULTIPLY, 0, node.random.randbytes(v2.VECTOR_WORD_BYTES), 1, 1, 1)
    node.do(Op.DIGEST, 0, node.random.randbytes(8), 1, 0xFF, 0xFF)
    _multiply(node, 1)


def refusals(node: V2Examiner) -> None:
    """An unknown opcode or a field out of range gets status 05, uses up its nonce, and changes nothing else."""
    state, data = node.state, node.random.randbytes(v2.VECTOR_WORD_BYTES)
    cases = [
        (op, address, 1, 1, 1) for op in (Op.LOAD, Op.MULTIPLY, Op.DIGEST) for address in (state.weight_words, 1 << 31)
    ]
    cases += [(Op.VECTOR, address, 0, 0, 0) for address in (state.vector_words, 1 << 16)]
    shapes = (
        (0, 1, 1),
        ((state.vector_words + 1) % 65536, 1, 1),
        (1, 0, 1),
        (1, 1, 0),
        (1, 1, (state.max_width + 1) % 256),
    )
    for op, address, *shape in (
        *cases,
        *((Op.MULTIPLY, 0, *shape) for shape in shapes),
        (Op.DIGEST, 0, 0, 0, 0),
        (0x3F, 0, 1, 1, 1),
    ):
        sent = data if op in (Op.LOAD, Op.VECTOR) else b""
        if not node.in_range(header := node.header(op, address, sent, *shape)):
            node.ask_all(node.admitted(header, sent))


def request_tag(node: V2Examiner) -> None:
    """A request is not admitted if its header, data, tag, key, node id or epoch is not what was signed."""
    _fill(node, Op.LOAD, 4)
    header, data = _a_load(node)
    good, key = node.tagged(header, data), node.key or ZERO_KEY
    first_tag_byte = v2.REQUEST_OVERHEAD - TAG_SIZE
    for at in first_tag_byte - 1, *range(first_tag_byte, v2.REQUEST_OVERHEAD), len(good) - 1:
        node.must_reject(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :])
    node_id, now = node.node_id, node.state.epoch
    for signer in (node_id, now, ZERO_KEY), (node_id ^ 1, now, key), (node_id, now ^ 1 << 63, key):
        node.must_reject(v2.request(header, data, *signer))
    node.do(Op.DIGEST, words=4)


def replay(node: V2Examiner) -> None:
    """A request is admitted only if its nonce, in all 64 bits, is above the last."""
    header, data = _a_load(node)
    high = (header.nonce >> 32) + 2 << 32
    node.ask_all(first := node.admitted(header._replace(nonce=high), data))
    node.must_reject(first.request)
    node.must_reject(node.tagged(header._replace(nonce=high - 1), data))
    _fill(node, Op.LOAD, 1)


def largest_request(node: V2Examiner) -> None:
    """A request may have the largest data that INFO states, and a MULTIPLY 255 rows."""
    _fill(node, Op.LOAD, v2.MAX_ROWS + 1)
    _fill(node, Op.VECTOR, 1)
    node.do(Op.MULTIPLY, 0, b"", 1, v2.MAX_ROWS, 1)


def full_buffer(node: V2Examiner) -> None:
    """Requests that fill the stated buffer are all answered, and a row may be as long as the vector."""
    words, step = min(node.state.vector_words, node.state.weight_words, 1024), node.most_data // v2.WORD_BYTES
    _fill(node, Op.LOAD, 1, last := node.state.weight_words - 1)
    # The digest keeps the node busy while the rest arrives.
    batch: list[Exchange] = [node.admitted(node.header(Op.DIGEST, last, words=2048))]
    address = 0
    while address < words:
        room = node.state.request_buffer - sum(len(exchange.request) for exchange in batch) - v2.REQUEST_OVERHEAD
        if (count := min(step, words - address, room // v2.WORD_BYTES)) <= 0 or len(batch) == MOST_AT_ONCE:
            node.ask_all(*batch)
            batch = []
            continue
        zeros = bytes(count * v2.WORD_BYTES)
        batch.append(node.admitted(node.header(Op.LOAD, address, zeros), zeros))
        address += count
    node.ask_all(*batch)
    for column in 0, words // 2, words - 1:
        _fill(node, Op.LOAD, 1, column)
        _fill(node, Op.VECTOR, 1, column)
    _multiply(node, words)


def both_versions(node: V2Examiner) -> None:
    """Requests of both versions are answered in their order, and data may hold the magic."""
    data = MAGIC * 2 * node.state.burst_words
    node.ask_all(node.any_mac32(), node.admitted(node.header(Op.LOAD, 0, data), data))
    node.ask_all(node.admitted(node.header(Op.DIGEST, words=1)), node.any_mac32())


def oversized_length(node: V2Examiner) -> None:
    """After a length above 1,024, the hunt for a magic starts again with the byte that follows the length."""
    start = MAGIC + bytes([Op.LOAD]) + node.noise(8)
    for rest in b"\x01\x04", b"\x00\x08", b"\x00" + MAGIC + node.noise(22):
        node.count_rejected()
        mac32 = node.any_mac32()
        node.send([start + rest, mac32.request], mac32)


def flush(node: V2Examiner) -> None:
    """1,056 zeros finish the longest cut request, which is not admitted, and leave the parser idle."""
    data = node.random.randbytes(node.most_data)
    node.must_reject(node.tagged(node.header(Op.LOAD, 0, data), data)[: v2.REQUEST_OVERHEAD] + FLUSH)


def no_version_1(node: V2Examiner) -> None:
    """No request of version 1 is answered, so no key crosses the network."""
    for op in Op.MAC32, Op.SETKEY, Op.SETX, Op.DOT6, v2.OPCODES.stop:
        node.must_reject(MAGIC + bytes([op]) + node.noise(v2.INFO_ANSWER_SIZE))


def short_info(node: V2Examiner) -> None:
    """An INFO that is shorter than its answer gets none."""
    for size in 24, v2.INFO_ANSWER_SIZE - 1:
        node.must_reject((MAGIC + bytes([Op.INFO]) + node.noise(v2.CHALLENGE_SIZE)).ljust(size, b"\0"))


def one_request_each(node: V2Examiner) -> None:
    """A datagram is one request, from its first byte: what follows is ignored, and a cut or oversized one is lost."""
    first = node.admitted(*_a_load(node))
    node.send([first.request + node.tagged(*_a_load(node))], first)
    node.must_reject(node.tagged(*_a_load(node))[:-TAG_SIZE])
    node.must_reject(b"\0" + node.tagged(*_a_load(node)))
    too_long = bytes(v2.MAX_DATA + 1)
    node.must_reject(node.tagged(node.header(Op.LOAD, 0, too_long), too_long))


def window(node: V2Examiner) -> None:
    """26 requests may be unanswered, if they fit the stated buffer."""
    count = min(MOST_UNANSWERED, node.state.request_buffer // v2.REQUEST_OVERHEAD)
    node.ask_all(*[node.admitted(node.header(Op.VECTOR)) for _ in range(count)])


ON_ANY_LINK: list[V2Clause] = [
    *(info, details, digest, addresses, multiply, widths, high_bytes, whole_words, past_the_end, unused_fields),
    *(refusals, request_tag, replay, largest_request, full_buffer),
]
ON_A_UART: list[V2Clause] = [both_versions, oversized_length, flush]
OVER_UDP: list[V2Clause] = [no_version_1, short_info, one_request_each, window]
