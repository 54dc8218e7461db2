"""The memory test's data, and which of a DRAM's data pins read it back wrong."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v3
from trinet_rtl.lib.pipeline import registered
from trinet_rtl.memory.port import WORD_BITS

ROTATION = 11
"""From one word of a burst to the next. It is odd, so that no two transfers on a pin carry the same bit."""


class Pattern(wiring.Component):
    """Marsaglia's xorshift32, a step a burst. A seed of 0 gives zeros."""

    def __init__(self, burst_words: int) -> None:
        self._burst_words = burst_words
        super().__init__(
            {
                "start": In(1),  # begin at `seed`, with no wrong bits
                "seed": In(WORD_BITS),  # the first state
                "inverted": In(1),  # flip every bit
                "burst": Out(WORD_BITS * burst_words),  # to write now
                "written": In(1),  # move on to the next
                "read_data": In(WORD_BITS * burst_words),  # a burst from the memory
                "read": In(1),  # compare it, and move on
                "wrong_bits": Out(WORD_BITS * burst_words // v3.TRANSFERS_A_BURST),  # a pin each, two clocks later
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        state = Signal(WORD_BITS, reset_less=True)
        word = state ^ self.inverted.replicate(WORD_BITS)
        m.d.comb += self.burst.eq(Cat(word.rotate_left(ROTATION * index) for index in range(self._burst_words)))
        pins, differences = len(self.wrong_bits), self.burst ^ self.read_data
        wrong = registered(m, Mux(self.read, Cat(differences[pin::pins].any() for pin in range(pins)), 0))
        m.d.sync += self.wrong_bits.eq(self.wrong_bits | wrong)
        with m.If(self.start):
            m.d.sync += [state.eq(self.seed), self.wrong_bits.eq(0)]
        with m.Elif(self.written | self.read):
            mixed = (state ^ state << 13)[:WORD_BITS]
            mixed ^= mixed >> 17
            m.d.sync += state.eq(mixed ^ mixed << 5)
        return m
