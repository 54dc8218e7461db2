"""Joins the sums of a row's planes into its result, by Horner's rule."""

from amaranth import Array, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.core.trits import largest
from trinet.wire import v3
from trinet_rtl.lib.ternary import scaled


class PlaneJoiner(wiring.Component):
    """Takes two clocks for each vector's sum. A row's most significant plane comes first."""

    def __init__(self, sum_bits: int, most_vectors: int) -> None:
        self._most_vectors = most_vectors
        super().__init__(
            {
                "planes": In(3),  # of a row
                "vectors": In(range(most_vectors + 1)),  # how many of the sums count
                "sums": In(stream.Signature(data.ArrayLayout(signed(sum_bits), most_vectors))),  # of one plane
                "sums_last": In(1),  # they are the operation's last
                "results": Out(stream.Signature(signed(sum_bits + largest(v3.MOST_PLANES).bit_length()))),  # in turn
                "results_last": Out(1),  # the one on offer is the operation's last
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        total = self.results.payload
        carried = [Signal.like(total, name=f"carried_{index}") for index in range(self._most_vectors)]
        plane = Signal(3)
        vector = Signal(range(self._most_vectors))
        last_plane, last_vector = plane + 1 == self.planes, vector + 1 == self.vectors
        with m.FSM():
            with m.State("ADD"), m.If(self.sums.valid):
                m.d.comb += self.sums.ready.eq(last_vector)
                m.d.sync += [
                    total.eq(self.sums.payload[vector] + Array(carried)[vector]),
                    self.results.valid.eq(last_plane),
                    self.results_last.eq(self.sums_last & last_vector),
                ]
                m.next = "CARRY"
            with m.State("CARRY"), m.If(self.results.ready | ~self.results.valid):
                tripled = scaled(total, 3)
                for index, register in enumerate(carried):
                    with m.If(vector == index):
                        m.d.sync += register.eq(Mux(self.results.valid, 0, tripled))
                m.d.sync += [self.results.valid.eq(0), vector.eq(Mux(last_vector, 0, vector + 1))]
                with m.If(last_vector):
                    m.d.sync += plane.eq(Mux(last_plane, 0, plane + 1))
                m.next = "ADD"
        return m
