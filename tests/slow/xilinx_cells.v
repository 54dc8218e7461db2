// The two cells that Yosys has no behaviour for, as Xilinx's UG473 and UG471 describe the modes that we use.
module IBUFDS (input I, IB, output O);
  assign O = I & ~IB;
endmodule

// True dual port, 9 or 18 bits wide, with no output register and all zeros at first.
module RAMB18E1 (
    input CLKARDCLK, CLKBWRCLK, ENARDEN, ENBWREN, REGCEAREGCE, REGCEB, RSTRAMARSTRAM, RSTRAMB, RSTREGARSTREG, RSTREGB,
    input [13:0] ADDRARDADDR, ADDRBWRADDR,
    input [15:0] DIADI, DIBDI,
    input [1:0] DIPADIP, DIPBDIP, WEA,
    input [3:0] WEBWE,
    output reg [15:0] DOADO, DOBDO,
    output reg [1:0] DOPADOP, DOPBDOP
);
  parameter READ_WIDTH_A = 0, READ_WIDTH_B = 0, WRITE_WIDTH_A = 0, WRITE_WIDTH_B = 0;
  reg [8:0] bytes[0:2047];

  function [10:0] at(input [13:0] address, input integer width, input lane);
    at = width == 18 ? {address[13:4], lane} : address[13:3];
  endfunction

  integer lane;
  always @(posedge CLKARDCLK)
    for (lane = 0; lane < 2; lane = lane + 1) begin
      if (ENARDEN) {DOPADOP[lane], DOADO[8*lane+:8]} <= RSTRAMARSTRAM ? 0 : bytes[at(ADDRARDADDR, READ_WIDTH_A, lane[0])];
      if (ENBWREN) {DOPBDOP[lane], DOBDO[8*lane+:8]} <= RSTRAMB ? 0 : bytes[at(ADDRBWRADDR, READ_WIDTH_B, lane[0])];
      if (ENARDEN && WEA[lane] && 9 * lane < WRITE_WIDTH_A)
        bytes[at(ADDRARDADDR, WRITE_WIDTH_A, lane[0])] <= {DIPADIP[lane], DIADI[8*lane+:8]};
      if (ENBWREN && WEBWE[lane] && 9 * lane < WRITE_WIDTH_B)
        bytes[at(ADDRBWRADDR, WRITE_WIDTH_B, lane[0])] <= {DIPBDIP[lane], DIBDI[8*lane+:8]};
    end
endmodule
