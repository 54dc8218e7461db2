"""The host's bring-up on the board form of the DDR3 node, and against LiteDRAM's own start-up."""

from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from litedram import init

from slow.ddr3_board import BLUR_PS, Ddr3Board
from support import KEYS, exact, random_matrix, random_vectors
from trinet import Connection, connect
from trinet.session import bring_up
from trinet.session.bring_up import MemoryFailure
from trinet.wire import v3
from trinet.wire.node import DRAM_HZ, KINDS
from trinet.wire.v3 import Register
from trinet_rtl.memory.litedram_core import litedram_parts
from trinet_rtl.top.dram import PLL_CLOCKS

FLIGHTS_PS = 1000, 2750


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return Ddr3Board(tmp_path_factory.mktemp("board"))


def objections(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("objection")]


def eye_taps(flight_ps, bit_ps):
    """The longest run of taps that sample clear of an edge."""
    clear = (BLUR_PS <= (flight_ps + 78 * tap) % bit_ps < bit_ps - BLUR_PS for tap in range(32))
    return max(len(list(run)) for is_clear, run in groupby(clear) if is_clear)


def start_and_multiply(board, flights_ps):
    matrix, vectors = random_matrix(150, 700, planes=2), random_vectors(3, 700)
    with board.powered(flights_ps) as link, connect(Connection(link, KEYS, setkey=True)) as engine:
        assert np.array_equal(engine.multiply([matrix], vectors)[0], exact(matrix, vectors))
        taps = [eye_taps(flight, 2 * board.tick_ps) for flight in flights_ps]
        for lane, count in enumerate(taps):
            assert f"lane {lane} ±{(count - 1) // 2 * 78} ps ({count} taps)" in engine.peer.memory
        return taps


def test_lanes_of_different_skews_are_started_levelled_and_used(board, capsys):
    assert len(set(start_and_multiply(board, FLIGHTS_PS))) == 2
    assert objections(capsys) == []


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ({"dead_pins": 0xFF00}, "lane 1 of its DDR3 is dead: .* DQ 8, 9, 10, 11, 12, 13, 14, 15$"),
        ({"dead_row_bits": 4}, "its DDR3 failed the test"),
    ],
)
def test_a_dead_lane_and_a_dead_address_line_are_reported(board, fault, report):
    with board.powered(FLIGHTS_PS, **fault) as link, pytest.raises(MemoryFailure, match=report):
        connect(Connection(link, KEYS, setkey=True)).__enter__()


def shortened(pause):
    return lambda writes: [write._replace(pause=pause // 2) if write.pause == pause else write for write in writes]


def changed(register, values):
    return lambda writes: [
        write._replace(value=values.get(write.value, write.value)) if write.register == register else write
        for write in writes
    ]


WRONG_STARTS = {
    # The first reset has lasted since power-up, so it takes a second start to show a short one.
    "RESET must be low": lambda writes: writes + shortened(80)(writes),
    "CKE must be low": shortened(200),
    "in the order 2, 3, 1, 0": changed(Register.BANK, {3: 1, 1: 3}),
    "MR0 must reset the DLL": changed(Register.ADDRESS, {0x930: 0x830}),
    "MR1 must leave the DLL": changed(Register.ADDRESS, {6: 7}),
    "MR2 must choose CWL 5": changed(Register.ADDRESS, {0x200: 0x208}),
    "ZQCL must come first": changed(Register.ADDRESS, {0x400: 0}),
}


@pytest.mark.parametrize("complaint", WRONG_STARTS)
def test_the_chip_objects_to_a_wrong_start(board, complaint, monkeypatch, capsys):
    def stop(*_):
        raise MemoryFailure("only the start is wanted")

    writes = WRONG_STARTS[complaint](bring_up._start())
    monkeypatch.setattr(bring_up, "_start", lambda: writes)
    monkeypatch.setattr(bring_up, "_level", stop)
    with board.powered(FLIGHTS_PS) as link, pytest.raises(MemoryFailure, match="only the start"):
        connect(Connection(link, KEYS, setkey=True)).__enter__()
    assert complaint in objections(capsys)[0]


def steps_of_the_host():
    """Its first request, as LiteDRAM lists a start: each control value, and each command with its address and bank."""
    held, steps = {}, []
    for register, value, _ in v3.read_setup(next(bring_up.bring_up(4))[0].data):
        held[register] = value
        if register == Register.CONTROL:
            steps.append(value)
        elif register == Register.ISSUE:
            steps.append((held[Register.COMMAND], held[Register.ADDRESS], held[Register.BANK]))
    return steps


def steps_of_litedram(core, phy):
    """With the flags of the header that it writes for LiteX's BIOS, between taking control and giving it back."""
    settings = core.controller.settings
    header = init.get_sdram_phy_c_header(phy.settings, settings.timing, settings.geom)
    defines = dict([*line.split(), ""][1:3] for line in header.splitlines() if line.startswith("#define"))
    steps = []
    for _, address, bank, flags, _ in init.get_sdram_phy_init_sequence(phy.settings, settings.timing)[0]:
        value = sum(int(defines[flag], 0) for flag in flags.split("|"))
        steps.append(value if "CONTROL" in flags else (value, address, bank))
    return [0, *steps, int(defines["DFII_CONTROL_SEL"], 0)], defines


@pytest.mark.parametrize("clock_hz", PLL_CLOCKS)
def test_the_host_does_all_that_litedram_asks_at_every_clock(clock_hz):
    steps, defines = steps_of_litedram(*litedram_parts(replace(KINDS["ddr3"], clock_hz=clock_hz), SimpleNamespace()))
    assert steps_of_the_host() == steps
    # The BIOS runs each training that the header names, and this PHY needs no write levelling or latency calibration.
    assert [name for name in defines if name.endswith("_CAPABLE")] == ["SDRAM_PHY_READ_LEVELING_CAPABLE"]
    found = [int(defines[f"SDRAM_PHY_{name}"]) for name in ("CL", "CWL", "RDPHASE", "WRPHASE", "BITSLIPS", "DELAYS")]
    assert found == [7, 5, 2, 3, bring_up.SLIPS, bring_up.TAPS]


def test_a_clock_above_those_allowed_would_need_other_mode_registers():
    assert (min(PLL_CLOCKS), max(PLL_CLOCKS)) == (DRAM_HZ[0], DRAM_HZ[-1])
    faster = SimpleNamespace(clock_hz=125_000_000, dram_bits=16)
    assert steps_of_the_host() != steps_of_litedram(*litedram_parts(faster, SimpleNamespace()))[0]
