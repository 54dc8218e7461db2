"""Whole nodes, at the level of UART bits."""

import logging
import random
import tempfile
from itertools import chain
from pathlib import Path

import cocotb
from cocotb.task import bridge, resume
from cocotb.triggers import Timer
from cocotbext.uart import UartSink, UartSource

from benches.blocks import baud
from benches.common import CLOCK_NS, reset, start
from support import KEY, recording, run_on, tc02_bytes
from traffic import random_traffic, twin_of
from trinet import Plan, load_model
from trinet.link.base import Link
from trinet.virtual.node import VirtualNode
from trinet.wire import v2
from trinet.wire.common import DEFAULT_NODE_ID, Op

test = cocotb.test(timeout_time=5, timeout_unit="ms")
WORDS = 4096
SETKEY = b"\xaa\x55\x02abcd" + KEY + b"\0"


class Line(Link):
    name = answerer = "cocotb"

    def __init__(self, dut, bit_ns):
        self.bit_ns = bit_ns
        self.source, self.sink = UartSource(dut.rx, baud(bit_ns)), UartSink(dut.tx, baud(bit_ns))
        for end in self.source, self.sink:
            end.log.setLevel(logging.WARNING)

    async def ask(self, request, size):
        """Send a request, and give all that has come a little after `size` bytes have."""
        await self.source.write(request)
        await self.source.wait()
        while self.sink.count() < size:
            await Timer(10 * self.bit_ns, "ns")
        await Timer(30 * self.bit_ns, "ns")
        return bytes(self.sink.read_nowait())

    @resume
    async def write(self, data):
        await self.source.write(data)

    @resume
    async def read(self, wanted, timeout):
        for _ in range(3000):
            if not self.sink.empty():
                break
            await Timer(100 * self.bit_ns, "ns")
        return bytes(self.sink.read_nowait())


async def connect(dut, clocks_a_bit=2, error=0, clock_ns=CLOCK_NS):
    await start(dut, clock_ns, rx=1, period=16 * clocks_a_bit, node_id=DEFAULT_NODE_ID)
    return Line(dut, round(clock_ns * clocks_a_bit * (1 + error)))


def small_model():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "small.tc02")).write_bytes(tc02_bytes(width=40, feed_forward=8))
        return load_model(path)


@test
async def small_node_reproduces_the_recordings(dut):
    line = await connect(dut)
    for name in "unkeyed", "framing":
        for note, request, response in recording(name):
            assert await line.ask(request, len(response)) == response, note
        await reset(dut)


async def stream_at(dut, error):
    line, twin = await connect(dut, 10, error), VirtualNode()
    requests = SETKEY + b"".join(b"\xaa\x55" + bytes([op]) + random.randbytes(21) for op in (1, 3, 4, 4, 4, 1, 4, 2))
    due = twin.feed(requests)
    assert await line.ask(requests, len(due)) == due


@test
async def small_node_loses_nothing_to_a_host_two_percent_fast(dut):
    await stream_at(dut, -0.02)


@test
async def small_node_loses_nothing_to_a_host_two_percent_slow(dut):
    await stream_at(dut, 0.02)


@test
async def small_node_ignores_modem_probes(dut):
    line, request = await connect(dut), b"\xaa\x55\x01" + random.randbytes(21)
    assert await line.ask(b"AT\r" * 3 + b"\xaa" + request, 19) == VirtualNode().feed(request)
    assert not dut.keyed.value


@test
async def small_node_holds_answers_while_cts_is_high(dut):
    line = await connect(dut)
    requests = b"".join(b"\xaa\x55\x01" + random.randbytes(21) for _ in range(26))
    dut.cts_n.value = 1
    assert await line.ask(requests, 0) == b""
    dut.cts_n.value = 0
    assert await line.ask(b"", 26 * 19) == VirtualNode().feed(requests)


async def host_run(dut, protocol):
    line, plan = await connect(dut), Plan(["wk"], vectors=1)
    report = await bridge(run_on)(line, small_model(), protocol, plan, setkey=True)
    assert (report.verdict, report.rows_exact, dut.keyed.value) == ("pass", 16, 1)


@test
async def small_node_passes_the_real_host_with_its_key_set_over_the_wire(dut):
    await host_run(dut, "mac32")


@test
async def full_node_agrees_with_the_virtual_node_on_random_traffic(dut):
    line = await connect(dut)
    await line.ask(SETKEY, 19)
    twin = twin_of(await line.ask(b"\xaa\x55\x10" + bytes(21), v2.INFO_ANSWER_SIZE), WORDS)
    empty_load = v2.Header(Op.LOAD, 1, 4), v2.Header(Op.LOAD, 2), v2.Header(Op.DIGEST, 3, words=2)
    first = [v2.request(head, b"\1" * head.length, DEFAULT_NODE_ID, twin.resident.epoch, KEY) for head in empty_load]
    for request in chain(first, random_traffic(twin, random.Random(1), count=60, most_words=6)):
        due = twin.feed(request)
        assert await line.ask(request, len(due)) == due, request.hex()
