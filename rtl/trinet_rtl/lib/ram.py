"""Block RAM, in the shapes that openXC7 is known to build correctly."""

from amaranth import Array, Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

BLOCK_BITS = 16 * 1024
READ_LATENCY = 2


class Ram(wiring.Component):
    """Starts as zeros, and survives a reset. `read_data` follows `read_address` by two clocks.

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
                "read_address": In(range(depth)),  # read at every clock
                "read_data": Out(width),  # the word at the address of two clocks ago
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        low_bits, rows = (self._block_depth - 1).bit_length(), []
        for row in range(-(-self._depth // self._block_depth)):
            slices = []
            for bit in range(0, self._width, self._block_width):
                data = self.write_data[bit : bit + self._block_width]
                attrs = {"ram_style": "block", "no_rw_check": 1}
                memory = m.submodules[f"block_{row}_{bit}"] = Memory(
                    shape=len(data), depth=self._block_depth, init=[], attrs=attrs
                )
                writer, reader = memory.write_port(), memory.read_port()
                m.d.comb += [
                    writer.en.eq(self.write & (self.write_address[low_bits:] == row)),
                    writer.addr.eq(self.write_address),
                    writer.data.eq(data),
                    reader.addr.eq(self.read_address),
                ]
                slices.append(reader.data)
            rows.append(Cat(slices))
        chosen = Signal(range(len(rows)), reset_less=True)
        word = Signal(self._width, reset_less=True)
        m.d.sync += [chosen.eq(self.read_address[low_bits:]), word.eq(Array(rows)[chosen])]
        m.d.comb += self.read_data.eq(word)
        return m
