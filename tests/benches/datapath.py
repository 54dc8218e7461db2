"""The datapath, and the blocks of version 3. Each test is named for its block, and runs on that block alone."""

import itertools
import random
from collections import deque

import cocotb

from benches.common import dot, five_trits, pulse, start, wait, watch
from trinet_rtl.datapath import burst_dot

test = cocotb.test(timeout_time=40, timeout_unit="us")


def joined(values, bits):
    return sum(value % (1 << bits) << bits * index for index, value in enumerate(values))


def packed(values, bits):
    """An answer's body, as docs/protocol-v3.md gives it."""
    overflowed = any(not -(1 << bits - 1) <= value < 1 << bits - 1 for value in values)
    return [*joined(values, bits).to_bytes(-(-len(values) * bits // 8), "little"), overflowed]


async def offer(dut, stream, payloads, marks_last=False, eagerness=1.0):
    for index, payload in enumerate(payloads):
        while random.random() >= eagerness:
            await wait(dut)
        dut[f"{stream}__payload"].value, dut[f"{stream}__valid"].value = payload, 1
        if marks_last:
            dut[f"{stream}_last"].value = index == len(payloads) - 1
        await dut.clk.rising_edge
        while not dut[f"{stream}__ready"].value:
            await dut.clk.rising_edge
        await wait(dut)
        dut[f"{stream}__valid"].value = 0


async def collect(dut, stream, eagerness=1.0, count=None):
    """Up to the one that is called the last, or else so many."""
    seen, ended = [], False
    while not ended:
        dut[f"{stream}__ready"].value = ready = random.random() < eagerness
        await dut.clk.rising_edge
        if ready and dut[f"{stream}__valid"].value:
            seen.append(int(dut[f"{stream}__payload"].value))
            ended = len(seen) == count if count else dut[f"{stream}_last"].value
        await wait(dut)
    dut[f"{stream}__ready"].value = 0
    return seen


class Dram:
    """A controller that takes commands when it likes, and carries them out in order some clocks later."""

    def __init__(self, dut, eagerness=0.7):
        self.dut, self.eagerness, self.bursts, self.commands = dut, eagerness, {}, []
        cocotb.start_soon(self.serve())

    async def serve(self):
        dut, due = self.dut, deque()
        for clock in itertools.count():
            dut.memory__command__ready.value = ready = random.random() < self.eagerness
            _, address, write = due.popleft() if due and due[0][0] <= clock else (0, None, None)
            dut.memory__written.value, dut.memory__read.value = write == 1, write == 0
            if write == 0:
                dut.memory__read_data.value = self.bursts.get(address, 0)
            await dut.clk.rising_edge
            if write:
                self.bursts[address] = int(dut.memory__write_data.value)
            if ready and dut.memory__command__valid.value:
                self.commands.append(command := divmod(int(dut.memory__command__payload.value), 2))
                due.append((clock + random.randint(2, 9), *command))
            await wait(dut)


async def sum_bursts(dut, lanes):
    await start(dut)
    cases = [([trit] * lanes, [value] * lanes) for trit in (1, -1) for value in (364, -364, 0)]
    cases += [(random.choices((-1, 0, 1), k=lanes), random.choices(range(-364, 365), k=lanes)) for _ in range(60)]
    results, latency = [], burst_dot.latency(lanes)
    for trits, values in cases + cases[:latency]:
        results.append(dut.result.value.to_signed())
        dut.weights.value, dut.activations.value = joined([trit % 3 for trit in trits], 2), joined(values, 10)
        await wait(dut)
    assert results[latency:] == [dot(*case) for case in cases]
    assert results[latency : latency + 2] == [364 * lanes, -364 * lanes]


@test
async def word_dot_takes_a_word_a_clock_up_to_the_largest_sums(dut):
    await sum_bursts(dut, 20)


@test
async def burst_dot_does_the_same_with_80_lanes(dut):
    await sum_bursts(dut, 80)


@test
async def plane_joiner_weighs_planes_by_powers_of_three_however_it_is_stalled(dut):
    await start(dut)
    for planes, vectors, eagerness in itertools.product((1, 2, 7), (1, 2), (1, 0.3)):
        dut.planes.value, dut.vectors.value = planes, vectors
        rows = [[[2047, -2048]] * planes] + [
            [random.choices(range(-2048, 2048), k=2) for _ in range(planes)] for _ in range(3)
        ]
        cocotb.start_soon(offer(dut, "sums", [joined(sums, 12) for row in rows for sums in row], True, eagerness))
        due = [sum(3**at * sums[v] for at, sums in enumerate(reversed(row))) for row in rows for v in range(vectors)]
        assert await collect(dut, "results", eagerness) == [value % (1 << 23) for value in due]


@test
async def plane_joiner_offers_a_result_before_anyone_is_ready_for_it(dut):
    await start(dut, planes=3, vectors=1)
    await offer(dut, "sums", [1, 0, 2], True)
    assert (dut.results__valid.value, dut.results__payload.value) == (1, 11)


async def pack(dut, values, bits, eagerness=1.0):
    dut.bits.value = bits
    await wait(dut, 2)
    cocotb.start_soon(offer(dut, "results", [value % (1 << 37) for value in values], True, eagerness))
    return await collect(dut, "bytes", eagerness)


@test
async def result_packer_lays_results_of_every_width_end_to_end(dut):
    await start(dut)
    for bits in range(1, 41):
        half = 1 << min(bits, 37) - 1
        values = [half - 1, -half, *(random.randrange(-half, half) for _ in range(bits % 7))]
        due = packed(values, bits)
        assert (await pack(dut, values, bits, random.choice([1, 0.5])), due[-1]) == (due, 0), bits


@test
async def result_packer_takes_a_clock_for_each_result_and_each_byte(dut):
    await start(dut)
    began = cocotb.simtime.get_sim_time("ns")
    await pack(dut, [5] * 10, 32)
    assert cocotb.simtime.get_sim_time("ns") - began <= 10 * (10 * (1 + 4) + 6)


@test
async def result_packer_flags_any_result_that_loses_a_bit_and_then_forgets_it(dut):
    await start(dut)
    for bits in 1, 7, 8, 9, 17, 32, 36:
        half = 1 << bits - 1
        for lost in half, -half - 1, min(2 * half, (1 << 36) - 1), -(1 << 36), 1 << 35:
            values = random.sample([lost, 0, -1], 3)
            due = packed(values, bits)
            assert (await pack(dut, values, bits), due[-1]) == (due, 1), (bits, lost)
        assert await pack(dut, [-1], bits) == packed([-1], bits)


@test
async def word_fifo_keeps_order_round_the_ring_and_gives_a_word_at_every_clock(dut):
    await start(dut)
    for eagerness in 0.3, 1, 0.6, 1:
        for word in (words := [random.getrandbits(20) for _ in range(15)]):
            dut.writing__payload.value = word
            await pulse(dut, dut.writing__valid, rest=1)
        began = cocotb.simtime.get_sim_time("ns")
        assert await collect(dut, "reading", eagerness, count=15) == words
        assert eagerness < 1 or cocotb.simtime.get_sim_time("ns") - began <= 10 * 19
        await wait(dut, 6)
        assert not dut.reading__valid.value


async def begin_sweep(dut, address, rows, planes=1, bursts=1, by_word=0, write=0):
    dut.sweep.value = rows | planes << 16 | bursts << 19 | by_word << 35 | write << 36
    dut.address.value, dut.sweeps.value = address, 1
    await wait(dut)
    await pulse(dut, dut.start, rest=1)


@test
async def weight_stream_asks_for_each_burst_once_whenever_the_memory_stalls(dut):
    await start(dut)
    dram, top = Dram(dut, 0.5), (1 << 25) - 40
    for shape, due in (
        ({"rows": 3, "planes": 2, "bursts": 5}, [(top + at, 0) for at in range(30)]),
        ({"rows": 6, "by_word": 1}, [(top + at // 4, 0) for at in range(6)]),
        ({"rows": 1, "write": 1}, [(top, 1)]),
    ):
        dram.commands.clear()
        await begin_sweep(dut, 4 * top, **shape)
        await wait(dut, 100)
        assert dram.commands == due
        for left in range(shape["rows"] * shape.get("planes", 1), 0, -1):
            assert (dut.last.value, dut.idle.value) == (left == 1, 0)
            await pulse(dut, dut.used, rest=1)
        assert dut.idle.value


@test
async def weight_stream_asks_at_every_clock_until_too_many_sums_are_unused(dut):
    await start(dut)
    dram = Dram(dut, 1)
    await begin_sweep(dut, 0, rows=300)
    for clocks in 257, 30:
        await wait(dut, clocks)
        assert len(dram.commands) == 257
    for used in range(1, 301):
        assert not dut.idle.value
        assert dut.last.value == (used == 300)
        await pulse(dut, dut.used, rest=1)
        assert len(dram.commands) <= 257 + used
    assert (dram.commands, dut.idle.value) == ([(at, 0) for at in range(300)], 1)


@test
async def weight_stream_is_at_no_clock_idle_or_at_its_last_sum_too_soon(dut):
    await start(dut)
    Dram(dut, 1)
    for rows in 1, 2:
        dut.sweep.value, dut.sweeps.value = rows | 1 << 16 | 3 << 19, 1
        await wait(dut)
        await pulse(dut, dut.start, rest=0)
        for _ in range(20):
            assert not dut.idle.value and (rows == 1 or not dut.last.value)
            await wait(dut)
        for _ in range(rows):
            await pulse(dut, dut.used)


@test
async def weight_stream_writes_whole_bursts_and_is_busy_until_the_last_is_taken(dut):
    await start(dut)
    dram, due = Dram(dut, 0.3), {}
    for burst, size in (5, 3 * 16 + 9), (20, 16):
        dut.address.value, data = 4 * burst, random.randbytes(size)
        await pulse(dut, dut.start)
        await offer(dut, "data", data)
        while not dut.idle.value:
            await wait(dut)
        due |= {burst + at: int.from_bytes(data[16 * at :][:16], "little") for at in range(size // 16)}
        assert dram.bursts == due
    assert len(dram.commands) == 4


def register_write(register, value, pause=0):
    return bytes([value & 255, value >> 8, register, pause])


@test
async def dram_setup_passes_on_only_whole_writes_to_the_controllers_registers_and_pauses(dut):
    await start(dut)
    registers, values = (watch(dut, dut.registers__write, dut[f"registers__{name}"]) for name in ("register", "value"))
    writes = [(0, 0x0C), (15, 0xFFFF), (16, 0), (19, 7), (24, 7), (0x83, 1), (3, 0x930)]
    await offer(dut, "data", b"".join(itertools.starmap(register_write, writes)) + b"\1\2\3")
    await pulse(dut, dut.start)
    await offer(dut, "data", register_write(2, 1, pause=2))
    await wait(dut, 512)
    assert not dut.data__ready.value
    await wait(dut, 3)
    assert (registers, values) == ([0, 15, 3, 2], [0x0C, 0xFFFF, 0x930, 1])
    assert (dut.data__ready.value, dut.opened.value, dut.notes.value) == (1, 0, 0)


@test
async def dram_setup_keeps_notes_and_opens_only_when_told_or_for_a_model(dut):
    for is_model in 0, 1:
        dut.is_model.value = is_model
        await (pulse(dut, dut.rst) if is_model else start(dut))
        await offer(dut, "data", b"".join(register_write(20 + at, 0x1111 * (at + 1)) for at in range(4)))
        # As these pass by, a note's number lies where a register's does.
        await offer(dut, "data", register_write(0, 0x1415) + register_write(0, 0x1617))
        await wait(dut, 3)
        assert (dut.opened.value, dut.notes.value) == (is_model, 0x4444_3333_2222_1111)
        for value in 0, 1, 2:
            await offer(dut, "data", register_write(16, value))
            await wait(dut, 3)
            assert dut.opened.value == value % 2


def pattern(seed, inverted=0):
    """Bursts of four words, by Marsaglia's xorshift32."""
    while True:
        word = seed ^ 0xFFFF_FFFF * inverted
        yield joined([(word << 32 | word) >> 32 - 11 * at % 32 for at in range(4)], 32)
        for shift in 13, -17, 5:
            seed ^= seed << shift & 0xFFFF_FFFF if shift > 0 else seed >> -shift


@test
async def pattern_is_marsaglias_sequence_and_names_each_pin_that_reads_it_wrong(dut):
    await start(dut, seed=2463534242)
    # The paper's seed, and the first number that it gives.
    assert next(itertools.islice(pattern(2463534242), 1, None)) % (1 << 32) == 723471715
    for inverted, flipped in (0, []), (1, [0, 127]), (0, [16 * 3 + 9]), (1, []):
        dut.inverted.value, bursts = inverted, list(itertools.islice(pattern(2463534242, inverted), 5))
        await pulse(dut, dut.start)
        for burst in bursts:
            assert dut.burst.value == burst
            await pulse(dut, dut.written)
        await pulse(dut, dut.start)
        for burst, bit in itertools.zip_longest(bursts, flipped):
            dut.read_data.value = burst if bit is None else burst ^ 1 << bit
            await pulse(dut, dut.read)
        assert dut.wrong_bits.value == sum(1 << bit % 16 for bit in flipped)


async def begin(dut, operation, **fields):
    for name in "load", "vector", "multiply", "digest", "test":
        if hasattr(dut, f"is_{name}"):
            dut[f"is_{name}"].value = name == operation
    for name, value in fields.items():
        dut[name].value = value
    await wait(dut, 3)
    await pulse(dut, dut.start)


async def settle(dut):
    while not dut.idle.value:
        await wait(dut)
    await wait(dut, 5)


async def write(dut, operation, address, data, eagerness=1.0):
    await begin(dut, operation, address=address)
    await offer(dut, "data", data, eagerness=eagerness)
    await settle(dut)


def activations(vector):
    planes = [five_trits(vector[at : at + 4]) for at in range(0, len(vector), 4)]
    words = range(0, len(planes), 6)
    return [sum(3**digit * planes[at + digit][index] for digit in range(6)) for at in words for index in range(20)]


@test
async def dram_engine_joins_planes_for_one_vector_or_two_and_reads_back_however_it_is_stalled(dut):
    await start(dut)
    Dram(dut)
    weights, vector = random.randbytes(16 * 12), random.randbytes(24 * 16)
    await write(dut, "load", 1 << 26, weights)
    await write(dut, "vector", 0, random.randbytes(24 + 7))
    await write(dut, "vector", 0, vector[: 24 * 8], eagerness=0.5)
    await write(dut, "vector", 8, vector[24 * 8 :])
    trits, values = five_trits(weights), activations(vector)
    # Only a test reads the mode, whatever an earlier request has left in it.
    dut.mode.value, digested = 1, watch(dut, dut.digested__valid)
    for words, rows, planes, vectors, bits in (8, 2, 3, 2, 21), (4, 12, 1, 2, 9), (16, 3, 1, 1, 40), (4, 1, 7, 1, 27):
        await begin(dut, "multiply", address=1 << 26, words=words, rows=rows, planes=planes, vectors=vectors, bits=bits)
        size, due = 20 * words, []
        for row, which in itertools.product(range(rows), range(vectors)):
            sums = [
                dot(trits[size * (planes * row + at) :][:size], values[size * which :][:size]) for at in range(planes)
            ]
            due.append(sum(3**place * total for place, total in enumerate(reversed(sums))))
        assert await collect(dut, "results", 0.6) == packed(due, bits)
    assert not digested
    await begin(dut, "digest", address=1 << 26, words=10)
    assert joined(await collect(dut, "digested", 0.5, count=10), 32) == int.from_bytes(weights[:40], "little")
    await settle(dut)
    assert (dut.results__valid.value, dut.digested__valid.value) == (0, 0)


@test
async def dram_engine_writes_a_pattern_and_finds_the_pin_that_loses_it(dut):
    await start(dut)
    dram = Dram(dut)
    for inverted in 0, 1:
        await begin(dut, "test", address=8, words=6, seed=77, mode=1 + 2 * inverted)
        await settle(dut)
        assert dram.bursts == dict(zip(range(2, 8), pattern(77, inverted), strict=False))
        for lost in 0, 1 << 16 * 5 + 11:
            dram.bursts[7] ^= lost
            await begin(dut, "test", mode=2 * inverted)
            await settle(dut)
            assert dut.wrong_bits.value == bool(lost) << 11
