// A 4 Gbit DDR3 chip, 16 bits wide, by JEDEC's JESD79-3. It prints an objection to whatever breaks a rule it knows.
// It looks at its pins at every tick of ddr3_cells.sv. Data that is written at the wrong time is lost.
// It takes every reset for one at power-up.
module ddr3_chip (
    input ck, reset_n, cke, cs_n, ras_n, cas_n, we_n,
    input [2:0] ba,
    input [14:0] a,
    input [1:0] dm, dqs,
    inout [15:0] dq,
    input [15:0] dead_pins,
    input [14:0] dead_row_bits
);
  localparam CK = 4;
  localparam [2:0] MRS = 0, REFRESH = 1, PRECHARGE = 2, ACTIVATE = 3, WRITE = 4, READ = 5, ZQ = 6, NOP = 7;
  localparam [7:0] MODE_ORDER = {2'd0, 2'd1, 2'd3, 2'd2};

  reg [127:0] cells[int];
  reg was_ck = 0, was_running = 0, was_enabled = 0, drives = 0;
  reg [1:0] was_dqs = 0;
  reg [15:0] driven;
  reg [7:0] is_open = 0;
  reg [14:0] rows[8];
  int started = 0, read_latency, write_latency, objections = 0;
  longint now, reset_at = 0, released_at, enabled_at, mode_at, calibrated_at, refreshed_at;
  longint activated_at[8], precharged_at[8], written_at[8];

  // Bursts that are on their way, by the memory clock at which each beat pair is due.
  reg [31:0] to_read[32];
  reg [31:0] is_read = 0, is_written = 0;
  int write_place[32];
  reg [1:0] write_pair[32];
  reg [4:0] slot = 0;
  longint edge_at;

  task automatic require(input holds, input string complaint);
    if (!holds && objections < 8) $display("objection: %s", complaint);
    objections += !holds;
  endtask

  function automatic waited(input longint since, input int clocks, input longint picoseconds);
    waited = now - since >= clocks * CK && (now - since) * `TICK_PS >= picoseconds;
  endfunction

  task automatic set_mode;
    require(started >= 4 || ba == MODE_ORDER[2*started+:2], "the mode registers go in the order 2, 3, 1, 0");
    case (ba)
      0: begin
        read_latency = 4 + {a[2], a[6:4]};
        require(a[1:0] == 0 && !a[3] && !a[7], "MR0 must choose sequential bursts of 8");
        require(a[8], "MR0 must reset the DLL");
        require(read_latency * CK * `TICK_PS >= 13_750 && read_latency <= 11, "MR0 has an impossible CL");
        require(a[11:9] == 0 || (a[11] ? 2 * a[11:9] : 4 + a[11:9]) * CK * `TICK_PS >= 15_000, "MR0 has too short a WR");
      end
      1: require(!a[0] && a[4:3] == 0 && !a[7] && a[12:11] == 0, "MR1 must leave the DLL and the outputs on, and no more");
      2: begin
        write_latency = 5 + a[5:3];
        require(write_latency == 5, "MR2 must choose CWL 5 up to 400 MHz");
      end
      default: require(ba == 3 && !a[2], "MR3 must leave the MPR off");
    endcase
    started += started < 4;
    mode_at = now;
  endtask

  task automatic move_burst(input is_write);
    int place = {rows[ba] & ~dead_row_bits, ba, a[9:3]};
    reg [127:0] burst = cells.exists(place) ? cells[place] : {4{place * 32'h9E3779B1}};
    require(is_open[ba] && waited(activated_at[ba], 0, 13_750), "a row must be open for tRCD before it is used");
    require(a[2:0] == 0 && !a[10], "a burst must be aligned, with no auto-precharge");
    if (is_write) begin
      cells[place] = burst;
      written_at[ba] = now + CK * (write_latency + 4);
    end else for (int bank = 0; bank < 8; bank++) require(waited(written_at[bank], 4, 7_500), "a read must wait tWTR");
    for (int pair = 0; pair < 4; pair++) begin
      reg [4:0] due = slot + pair + (is_write ? write_latency : read_latency);
      require(!is_read[due] && !is_written[due], "two bursts meet on the bus");
      {is_written[due], is_read[due], to_read[due]} = {is_write, !is_write, burst[32*pair+:32]};
      write_place[due] = place;
      write_pair[due] = pair;
    end
  endtask

  task automatic obey(input [2:0] command);
    require(waited(enabled_at, 5, 270_000), "a command must wait tXPR after CKE");
    require(started == 0 || waited(mode_at, command == MRS ? 4 : 12, 0), "a command must wait tMRD or tMOD");
    require(command == MRS || started >= (command == ZQ ? 4 : 5), "the mode registers and ZQCL must come first");
    require(started < 5 || waited(calibrated_at, 512, 0), "a command must wait tZQinit and tDLLK");
    require(started < 5 || waited(refreshed_at, 0, 260_000), "a command must wait tRFC");
    if (command == MRS || command == REFRESH || command == ZQ) begin
      require(is_open == 0, "every bank must be closed");
      for (int bank = 0; bank < 8; bank++) require(waited(precharged_at[bank], 0, 13_750), "a command must wait tRP");
    end
    case (command)
      MRS: set_mode();
      ZQ: if (started == 4 && a[10]) {started, calibrated_at, refreshed_at} = {32'd5, now, now};
      REFRESH: refreshed_at = now;
      ACTIVATE: begin
        require(!is_open[ba] && waited(precharged_at[ba], 0, 13_750), "a bank must be closed for tRP before it opens");
        {is_open[ba], rows[ba], activated_at[ba]} = {1'b1, a, now};
      end
      PRECHARGE:
        for (int bank = 0; bank < 8; bank++)
          if (is_open[bank] && (a[10] || bank == ba)) begin
            require(waited(activated_at[bank], 0, 35_000), "a row must stay open for tRAS");
            require(waited(written_at[bank], 0, 15_000), "a row must stay open for tWR");
            {is_open[bank], precharged_at[bank]} = {1'b0, now};
          end
      default: move_burst(command == WRITE);
    endcase
  endtask

  task automatic power_up;
    if (was_running && !reset_n) {reset_at, started, is_open} = {now, 32'd0, 8'd0};
    if (reset_n && !was_running) begin
      require(waited(reset_at, 0, 200_000_000), "RESET must be low for 200 us");
      released_at = now;
    end
    if (reset_n && cke && !was_enabled) begin
      require(waited(released_at, 0, 500_000_000), "CKE must be low for 500 us after RESET");
      enabled_at = now;
    end
    {was_running, was_enabled} = {reset_n, reset_n && cke};
  endtask

  // A strobe's edge may be a quarter of a clock from the clock's.
  task automatic take_beat(input int lane);
    int offset = now - edge_at - (dqs[lane] ? 0 : CK / 2);
    reg [4:0] due = slot + (offset == CK - 1);
    if (is_written[due] && (offset == CK - 1 || (offset >= -1 && offset <= 1)) && !dm[lane]) begin
      reg [127:0] burst = cells[write_place[due]];
      burst[32*write_pair[due]+16*!dqs[lane]+8*lane+:8] = dq[8*lane+:8];
      cells[write_place[due]] = burst;
    end
  endtask

  always @(edge board.clk) begin
    now = board.now;
    if (ck && !was_ck) begin
      {is_read[slot], is_written[slot]} = 0;
      {slot, edge_at} = {slot + 5'd1, now};
      power_up();
      if (was_enabled && !cs_n && {ras_n, cas_n, we_n} != NOP) obey({ras_n, cas_n, we_n});
      if (started == 5 && waited(refreshed_at, 0, 9 * 7_812_500)) require(0, "eight refreshes are overdue");
    end
    for (int lane = 0; lane < 2; lane++) if (dqs[lane] != was_dqs[lane]) take_beat(lane);
    {was_ck, was_dqs} = {ck, dqs};
    // The pins are seen a tick late, so this looks a tick ahead.
    begin : drive
      reg [2:0] ahead;
      reg [4:0] due;
      ahead = now - edge_at + 1;
      due = slot + ahead[2];
      drives <= is_read[due];
      driven <= to_read[due][16*ahead[1]+:16] & ~dead_pins;
    end
  end
  assign dq = drives ? driven : 16'bz;
endmodule
