"""Bytes of five trits, as two-bit codes."""

from amaranth import Cat, Module, Value
from amaranth.lib.memory import Memory

from trinet_rtl.lib.ram import IN_A_BLOCK

_CODES = [sum(byte // 3**place % 3 << 2 * place for place in range(5)) for byte in range(256)]


def unpack_fives(m: Module, packed: Value, in_blocks: bool = False) -> Value:
    """One clock later. A byte takes about 50 LUTs, or half a block RAM, whose pins must then meet registers."""
    ports = []
    for index in range(len(packed) // 8):
        if index % 2 == 0:
            table = Memory(shape=10, depth=256, init=_CODES, attrs=IN_A_BLOCK if in_blocks else {"rom_style": "logic"})
            m.submodules += table
        ports.append(table.read_port())
        m.d.comb += ports[-1].addr.eq(packed.word_select(index, 8))
    return Cat(port.data for port in ports)
