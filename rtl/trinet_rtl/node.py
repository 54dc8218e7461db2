"""The whole node, from pins to pins."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from trinet_rtl.arbiter import Arbiter
from trinet_rtl.baud import PERIOD_BITS
from trinet_rtl.core import Core
from trinet_rtl.ethernet.network import PHY, Network
from trinet_rtl.parser import Parser
from trinet_rtl.request_queue import RequestQueue
from trinet_rtl.uart import Receiver, Transmitter
from trinet_rtl.weight_memory import Geometry

ANSWER_QUEUE = 2048
SMALL_REQUEST_QUEUE = 2048
FULL_REQUEST_QUEUE = 4096


class Node(wiring.Component):
    """With no `geometry` it is the small node, which speaks only version 1.

    An answer is never lost: while the answer queue is full the core waits, and requests queue up behind it. `rts_n`
    rises before that queue is full too. `traffic` and `error` are high for a clock with each event.
    """

    def __init__(self, geometry: Geometry | None = None, network: Network | None = None) -> None:
        if network and not geometry:
            raise ValueError("the network serves only version 2, which the small node does not speak")
        self._geometry, self._network = geometry, network
        uart = {"rx": In(1, init=1), "tx": Out(1, init=1), "cts_n": In(1), "rts_n": Out(1), "period": In(PERIOD_BITS)}
        state = {"node_id": In(32), "keyed": Out(1), "traffic": Out(1), "error": Out(1)}
        super().__init__(uart | state | ({"phy": Out(PHY)} if network else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        full = self._geometry is not None
        m.submodules.receiver = receiver = Receiver()
        m.submodules.parser = parser = Parser(tagged=full)
        m.submodules.requests = requests = RequestQueue(FULL_REQUEST_QUEUE if full else SMALL_REQUEST_QUEUE)
        m.submodules.core = core = Core(self._geometry)
        m.submodules.answers = answers = SyncFIFOBuffered(width=8, depth=ANSWER_QUEUE + 1)
        m.submodules.transmitter = transmitter = Transmitter()
        wiring.connect(m, receiver.bytes, parser.bytes)
        wiring.connect(m, parser.queue, requests.writing)
        line: wiring.Component = core
        overrun = parser.overrun
        if self._network:
            m.submodules.network = network = self._network
            m.submodules.arbiter = arbiter = Arbiter()
            wiring.connect(m, network.phy, wiring.flipped(self.phy))
            wiring.connect(m, network.requests, arbiter.network_requests)
            wiring.connect(m, arbiter.network_answers, network.answers)
            wiring.connect(m, arbiter.core_requests, core.requests)
            wiring.connect(m, core.answers, arbiter.core_answers)
            line, overrun = arbiter, overrun | network.overrun
        wiring.connect(m, requests.reading, line.requests)
        wiring.connect(m, line.answers, answers.w_stream)
        wiring.connect(m, answers.r_stream, transmitter.bytes)
        m.d.comb += [
            receiver.rx.eq(self.rx),
            receiver.period.eq(self.period),
            transmitter.period.eq(self.period),
            transmitter.cts_n.eq(self.cts_n),
            self.tx.eq(transmitter.tx),
            self.rts_n.eq(requests.crowded),
            core.node_id.eq(self.node_id),
            core.framing_error.eq(receiver.framing_error),
            core.overrun.eq(overrun),
            core.oversized.eq(parser.oversized),
            self.keyed.eq(core.keyed),
            self.traffic.eq(core.requests.release),
            self.error.eq(receiver.framing_error | overrun | parser.oversized | core.rejected),
        ]
        return m
