"""Runs a program of steps. One small machine serves every operation, which is what keeps the node small."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from trinet_rtl.control.steps import INSTRUCTION, Condition, Source, Step, StepKind, Target, assemble
from trinet_rtl.lib.request_queue import LENGTH, OFFSET, QUEUE_LATENCY


class Sequencer(wiring.Component):
    """Moves a byte at every clock, and waits for a source that is not valid or a stream that is not ready."""

    conditions: In(len(Condition))  # what a jump can test; each may take two clocks to follow a put
    data_length: In(LENGTH)  # of the request in hand
    offset: Out(OFFSET)  # selects a byte of `request` and of `registers`, three clocks ahead
    request: In(8)  # a byte of the request
    registers: In(8)  # a byte of the node's state
    dot: In(stream.Signature(8, always_valid=True))  # version 1's result
    store: In(stream.Signature(8))  # version 1's stored operands
    tag: In(stream.Signature(8))  # from SipHash
    wants_tag: Out(1)  # the message is complete
    results: In(stream.Signature(8))  # of a product
    results_last: In(1)  # the last of them is on offer
    byte: Out(8)  # the byte being moved
    put: Out(len(Target))  # a strobe for each `Target`, high for one clock with `byte`
    hash: Out(stream.Signature(8))  # to SipHash
    send: Out(stream.Signature(8))  # to the answer queue
    data: Out(stream.Signature(8))  # to `Target.DATA`, the one target that can make it wait

    def __init__(self, program: Sequence[Step]) -> None:
        self._instructions = assemble(program)
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.rom = rom = Memory(
            shape=INSTRUCTION, depth=len(self._instructions), init=self._instructions, attrs={"rom_style": "logic"}
        )
        reader = rom.read_port()
        counter = Signal(range(len(self._instructions)))
        step = reader.data
        left = Signal(LENGTH)
        holds = self.conditions.bit_select(step.count[: (len(Condition) - 1).bit_length()], 1)
        sinks = self.hash, self.send, self.data
        free = Signal()
        m.d.comb += [reader.addr.eq(counter), free.eq(Cat(sink.ready | ~sink.valid for sink in sinks).all())]
        m.d.sync += self.put.eq(0)
        for sink in sinks:
            m.d.comb += sink.payload.eq(self.byte)
            with m.If(sink.ready):
                m.d.sync += sink.valid.eq(0)

        asked = Signal(QUEUE_LATENCY)
        picking = Signal()
        offered = Signal(8)
        available = Signal(init=1)
        streams = {Source.DOT: self.dot, Source.STORE: self.store, Source.TAG: self.tag, Source.RESULTS: self.results}
        with m.Switch(step.source):
            for source, port in streams.items():
                with m.Case(source):
                    m.d.comb += [offered.eq(port.payload), available.eq(port.valid), port.ready.eq(picking)]
            for source, byte in (Source.REQUEST, self.request), (Source.REGISTERS, self.registers):
                with m.Case(source):
                    m.d.comb += [offered.eq(byte), available.eq(asked[-1])]
            with m.Default():
                m.d.comb += offered.eq(step.operand)

        with m.FSM():
            with m.State("FETCH"):
                m.next = "DECODE"
            with m.State("DECODE"):
                with m.Switch(step.kind):
                    with m.Case(StepKind.JUMP_IF, StepKind.JUMP_UNLESS):
                        m.d.sync += counter.eq(counter + 1)
                        with m.If(holds == (step.kind == StepKind.JUMP_IF)):
                            m.d.sync += counter.eq(step.operand)
                        m.next = "FETCH"
                    with m.Case(StepKind.WAIT_FOR):
                        with m.If(holds):
                            m.d.sync += counter.eq(counter + 1)
                            m.next = "FETCH"
                    with m.Default():
                        count = Mux(step.kind == StepKind.MOVE_DATA, self.data_length, step.count)
                        m.d.sync += [self.offset.eq(step.operand), left.eq(count), asked.eq(0)]
                        m.next = "MOVE"
            with m.State("MOVE"):
                m.d.comb += [picking.eq(free), self.wants_tag.eq(step.source == Source.TAG)]
                # Bytes that come while a sink waits are dropped, and asked for again.
                with m.If(asked[-1] & ~free):
                    m.d.sync += [self.offset.eq(self.offset - QUEUE_LATENCY), asked.eq(0)]
                with m.Else():
                    m.d.sync += [self.offset.eq(self.offset + 1), asked.eq(Cat(1, asked))]
                with m.If(available & free):
                    m.d.sync += [
                        self.byte.eq(offered),
                        self.put.eq(1 << step.target),
                        self.hash.valid.eq(step.hash),
                        self.send.valid.eq(step.send),
                        self.data.valid.eq(step.target == Target.DATA),
                        left.eq(left - 1),
                    ]
                    with m.If(Mux(step.kind == StepKind.MOVE_ALL, self.results_last, left == 1)):
                        m.next = "FINISH"
            with m.State("FINISH"), m.If(free):
                m.d.sync += counter.eq(counter + 1)
                m.next = "FETCH"
        return m
