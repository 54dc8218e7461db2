"""Block RAM, in the shapes that openXC7 is known to build correctly."""

from amaranth import Array, Cat, Module
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from trinet_rtl.lib.pipeline import delayed, registered

BLOCK_BITS = 16 * 1024
READ_LATENCY = 2


class Ram(wiring.Component):
    """Starts as zeros, and survives a reset. A write lands a clock late, and a read takes two clocks.

    openXC7 does not time the paths to and from block RAM, so no logic may lie on them. Every pin has its register here
    but the read address, which must come straight from one.

    With `blocks`, it is cut into memories of 2048 x 8 or 1024 x 16, each one RAMB18. Without, it is one memory that
    behaves alike and simulates much faster. Reading a word while it is written gives no defined value.
    """

    def __init__(self, width: int, depth: int, blocks: bool = True) -> None:
        self._width, self._depth = width, depth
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
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        low_bits, rows = (self._block_depth - 1).bit_length(), []
        write = registered(m, Cat(self.write_address[:low_bits], self.write_data))
        for row in range(-(-self._depth // self._block_depth)):
            writes_here = registered(m, self.write & (self.write_address[low_bits:] == row))
            slices = []
            for bit in range(0, self._width, self._block_width):
                data = write[low_bits:][bit : bit + self._block_width]
                attrs = {"ram_style": "block", "no_rw_check": 1}
                memory = m.submodules[f"block_{row}_{bit}"] = Memory(
                    shape=len(data), depth=self._block_depth, init=[], attrs=attrs
                )
                writer, reader = memory.write_port(), memory.read_port()
                m.d.comb += [
                    writer.en.eq(writes_here),
                    writer.addr.eq(write[:low_bits]),
                    writer.data.eq(data),
                    reader.addr.eq(self.read_address),
                ]
                slices.append(reader.data)
            word = registered(m, Cat(slices))
            rows.append(word)
        chosen = delayed(m, self.read_address[low_bits:], READ_LATENCY) if len(rows) > 1 else 0
        m.d.comb += self.read_data.eq(Array(rows)[chosen])
        return m
