"""Each clause of version 1, as a test. A clause's docstring is how a report words it."""

from collections.abc import Callable

from trinet.diagnose.examiner import Examiner
from trinet.link.base import DEFAULT_WINDOW
from trinet.wire import v1, v2
from trinet.wire.common import KEY_SIZE, MAGIC, Op

Clause = Callable[[Examiner], None]
ALL_PLANES = 0x3F


def _dot6(node: Examiner, chunk: int, mask: int = ALL_PLANES, rest: bytes = b"") -> None:
    node.ask(Op.DOT6, node.noise(8) + bytes([chunk, mask]) + rest)


def _fill(node: Examiner, chunk: int, words: list[bytes] | None = None) -> None:
    for plane, word in enumerate(words or [node.noise(8) for _ in range(v1.PLANES)]):
        node.ask(Op.SETX, bytes([plane, chunk]) + word)


def power_up_memory(node: Examiner) -> None:
    """The memory is zero at power-up."""
    for chunk in 0, 13, 26, 200:
        _dot6(node, chunk)


def unkeyed_status(node: Examiner) -> None:
    """Without a key every operation runs, with status 04 and a tag under sixteen zeros."""
    for op in Op.MAC32, 0x7F:
        node.ask(op, node.noise(16))
    _fill(node, 3)
    _dot6(node, 3)


def setkey(node: Examiner) -> None:
    """The first SETKEY is accepted with status 02, signed under the new key, and keeps the memory."""
    _fill(node, 4)
    node.ask(Op.SETKEY, node.random.randbytes(KEY_SIZE))
    _dot6(node, 4)


def write_once_key(node: Examiner) -> None:
    """A later SETKEY is refused with status 03 and changes nothing."""
    for offered in node.noise(KEY_SIZE), bytes(KEY_SIZE):
        node.ask(Op.SETKEY, offered)
        node.ask(Op.MAC32, node.noise(16))


def extremes(node: Examiner) -> None:
    """MAC32 reaches +32, -32 and 0."""
    for w in 0x55, 0xAA, 0x00, 0x66:
        for x in 0x55, 0xAA:
            node.ask(Op.MAC32, bytes([w] * 8 + [x] * 8))


def every_trit(node: Examiner) -> None:
    """Each of the 32 positions counts, and pairs with its own."""
    for position in range(v1.CHUNK):
        w, x = (node.random.choice((1, 2)) << 2 * position for _ in range(2))
        node.ask(Op.MAC32, w.to_bytes(8, "little") + x.to_bytes(8, "little"))


def unused_code(node: Examiner) -> None:
    """Trit code 3 means zero, and is signed as received."""
    for w, x in (0xFF, 0x55), (0xFF, 0xAA), (0x55, 0xFF), (0xAA, 0xFF), (0xFF, 0xFF):
        node.ask(Op.MAC32, bytes([w] * 8 + [x] * 8))


def other_opcodes(node: Examiner) -> None:
    """Any other opcode outside 10..3F is a MAC32 that is signed with that opcode."""
    for op in 0x00, 0x05, v2.OPCODES[0] - 1, v2.OPCODES.stop, 0x42, 0x43, 0x44, 0x55, 0x82, 0x83, 0x84, 0xAA, 0xFF:
        node.ask(op, node.noise(16))


def reserved_opcodes(node: Examiner) -> None:
    """A node that does not answer INFO as version 2 treats all of 10..3F as it does any other opcode."""
    for op in Op.INFO, Op.LOAD, Op.MULTIPLY, v2.OPCODES[-1]:
        node.ask(op, node.noise(16))


def nonce_and_trig(node: Examiner) -> None:
    """The nonce is echoed and never checked, and TRIG's value is ignored."""
    payload = node.noise(16)
    for nonce, trig in (bytes(4), 0), (bytes(4), 0xFF), (b"\xff" * 4, 0x55), (MAGIC * 2, 0xA5):
        node.ask(Op.MAC32, payload, nonce, trig)


def planes(node: Examiner) -> None:
    """SETX writes one word, and DOT6 reads its chunk in six planes."""
    for chunk in 0, 26:
        _fill(node, chunk)
    node.ask(Op.SETX, bytes([2, 26]) + node.noise(14))
    node.ask(Op.MAC32, node.noise(16))
    for chunk in 0, 26:
        _dot6(node, chunk, rest=node.noise(6))
    _fill(node, 9, [bytes([code] * 8) for code in (0x55, 0xAA, 0x00, 0xFF, 0x55, 0xAA)])
    node.ask(Op.DOT6, b"\x55" * 8 + bytes([9, ALL_PLANES]))


def mask(node: Examiner) -> None:
    """A clear mask bit zeroes its result, bits 6 and 7 select nothing, and all six words are signed."""
    _fill(node, 5, [b"\x55" * (plane + 1) + bytes(7 - plane) for plane in range(v1.PLANES)])
    for bits in 0, *(1 << bit for bit in range(8)), 0xFF:
        node.ask(Op.DOT6, b"\x55" * 8 + bytes([5, bits]))


def addresses(node: Examiner) -> None:
    """A plane and chunk select word 27 x plane + chunk, modulo 256."""
    for plane, chunk in (0, 27), (6, 0), (10, 0), (255, 255), (1, 128):
        word = (v1.PLANE_WORDS * plane + chunk) % v1.STORE_WORDS
        _fill(node, word)
        node.ask(Op.SETX, bytes([plane, chunk]) + node.noise(8))
        _dot6(node, word)


def hunting(node: Examiner) -> None:
    """An idle parser discards everything up to AA directly followed by 55."""
    for junk in node.noise(30), b"\xaa", b"\xaa" * 5, b"\xaa\x00\x55" + node.noise(22), b"\x55\x55", b"AT\r" * 3:
        exchange = node.any_mac32()
        node.expect(junk + exchange.request, exchange)


def frame_length(node: Examiner) -> None:
    """A frame is the 22 bytes after its magic, whatever they are, and no more."""
    node.ask(Op.MAC32, MAGIC * 8)
    first, second = node.exchange(Op.MAC32, node.noise(16), trig=MAGIC[0]), node.any_mac32()
    node.expect(first.request + MAGIC[1:] + node.noise(22) + second.request, first, second)


def resynchronising(node: Examiner) -> None:
    """22 zeros finish a cut frame, which is answered as received, and leave the parser idle."""
    for kept in 2, 3, 7, 15, 23:
        padded = node.any_mac32().request[:kept].ljust(v1.REQUEST_SIZE, b"\0")
        cut, clean = node.exchange(padded[2], padded[7:23], padded[3:7]), node.any_mac32()
        node.expect(padded[:kept] + bytes(22) + clean.request, cut, clean)


def streaming(node: Examiner) -> None:
    """A full window of requests, with one filler after each DOT6, is answered in order."""
    exchanges = [node.any_mac32() for _ in range(DEFAULT_WINDOW)]
    node.expect(b"".join(exchange.request for exchange in exchanges), *exchanges)
    _fill(node, 7)
    exchanges = [node.exchange(Op.DOT6, node.noise(8) + bytes([7, ALL_PLANES])) for _ in range(16)]
    node.expect(b"".join(exchange.request + b"\0" for exchange in exchanges), *exchanges)


KEYED: list[Clause] = [
    *(write_once_key, extremes, every_trit, unused_code, other_opcodes, nonce_and_trig),
    *(planes, mask, addresses, hunting, frame_length, resynchronising, streaming),
]
NEED_DOT6: list[Clause] = [power_up_memory, planes, mask, addresses]
"""In the other clauses, a node without SETX and DOT6 must answer both as MAC32."""
