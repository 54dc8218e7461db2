"""The boards that pip can build for: placed, routed and packed, and then run as netlists against the real host."""

import json
import re
import subprocess
from contextlib import closing

import pytest

from slow.netlists import from_ecp5_netlist, from_ice40_bitstream
from support import KEYS, ROOT, run_on, trinet
from trinet import Plan
from trinet.diagnose.conform import Examination
from trinet_rtl.boards.board import find_board
from trinet_rtl.toolchains.bitstream import toolchain_for
from trinet_rtl.toolchains.manifest import manifest_path, read_manifest
from trinet_rtl.toolchains.reports import BITSTREAMS
from trinet_rtl.toolchains.tools import find_pip_tool
from trinet_sim.foreign import ForeignRtl, foreign_node

# From the board's schematic, and not from our build.
ICEBREAKER_PINS = {"clk": 35, "button_n": 10, "rx": 6, "tx": 9}
ULX3S_PORTS = {"clk": "clk25_0__io", "rst": "button_fire_0__io", "rx": "uart_0__rx__io", "tx": "uart_0__tx__io"}


def shipped(name):
    (bitstream,) = [path for path in ROOT.glob(f"bitstreams/trinet-{name}-*") if path.suffix != ".json"]
    return bitstream


def build(name, folder):
    result = trinet("bitstream", "--board", name, "--out", folder)
    assert result.returncode == 0, result.stderr
    bitstream = folder / shipped(name).name
    assert read_manifest(bitstream)
    manifest = json.loads(manifest_path(bitstream).read_text())
    (clock,) = manifest["timing"].values()
    assert clock["mhz"] >= clock["target_mhz"] == find_board(name).node.clock_hz / 1e6
    return manifest


def check(verilog, name, folder, model):
    """`conform`, and after a press of the reset button a verified run, at the host's true baud rate."""
    board = find_board(name)
    (folder / "board.v").write_text(verilog)
    clocks_a_bit = board.node.clock_hz / board.bridge.actual_baud(board.node.baud)
    with closing(foreign_node("verilator", ForeignRtl([folder / "board.v"], "board"), clocks_a_bit)) as link:
        examination = Examination({}, 3)
        for result in examination.over_uart(link, just_powered=True):
            assert result.result == "pass", f"conform fails: {result}"
        assert len(examination.covered) == 1 + board.node.has_version_2
        link.simulator.reset()
        plan = Plan(["wk"], act="int8", vectors=1)
        assert run_on(link, model, board.node.protocols[-1], plan, keys=KEYS, setkey=True).verdict == "pass"


def test_the_ulx3s_is_built_and_its_routed_netlist_works_until_a_lut_is_changed(tiny, tmp_path):
    build("ulx3s", tmp_path)
    module = json.loads((tmp_path / "trinet-ulx3s-resident.work/routed.json").read_text())["modules"]["top"]
    check(from_ecp5_netlist(module, ULX3S_PORTS), "ulx3s", tmp_path, tiny)
    change_a_lut_of_siphash(module)
    with pytest.raises(AssertionError, match="conform fails"):
        check(from_ecp5_netlist(module, ULX3S_PORTS), "ulx3s", tmp_path, tiny)


def change_a_lut_of_siphash(module):
    luts = {tuple(cell["connections"].get("F", ())): cell for cell in module["cells"].values()}
    flip_flops = [cell for name, cell in sorted(module["cells"].items()) if re.search(r"siphash\.v1.*_FF", name)]
    lut = next(luts[data] for cell in flip_flops if (data := tuple(cell["connections"].get("DI", ()))))
    lut["parameters"]["INITVAL"] = f"{int(lut['parameters']['INITVAL'], 2) ^ 0xFFFF:016b}"


@pytest.mark.parametrize("name", ["icebreaker", "tang-nano-20k"])
def test_it_is_placed_routed_and_packed_and_meets_its_clock(name, tmp_path):
    assert build(name, tmp_path)["board"] == name


def test_the_icebreakers_file_works_until_a_lut_is_changed(tiny, tmp_path):
    verilog = from_ice40_bitstream(shipped("icebreaker").read_bytes(), ICEBREAKER_PINS, tmp_path)
    check(verilog, "icebreaker", tmp_path, tiny)

    # In a logic tile, columns 36 to 43 of rows 2n and 2n + 1 are the table of LUT n.
    x, y, lut = map(int, re.findall(r"LUT +(\d+) +(\d+) +(\d+) \*/ .*\?.*\?.*\?", verilog)[100])
    lines = (tmp_path / "shipped.asc").read_text().splitlines()
    first = lines.index(f".logic_tile {x} {y}") + 1 + 2 * lut
    for row in first, first + 1:
        lines[row] = lines[row][:36] + lines[row][36:44].translate(str.maketrans("01", "10")) + lines[row][44:]
    (tmp_path / "changed.asc").write_text("\n".join(lines) + "\n")
    subprocess.run([find_pip_tool("icepack"), "changed.asc", "changed.bin"], cwd=tmp_path, check=True)
    changed = from_ice40_bitstream((tmp_path / "changed.bin").read_bytes(), ICEBREAKER_PINS, tmp_path)
    with pytest.raises(AssertionError, match="conform fails"):
        check(changed, "icebreaker", tmp_path, tiny)


@pytest.mark.parametrize("name", BITSTREAMS)
def test_the_shipped_file_is_of_this_circuit(name):
    board, manifest = find_board(name), json.loads(manifest_path(shipped(name)).read_text())
    assert read_manifest(shipped(name)).board == name
    assert manifest["circuit_sha256"] == toolchain_for(board)(board, board.node).circuit_sha256, "run `make reports`"


def test_the_shipped_files_are_small():
    assert sum(path.stat().st_size for path in ROOT.glob("bitstreams/*")) < 3_000_000
