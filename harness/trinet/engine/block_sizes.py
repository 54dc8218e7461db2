"""How a pass over some rows is cut into blocks, and how many bits each result gets."""

from functools import lru_cache

from trinet.wire import v3

HEADROOM = 1.5
"""Over the largest result that is expected. It costs half a bit, and an overflow costs a pass."""
BIT_CLOCKS, DATAGRAM_CLOCKS, BURST_CLOCKS = 1, 700, 1.15
"""At 100 MHz and 100 Mbit/s: a bit on the wire, a datagram's headers, and a burst from the memory."""


@lru_cache(4096)
def even_blocks(rows: int, most: int) -> tuple[int, ...]:
    return (most,) * (rows // most) + (rows % most,) * bool(rows % most)


@lru_cache(4096)
def tapered_blocks(rows: int, most: int, bursts: int, bits: int) -> tuple[int, ...]:
    """For a row of so many bursts and so many bits of results, where the host waits for the last of them.

    A node sends a block only once it is whole. Where the wire is the slower, the first blocks are short, so that it
    starts early. Where the memory is, the last are, so that little is left to send.
    """
    reading, sending = bursts * BURST_CLOCKS, bits * BIT_CLOCKS
    fast, slow = sorted((reading, sending))
    size, taper = 2 * DATAGRAM_CLOCKS / fast, list[int]()
    while 1 <= size < min(most, rows - DATAGRAM_CLOCKS / fast):
        taper.append(int(size))
        rows, size = rows - int(size), (size * slow + DATAGRAM_CLOCKS) / fast
    count = -(-rows // most)
    blocks = (*taper, *((rows + index) // count for index in range(count)))
    return blocks if reading < sending else blocks[::-1]


def expected_bits(gain: float, length: float) -> int:
    return v3.bits_for(int(HEADROOM * gain * length))


def updated_gain(gain: float | None, seen: float) -> float:
    """It rises at once, and forgets an outlier, such as a conformance probe, within a few uses."""
    return seen if not gain or seen > gain else float(gain**0.75 * seen**0.25)
