"""The blocks of version 1. Each test is named for its block, and runs on that block alone."""

import random
import struct

import cocotb
from cocotb.triggers import Timer
from cocotbext.uart import UartSink, UartSource
from siphash24 import siphash24

from benches.common import dot, give, pair_trits, pulse, put, reset, start, take, wait, watch
from benches.datapath import collect, offer
from trinet_rtl.lib.request_queue import ENTRY_SIZE, QUEUE_LATENCY

test = cocotb.test(timeout_time=500, timeout_unit="us")
SINKS = "hash", "send", "data"
# The reference implementation's first vectors, and the example in the SipHash paper: key 00..0f, message 00 01 02 ...
PUBLISHED = {
    0: "310e0edd47db6f72",
    1: "fd67dc93c539f874",
    2: "5a4fa9d909806c0d",
    3: "2d7efbd796666785",
    4: "b7877127e09427cf",
    5: "8da699cd64557618",
    6: "cee3fe586e46c9cb",
    7: "37d1018bf50002ab",
    8: "6224939a79f5f593",
    15: "e545be4961ca29a1",
}


def baud(bit_ns):
    """cocotbext-uart rounds a bit down to whole nanoseconds."""
    return 1e9 / (bit_ns + 0.01)


@test
async def receiver_takes_a_sender_that_is_up_to_four_percent_off(dut):
    await start(dut, rx=1, period=16 * 87 + 8)
    received, errors = watch(dut, dut.bytes__valid, dut.bytes__payload), watch(dut, dut.framing_error)
    data = b"\x00\xff\x55\xaa" + random.randbytes(4)
    for bit_ns in 840, 857, 875, 893, 910:
        source = UartSource(dut.rx, baud(bit_ns))
        await source.write(data)
        await source.wait()
    assert (bytes(received), errors) == (data * 5, [])


@test
async def receiver_ignores_a_glitch_and_reports_a_bad_stop_bit(dut):
    await start(dut, rx=1, period=16 * 10)
    received, errors = watch(dut, dut.bytes__valid, dut.bytes__payload), watch(dut, dut.framing_error)
    for low_ns, bytes_so_far in (30, 0), (980, 1):
        dut.rx.value = 0
        await Timer(low_ns, "ns")
        dut.rx.value = 1
        await Timer(2, "us")
        assert len(received) == len(errors) == bytes_so_far


@test
async def transmitter_keeps_a_fractional_rate_without_gaps(dut):
    await start(dut, period=16 * 12 + 8)
    sink, data = UartSink(dut.tx, baud(125)), random.randbytes(41)
    started = cocotb.simtime.get_sim_time("ns")
    await give(dut, "bytes", data)
    assert abs(cocotb.simtime.get_sim_time("ns") - started - 40 * 1250) <= 20
    await Timer(5, "us")
    assert sink.read_nowait() == data


@test
async def transmitter_waits_for_cts(dut):
    await start(dut, period=16 * 4, cts_n=1)
    await wait(dut, 3)
    sink = UartSink(dut.tx, baud(40))
    cocotb.start_soon(give(dut, "bytes", b"held"))
    await wait(dut, 200)
    assert sink.empty()
    dut.cts_n.value = 0
    await wait(dut, 200)
    assert sink.read_nowait() == b"held"


async def tag_of(dut, key, message):
    dut.key.value = int.from_bytes(key, "little")
    await wait(dut, 2)
    await give(dut, "message", message[:3])
    await wait(dut, 2)
    await give(dut, "message", message[3:])
    dut.finish.value = 1
    tag = await take(dut, "tag", 1)
    dut.finish.value = 0
    return tag + await take(dut, "tag", 7)


@test
async def siphash_gives_the_published_vectors(dut):
    await start(dut)
    for length, tag in PUBLISHED.items():
        assert (await tag_of(dut, bytes(range(16)), bytes(range(length)))).hex() == tag


@test
async def siphash_agrees_with_the_library_at_every_length(dut):
    await start(dut)
    for length in [*range(64), 255, 256, 257]:
        key, message = random.randbytes(16), random.randbytes(length)
        assert await tag_of(dut, key, message) == siphash24(message, key=key).digest()


@test
async def siphash_takes_four_bytes_at_once_after_any_multiple_of_four(dut):
    await start(dut)
    for before, words in (4, 1), (4, 6), (8, 5), (12, 70):
        key, message = random.randbytes(16), random.randbytes(before + 4 * words)
        dut.key.value = int.from_bytes(key, "little")
        await offer(dut, "message", message[:before])
        await offer(dut, "words", struct.unpack(f"<{words}I", message[before:]))
        dut.finish.value = 1
        tag = await take(dut, "tag", 1)
        dut.finish.value = 0
        assert tag + await take(dut, "tag", 7) == siphash24(message, key=key).digest()


@test
async def siphash_takes_a_byte_at_every_clock_and_one_message_right_after_another(dut):
    await start(dut)
    for length in 64, 8, 9:
        began, message = cocotb.simtime.get_sim_time("ns"), random.randbytes(length)
        await offer(dut, "message", message)
        assert cocotb.simtime.get_sim_time("ns") - began <= 10 * (length + 1)
        dut.finish.value = 1
        tag = await collect(dut, "tag", count=1)
        dut.finish.value = 0
        assert bytes(tag + await collect(dut, "tag", count=7)) == siphash24(message, key=bytes(16)).digest()


@test
async def chunk_dot_sums_masked_planes(dut):
    await start(dut)
    words = [bytes([code] * 8) for code in (0x55, 0xAA, 0xFF, 0x00)] + [random.randbytes(8) for _ in range(8)]
    for w in words:
        mask = random.getrandbits(8) | 3
        await put(dut, dut.put_weights, w)
        await put(dut, dut.put_mask, [mask])
        for plane, x in enumerate(words[:2] + random.sample(words, 4)):
            await put(dut, dut.put_operand, x)
            assert dut.result__payload.value.to_signed() == dot(pair_trits(w), pair_trits(x)) * (mask >> plane & 1)
            await pulse(dut, dut.result__ready)
    await put(dut, dut.put_weights, words[0])
    await put(dut, dut.put_operand, words[0])
    assert dut.result__payload.value == 32, "with no mask, the first plane counts"


@test
async def operand_store_wraps_its_addresses_and_survives_a_reset(dut):
    await start(dut)
    memory = {}
    for plane, chunk in (0, 0), (5, 0), (0, 27), (255, 255), (10, 0), (3, 228):
        word = memory[(27 * plane + chunk) % 256] = random.randbytes(8)
        for strobe, data in (dut.put_plane, [plane]), (dut.put_chunk, [chunk]), (dut.put_data, word):
            await put(dut, strobe, data)
    await reset(dut)
    for chunk in 0, 14, 228:
        await put(dut, dut.put_plane, [0])
        await put(dut, dut.put_chunk, [chunk])
        for byte in b"".join(memory.get((27 * plane + chunk) % 256, bytes(8)) for plane in range(6)):
            assert (dut.stored__valid.value, dut.stored__payload.value) == (1, byte)
            dut.stored__ready.value = 1
            for _ in range(2):
                await wait(dut)
                assert not dut.stored__valid.value
            dut.stored__ready.value = 0
            await wait(dut)


@test
async def key_store_is_written_once_until_a_reset(dut):
    await start(dut)
    await put(dut, dut.put, range(16))
    await pulse(dut, dut.lock)
    await put(dut, dut.put, b"\xff" * 16)
    assert (dut.key.value.to_bytes(byteorder="little"), dut.locked.value) == (bytes(range(16)), 1)
    await reset(dut)
    assert (dut.key.value, dut.locked.value) == (0, 0)


async def arrive(dut, data):
    for byte in data:
        dut.bytes__payload.value = byte
        await pulse(dut, dut.bytes__valid, rest=1)
        # The receiver shifts the next byte through its output.
        dut.bytes__payload.value = 0x55
        await wait(dut, 2)


def tagged(length):
    return b"\x11" + bytes(8) + length.to_bytes(2, "little") + bytes(16) + b"\xaa\x55" * (length // 2)


@test
async def parser_frames_both_versions(dut):
    await start(dut)
    kept, lengths = watch(dut, dut.queue__put, dut.queue__byte), watch(dut, dut.queue__commit, dut.queue__length)
    frames = [
        b"\x01" + random.randbytes(21),
        tagged(0),
        b"\x10" + random.randbytes(21),
        tagged(1024),
        tagged(6),
        b"\xaa" * 22,
        b"\x40" * 22,
    ]
    await arrive(dut, b"".join(b"\x55AT\x55\r\xaa\xaa\x55" + frame for frame in frames))
    assert (bytes(kept), lengths, dut.idle.value) == (b"".join(frames), [0, 0, 0, 1024, 6, 0, 0], 1)
    for byte in b"\xaa\x55":
        await arrive(dut, [byte])
        assert not dut.idle.value


@test
async def parser_drops_a_request_that_is_oversized_or_finds_no_room(dut):
    await start(dut)
    commits, overruns, oversized = (watch(dut, line) for line in (dut.queue__commit, dut.overrun, dut.oversized))
    await arrive(dut, b"\xaa\x55" + tagged(1025)[:11] + b"\xaa\x55\x01")
    kept = watch(dut, dut.queue__put)
    dut.queue__full.value = 1
    await arrive(dut, b"\0")
    dut.queue__full.value = 0
    await arrive(dut, bytes(20))
    assert (kept, commits, overruns, oversized, dut.idle.value) == ([], [], [1], [1], 1)


@test
async def request_queue_keeps_order_round_the_ring_and_warns_before_it_is_full(dut):
    await start(dut)
    held, warned = [], False
    for _ in range(60):
        length = random.randrange(300)
        dut.writing__offset.value = 26 + length
        await wait(dut, 3)
        assert dut.almost_full.value or not dut.writing__full.value
        warned |= bool(dut.almost_full.value)
        while dut.writing__full.value:
            old_length, byte = held.pop(0)
            dut.reading__offset.value, dut.reading__length.value = 26 + old_length, old_length
            await wait(dut, 3)
            assert (dut.reading__waiting.value, dut.reading__byte.value) == (1, byte)
            await pulse(dut, dut.reading__release)
        held.append((length, random.getrandbits(8)))
        dut.writing__length.value, dut.writing__byte.value = held[-1]
        await pulse(dut, dut.writing__put)
        await pulse(dut, dut.writing__commit)
    assert warned
    assert len(held) < 40


@test
async def request_queue_keeps_its_margins(dut):
    await start(dut, writing__length=2047)
    await pulse(dut, dut.writing__commit)
    for free, almost_full, full in (257, 0, 0), (256, 1, 0), (33, 1, 0), (32, 1, 1):
        dut.writing__offset.value = 4096 - (ENTRY_SIZE + 2047) - free
        await wait(dut, 3)
        assert (dut.almost_full.value, dut.writing__full.value) == (almost_full, full)


async def serve_request(dut):
    """Each byte is its offset and 100, three clocks after it is asked for."""
    asked = [0] * QUEUE_LATENCY
    while True:
        asked.append(int(dut.offset.value))
        dut.request.value = (asked.pop(0) + 100) % 256
        await wait(dut)


@test
async def sequencer_moves_a_byte_a_clock_and_waits_for_each_sink_that_it_uses(dut):
    await start(dut)
    cocotb.start_soon(serve_request(dut))
    for sink in SINKS:
        await wait(dut, 30)
        assert [dut[f"{name}__valid"].value for name in SINKS] == [name == sink for name in SINKS]
        assert await collect(dut, sink, 0.4, count=20) == list(range(100, 120))
        dut[f"{sink}__ready"].value = 1
        await wait(dut, 8)
        while not dut[f"{sink}__valid"].value:
            await wait(dut)
        first = int(dut[f"{sink}__payload"].value)
        for byte in range(first, 140):
            assert (dut[f"{sink}__valid"].value, dut[f"{sink}__payload"].value) == (1, byte)
            await wait(dut)
        assert (first < 130, dut[f"{sink}__valid"].value) == (True, 0)


@test
async def byte_fifo_holds_exactly_its_size_and_keeps_order_round_the_ring(dut):
    await start(dut)
    for _ in range(3):
        assert not dut.reading__valid.value
        await give(dut, "writing", data := random.randbytes(16))
        await pulse(dut, dut.writing__valid)
        assert (dut.writing__ready.value, dut.level.value) == (0, 16)
        assert await take(dut, "reading", 16) == data
        await wait(dut, 5)
    dut.reading__ready.value, seen = 1, watch(dut, dut.reading__valid, dut.reading__payload)
    await give(dut, "writing", b"at once")
    await wait(dut, 4 * 7 - 6)
    assert bytes(seen) == b"at once"
