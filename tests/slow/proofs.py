"""Properties of the control logic, each as a design whose inputs a prover may drive in any way."""

from amaranth import Assert, Assume, Module, Signal
from amaranth.back import rtlil
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import connect

from trinet.link.window import MAX_WINDOW
from trinet.wire.common import FLUSH
from trinet_rtl.core import Core
from trinet_rtl.key_store import KeyStore
from trinet_rtl.node import ANSWER_QUEUE
from trinet_rtl.parser import Parser

LONGEST_ANSWER = 24


def key_is_written_once():
    m = Module()
    m.submodules.keys = keys = KeyStore()
    was_locked, old_key = Signal(), Signal(128)
    m.d.sync += [was_locked.eq(keys.locked), old_key.eq(keys.key)]
    with m.If(was_locked):
        m.d.sync += Assert(keys.locked & (keys.key == old_key))
    return m, [keys.byte, keys.put, keys.lock]


def parser_returns_to_idle(tagged, zeros_needed):
    m = Module()
    m.submodules.parser = parser = Parser(tagged)
    zeros, recent = Signal(range(zeros_needed + 1)), Signal(3)
    m.d.sync += [recent.eq(recent << 1 | parser.bytes.valid), Assume(~(parser.bytes.valid & recent.any()))]
    with m.If(parser.bytes.valid & parser.bytes.payload.any()):
        m.d.sync += zeros.eq(0)
    with m.Elif(parser.bytes.valid & (zeros != zeros_needed)):
        m.d.sync += zeros.eq(zeros + 1)
    with m.If(~recent.any()):
        # The first is the property. The second says why it holds, which spares the prover from counting to 1,056.
        m.d.sync += Assert(parser.idle | (zeros != zeros_needed))
        m.d.sync += Assert(parser.idle | (zeros <= parser.queue.offset))
    return m, [parser.bytes.valid, parser.bytes.payload, parser.queue.full]


def small_parser_returns_to_idle():
    return parser_returns_to_idle(False, 22)


def full_parser_returns_to_idle():
    return parser_returns_to_idle(True, len(FLUSH))


def answer_queue_never_overflows():
    """Requests of any content come at any rate and the line may stall for ever, but the host keeps to its window."""
    m = Module()
    m.submodules.core = core = Core(None)
    m.submodules.answers = answers = SyncFIFOBuffered(width=8, depth=ANSWER_QUEUE + 1)
    connect(m, core.answers, answers.w_stream)
    written, serving = Signal(range(2 * LONGEST_ANSWER)), Signal()
    # The host has a request in flight only if its answer, at its longest, fits the window beside those not yet sent.
    room = answers.level <= (MAX_WINDOW - 1) * LONGEST_ANSWER
    with m.If(core.requests.release):
        m.d.sync += [written.eq(0), serving.eq(0)]
    with m.Else():
        m.d.sync += [written.eq(written + (answers.w_en & answers.w_rdy)), serving.eq(serving | core.requests.waiting)]
    m.d.sync += [
        Assume(~core.requests.waiting | serving | (room & ~core.requests.release)),
        Assume(~(core.requests.waiting & core.requests.release)),
        Assert(written <= LONGEST_ANSWER),
        Assert(answers.level <= (MAX_WINDOW - 1) * LONGEST_ANSWER + written + LONGEST_ANSWER * ~serving),
        Assert(answers.w_rdy),
    ]
    return m, [core.requests.waiting, core.requests.byte, answers.r_en]


def emit(name):
    design, inputs = globals()[name]()
    print(rtlil.convert(design, name="top", ports=inputs, emit_src=False))
