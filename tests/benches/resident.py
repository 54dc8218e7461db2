"""The blocks of version 2. Each test is named for its block, and runs on that block alone."""

import itertools
import random
import struct

import cocotb
from cocotb.triggers import Timer

from benches.common import dot, five_trits, pulse, put, start, take, wait
from benches.datapath import activations, begin, write
from trinet.wire import v2
from trinet.wire.common import Op
from trinet_rtl.control.steps import Target
from trinet_rtl.memory import weight_memory

test = cocotb.test(timeout_time=100, timeout_unit="us")
WORDS = 5 * 2048


async def write_and_read_back(dut):
    await start(dut)
    dut.port__command__valid.value = 1
    addresses = [bank * 2048 + offset for bank in (0, 1, 2, 3, 4, 5, 16, 64, 256) for offset in (0, 1, 2047)]
    written = {address: random.getrandbits(32) for address in addresses}
    for address, word in written.items():
        dut.port__command__payload.value, dut.port__write_data.value = address << 1 | 1, word
        await wait(dut)
        assert (dut.port__command__ready.value, dut.port__written.value, dut.port__read.value) == (1, 1, 0)
    dut.port__command__valid.value, dut.port__command__payload.value, read = 0, 1, []
    await wait(dut, 2 * weight_memory.LATENCY)
    assert (dut.port__written.value, dut.port__read.value) == (0, 0)
    random.shuffle(addresses)
    for address in addresses + [0] * weight_memory.LATENCY:
        read += [dut.port__read_data.value] * int(dut.port__read.value)
        dut.port__command__payload.value, dut.port__command__valid.value = address << 1, 1
        await wait(dut)
        assert not dut.port__written.value
    assert read == [written[address] * (address < WORDS) for address in addresses]


@test
async def weight_memory_reads_a_word_a_clock_from_every_bank_and_zero_past_the_end(dut):
    await write_and_read_back(dut)


@test
async def weight_array_does_the_same(dut):
    await write_and_read_back(dut)


@test
async def row_engine_multiplies_and_reads_back_across_banks_however_slowly_it_is_drained(dut):
    await start(dut)
    weights, vector = random.randbytes(4 * 36), random.randbytes(24 * 3)
    await write(dut, "vector", 0, vector)
    await write(dut, "load", 0, bytes(24))
    await write(dut, "load", 2030, weights)
    x = activations(vector)
    for size, rows, width, stall in (3, 12, 3, 3), (1, 36, 2, 40), (2, 1, 1, 3), (3, 12, 4, 3):
        await begin(dut, "multiply", address=2030, words=size, rows=rows, bits=8 * width)
        sums = [dot(five_trits(weights[4 * size * row :][: 4 * size]), x[: 20 * size]) for row in range(rows)]
        due = b"".join((value % 256**width).to_bytes(width, "little") for value in sums)
        assert await take(dut, "results", len(due) - 1, stall) == due[:-1]
        await wait(dut, 40)
        assert dut.results_last.value
        assert await take(dut, "results", 1) == due[-1:]
    await begin(dut, "digest", address=2029, words=38)
    assert await take(dut, "results", 4 * 38) == bytes(4) + weights + bytes(4)


async def drain(dut, count):
    """Each result byte, with its clock and whether it was called the last."""
    dut.results__ready.value, seen = 1, []
    for clock in itertools.count():
        if dut.results__valid.value:
            seen.append((int(dut.results__payload.value), clock, int(dut.results_last.value)))
        await wait(dut)
        if len(seen) == count:
            dut.results__ready.value = 0
            return map(list, zip(*seen, strict=True))


@test
async def row_engine_writes_only_whole_words_and_only_where_it_is_told(dut):
    await start(dut)
    first_trit = b"\1\0\0\0"
    await write(dut, "vector", 0, (first_trit + bytes(20)) * 3)
    await write(dut, "vector", 1, bytes(4) + first_trit + bytes(16) + b"\2" * 5)
    await write(dut, "vector", 1023, b"\2" * 48)
    await write(dut, "load", 0, first_trit * 3)
    await begin(dut, "digest", address=0, words=1)
    assert await take(dut, "results", 4) == first_trit
    await begin(dut, "multiply", address=0, words=3, rows=1, bits=8)
    assert await take(dut, "results", 1) == bytes([1 + 3 + 1])


@test
async def row_engine_reads_a_word_a_clock_and_marks_only_its_last_byte(dut):
    await start(dut)
    for words in 2, 30:
        await begin(dut, "multiply", address=0, words=words, rows=3, bits=16)
        _, clocks, lasts = await drain(dut, 6)
        assert lasts == [0, 0, 0, 0, 0, 1]
    assert clocks[4] - clocks[0] == 2 * 30
    await begin(dut, "digest", address=0, words=9)
    *_, lasts = await drain(dut, 36)
    assert lasts == [0] * 35 + [1]


async def present(dut, header, claimed=b"12345678", computed=b"12345678"):
    for target, data in (Target.HEADER, header.pack()), (Target.TAG, claimed), (Target.COMPARE, computed):
        await put(dut, dut.put, data, 1 << target)
    return bool(dut.admitted.value)


@test
async def admission_wants_a_key_the_whole_tag_and_a_rising_nonce(dut):
    await start(dut)
    header = v2.Header(0x11, 1 << 40)
    assert not await present(dut, header)
    dut.keyed.value = 1
    for at in range(8):
        assert not await present(dut, header, computed=b"12345678".replace(b"%d" % (at + 1), b"0"))
    assert await present(dut, header, b"abcdefgh", b"abcdefgh")
    assert not await present(dut, header._replace(length=1025))
    assert await present(dut, header._replace(length=1024))
    for target in Target.ACCEPT, Target.START:
        await pulse(dut, dut.put, 1 << target)
    assert (dut.weights_stamp.value.to_bytes(byteorder="little"), dut.vector_stamp.value) == (b"12345678", 0)
    for nonce, fresh in (1 << 40, False), ((1 << 40) - 1, False), ((1 << 40) + 1, True), (1 << 63, True):
        assert await present(dut, header._replace(nonce=nonce)) == fresh


@test
async def admission_stamps_every_write_and_takes_its_epoch_from_setkey_and_the_clock(dut):
    await start(dut)
    await put(dut, dut.put, b"abcd", 1 << Target.EPOCH)
    for tag in b"\3" * 8, b"\5" * 8:
        await present(dut, v2.Header(0x12, 1), tag, tag)
        await pulse(dut, dut.put, 1 << Target.START)
    assert dut.vector_stamp.value.to_bytes(byteorder="little") == b"\6" * 8
    epoch = dut.epoch.value.to_bytes(byteorder="little")
    await put(dut, dut.put, b"abcd", 1 << Target.EPOCH)
    later = dut.epoch.value.to_bytes(byteorder="little")
    assert (epoch[:4], later[:4], epoch == later) == (b"abcd", b"abcd", False)


@test
async def admission_refuses_what_is_out_of_range(dut):
    await start(dut, opened=1)
    outside = [{"address": WORDS}, {"address": 1 << 31}]
    shapes = [{"words": 0}, {"words": 1025}, {"rows": 0}, {"width": 0}, {"width": 4}]
    cases = {
        v2.Header(0x11, 1, 0, WORDS - 1): outside,
        v2.Header(0x12, 1, 0, 1023): [{"address": 1024}, {"op": 0x16}],
        v2.Header(0x13, 1, 0, WORDS - 1, 1024, 255, 3): [*outside, *shapes, {"op": 0x16}],
        v2.Header(0x15, 1, 0, WORDS): [],
        v2.Header(0x14, 1, 0, WORDS - 1, 65535): [*outside, {"words": 0}],
    }
    for good, changes in cases.items():
        for change in [{}, *changes]:
            await present(dut, good._replace(**change))
            assert dut.valid.value == (not change), (good, change)


@test
async def dram_admission_refuses_what_is_out_of_range_or_closed(dut):
    await start(dut)
    last = (1 << 27) - 4
    outside, closed = [{"address": last + 4}, {"address": 2}], [{"opened": 0}]
    lengths = [{"length": 3}, {"length": 5}, {"words": 0}]
    shapes = [{"words": 2046}, {"words": 2052}, {"width": 0}, {"width": 41}, {"width": 104}]
    shapes += [{"shape": shape} for shape in [(0, 7, 2), (145, 7, 2), (1, 0, 2), (1, 8, 2), (1, 7, 0), (1, 7, 3)]]
    cases = [
        (v2.Header(0x11, 1, 0, last), {}, outside + closed),
        (v2.Header(0x13, 1, 4, last, 2048, 0, 40), {"shape": (144, 7, 2)}, outside + closed + lengths + shapes),
        (v2.Header(0x13, 1, 4, 0, 4096, 0, 8), {"shape": (1449, 1, 1)}, [{"shape": (1450, 1, 1)}, {"words": 4100}]),
        (v2.Header(0x14, 1, 0, last, 1), {}, [*outside, *closed, {"words": 0}]),
        (v2.Header(Op.SETUP, 1), {"opened": 0}, [{"op": 0x18}]),
        (v2.Header(Op.TEST, 1, 4, last, 1), {"opened": 0}, outside + lengths),
    ]
    for good, state, changes in cases:
        for change in [{}, *changes]:
            fields = state | change
            dut.opened.value = fields.pop("opened", 1)
            await put(dut, dut.put, struct.pack("<HBB", *fields.pop("shape", (0, 0, 0))), 1 << Target.OPERANDS)
            await present(dut, good._replace(**fields))
            assert dut.valid.value == (not change), (good, change)


@test
async def dram_admission_stamps_whatever_may_change_the_weights(dut):
    await start(dut)
    for bit, op in enumerate([Op.LOAD, Op.SETUP, Op.TEST, Op.MULTIPLY, Op.DIGEST]):
        await present(dut, v2.Header(op, 1), tag := (1 << bit).to_bytes(8, "little"), tag)
        await pulse(dut, dut.put, 1 << Target.START)
    assert (dut.weights_stamp.value, dut.vector_stamp.value) == (0b111, 0)


@test
async def arbiter_alternates_between_two_busy_lines(dut):
    await start(dut, requests__waiting=1, network_requests__waiting=1, requests__byte=1, network_requests__byte=2)
    turns = []
    for _ in range(4):
        await wait(dut, 5)
        assert dut.core_requests__waiting.value
        dut.core_answers__valid.value = 1
        await wait(dut)
        lines = "core_requests__byte", "core_requests__from_network", "answers__valid", "network_answers__valid"
        turns.append([int(dut[name].value) for name in lines])
        await pulse(dut, dut.core_requests__release)
    assert turns == [[1, 0, 1, 0], [2, 1, 0, 1]] * 2


@test
async def arbiter_releases_only_the_line_that_it_served_and_serves_no_request_twice(dut):
    await start(dut, network_requests__waiting=1)
    await wait(dut, 5)
    dut.core_requests__release.value = 1
    await dut.clk.rising_edge
    lines = "requests__release", "network_requests__release", "network_answers__valid"
    assert [dut[name].value for name in lines] == [0, 1, 0]
    await wait(dut)
    dut.core_requests__release.value = 0
    await wait(dut)
    dut.network_requests__waiting.value = 0
    await wait(dut, 5)
    assert not dut.core_requests__waiting.value


@test
async def arbiter_waits_for_the_line_in_hand_and_stays_with_it_while_the_other_is_quiet(dut):
    await start(dut)
    for line, other in ("network_", ""), ("", "network_"):
        dut[f"{line}requests__waiting"].value = 1
        await wait(dut, 2)
        for _ in range(2):
            assert dut.core_requests__waiting.value
            for ready in 0, 1:
                dut[f"{line}answers__ready"].value, dut[f"{other}answers__ready"].value = ready, not ready
                await wait(dut)
                assert (dut.core_answers__ready.value, dut[f"{line}requests__release"].value) == (ready, 0)
            await pulse(dut, dut.core_requests__release, rest=3)
        dut[f"{line}requests__waiting"].value = 0
        await wait(dut, 2)
        assert dut.core_requests__waiting.value
        await pulse(dut, dut.core_requests__release)
        for _ in range(4):
            await wait(dut)
            assert (dut.core_requests__waiting.value, dut.core_requests__from_network.value) == (0, bool(line))


@test
async def arbiter_does_not_skip_a_line_whose_turn_it_is(dut):
    await start(dut)
    dut.requests__waiting.value = dut.network_requests__waiting.value = 1
    for network in 0, 1, 0:
        await wait(dut, 3)
        assert (dut.core_requests__waiting.value, dut.core_requests__from_network.value) == (1, network)
        await pulse(dut, dut.core_requests__release, rest=1)


class Phy:
    """A PHY's management interface, by IEEE 802.3 clause 22. It answers as late as the standard allows."""

    def __init__(self, dut, address, idle_level=1):
        self.dut, self.address, self.idle_level, self.negotiations = dut, address, idle_level, []
        self.reset()
        cocotb.start_soon(self.serve())

    def reset(self):
        self.registers = {0: 0x1140, 1: 0x7949, 2: 0x0022, 3: 0x1622, 4: 0x01E1, 5: 0, 9: 0x0300}

    async def bits(self, count):
        value = 0
        for _ in range(count):
            await self.dut.mdc.rising_edge
            value = 2 * value + int(self.dut.mdio_out.value if self.dut.mdio_drive.value else self.dut.mdio_in.value)
        return value

    async def serve(self):
        self.dut.mdio_in.value = self.idle_level
        while True:
            ones = 0
            while await self.bits(1):
                ones += 1
            if ones < 32 or not await self.bits(1):
                continue
            opcode, address, register = await self.bits(2), await self.bits(5), await self.bits(5)
            if opcode == 0b01:
                assert await self.bits(2) == 0b10
                value = await self.bits(16)
                if address == self.address:
                    self.registers[register] = value
                    if register == 0 and value & 0x1200 == 0x1200:
                        self.negotiations.append((self.registers[4], self.registers[9]))
                continue
            assert opcode == 0b10
            reply = f"0{self.registers[register]:016b}" if address == self.address else str(self.idle_level) * 17
            for level in [*map(int, reply), self.idle_level]:
                await self.dut.mdc.rising_edge
                await Timer(300, "ns")
                assert not self.dut.mdio_drive.value
                self.dut.mdio_in.value = level


async def frames(count):
    await Timer(count * 65 * 640, "ns")


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def phy_setup_finds_the_phy_at_any_address_and_advertises_only_100_mbit(dut):
    await start(dut)
    assert not dut.reset_n.value
    phy = Phy(dut, 1)
    await dut.reset_n.rising_edge
    await frames(12)
    assert (phy.negotiations, dut.address.value, dut.configured.value) == ([(0x0101, 0)], 1, 1)
    phy.registers |= {1: 0x796D, 5: 0xC1E1}
    await frames(6)
    assert [dut[name].value for name in ("status", "id_high", "id_low", "partner")] == [0x796D, 0x22, 0x1622, 0xC1E1]
    assert len(phy.negotiations) == 1
    # Another board's address, on a line with no pull-up. Address 2 is passed over because nothing reads back.
    phy.address, phy.idle_level = 3, 0
    phy.reset()
    await frames(6)
    assert not dut.configured.value
    await frames(14)
    assert (phy.negotiations, dut.address.value, dut.configured.value) == ([(0x0101, 0)] * 2, 3, 1)


@test
async def ram_has_every_word_of_a_depth_that_is_not_whole_blocks(dut):
    await start(dut, write=1)
    for address in 0, 2047, 2048, 3071:
        dut.write_address.value, dut.write_data.value = address, address % 251 + 1
        await wait(dut)
    dut.write.value = 0
    for address in 0, 2047, 2048, 3071:
        dut.read_address.value = address
        await wait(dut, 2)
        assert dut.read_data.value == address % 251 + 1


@test
async def two_port_ram_also_reads_where_it_would_write(dut):
    await start(dut, write=1)
    addresses = 1, 2047, 2048, 3071
    for address in addresses:
        dut.write_address.value, dut.write_data.value = address, address % 251
        await wait(dut)
    dut.write.value = 0
    for one, other in itertools.pairwise(addresses):
        dut.read_address.value, dut.write_address.value = one, other
        await wait(dut, 3)
        assert (dut.read_data.value, dut.other_data.value) == (one % 251, other % 251)
