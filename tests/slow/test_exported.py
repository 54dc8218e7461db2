"""The exported Verilog against `trinet conform --rtl`, and ten changes to version 2 that must each fail it."""

import json

import pytest

from mutants import exported
from sim.test_benches import DESIGNS, simulate
from support import trinet
from trinet_rtl.export.modules import to_modules

MUTANTS = {
    "a nonce may be used twice": (
        "control/admission.py",
        "nonce > self.last_nonce",
        "nonce >= self.last_nonce",
        "replay",
    ),
    "a tag's top bits are not compared": (
        *("control/admission.py", "self.byte != self.tag[:8]", "self.byte[:7] != self.tag[:7]"),
        "request-tag",
    ),
    "a stamp forgets earlier writes": (
        "control/admission.py",
        "stamp.eq(stamp ^ self.tag)",
        "stamp.eq(self.tag)",
        "digest",
    ),
    "a row may be longer than the vector": (
        *("control/admission.py", "(header.words <= spec.vector_words) & (header.rows", "(header.rows"),
        "refusals",
    ),
    "the epoch leaves out the nonce": ("control/admission.py", "[8:32], self.byte, clock", "[8:32], clock", "epoch"),
    "the vector wraps round": ("datapath/vector_store.py", "whole & inside", "whole", "past-the-end"),
    "sums have 16 bits": ("datapath/row_engine.py", "signed(self._sum_bits)", "signed(16)", "widths"),
    "bytes above 242 are zero": (
        "datapath/unpack.py",
        "for byte in range(256)",
        "for byte in range(243)",
        "high-bytes",
    ),
    "the weights lose an address bit": (
        *("memory/weight_memory.py", "payload.address, port.write_data", "payload.address & ~2048, port.write_data"),
        "addresses",
    ),
    "a length of 1,025 is taken": (
        "uart/parser.py",
        "length > v2.MAX_DATA",
        "length > v2.MAX_DATA + 1",
        "oversized-length",
    ),
}


def conform(folder, *mutation, options=("--clock", 10, "--baud", 5_000_000), clocks_a_bit=2):
    rtl = exported(folder, options, *mutation)
    result = trinet("conform", "--port", "verilator", *rtl, "--clocks-per-bit", clocks_a_bit, "--json")
    return result.returncode, json.loads(result.stdout)


def test_the_default_export_conforms(tmp_path):
    status, found = conform(tmp_path, options=(), clocks_a_bit=87.5)
    assert (status, found["covered"], len(found["clauses"])) == (0, ["version 1", "version 2"], 37)


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_of_version_2_fails_the_clause_that_it_breaks(tmp_path, name):
    *mutation, clause = MUTANTS[name]
    status, found = conform(tmp_path, *mutation)
    failed = [item["clause"] for item in found["clauses"] if item["result"] == "fail"]
    assert (status, f"v2-{clause}" in failed) == (1, True), failed
    assert all(name.startswith("v2-") for name in failed)


@pytest.mark.parametrize("name", ["ethernet.two_clock_node", "resident.phy_setup"])
def test_the_exported_form_of_what_conform_cannot_reach_passes_its_bench(tmp_path, name):
    simulate(DESIGNS[name](), *name.split("."), tmp_path, lambda design, top: "".join(to_modules(design, top).values()))
