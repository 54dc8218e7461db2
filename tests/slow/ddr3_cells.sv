// The 7-series cells around DDR3, in the modes that LiteDRAM's PHY uses, as Xilinx's UG471 and UG472 describe them.
// They have not been compared with Xilinx's own models.
//
// Time moves in ticks, which are both edges of `board.clk`. A period of the memory's clock is four ticks.

// Output 1 is the memory's clock, and the others keep their ratio to it.
module PLLE2_ADV (
    input CLKIN1, CLKINSEL, CLKFBIN, PWRDWN, RST,
    output CLKFBOUT, CLKOUT0, CLKOUT1, CLKOUT2, CLKOUT3, LOCKED
);
  parameter STARTUP_WAIT = "", CLKFBOUT_MULT = 0, DIVCLK_DIVIDE = 0;
  parameter CLKOUT0_DIVIDE = 0, CLKOUT1_DIVIDE = 0, CLKOUT2_DIVIDE = 0, CLKOUT3_DIVIDE = 0;
  parameter real CLKIN1_PERIOD = 0, CLKOUT0_PHASE = 0, CLKOUT1_PHASE = 0, CLKOUT2_PHASE = 0, CLKOUT3_PHASE = 0;
  localparam real VCO_PS = 1000 * CLKIN1_PERIOD * DIVCLK_DIVIDE / CLKFBOUT_MULT;
  initial if (VCO_PS < 624 || VCO_PS > 1251) $display("objection: the VCO is outside 800 to 1,600 MHz");
  initial if ($rtoi(VCO_PS * CLKOUT1_DIVIDE / 4 + 0.5) != `TICK_PS) $display("objection: the memory's clock is wrong");
  initial if ($rtoi(VCO_PS * CLKOUT3_DIVIDE + 0.5) != 5000) $display("objection: the delays' clock is not 200 MHz");

  function automatic level(input int divide, input real phase);
    level = (board.now * CLKOUT1_DIVIDE + 4 * divide - $rtoi(phase / 90 * divide)) % (4 * divide) < 2 * divide;
  endfunction
  reg [3:0] clocks = 0;
  reg locked = 0;
  always @(edge board.clk) begin
    clocks <= {level(CLKOUT3_DIVIDE, CLKOUT3_PHASE), level(CLKOUT2_DIVIDE, CLKOUT2_PHASE),
               level(CLKOUT1_DIVIDE, CLKOUT1_PHASE), level(CLKOUT0_DIVIDE, CLKOUT0_PHASE)};
    locked <= board.now > 64 && !RST && !PWRDWN;
  end
  assign {CLKOUT3, CLKOUT2, CLKOUT1, CLKOUT0, LOCKED} = {clocks, locked};
endmodule

module IDELAYCTRL (input REFCLK, RST);
endmodule

// Eight bits a slow clock, D1 first, two slow clocks later. The tristate control passes straight through.
module OSERDESE2 (input CLK, CLKDIV, RST, OCE, TCE, T1, D1, D2, D3, D4, D5, D6, D7, D8, output OQ, OFB, TQ);
  parameter SERDES_MODE = "", DATA_WIDTH = 0, TRISTATE_WIDTH = 0, DATA_RATE_OQ = "", DATA_RATE_TQ = "";
  reg [7:0] first = 0, second = 0, shifting = 0;
  reg offered = 0, taken = 0;
  always @(posedge CLKDIV) {first, second, offered} <= {RST ? 16'b0 : {D8, D7, D6, D5, D4, D3, D2, D1, first}, !offered};
  always @(edge CLK)
    if (!CLK && offered != taken) {shifting, taken} <= {second, offered};
    else shifting <= shifting >> 1;
  assign {OQ, TQ} = {shifting[0], T1};
endmodule

// Q8 is the oldest bit, and a word takes two slow clocks.
module ISERDESE2 (input CLK, CLKB, CLKDIV, RST, CE1, BITSLIP, DDLY, output Q1, Q2, Q3, Q4, Q5, Q6, Q7, Q8);
  parameter SERDES_MODE = "", INTERFACE_TYPE = "", DATA_WIDTH = 0, DATA_RATE = "", NUM_CE = 0, IOBDELAY = "";
  reg [7:0] shifting = 0, first = 0, second = 0;
  always @(edge CLK) shifting <= {shifting[6:0], DDLY};
  always @(posedge CLKDIV) {second, first} <= RST ? 0 : {first, shifting};
  assign {Q8, Q7, Q6, Q5, Q4, Q3, Q2, Q1} = second;
endmodule

// A tap is shorter than a tick, so the board's own delay is added here too. A sample near an edge is noise.
module IDELAYE2 (input C, CE, INC, LD, LDPIPEEN, IDATAIN, output reg DATAOUT);
  parameter SIGNAL_PATTERN = "", DELAY_SRC = "", CINVCTRL_SEL = "", HIGH_PERFORMANCE_MODE = "", PIPE_SEL = "";
  parameter IDELAY_TYPE = "", IDELAY_VALUE = 0;
  parameter real REFCLK_FREQUENCY = 0;
  localparam int TAP_PS = $rtoi(1e6 / 64 / REFCLK_FREQUENCY);
  int flight_ps;
  reg [4:0] tap = IDELAY_VALUE;
  reg [3:0] early, late;
  always @(posedge C) begin
    if (LD) tap <= IDELAY_VALUE;
    else if (CE) tap <= INC ? tap + 1 : tap - 1;
    early <= (flight_ps + TAP_PS * tap - `BLUR_PS) / `TICK_PS;
    late <= (flight_ps + TAP_PS * tap + `BLUR_PS) / `TICK_PS;
  end
  reg [14:0] past = 0;
  always @(edge board.clk) begin : delay
    reg [15:0] seen;
    seen = {past, IDATAIN};
    past <= seen;
    DATAOUT <= seen[board.noise[0] ? early : late];
  end
endmodule

module BUFG (input I, output O);
  assign O = I;
endmodule

module IBUF (input I, output O);
  assign O = I;
endmodule

module IBUFDS (input I, IB, output O);
  assign O = I & ~IB;
endmodule

module OBUFT (input I, T, output O);
  assign O = I | T;
endmodule

module OBUFDS (input I, output O, OB);
  assign {O, OB} = {I, ~I};
endmodule

module IOBUF (input I, T, output O, inout IO);
  assign IO = T ? 1'bz : I;
  assign O = IO;
endmodule

module IOBUFDS (input I, T, inout IO, IOB);
  assign IO = T ? 1'bz : I;
  assign IOB = T ? 1'bz : ~I;
endmodule
