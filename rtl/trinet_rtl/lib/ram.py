"""Block RAM, in the shapes that openXC7 is known to build correctly."""

from amaranth import Array, Cat, Module
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from trinet_rtl.lib.pipeline import delayed, registered

BLOCK_BITS = 16 * 1024
READ_LATENCY = 2
IN_A_BLOCK = {"ram_style": "block", "no_rw_check": 1}


class Ram(wiring.Component):
    """Starts as zeros, and survives a reset. A write lands a clock late, and a read takes two clocks.

    openXC7 does not time the paths to and from block RAM, so no logic may lie on them. Every pin has its register here
    but the read address, which must come straight from one.

    With `blocks`, it is cut into memories of 2048 x 8 or 1024 x 16, each one RAMB18. Without, it is one memory that
    behaves alike and simulates much faster. Reading a word while it is written gives no defined value.

    With `both_read`, the port that writes also reads, at every clock.
    """

    def __init__(self, width: int, depth: int, blocks: bool = True, both_read: bool = False) -> None:
        self._width, self._depth, self._both_read = width, depth, both_read
        self._block_width = (8 if depth > 1024 else 16) if blocks else width
        self._block_depth = min(depth, BLOCK_BITS // self._block_width) if blocks else depth
        super().__init__(
            {
                "write": In(1),  # store `write_data` at `write_address`
                "write_address": In(range(depth)),  # in words
                "write_data": In(width),  # one word
                "read_address": In(range(depth)),  # from a register; read at every clock
                "read_data": Out(width),  # the word at the address of two clocks ago
            }
            | ({"other_data": Out(width)} if both_read else {})  # the word at the write address of three clocks ago
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        low_bits = (self._block_depth - 1).bit_length()
        write = registered(m, Cat(self.write_address[:low_bits], self.write_data))
        reads = [(self.read_address, self.read_data)]
        if self._both_read:
            reads.append((Cat(write[:low_bits], registered(m, self.write_address[low_bits:])), self.other_data))
        # Evenly, since a narrow remainder would get a block in a mode of its own.
        slice_width = -(-self._width // -(-self._width // self._block_width))
        rows = []
        for row in range(-(-self._depth // self._block_depth)):
            writes_here = registered(m, self.write & (self.write_address[low_bits:] == row))
            slices = []
            for bit in range(0, self._width, slice_width):
                data = write[low_bits:][bit : bit + slice_width]
                memory = m.submodules[f"block_{row}_{bit}"] = Memory(
                    shape=len(data), depth=self._block_depth, init=[], attrs=IN_A_BLOCK
                )
                writer, readers = memory.write_port(), [memory.read_port() for _ in reads]
                m.d.comb += [writer.en.eq(writes_here), writer.addr.eq(write[:low_bits]), writer.data.eq(data)]
                m.d.comb += [reader.addr.eq(address) for reader, (address, _) in zip(readers, reads, strict=True)]
                slices.append([reader.data for reader in readers])
            rows.append([registered(m, Cat(word)) for word in zip(*slices, strict=True)])
        for (address, result), words in zip(reads, zip(*rows, strict=True), strict=True):
            chosen = delayed(m, address[low_bits:], READ_LATENCY) if len(rows) > 1 else 0
            m.d.comb += result.eq(Array(words)[chosen])
        return m
