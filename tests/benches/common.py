import random

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge

CLOCK_NS = 10


async def start(dut, clock_ns=CLOCK_NS, **inputs):
    """Reset with every input at zero but these. From then on, values are set and read at falling edges."""
    random.seed(1)
    cocotb.start_soon(Clock(dut.clk, clock_ns, unit="ns", impl="gpi").start(start_high=False))
    ports = dict(port.split(":") for port in cocotb.plusargs["ports"].split(","))
    for name, direction in ports.items():
        if direction == "in":
            dut[name].value = inputs.get(name, 0)
    await reset(dut)
    for name in ports:
        assert dut[name].value.is_resolvable, f"{name} is undefined after reset"


async def reset(dut):
    dut.rst.value = 1
    await ClockCycles(dut.clk, 4)
    dut.rst.value = 0
    await FallingEdge(dut.clk)


async def wait(dut, clocks=1):
    await ClockCycles(dut.clk, clocks, rising=False)


async def pulse(dut, strobe, value=1, rest=2):
    strobe.value = value
    await wait(dut)
    strobe.value = 0
    await wait(dut, rest)


async def put(dut, strobe, data, value=1):
    for byte in data:
        dut.byte.value = byte
        await pulse(dut, strobe, value)


def watch(dut, strobe, value=None):
    seen = []

    async def run():
        while True:
            await dut.clk.rising_edge
            if strobe.value:
                seen.append(1 if value is None else int(value.value))

    cocotb.start_soon(run())
    return seen


async def give(dut, stream, data):
    for byte in data:
        dut[f"{stream}__payload"].value, dut[f"{stream}__valid"].value = byte, 1
        while not dut[f"{stream}__ready"].value:
            await wait(dut)
        await wait(dut)
    dut[f"{stream}__valid"].value = 0


async def take(dut, stream, count, longest_stall=3):
    data = b""
    for _ in range(count):
        while not dut[f"{stream}__valid"].value:
            await wait(dut)
        data += bytes([int(dut[f"{stream}__payload"].value)])
        await pulse(dut, dut[f"{stream}__ready"], rest=random.randint(2, longest_stall))
    return data


def pair_trits(packed):
    return [(0, 1, -1, 0)[byte >> shift & 3] for byte in packed for shift in (0, 2, 4, 6)]


def five_trits(packed):
    return [(0, 1, -1)[byte // 3**place % 3] for byte in packed for place in range(5)]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))
