"""Runs a program of steps. One small machine serves every operation, which is what keeps the node small."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from trinet_rtl.control.steps import INSTRUCTION, Condition, Source, Step, StepKind, Target, assemble
from trinet_rtl.lib.request_queue import LENGTH, OFFSET


class Sequencer(wiring.Component):
    """Moves a byte every three clocks, and waits for a source that is not valid or a stream that is not ready."""

    conditions: In(len(Condition))  # what a jump can test; each may take two clocks to follow a put
    data_length: In(LENGTH)  # of the request in hand
    offset: Out(OFFSET)  # selects a byte of `request` three clocks ahead, and of `registers` two
    request: In(8)  # a byte of the request
    registers: In(8)  # a byte of the node's state
    dot: In(stream.Signature(8, always_valid=True))  # version 1's result
    store: In(stream.Signature(8, always_valid=True))  # version 1's stored operands
    tag: In(stream.Signature(8))  # from SipHash
    wants_tag: Out(1)  # the message is complete
    results: In(stream.Signature(8))  # version 2's results
    results_last: In(1)  # the last of them is on offer
    byte: Out(8)  # the byte being moved
    put: Out(len(Target))  # a strobe for each `Target`, high for one clock with `byte`
    hash: Out(stream.Signature(8))  # to SipHash
    send: Out(stream.Signature(8))  # to the answer queue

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
        more = Signal()
        holds = self.conditions.bit_select(step.count[:4], 1)
        m.d.comb += [reader.addr.eq(counter), self.hash.payload.eq(self.byte), self.send.payload.eq(self.byte)]
        m.d.sync += self.put.eq(0)
        for sink in self.hash, self.send:
            with m.If(sink.ready):
                m.d.sync += sink.valid.eq(0)

        picking = Signal()
        offered = Signal(8)
        available = Signal(init=1)
        streams = {Source.DOT: self.dot, Source.STORE: self.store, Source.TAG: self.tag, Source.RESULTS: self.results}
        with m.Switch(step.source):
            for source, port in streams.items():
                with m.Case(source):
                    m.d.comb += [offered.eq(port.payload), available.eq(port.valid), port.ready.eq(picking)]
            with m.Case(Source.REQUEST):
                m.d.comb += offered.eq(self.request)
            with m.Case(Source.REGISTERS):
                m.d.comb += offered.eq(self.registers)
            with m.Default():
                m.d.comb += offered.eq(step.operand)

        with m.FSM():
            with m.State("FETCH"):
                m.next = "DECODE"
            with m.State("DECODE"):
                m.d.sync += [self.offset.eq(step.operand), left.eq(step.count)]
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
                        with m.If(step.kind == StepKind.MOVE_DATA):
                            m.d.sync += left.eq(self.data_length)
                        with m.If(step.source == Source.REQUEST):
                            m.next = "SEEK"
                        with m.Elif(step.source == Source.REGISTERS):
                            m.next = "ADDRESS"
                        with m.Else():
                            m.next = "READ"
            with m.State("SEEK"):
                m.next = "ADDRESS"
            with m.State("ADDRESS"):
                m.next = "READ"
            with m.State("READ"):
                # The byte to pick is already on its way, so the next one can be asked for.
                m.d.sync += self.offset.eq(self.offset + 1)
                m.next = "PICK"
            with m.State("PICK"):
                m.d.comb += [picking.eq(1), self.wants_tag.eq(step.source == Source.TAG)]
                m.d.sync += self.byte.eq(offered)
                with m.If(available):
                    m.d.sync += [
                        self.put.eq(1 << step.target),
                        self.hash.valid.eq(step.hash),
                        self.send.valid.eq(step.send),
                        left.eq(left - 1),
                        more.eq(Mux(step.kind == StepKind.MOVE_ALL, ~self.results_last, left != 1)),
                    ]
                    m.next = "PUT"
            with m.State("PUT"):
                with m.If((self.hash.ready | ~self.hash.valid) & (self.send.ready | ~self.send.valid)):
                    with m.If(more):
                        m.next = "READ"
                    with m.Else():
                        m.d.sync += counter.eq(counter + 1)
                        m.next = "FETCH"
        return m
