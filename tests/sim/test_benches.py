"""Runs the cocotb benches on Icarus: one simulation for each design, with the tests that are named for it."""

import gc
import re

import pytest
from amaranth.lib.wiring import In
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from support import ROOT
from trinet_rtl.admission import Admission
from trinet_rtl.arbiter import Arbiter
from trinet_rtl.chunk_dot import ChunkDot
from trinet_rtl.ethernet.classifier import Classifier
from trinet_rtl.ethernet.framer import Framer
from trinet_rtl.ethernet.network import Network
from trinet_rtl.ethernet.packets import Addresses
from trinet_rtl.ethernet.phy_setup import PhySetup
from trinet_rtl.ethernet.responder import Responder
from trinet_rtl.ethernet.rgmii import RgmiiReceiver, RgmiiTransmitter
from trinet_rtl.key_store import KeyStore
from trinet_rtl.node import Node
from trinet_rtl.operand_store import OperandStore
from trinet_rtl.parser import Parser
from trinet_rtl.program import request
from trinet_rtl.ram import Ram
from trinet_rtl.request_queue import RequestQueue
from trinet_rtl.row_engine import RowEngine
from trinet_rtl.sequencer import Sequencer
from trinet_rtl.siphash import SipHash
from trinet_rtl.steps import Move
from trinet_rtl.uart import Receiver, Transmitter
from trinet_rtl.verilog import ports, to_verilog
from trinet_rtl.weight_memory import Geometry, WeightMemory
from trinet_rtl.word_dot import WordDot
from trinet_sim.build import NODE_IP, NODE_MAC

ADDRESSES = Addresses(NODE_MAC, NODE_IP)
DESIGNS = {
    "ethernet.ethernet_node": lambda: Node(Geometry(4096, blocks=False), Network(ADDRESSES)),
    "network.rgmii_receiver": RgmiiReceiver,
    "network.rgmii_transmitter": RgmiiTransmitter,
    "network.classifier": lambda: Classifier(ADDRESSES),
    "network.framer": lambda: Framer(ADDRESSES),
    "network.responder": Responder,
    "blocks.receiver": Receiver,
    "blocks.transmitter": Transmitter,
    "blocks.siphash": SipHash,
    "blocks.chunk_dot": ChunkDot,
    "blocks.operand_store": OperandStore,
    "blocks.key_store": KeyStore,
    "blocks.parser": lambda: Parser(tagged=True),
    "blocks.request_queue": lambda: RequestQueue(4096),
    "blocks.sequencer": lambda: Sequencer([Move(request(0, 4), hash=True), Move(request(0, 4), send=True)]),
    "resident.weight_memory": lambda: WeightMemory(Geometry(5 * 2048)),
    "resident.weight_array": lambda: WeightMemory(Geometry(5 * 2048, blocks=False)),
    "resident.word_dot": WordDot,
    "resident.row_engine": lambda: RowEngine(Geometry(5 * 2048)),
    "resident.admission": lambda: Admission(5 * 2048),
    "resident.ram": lambda: Ram(8, 3072),
    "resident.arbiter": Arbiter,
    "resident.phy_setup": lambda: PhySetup(reset_clocks=50),
    "node.small_node": Node,
    "node.full_node": lambda: Node(Geometry(4096)),
}


def cocotb_tests(bench):
    source = (ROOT / "tests/benches" / f"{bench}.py").read_text()
    return re.findall(r"^@(?:cocotb\.)?test.*\nasync def (\w+)", source, re.MULTILINE)


def simulate(design, bench, prefix, folder):
    """The runner reports success even if no test ran, so the results are counted here."""
    directions = [f"{name}:{'in' if member.flow == In else 'out'}" for name, member, _ in ports(design)]
    verilog = to_verilog(design, "top")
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


def test_a_geometry_is_whole_banks_that_the_tree_can_reach():
    assert Geometry(256 * 2048).bank_words == 2048
    for words in 0, 2047, 257 * 2048:
        with pytest.raises(ValueError, match="1 to 256 banks"):
            Geometry(words)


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
