"""The whole node, from pins to pins."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from trinet.wire.node import PERIOD_BITS, NodeSpec
from trinet_rtl.control.arbiter import Arbiter
from trinet_rtl.control.core import Core
from trinet_rtl.ethernet.port import PHY, EthernetPort
from trinet_rtl.lib.fifo import ByteFifo
from trinet_rtl.lib.request_queue import ALMOST_FULL_MARGIN, RequestQueue
from trinet_rtl.memory.port import dram_port
from trinet_rtl.uart.parser import Parser
from trinet_rtl.uart.serial import Receiver, Transmitter

ANSWER_QUEUE = 2048
PORTS = {
    "rx": In(1, init=1),  # the UART's line from the host
    "tx": Out(1, init=1),  # and to it
    "cts_n": In(1),  # high: start no new byte
    "rts_n": Out(1),  # high: the request queue is nearly full
    "keyed": Out(1),  # the node has its key
    "traffic": Out(1),  # high for a clock with each request
    "error": Out(1),  # high for a clock with each framing error, overrun or rejected request
}


class NodeTop(wiring.Component):
    """An answer is never lost: while the answer queue is full the core waits, and requests queue up behind it.

    The inputs `period` and `node_id` hold the description's values unless they are driven, as a simulator does.
    `blocks` is passed on to each `Ram`.
    """

    def __init__(self, spec: NodeSpec, blocks: bool = True) -> None:
        self._spec, self._blocks = spec, blocks
        settings = {"period": In(PERIOD_BITS, init=spec.period), "node_id": In(32, init=spec.node_id)}
        phy = {"phy": Out(PHY)} if spec.ethernet else {}
        dram = {"dram": Out(dram_port(spec.burst_words))} if spec.dram_bits else {}
        super().__init__(PORTS | settings | phy | dram)

    def elaborate(self, platform: object) -> Module:
        m, spec = Module(), self._spec
        queue_size = 1 << (spec.request_buffer + ALMOST_FULL_MARGIN).bit_length() if spec.has_version_2 else 2048
        m.submodules.receiver = receiver = Receiver()
        m.submodules.parser = parser = Parser(tagged=spec.has_version_2)
        m.submodules.requests = requests = RequestQueue(queue_size)
        m.submodules.core = core = Core(spec, self._blocks)
        m.submodules.answers = answers = ByteFifo(ANSWER_QUEUE)
        m.submodules.transmitter = transmitter = Transmitter()
        wiring.connect(m, receiver.bytes, parser.bytes)
        wiring.connect(m, parser.queue, requests.writing)
        if spec.dram_bits:
            wiring.connect(m, core.dram, wiring.flipped(self.dram))
        line: wiring.Component = core
        overrun, details = parser.overrun, spec.details._asdict() | {"bit_period": self.period}
        if spec.ethernet:
            m.submodules.network = network = EthernetPort(spec.ethernet, queue_size, spec.clock_hz)
            m.submodules.arbiter = arbiter = Arbiter()
            wiring.connect(m, network.phy, wiring.flipped(self.phy))
            wiring.connect(m, network.requests, arbiter.network_requests)
            wiring.connect(m, arbiter.network_answers, network.answers)
            wiring.connect(m, arbiter.core_requests, core.requests)
            wiring.connect(m, core.answers, arbiter.core_answers)
            line, overrun = arbiter, overrun | network.overrun
            details |= {name: network.status[name] for name, _ in network.status.shape()}
        wiring.connect(m, requests.reading, line.requests)
        wiring.connect(m, line.answers, answers.writing)
        wiring.connect(m, answers.reading, transmitter.bytes)
        m.d.comb += [
            receiver.rx.eq(self.rx),
            receiver.period.eq(self.period),
            transmitter.period.eq(self.period),
            transmitter.cts_n.eq(self.cts_n),
            self.tx.eq(transmitter.tx),
            self.rts_n.eq(requests.almost_full),
            *(core.details[name].eq(value) for name, value in details.items()),
            core.node_id.eq(self.node_id),
            core.framing_error.eq(receiver.framing_error),
            core.overrun.eq(overrun),
            core.oversized.eq(parser.oversized),
            self.keyed.eq(core.keyed),
            self.traffic.eq(core.requests.release),
            self.error.eq(receiver.framing_error | overrun | parser.oversized | core.rejected),
        ]
        return m
