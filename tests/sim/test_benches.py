"""Runs the cocotb benches on Icarus: one simulation for each design, with the tests that are named for it."""

import gc
import re
from dataclasses import replace

import pytest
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
from trinet_rtl.control.steps import Move
from trinet_rtl.datapath.chunk_dot import ChunkDot
from trinet_rtl.datapath.row_engine import RowEngine
from trinet_rtl.datapath.word_dot import WordDot
from trinet_rtl.ethernet.classifier import Classifier
from trinet_rtl.ethernet.framer import Framer
from trinet_rtl.ethernet.phy_setup import PhySetup
from trinet_rtl.ethernet.replier import Replier
from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter
from trinet_rtl.lib.fifo import ByteFifo
from trinet_rtl.lib.ram import Ram
from trinet_rtl.lib.request_queue import RequestQueue
from trinet_rtl.lib.siphash import SipHash
from trinet_rtl.lib.verilog import ports, to_verilog
from trinet_rtl.memory.operand_store import OperandStore
from trinet_rtl.memory.weight_memory import WeightMemory
from trinet_rtl.top.node import NodeTop
from trinet_rtl.uart.parser import Parser
from trinet_rtl.uart.serial import Receiver, Transmitter

ETHERNET = replace(KINDS["ethernet"], weight_words=4096)
ADDRESSES = ETHERNET.ethernet
FIVE_BANKS = NodeSpec(weight_words=5 * 2048)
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
    "blocks.sequencer": lambda: Sequencer([Move(request(0, 4), hash=True), Move(request(0, 4), send=True)]),
    "resident.weight_memory": lambda: WeightMemory(5 * 2048),
    "resident.weight_array": lambda: WeightMemory(5 * 2048, blocks=False),
    "resident.word_dot": WordDot,
    "resident.row_engine": lambda: RowEngine(FIVE_BANKS),
    "resident.admission": lambda: Admission(FIVE_BANKS),
    "resident.ram": lambda: Ram(8, 3072),
    "resident.arbiter": Arbiter,
    "resident.phy_setup": lambda: PhySetup(reset_clocks=50),
    "node.small_node": lambda: NodeTop(KINDS["small"]),
    "node.full_node": lambda: NodeTop(NodeSpec(weight_words=4096)),
}


def cocotb_tests(bench):
    source = (ROOT / "tests/benches" / f"{bench}.py").read_text()
    return re.findall(r"^@(?:cocotb\.)?test.*\nasync def (\w+)", source, re.MULTILINE)


def simulate(design, bench, prefix, folder, write=to_verilog):
    """The runner reports success even if no test ran, so the results are counted here."""
    directions = [f"{name}:{'in' if member.flow == In else 'out'}" for name, member, _ in ports(design)]
    verilog = write(design, "top")
    (folder / "top.v").write_text(verilog)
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
        runner.test(
            f"benches.{bench}", "top", test_filter=rf"\.{prefix}_", plusargs=plusargs, results_xml=folder / "r.xml"
        )
    except SystemExit:
        pass
    ran, failed = get_results(folder / "r.xml")
    assert not failed, f"{failed} of {ran} failed"
    assert 0 < ran == sum(name.startswith(f"{prefix}_") for name in cocotb_tests(bench)), f"{ran} ran"


@pytest.mark.parametrize("name", DESIGNS)
def test_bench(name, tmp_path):
    simulate(DESIGNS[name](), *name.split("."), tmp_path)


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_a_geometry_that_the_datapath_cannot_serve_is_refused():
    WeightMemory(256 * 2048)
    with pytest.raises(InputError, match="at most 524,288 words"):
        WeightMemory(256 * 2048 + 1)
    with pytest.raises(ValueError, match="20 lanes"):
        RowEngine(NodeSpec(lanes=40))
    gc.collect()


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_a_word_too_wide_for_the_adder_trees_is_refused(monkeypatch):
    monkeypatch.setattr("trinet.wire.v2.WORD_TRITS", 40)
    with pytest.raises(ValueError, match="at most 24 trits"):
        WordDot()
    gc.collect()


def test_every_cocotb_test_has_a_design():
    for bench in "blocks", "resident", "node", "network", "ethernet":
        for name in cocotb_tests(bench):
            assert sum(f"{bench}.{name}".startswith(f"{design}_") for design in DESIGNS) == 1, name


@pytest.mark.parametrize(("prefix", "complaint"), [("key_store", "1 of 1 failed"), ("nothing", "0 ran")])
def test_a_failing_bench_and_an_empty_one_both_fail(prefix, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        simulate(KeyStore(), "doomed", prefix, tmp_path)
