// The far end of the node's lines, for Verilator. simulator.py describes the commands; driver.v is its twin for Icarus.
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <string>

#include "Vsimulated.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

static const char HEX[] = "0123456789abcdef";

int main(int argc, char** argv) {
    VerilatedContext context;
    context.commandArgs(argc, argv);
    context.traceEverOn(VM_TRACE);
    Vsimulated node{&context};
#if VM_TRACE
    VerilatedVcdC waves;
    node.trace(&waves, 99);
    waves.open(argv[1]);
#endif
    auto tick = [&](bool core) {
        for (int level : {0, 1}) {
            node.clk = level && core;
#if CORE_HZ != SAMPLING_HZ
            node.sampling_clk = level;
#endif
            node.eval();
#if VM_TRACE
            waves.dump(context.time());
            context.timeInc(5000);
#endif
        }
    };
    std::ios::sync_with_stdio(false);
    setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // Or what the design prints would wait for the end, and be lost.
    node.rx = 1;
    node.eval();  // So that the first reset has an edge.
    uint32_t node_id, reset, period, clocks, room, count;
    uint32_t sending = 0, receiving = 0;  // shift registers, each with a marker bit
    int32_t send_wait = 0, receive_wait = 0;  // in sixteenths of a clock
    uint32_t phase = 0;  // A slower core skips some of the clocks that sample Ethernet.
    std::string input, output, nibbles_in, nibbles_out;
    while (std::cin >> std::hex >> node_id >> reset >> period >> clocks >> room >> count >> input) {
        node.node_id = node_id;
        node.period = period;
        node.rst = reset;
        uint32_t taken = 0;
        output = "-";
#if NETWORK
        std::cin >> nibbles_in;
        nibbles_out = " -";
#endif
        for (uint32_t clock = 0; clock < clocks; clock++) {
            bool core = (phase += CORE_HZ) >= SAMPLING_HZ;
            if (core) phase -= SAMPLING_HZ;
            if (core && send_wait < 16) {
                if (!sending && taken < count && !node.rts_n)
                    sending = 0x200 | std::stoi(input.substr(1 + 2 * taken++, 2), nullptr, 16) << 1;
                if (sending) node.rx = sending & 1, sending >>= 1, send_wait += period;
            }
            if (core && send_wait >= 16) send_wait -= 16;
            node.cts_n = output.size() / 2 >= room;
#if NETWORK
            char nibble = 1 + clock / 4 < nibbles_in.size() ? nibbles_in[1 + clock / 4] : '.';
            node.phy___05Frx_clk = clock % 4 < 2;
            node.phy___05Frx_ctl = nibble != '.';
            node.phy___05Frx_data = (nibble + (nibble > '9' ? 9 : 0)) & 15;
            bool was_low = !node.phy___05Ftx_clk;
#endif
            tick(core);
#if NETWORK
            if (was_low && node.phy___05Ftx_clk) nibbles_out += node.phy___05Ftx_ctl ? HEX[node.phy___05Ftx_data] : '.';
#endif
            if (!core) continue;
            if (!receiving) {
                if (!node.tx && !reset) receiving = 0x200, receive_wait = period / 2;
            } else if ((receive_wait -= 16) < 16) {
                receive_wait += period;
                if (receiving & 1) {
                    for (int shift : {6, 2}) output += HEX[receiving >> shift & 15];
                    receiving = 0;
                } else {
                    receiving = receiving >> 1 | node.tx << 9;
                }
            }
        }
#if VM_TRACE
        waves.flush();
#endif
        std::cout << "@uart " << output << ' ' << std::hex << taken << nibbles_out << std::endl;
    }
    node.final();
}
