"""Turns whole requests into answers, whichever line they came from."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2, v3
from trinet.wire.common import Op, Status
from trinet.wire.node import NodeSpec
from trinet_rtl.control.admission import Admission
from trinet_rtl.control.key_store import KeyStore
from trinet_rtl.control.program import REGISTER_SIZES, program
from trinet_rtl.control.sequencer import Sequencer
from trinet_rtl.control.steps import Condition, Target
from trinet_rtl.datapath.chunk_dot import ChunkDot
from trinet_rtl.datapath.row_engine import RowEngine
from trinet_rtl.lib.layouts import struct_of
from trinet_rtl.lib.pipeline import counted, delayed, registered
from trinet_rtl.lib.request_queue import READING
from trinet_rtl.lib.siphash import SipHash
from trinet_rtl.memory.dram_setup import DramSetup
from trinet_rtl.memory.operand_store import OperandStore
from trinet_rtl.memory.port import dram_port
from trinet_rtl.memory.weight_memory import WeightMemory

DETAILS = struct_of(v2.DETAILS)
Registers = dict[str, Value]
Conditions = dict[Condition, Value]
PORTS = {
    "node_id": In(32),  # sent and signed in every answer
    "details": In(DETAILS),  # the body of the answer to DETAILS
    "requests": In(READING),  # whole ones, from a queue
    "answers": Out(stream.Signature(8)),  # their answers' bytes
    "framing_error": In(1),  # the UART saw a bad stop bit
    "overrun": In(1),  # a request was dropped for lack of room
    "oversized": In(1),  # a request stated too long a length
    "keyed": Out(1),  # the node has its key
    "rejected": Out(1),  # high for a clock when a request is not admitted
}


class Core(wiring.Component):
    """Serves one request at a time, and releases it after the last byte of its answer. It waits for `answers`.

    `blocks` is passed on to each `Ram`. Each error input is counted for every clock that it is high.
    """

    def __init__(self, spec: NodeSpec, blocks: bool = True) -> None:
        self._spec, self._blocks = spec, blocks
        super().__init__(PORTS | ({"dram": Out(dram_port(spec.burst_words))} if spec.dram_bits else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = Sequencer(program(self._spec))
        m.submodules.siphash = siphash = SipHash()
        m.submodules.keys = keys = KeyStore()
        m.submodules.dot = dot = ChunkDot()
        m.submodules.store = store = OperandStore()
        wiring.connect(m, sequencer.hash, siphash.message)
        wiring.connect(m, sequencer.send, wiring.flipped(self.answers))
        wiring.connect(m, siphash.tag, sequencer.tag)
        wiring.connect(m, dot.result, sequencer.dot)
        wiring.connect(m, store.stored, sequencer.store)
        byte, put = sequencer.byte, sequencer.put
        m.d.comb += [
            *(block.byte.eq(byte) for block in (keys, dot, store)),
            self.requests.offset.eq(sequencer.offset),
            self.requests.release.eq(put[Target.RELEASE]),
            sequencer.request.eq(self.requests.byte),
            siphash.key.eq(keys.key),
            siphash.finish.eq(sequencer.wants_tag),
            keys.put.eq(put[Target.KEY]),
            keys.lock.eq(put[Target.LOCK]),
            dot.put_weights.eq(put[Target.WEIGHTS]),
            dot.put_mask.eq(put[Target.MASK]),
            dot.put_operand.eq(put[Target.OPERAND]),
            store.put_plane.eq(put[Target.PLANE]),
            store.put_chunk.eq(put[Target.CHUNK]),
            store.put_data.eq(put[Target.STORE]),
            self.keyed.eq(keys.locked),
        ]

        op = Signal(8)
        status = Signal(3)
        with m.If(put[Target.OP]):
            m.d.sync += [op.eq(byte), status.eq(Mux(keys.locked, Status.OK, Status.NO_KEY))]
        with m.If(put[Target.STATUS]):
            m.d.sync += status.eq(byte)
        conditions = {
            Condition.ALWAYS: Const(1),
            Condition.WAITING: self.requests.waiting,
            Condition.KEYED: keys.locked,
            Condition.IS_SETKEY: op == Op.SETKEY,
            Condition.IS_SETX: op == Op.SETX,
            Condition.IS_DOT6: op == Op.DOT6,
        }
        registers = {"status": status, "node_id": self.node_id}
        if self._spec.has_version_2:
            self._add_version_2(m, sequencer, siphash, op, conditions, registers)
        m.d.sync += sequencer.conditions.eq(Cat(conditions.get(condition, 0) for condition in Condition))
        m.d.comb += sequencer.registers.eq(_read_register(m, registers, sequencer.offset))
        return m

    def _add_version_2(
        self,
        m: Module,
        sequencer: Sequencer,
        siphash: SipHash,
        op: Signal,
        conditions: Conditions,
        registers: Registers,
    ) -> None:
        spec = self._spec
        m.submodules.admission = admission = Admission(spec)
        m.submodules.rows = rows = RowEngine(spec, self._blocks)
        wiring.connect(m, rows.results, sequencer.results)
        header, put = admission.header, sequencer.put
        is_tagged = (op > Op.INFO) & (op < v2.OPCODES.stop)
        m.d.sync += [
            rows.is_load.eq(op == Op.LOAD),
            rows.is_vector.eq(op == Op.VECTOR),
            rows.is_multiply.eq(op == Op.MULTIPLY),
            rows.is_digest.eq(op == Op.DIGEST),
            self.requests.length.eq(Mux(is_tagged, header.length, 0)),
        ]
        m.d.comb += [
            admission.byte.eq(sequencer.byte),
            admission.put.eq(put),
            admission.keyed.eq(self.keyed),
            rows.address.eq(header.address),
            rows.words.eq(header.words),
            rows.start.eq(put[Target.START]),
            rows.data.payload.eq(sequencer.byte),
            rows.data.valid.eq(sequencer.data.valid),
            sequencer.results_last.eq(rows.results_last),
            sequencer.data_length.eq(header.length),
            self.rejected.eq(put[Target.REJECT]),
        ]
        conditions |= {
            Condition.IS_INFO: op == Op.INFO,
            Condition.IS_TAGGED: is_tagged,
            Condition.IS_MULTIPLY: rows.is_multiply,
            Condition.IS_DIGEST: rows.is_digest,
            Condition.IS_DETAILS: op == Op.DETAILS,
            Condition.FROM_NETWORK: self.requests.from_network,
            Condition.HAS_DATA: header.length != 0,
            Condition.ADMITTED: admission.admitted,
            Condition.VALID: admission.valid,
            Condition.IDLE: rows.idle,
        }
        state = admission.epoch, admission.last_nonce, admission.weights_stamp, admission.vector_stamp
        errors = self.framing_error, self.overrun, self.rejected + self.oversized
        info = v2.Info._make([*spec.limits, *state, *(counted(m, events) for events in errors)])
        registers |= info._asdict() | {"tag": admission.tag} | {name: self.details[name] for name, _ in DETAILS}
        if spec.dram_bits:
            wiring.connect(m, rows.digested, siphash.words)
            self._add_dram(m, sequencer, admission, rows, conditions, registers)
            return
        m.submodules.weights = weights = WeightMemory(spec.weight_words, self._blocks)
        wiring.connect(m, rows.memory, weights.port)
        m.d.comb += [rows.rows.eq(header.rows), rows.bits.eq(header.width[:2] << 3)]
        m.d.comb += sequencer.data.ready.eq(rows.data.ready)

    def _add_dram(
        self,
        m: Module,
        sequencer: Sequencer,
        admission: Admission,
        rows: RowEngine,
        conditions: Conditions,
        registers: Registers,
    ) -> None:
        m.submodules.setup = setup = DramSetup()
        wiring.connect(m, rows.memory, wiring.flipped(self.dram.memory))
        wiring.connect(m, setup.registers, wiring.flipped(self.dram.registers))
        header, shape = admission.header, admission.operands
        is_setup = registered(m, header.op == Op.SETUP)
        m.d.sync += rows.is_test.eq(header.op == Op.TEST)
        m.d.comb += [
            *(getattr(rows, name).eq(shape[name]) for name in v3.SHAPE.sizes),
            rows.bits.eq(header.width),
            rows.seed.eq(shape),
            rows.mode.eq(header.rows),
            setup.start.eq(rows.start),
            setup.data.payload.eq(sequencer.byte),
            setup.data.valid.eq(sequencer.data.valid & is_setup),
            setup.is_model.eq(self.dram.is_model),
            admission.opened.eq(setup.opened),
            sequencer.data.ready.eq(rows.data.ready & setup.data.ready),
        ]
        conditions |= {Condition.IDLE: rows.idle & setup.data.ready, Condition.TENDS_MEMORY: is_setup | rows.is_test}
        registers["weight_words"] = Mux(setup.opened, self._spec.weight_words, 0)
        registers |= v3.MemoryState(self._spec.weight_words, rows.wrong_bits, setup.notes)._asdict()


def _read_register(m: Module, registers: Registers, offset: Value) -> Value:
    """The byte at `offset`, three clocks later."""
    joined = Cat((Value.cast(value) | Const(0, 8 * REGISTER_SIZES[name])) for name, value in registers.items())
    low, high = delayed(m, offset[:4], 1), delayed(m, offset[4:7], 2)
    groups = [registered(m, joined[at : at + 128].word_select(low, 8)) for at in range(0, len(joined), 128)]
    return registered(m, Array(groups)[high])
