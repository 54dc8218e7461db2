"""Each clause that version 3 changes, as a test. Sizes and places here are in bursts."""

from collections.abc import Callable
from itertools import product

from trinet.core.errors import TrinetError
from trinet.diagnose import v2_clauses
from trinet.diagnose.examiner import Violation
from trinet.diagnose.v2_clauses import ALL_MINUS, ALL_PLUS, MOST_AT_ONCE, write
from trinet.diagnose.v3_examiner import V3Examiner
from trinet.engine.version_3 import Version3Engine
from trinet.session.session import Policy, Session
from trinet.wire import v2, v3
from trinet.wire.common import ZERO_KEY, Op
from trinet.wire.v3 import PatternMode, Register, RegisterWrite

V3Clause = Callable[[V3Examiner], None]
RETRIES = 3


def _fill(node: V3Examiner, op: Op, bursts: int, first: int = 0, byte: int | None = None) -> None:
    """With random bytes, those above 242 among them, or with this one."""
    size = bursts * node.state.burst_words * (v2.WORD_BYTES if op == Op.LOAD else v2.VECTOR_WORD_BYTES)
    write(
        node, op, first * node.state.burst_words, node.random.randbytes(size) if byte is None else bytes([byte]) * size
    )


def _digest(node: V3Examiner, bursts: int, first: int = 0) -> None:
    node.do(Op.DIGEST, first * node.state.burst_words, words=bursts * node.state.burst_words)


def _multiply(node: V3Examiner, bursts: int, shape: tuple[int, int, int], bits: int, first: int = 0) -> None:
    unit = node.state.burst_words
    node.do(Op.MULTIPLY, first * unit, v3.SHAPE.pack(*shape), bursts * unit, 0, bits)


def _set(node: V3Examiner, *writes: RegisterWrite) -> v3.MemoryState:
    return node.ask_memory(Op.SETUP, 0, v3.setup_data(writes))


def bring_up(node: V3Examiner) -> None:
    """A closed memory can be started, levelled and tested, and INFO then gives its capacity."""
    policy = Policy(timeout=node.timeout, retries=RETRIES, ask_version=True)
    try:
        (session := Session(node.link, {node.node_id: node.key or ZERO_KEY}, policy)).open()
        Version3Engine(session)
    except TrinetError as error:
        raise Violation(str(error)) from None
    node.adopt_state()
    if node.state.weight_words != (words := _set(node).dram_words):
        raise Violation(f"INFO gives a capacity of {node.state.weight_words:,} words, and SETUP {words:,}")


def opening(node: V3Examiner) -> None:
    """While its memory is closed, a node states no capacity and refuses to use it. It keeps the host's notes."""
    capacity, before = node.state.weight_words, _set(node).notes
    for notes in node.random.getrandbits(64), before:
        writes = (RegisterWrite(Register.NOTES + index, notes >> 16 * index & 0xFFFF, index) for index in range(4))
        if (kept := _set(node, *writes).notes) != notes:
            raise Violation(f"the notes are {kept:#x}, where {notes:#x} was written")
    try:
        _set(node, RegisterWrite(Register.OPEN, 0))
        node.state = node.state._replace(weight_words=0)
        node.check_state()
        _fill(node, Op.LOAD, 1)
        _digest(node, 1)
        _multiply(node, 1, (1, 1, 1), 8)
    finally:
        node.adopt_state()
        _set(node, RegisterWrite(Register.OPEN))
        node.state = node.state._replace(weight_words=capacity)


def memory_test(node: V3Examiner) -> None:
    """TEST finds its own pattern right and any other wrong, and with a seed of 0 it writes zeros."""
    seed, bursts = (1 | node.random.getrandbits(32)).to_bytes(4, "little"), 16

    def require(wrong: bool, seed: bytes, mode: int, what: str) -> None:
        if bool(bits := node.ask_memory(Op.TEST, 0, seed, bursts, mode).wrong_bits) != wrong:
            raise Violation(f"a check of {what} gives {bits:#x} as its wrong bits")

    for polarity in PatternMode.INVERTED, PatternMode.CHECK:
        require(False, seed, polarity | PatternMode.WRITE, "nothing, in a write,")
        require(True, seed, polarity ^ PatternMode.INVERTED, "the other polarity")
        require(True, bytes([seed[0] ^ 2]) + seed[1:], polarity, "another seed")
        require(False, seed, polarity, "the pattern that was written")
    node.do(Op.LOAD, (bursts - 1) * node.state.burst_words, bytes(node.state.burst_words * v2.WORD_BYTES))
    require(True, seed, PatternMode.CHECK, "a pattern whose last burst was overwritten")
    write(node, Op.LOAD, 0, bytes([ALL_PLUS]) * node.state.burst_words * v2.WORD_BYTES)
    require(False, bytes(4), PatternMode.WRITE, "nothing, in a write,")
    node.adopt_state()
    _digest(node, bursts)


def digest(node: V3Examiner) -> None:
    """LOAD writes whole bursts and no part of one, and DIGEST signs any number of words behind three zeros."""
    _fill(node, Op.LOAD, 12)
    node.do(Op.LOAD, node.state.burst_words, node.random.randbytes(2 * node.state.burst_words * v2.WORD_BYTES - 1))
    for words in 1, 2, 3, 12 * node.state.burst_words:
        node.do(Op.DIGEST, words=words)
    _digest(node, 3, first=5)


def addresses(node: V3Examiner) -> None:
    """Every bit of an address counts, up to the capacity that INFO states."""
    last = node.state.weight_words // node.state.burst_words - 1
    places = sorted({0, last, *(1 << bit for bit in range(last.bit_length()))})
    for place in places:
        _fill(node, Op.LOAD, 1, place)
    for place in places:
        _digest(node, 1, place)


def multiply(node: V3Examiner) -> None:
    """MULTIPLY joins a row's planes, most significant first, and gives its product with each vector in turn."""
    vectors = node.state.most_vectors
    _fill(node, Op.LOAD, 4 + 2 * 2 * v3.MOST_PLANES)
    _fill(node, Op.VECTOR, 3 * vectors)
    for planes, count in product(range(1, v3.MOST_PLANES + 1), {1, vectors}):
        _multiply(node, 2, (2, planes, count), 32, first=planes % 4)
    _multiply(node, 1, (9, 1, vectors), 24)
    _multiply(node, 3, (3, 2, vectors), 24)


def widths(node: V3Examiner) -> None:
    """Results are cut to any width of 1 to 40 bits, and the last byte says whether any lost some."""
    _fill(node, Op.LOAD, 6)
    _fill(node, Op.VECTOR, 1)
    for bits in range(1, v3.MOST_BITS + 1):
        _multiply(node, 1, (3, 2, 1), bits)
    # One activation of 4, whose digits are 1 and 1, meets +1 and then -1. Three bits hold -4 and not 4.
    size = node.state.burst_words * v2.WORD_BYTES
    write(node, Op.VECTOR, 0, b"\1\0\0\0\1".ljust(size * v2.DIGITS, b"\0"))
    write(node, Op.LOAD, 0, b"\1".ljust(size, b"\0") + b"\2".ljust(size, b"\0"))
    for first, bits in product((0, 1), (2, 3, 4)):
        _multiply(node, 1, (1, 1, 1), bits, first)


def largest_request(node: V3Examiner) -> None:
    """An answer may fill a datagram, and a row of seven planes may be as long as the vector and sum to its most."""
    rows = v3.most_results(bits := 24 if node.link.datagrams else v3.MOST_BITS)
    _fill(node, Op.LOAD, rows)
    _fill(node, Op.VECTOR, 1)
    # A USB bridge holds less than a datagram.
    _multiply(node, 1, (rows if node.link.datagrams else rows // 4, 1, 1), bits)
    bursts = min(node.state.vector_words, node.state.weight_words // v3.MOST_PLANES) // node.state.burst_words
    _fill(node, Op.LOAD, bursts * v3.MOST_PLANES, byte=ALL_MINUS)
    _fill(node, Op.VECTOR, bursts, byte=ALL_PLUS)
    _multiply(node, bursts, (1, v3.MOST_PLANES, 1), v3.MOST_BITS)


def refusals(node: V3Examiner) -> None:
    """An unknown opcode or a field out of range gets status 05, uses up its nonce, and changes nothing else."""
    state, unit, one = node.state, node.state.burst_words, v3.SHAPE.pack(1, 1, 1)
    operations = Op.LOAD, Op.MULTIPLY, Op.DIGEST, Op.TEST
    cases = [
        (op, address, one, unit, 8)
        for op in operations
        for address in (state.weight_words, 1 << 31, unit // 2 or 1 << 30)
    ]
    cases += [(op, 0, one, 0, 8) for op in operations[1:]] + [(Op.VECTOR, state.vector_words, b"", 0, 0)]
    cases += [(op, 0, data, unit, 8) for op in (Op.MULTIPLY, Op.TEST) for data in (b"", one + b"\0")]
    cases += [(Op.MULTIPLY, 0, one, words, 8) for words in (unit + unit // 2, state.vector_words + unit)]
    cases += [(Op.MULTIPLY, 0, one, unit, bits) for bits in (0, v3.MOST_BITS + 1, 64 + 8)]
    most, vectors = v3.most_results(8), state.most_vectors
    shapes = (0, 1, 1), (1, 0, 1), (1, 8, 1), (1, 1, 0), (1, 1, vectors + 1), (most // vectors + 1, 1, vectors)
    cases += [(Op.MULTIPLY, 0, v3.SHAPE.pack(*shape), unit, 8) for shape in (*shapes, (most + 1, 1, 1))]
    cases += [(Op.MULTIPLY, 0, v3.SHAPE.pack(1, 1, vectors), (state.vector_words // vectors // unit + 1) * unit, 8)]
    for op, address, data, words, bits in (*cases, (0x3F, 0, b"", 1, 1)):
        if not node.in_range(header := node.header(op, address, data, words, 0, bits), data):
            node.ask_all(node.admitted(header, data))


def full_buffer(node: V3Examiner) -> None:
    """Requests that fill the stated buffer are all answered."""
    bursts, size = min(node.state.weight_words, 8192) // node.state.burst_words, node.most_data
    _fill(node, Op.LOAD, bursts, byte=0)
    # The digest keeps the node busy while the rest arrives.
    batch = [node.admitted(node.header(Op.DIGEST, words=bursts * node.state.burst_words))]
    for _ in range(
        min((node.state.request_buffer - v2.REQUEST_OVERHEAD) // (v2.REQUEST_OVERHEAD + size), MOST_AT_ONCE)
    ):
        batch.append(node.admitted(node.header(Op.LOAD, 0, data := node.random.randbytes(size)), data))
    node.ask_all(*batch)


ON_ANY_LINK: list[V3Clause] = [
    *(bring_up, v2_clauses.info, v2_clauses.details, opening, memory_test, digest, addresses, multiply, widths),
    *(refusals, v2_clauses.request_tag, v2_clauses.replay, largest_request, full_buffer),
]
