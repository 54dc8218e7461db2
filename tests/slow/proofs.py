"""Properties of the control logic, each as a design whose inputs a prover may drive in any way."""

from amaranth import Assert, Assume, Module, Mux, Signal
from amaranth.back import rtlil

from trinet.link.base import MAX_WINDOW
from trinet.wire.common import FLUSH
from trinet_rtl.control.key_store import KeyStore
from trinet_rtl.lib.fifo import ByteFifo
from trinet_rtl.top.node import ANSWER_QUEUE
from trinet_rtl.uart.parser import Parser

LONGEST_ANSWER = 24


def key_is_written_once():
    m = Module()
    m.submodules.keys = keys = KeyStore()
    was_locked, old_key = Signal(), Signal(128)
    m.d.sync += [was_locked.eq(keys.locked), old_key.eq(keys.key)]
    with m.If(was_locked):
        m.d.comb += Assert(keys.locked & (keys.key == old_key))
    return m, [keys.byte, keys.put, keys.lock]


def parser_returns_to_idle(tagged, zeros_needed):
    m = Module()
    m.submodules.parser = parser = Parser(tagged)
    zeros, recent = Signal(range(zeros_needed + 1)), Signal(3)
    m.d.sync += recent.eq(recent << 1 | parser.bytes.valid)
    m.d.comb += Assume(~(parser.bytes.valid & recent.any()))
    with m.If(parser.bytes.valid & parser.bytes.payload.any()):
        m.d.sync += zeros.eq(0)
    with m.Elif(parser.bytes.valid & (zeros != zeros_needed)):
        m.d.sync += zeros.eq(zeros + 1)
    m.d.comb += Assert(parser.idle | (zeros != zeros_needed) | recent.any())
    # Why it holds, which spares the prover from counting to 1,056: each zero moves the frame on, and frames end.
    with m.If(parser.in_frame):
        offset = parser.queue.offset
        m.d.comb += Assert((zeros <= offset + recent[0]) & (offset <= parser.last) & (parser.last < zeros_needed))
    with m.Else():
        m.d.comb += Assert(parser.idle | (zeros == 0))
    m.d.comb += Assert(zeros <= zeros_needed)
    return m, [parser.bytes.valid, parser.bytes.payload, parser.queue.full]


def small_parser_returns_to_idle():
    return parser_returns_to_idle(False, 22)


def full_parser_returns_to_idle():
    return parser_returns_to_idle(True, len(FLUSH))


def answer_queue_never_overflows():
    """Requests come at any rate and the line may stall for ever, but the host keeps to its window."""
    m = Module()
    m.submodules.answers = answers = ByteFifo(ANSWER_QUEUE)
    started, released, others = Signal(), Signal(), (MAX_WINDOW - 1) * LONGEST_ANSWER
    written, serving = Signal(range(2 * LONGEST_ANSWER)), Signal()
    m.d.sync += [
        written.eq(Mux(released, 0, written + answers.writing.valid)),
        serving.eq((serving | started) & ~released),
    ]
    m.d.comb += [
        # The core writes at most 24 bytes for a request, as a test shows from every path through its program.
        Assume(~answers.writing.valid | (serving & ~released & (written < LONGEST_ANSWER))),
        # While a request is in flight, at most 25 other answers are still to be sent.
        Assume(~started | (answers.level <= others)),
        Assert(answers.writing.ready),
        # The rest only makes the induction go through.
        Assert(answers.level >= answers.reading.valid),
        Assert((written <= LONGEST_ANSWER) & (serving | (written == 0))),
        Assert(answers.level <= others + Mux(serving, written, LONGEST_ANSWER)),
    ]
    return m, [started, released, answers.writing.valid, answers.reading.ready]


def emit(name):
    design, inputs = globals()[name]()
    print(rtlil.convert(design, name="top", ports=inputs, emit_src=False))
