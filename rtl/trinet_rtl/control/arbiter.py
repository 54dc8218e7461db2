"""Shares the core between the UART and the network."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet_rtl.lib.request_queue import READING


class Arbiter(wiring.Component):
    """The lines take turns, so neither can starve the other. An answer goes where its request came from."""

    requests: In(READING)  # from the UART
    answers: Out(stream.Signature(8))  # to the UART
    network_requests: In(READING)  # from Ethernet
    network_answers: Out(stream.Signature(8))  # to Ethernet
    core_requests: Out(READING)  # those of the line whose turn it is
    core_answers: In(stream.Signature(8))  # for that line

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core = self.core_requests
        from_network = Signal()
        waiting = Mux(from_network, self.network_requests.waiting, self.requests.waiting)
        other_waiting = Mux(from_network, self.requests.waiting, self.network_requests.waiting)
        # A queue's `waiting` takes two clocks to follow a release.
        settling = Signal(2)
        m.d.sync += settling.eq(settling >> 1)
        with m.If(core.release):
            m.d.sync += [core.waiting.eq(0), settling.eq(0b11), from_network.eq(from_network ^ other_waiting)]
        with m.Elif(~core.waiting & (settling == 0)):
            m.d.sync += [core.waiting.eq(waiting), from_network.eq(from_network ^ (~waiting & other_waiting))]
        m.d.comb += [
            core.from_network.eq(from_network),
            core.byte.eq(Mux(from_network, self.network_requests.byte, self.requests.byte)),
            self.core_answers.ready.eq(Mux(from_network, self.network_answers.ready, self.answers.ready)),
        ]
        lines = (
            (~from_network, self.requests, self.answers),
            (from_network, self.network_requests, self.network_answers),
        )
        for chosen, requests, answers in lines:
            m.d.comb += [
                requests.offset.eq(core.offset),
                requests.length.eq(core.length),
                requests.release.eq(core.release & chosen),
                answers.payload.eq(self.core_answers.payload),
                answers.valid.eq(self.core_answers.valid & chosen),
            ]
        return m
