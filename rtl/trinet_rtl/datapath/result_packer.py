"""Cuts results to their width, and lays them end to end in bytes."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v3
from trinet_rtl.lib.pipeline import registered


class ResultPacker(wiring.Component):
    """Takes a clock for each result, and one for every eight of its bits.

    With `flagged`, a last byte says whether any result lost bits. Without, `bits` must be whole bytes.
    """

    def __init__(self, width: int, flagged: bool) -> None:
        self._flagged = flagged
        super().__init__(
            {
                "bits": In(range(v3.MOST_BITS + 1)),  # of a result; it must have held for two clocks
                "results": In(stream.Signature(signed(width))),  # to pack
                "results_last": In(1),  # the one on offer is the operation's last
                "bytes": Out(stream.Signature(8)),  # least significant bit first
                "bytes_last": Out(1),  # the one on offer is the operation's last
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        top_bit = registered(m, self.bits - 1, range(v3.MOST_BITS))
        top_mask = registered(m, (2 << top_bit[:3]) - 1, range(256))
        value = Signal.like(self.results.payload, reset_less=True)
        is_last = Signal()
        steps_left = Signal(3)
        at_top = Signal()
        spare = Signal(7)
        spare_bits = Signal(3)
        overflowed = Signal()
        free = ~self.bytes.valid | self.bytes.ready
        with m.If(self.bytes.ready):
            m.d.sync += [self.bytes.valid.eq(0), self.bytes_last.eq(0)]

        with m.FSM():
            with m.State("TAKE"):
                m.d.comb += self.results.ready.eq(1)
                m.d.sync += [value.eq(self.results.payload), is_last.eq(self.results_last)]
                m.d.sync += [steps_left.eq(top_bit[3:]), at_top.eq(top_bit[3:] == 0)]
                with m.If(self.results.valid):
                    m.next = "PACK"
            with m.State("PACK"), m.If(free):
                merged = spare | Mux(at_top, value[:8] & top_mask, value[:8]) << spare_bits
                filled = spare_bits + Mux(at_top, top_bit[:3] + 1, 8)
                m.d.sync += [self.bytes.payload.eq(merged), self.bytes.valid.eq(filled[3])]
                if self._flagged:
                    m.d.sync += [spare.eq(Mux(filled[3], merged[8:], merged)), spare_bits.eq(filled)]
                m.d.sync += [value.eq(value >> 8), steps_left.eq(steps_left - 1), at_top.eq(steps_left == 1)]
                with m.If(at_top):
                    unlike_sign = value.as_unsigned() ^ value[-1].replicate(len(value))
                    m.d.sync += overflowed.eq(
                        overflowed | Cat(unlike_sign[:8] & ~(top_mask >> 1), unlike_sign[8:]).any()
                    )
                    m.next = "TAKE"
                    with m.If(is_last):
                        if self._flagged:
                            m.next = "FLUSH"
                        else:
                            m.d.sync += self.bytes_last.eq(1)
            if self._flagged:
                with m.State("FLUSH"), m.If(free):
                    m.d.sync += [self.bytes.payload.eq(spare), self.bytes.valid.eq(spare_bits != 0)]
                    m.next = "FLAG"
                with m.State("FLAG"), m.If(free):
                    m.d.sync += [self.bytes.payload.eq(overflowed), self.bytes.valid.eq(1), self.bytes_last.eq(1)]
                    m.d.sync += [spare.eq(0), spare_bits.eq(0), overflowed.eq(0)]
                    m.next = "TAKE"
        return m
