"""Runs the cocotb benches on Icarus: one simulation for each design, with the tests that are named for it."""

import gc
import re
from dataclasses import replace

import pytest
from amaranth import Module
from amaranth.back import verilog
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from support import ROOT
from trinet import InputError
from trinet.wire.node import KINDS, NodeSpec
from trinet_rtl.control.admission import Admission
from trinet_rtl.control.arbiter import Arbiter
from trinet_rtl.control.key_store import KeyStore
from trinet_rtl.control.program import request
from trinet_rtl.control.sequencer import Sequencer
from trinet_rtl.control.steps import Move, Target
from trinet_rtl.datapath.burst_dot import BurstDot
from trinet_rtl.datapath.chunk_dot import ChunkDot
from trinet_rtl.datapath.plane_joiner import PlaneJoiner
from trinet_rtl.datapath.result_packer import ResultPacker
from trinet_rtl.datapath.row_engine import PORTS, RowEngine
from trinet_rtl.ethernet.classifier import Classifier
from trinet_rtl.ethernet.framer import Framer
from trinet_rtl.ethernet.phy_setup import PhySetup
from trinet_rtl.ethernet.replier import Replier
from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter
from trinet_rtl.lib.fifo import ByteFifo, WordFifo
from trinet_rtl.lib.ram import Ram
from trinet_rtl.lib.request_queue import RequestQueue
from trinet_rtl.lib.siphash import SipHash
from trinet_rtl.lib.verilog import ports, with_short_memories
from trinet_rtl.memory.dram_setup import DramSetup
from trinet_rtl.memory.operand_store import OperandStore
from trinet_rtl.memory.pattern import Pattern
from trinet_rtl.memory.weight_memory import WeightMemory
from trinet_rtl.memory.weight_stream import WeightStream
from trinet_rtl.top.node import NodeTop
from trinet_rtl.uart.parser import Parser
from trinet_rtl.uart.serial import Receiver, Transmitter

ETHERNET = replace(KINDS["ethernet"], weight_words=4096)
ADDRESSES = ETHERNET.ethernet
FIVE_BANKS = NodeSpec(weight_words=5 * 2048)
SINKS = {"hash": True}, {"send": True}, {"target": Target.DATA}


class RowsInBlockRam(wiring.Component):
    def __init__(self):
        super().__init__(PORTS)

    def elaborate(self, platform):
        m = Module()
        m.submodules.rows = rows = RowEngine(FIVE_BANKS)
        m.submodules.weights = weights = WeightMemory(FIVE_BANKS.weight_words)
        wiring.connect(m, rows.memory, weights.port)
        inner = {name: port for name, _, port in ports(rows)}
        m.d.comb += [
            inner[name].eq(port) if kind.flow == In else port.eq(inner[name]) for name, kind, port in ports(self)
        ]
        return m


DESIGNS = {
    "ethernet.ethernet_node": lambda: NodeTop(ETHERNET, blocks=False),
    "ethernet.two_clock_node": lambda: NodeTop(replace(ETHERNET, clock_hz=50_000_000), blocks=False),
    "network.rgmii_receiver": RgmiiReceiver,
    "network.rgmii_transmitter": RgmiiTransmitter,
    "network.classifier": lambda: Classifier(ADDRESSES),
    "network.framer": lambda: Framer(ADDRESSES),
    "network.replier": Replier,
    "blocks.receiver": Receiver,
    "blocks.transmitter": Transmitter,
    "blocks.siphash": SipHash,
    "blocks.chunk_dot": ChunkDot,
    "blocks.operand_store": OperandStore,
    "blocks.key_store": KeyStore,
    "blocks.parser": lambda: Parser(tagged=True),
    "blocks.request_queue": lambda: RequestQueue(4096),
    "blocks.byte_fifo": lambda: ByteFifo(16),
    "blocks.sequencer": lambda: Sequencer([Move(request(0, 40), **sink) for sink in SINKS]),
    "resident.weight_memory": lambda: WeightMemory(5 * 2048),
    "resident.weight_array": lambda: WeightMemory(5 * 2048, blocks=False),
    "resident.row_engine": RowsInBlockRam,
    "resident.dram_admission": lambda: Admission(KINDS["ddr3"]),
    "resident.two_port_ram": lambda: Ram(8, 3072, both_read=True),
    "resident.admission": lambda: Admission(FIVE_BANKS),
    "resident.ram": lambda: Ram(8, 3072),
    "resident.arbiter": Arbiter,
    "resident.phy_setup": lambda: PhySetup(reset_clocks=50),
    "datapath.word_dot": lambda: BurstDot(20),
    "datapath.burst_dot": lambda: BurstDot(80),
    "datapath.plane_joiner": lambda: PlaneJoiner(12, 2),
    "datapath.result_packer": lambda: ResultPacker(37, flagged=True),
    "datapath.word_fifo": lambda: WordFifo(20, 16),
    "datapath.weight_stream": lambda: WeightStream(4),
    "datapath.dram_setup": DramSetup,
    "datapath.pattern": lambda: Pattern(4),
    "datapath.dram_engine": lambda: RowEngine(replace(KINDS["ddr3"], vector_words=64), blocks=False),
    "node.small_node": lambda: NodeTop(KINDS["small"]),
    "node.full_node": lambda: NodeTop(NodeSpec(weight_words=4096)),
}


LONG = "ethernet.ethernet_node", "ethernet.two_clock_node", "node.full_node"


def cocotb_tests(bench):
    source = (ROOT / "tests/benches" / f"{bench}.py").read_text()
    return re.findall(r"^@(?:cocotb\.)?test.*\nasync def (\w+)", source, re.MULTILINE)


def to_verilog(design, name):
    signals = [(name, port, None) for name, _, port in ports(design)]
    return with_short_memories(
        verilog.convert(design, name=name, ports=signals, emit_src=False, strip_internal_attrs=True)
    )


def simulate(design, bench, prefix, folder, write=to_verilog):
    """The runner reports success even if no test ran, so the results are counted here."""
    directions = [f"{name}:{'in' if member.flow == In else 'out'}" for name, member, _ in ports(design)]
    (folder / "top.v").write_text(write(design, "top"))
    runner = get_runner("icarus")
    runner.build(
        sources=[folder / "top.v"],
        hdl_toplevel="top",
        build_dir=folder,
        build_args=["-g2005"],
        timescale=("1ns", "1ps"),
    )
    try:
        plusargs = [f"+ports={','.join(directions)}"]
        # By default cocotb recompiles every module that is imported, which takes longer than most benches.
        options = {"results_xml": folder / "r.xml", "extra_env": {"COCOTB_REWRITE_ASSERTION_FILES": "*/benches/*.py"}}
        runner.test(f"benches.{bench}", "top", test_filter=rf"\.{prefix}_", plusargs=plusargs, **options)
    except SystemExit:
        pass
    ran, failed = get_results(folder / "r.xml")
    assert not failed, f"{failed} of {ran} failed"
    assert 0 < ran == sum(name.startswith(f"{prefix}_") for name in cocotb_tests(bench)), f"{ran} ran"


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG)) for name in DESIGNS])
def test_bench(name, tmp_path):
    simulate(DESIGNS[name](), *name.split("."), tmp_path)


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_a_geometry_that_the_datapath_cannot_serve_is_refused():
    WeightMemory(256 * 2048)
    with pytest.raises(InputError, match="at most 524,288 words"):
        WeightMemory(256 * 2048 + 1)
    with pytest.raises(InputError, match="16 or 32 bits"):
        NodeSpec(dram_bits=8)
    with pytest.raises(InputError, match="whole bursts of 16 bytes"):
        NodeSpec(dram_bits=16, weight_words=4098)
    gc.collect()


def test_every_cocotb_test_has_a_design():
    for bench in "blocks", "resident", "datapath", "node", "network", "ethernet":
        for name in cocotb_tests(bench):
            assert sum(f"{bench}.{name}".startswith(f"{design}_") for design in DESIGNS) == 1, name


@pytest.mark.parametrize(("prefix", "complaint"), [("key_store", "1 of 1 failed"), ("nothing", "0 ran")])
def test_a_failing_bench_and_an_empty_one_both_fail(prefix, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        simulate(KeyStore(), "doomed", prefix, tmp_path)
