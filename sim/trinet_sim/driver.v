// The host's side of the UART, for Icarus. simulator.py describes the commands; driver.cpp is its twin for Verilator.
// One time unit is a sixteenth of a clock, so that the line is driven by delays and costs nothing between bits.
// The time scale is that of the file before this one.
module trinet_simulation_driver;
  localparam STDIN = 32'h8000_0000;
  reg clk = 0, rst = 0, rx = 1;
  reg [31:0] node_id = 0, period = 32, clocks, room = 0, count = 0, taken = 0, received = 0;
  reg [7:0] input_bytes[0:4095], output_bytes[0:65535], sending, receiving;
  reg [8*4096-1:0] waves;
  wire tx, rts_n;
  integer at, status;
  trinet_simulated_top node (
      .clk(clk), .rst(rst), .rx(rx), .tx(tx), .cts_n(received >= room), .rts_n(rts_n),
      .period(period[19:0]), .node_id(node_id)
  );

  always begin
    #7.5 clk = 1;
    #8 clk = 0;
    #0.5;
  end

  always begin
    wait (taken < count && !rts_n);
    sending = input_bytes[taken];
    taken = taken + 1;
    rx = 0;
    repeat (9) begin
      #period {sending, rx} = {1'b1, sending};
    end
    #period;
  end

  always begin
    @(negedge tx);
    #(period / 2 + 0.25);
    repeat (8) #period receiving = {tx, receiving[7:1]};
    #period output_bytes[received] = receiving;
    received = received + 1;
  end

  initial begin
    if ($value$plusargs("waves=%s", waves)) begin
      $dumpfile(waves);
      $dumpvars(0, node);
    end
    #16;  // So that the first reset has an edge.
    while ($fscanf(STDIN, " %h %h %h %h %h %h -", node_id, rst, period, clocks, room, count) == 6) begin
      for (at = 0; at < count; at = at + 1) status = $fscanf(STDIN, "%2h", input_bytes[at]);
      taken = 0;
      received = 0;
      #(16 * clocks);
      $write("@uart -");
      for (at = 0; at < received; at = at + 1) $write("%h", output_bytes[at]);
      $write(" %0h\n", taken);
      $fflush;
    end
    $finish;
  end
endmodule
