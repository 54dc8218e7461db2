"""Someone else's Verilog as a link."""

import re
from collections.abc import Sequence
from pathlib import Path

from trinet.core.errors import InputError
from trinet_sim.build import TOP, VerilogDesign
from trinet_sim.port import SimulatedLink
from trinet_sim.simulator import Simulator

CLOCKS_A_BIT = 60
PORTS = "clk,rst,rx,tx"
_NAME = r"([A-Za-z_][A-Za-z0-9_$]*)"


def foreign_node(
    engine: str,
    files: Sequence[Path],
    top: str,
    ports: str = PORTS,
    clocks_a_bit: int = CLOCKS_A_BIT,
    waves: Path | None = None,
) -> SimulatedLink:
    if missing := [path for path in files if not path.is_file()]:
        raise InputError(f"there is no Verilog file {missing[0]}")
    if not re.fullmatch(_NAME, top) or top in (TOP, "driver"):
        raise InputError(f"{top!r} cannot be the top module's name")
    if not (names := re.fullmatch(f"{_NAME},(~?){_NAME},{_NAME},{_NAME}", ports.replace(" ", ""))):
        raise InputError(f"--rtl-ports names the clock, reset, rx and tx, as in {PORTS}")
    clock, inverted, reset, rx, tx = names.groups()
    wrapper = f"""
module {TOP} (input clk, rst, rx, cts_n, input [19:0] period, input [31:0] node_id, output tx, rts_n);
  assign rts_n = 0;
  {top} node (.{clock}(clk), .{reset}({inverted}rst), .{rx}(rx), .{tx}(tx));
endmodule
"""
    link = SimulatedLink(Simulator(engine, VerilogDesign(lambda: wrapper, None, files), 0, clocks_a_bit, waves))
    link.answerer = f"{top}, as {link.answerer}"
    return link
