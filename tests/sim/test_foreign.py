"""`--rtl` builds what each simulator builds on its own. Each design here sends back what it is sent."""

from contextlib import closing
from pathlib import Path

import pytest

from trinet import InputError
from trinet_sim.foreign import ForeignRtl, foreign_node

pytestmark = pytest.mark.slow

ENGINES = ("icarus", "verilator")
# One project with every habit at once, since each Verilator build takes seconds.
AWKWARD = {
    "rtl/top.sv": """`default_nettype none
`timescale 1us / 1ns
`include "inc/root.vh"
`include "far.vh"
module driver (input wire logic clk, rst, rx, mute, input wire logic [3:0] mode, output logic tx, led);
  logic half, on, passed, first = 1, second;
  wire rst_n = ~rst;
  initial second = first;
  simulated inner (.\\bit (rx ^ `ROOT ^ `FAR ^ `GIVEN), .logic_(passed));
  always_ff @(posedge clk or negedge rst_n) if (!rst_n) half <= 0; else half <= #2 ~half;
  always_ff @(posedge half or negedge rst_n) if (!rst_n) {on, tx} <= 2'b11; else tx <= #1 passed & second | mute | ~on;
endmodule
""".replace("\n", "\r\n"),
    "rtl/inner.v": """
module simulated (input wire bit, output wire logic_);
  reg muted = 0, passing;
  always @* passing = ~muted;
  assign logic_ = bit | ~passing;
endmodule
""",
    "inc/root.vh": "`define ROOT 1'b1\n",
    "else where/far.vh": "`define FAR 1'b0\n",
}
PLAIN = "module mine (input clk, rst, rx, output reg tx); always @(posedge clk) tx <= rx | rst{}; endmodule"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRINET_CACHE", str(tmp_path / "cache"))

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(text.encode())
        return [Path(name) for name in files if name.endswith((".v", ".sv"))]

    return write


def echo(engine, rtl):
    with closing(foreign_node(engine, rtl, 16)) as link:
        link.write(b"trit")
        return link.advance()


@pytest.mark.parametrize("engine", ENGINES)
def test_languages_includes_defines_time_scales_names_resets_and_open_inputs(project, capsys, engine):
    rtl = ForeignRtl(project(AWKWARD), "driver", includes=[Path("else where")], defines=["GIVEN=1'b1"])
    assert echo(engine, rtl) == b"trit"
    assert "nothing drives mute, mode of driver" in capsys.readouterr().err


def test_a_v_file_may_be_system_verilog(project):
    files = project({"a.v": PLAIN.format("").replace("always", "always_ff")})
    assert echo("icarus", ForeignRtl(files, "mine")) == b"trit"


def test_a_build_is_reused_until_an_included_file_changes(project, capsys):
    rtl = ForeignRtl(project({"a.v": '`include "d.vh"\n' + PLAIN.format(" | `MUTE")}), "mine")
    for mute, builds, heard in (0, True, b"trit"), (0, False, b"trit"), (1, True, b""):
        project({"d.vh": f"`define MUTE 1'b{mute}\n"})
        assert (echo("icarus", rtl), "building" in capsys.readouterr().err) == (heard, builds)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('`include "absent.vh"\n' + PLAIN.format(""), "absent.vh"),
        ("\n\n" + PLAIN.format(" +"), "a.v:3"),
        (PLAIN.format("").replace("mine", "other"), "mine"),
    ],
)
def test_the_tools_first_error_is_shown(project, engine, source, cause):
    with pytest.raises(InputError, match=f"could not build the node: .*{cause}"):
        echo(engine, ForeignRtl(project({"a.v": source}), "mine"))
