"""The AX7203's DDR3 build in Verilator: the Verilog that Vivado is given, on our own models of its cells and chips."""

from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from trinet.wire.node import KINDS
from trinet_rtl.toolchains.reports import AX7203
from trinet_rtl.toolchains.vivado import Vivado
from trinet_sim.build import TOP, VerilogDesign
from trinet_sim.port import DRAM_QUIET_CLOCKS, SimulatedLink
from trinet_sim.simulator import Simulator

TICKS_A_CLOCK, CLOCKS_A_BIT = 16, 2
BLUR_PS = 250
"""A sample that is nearer than this to an edge may be of either side."""
WORDS = 1 << 15
"""Eight rows of each bank, when the memory is 16 bits wide."""


class Ddr3Board:
    def __init__(self, folder, kind="ddr3", clock_hz=AX7203.dram_clock_hz):
        """The node has only its UART."""
        spec = replace(KINDS[kind], ethernet=None, weight_words=WORDS, clock_hz=clock_hz, baud=clock_hz // CLOCKS_A_BIT)
        self.tick_ps = round(1e12 / clock_hz / TICKS_A_CLOCK)
        Vivado(AX7203, spec).write_inputs(folder)
        parts = [folder / "top.v", folder / "litedram.v", *sorted(Path(__file__).parent.glob("ddr3_*.sv"))]
        verilog = f"`define TICK_PS {self.tick_ps}\n`define BLUR_PS {BLUR_PS}\n{_board(spec.dram_bits)}"
        verilog += "".join(path.read_text() for path in parts)
        self._design, self._settings = VerilogDesign(lambda: verilog, verilog), folder / "settings.hex"

    @contextmanager
    def powered(self, flights_ps, dead_pins=0, dead_row_bits=0):
        """Its UART. Each lane's data takes its own time from the chip to the input's delay."""
        self._settings.write_text("\n".join(f"{value:x}" for value in (dead_pins, dead_row_bits, *flights_ps)) + "\n")
        simulator = Simulator("verilator", self._design, 0, CLOCKS_A_BIT * TICKS_A_CLOCK // 2, preload=self._settings)
        with closing(SimulatedLink(simulator, DRAM_QUIET_CLOCKS)) as link:
            simulator.run(40 * TICKS_A_CLOCK)  # The PLL locks, and the reset ends.
            yield link


def _board(bits):
    widths = {"a": 15, "ba": 3, "dm": bits // 8, "dq": bits}
    commands = "reset_n", "cke", "cs_n", "ras_n", "cas_n", "we_n", "ba", "a"
    pads = {f"{name}__io": name for name in (*commands, "dm", "dq")} | {"clk__p": "ck", "dqs__p": "dqs"}
    widths["dqs"] = widths["dm"]
    chips = (
        f"""ddr3_chip chip_{at} (.ck, {"".join(f".{name}, " for name in commands)}
          .dm(dm[{2 * at}+:2]), .dqs(dqs[{2 * at}+:2]), .dq(dq[{16 * at + 15}:{16 * at}]),
          .dead_pins(settings[0][{16 * at}+:16]), .dead_row_bits(settings[1][14:0]));"""
        for at in range(bits // 16)
    )
    # Migen numbers the delays in the order of their pins.
    delays = (f"fpga.litedram.IDELAYE2{f'_{pin}' * bool(pin)}" for pin in range(bits))
    return f"""
module {TOP} (input clk, rst, rx, cts_n, input [19:0] period, input [31:0] node_id, output tx, rts_n);
  assign rts_n = 0;
  board board (.clk, .rst, .rx, .tx);
endmodule

module board (input clk, rst, rx, output tx);
  longint unsigned now = 0;
  reg [30:0] noise = 1;
  reg pressed = 0, line = 1;
  always @(edge clk) {{now, noise, pressed, line}} <= {{now + 64'd1, noise[29:0], noise[30] ^ noise[27], rst, rx}};

  {" ".join(f"wire [{widths.get(name, 1) - 1}:0] {name};" for name in pads.values())}
  top fpga (
    .clk200_0__p(1'b0), .clk200_0__n(1'b1), .reset_0__io(~pressed), .uart_0__rx__io(line), .uart_0__tx__io(tx),
    {", ".join(f".ddr3_{bits}__{pad}({name})" for pad, name in pads.items())}
  );
  reg [31:0] settings[{2 + bits // 8}];
  {" ".join(chips)}

  string path;
  initial if ($value$plusargs("preload=%s", path)) begin
    $readmemh(path, settings);
    {" ".join(f"{delay}.flight_ps = settings[{2 + pin // 8}];" for pin, delay in enumerate(delays))}
  end
endmodule
"""
