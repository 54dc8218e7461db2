"""The blocks between the PHY and the core. Each test is named for its block, and runs on that block alone."""

import logging
import random
import struct
from itertools import pairwise

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import Timer
from cocotb.utils import get_time_from_sim_steps
from cocotbext.eth import GmiiFrame, RgmiiSink, RgmiiSource
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import ARP, Ether

from benches.common import CLOCK_NS, give, pulse, start, wait, watch
from benches.packets import (
    HOST_IP,
    HOST_MAC,
    INFO,
    NODE_IP,
    NODE_MAC,
    SHORTEST_REQUEST,
    datagram,
    ip,
    unwanted,
    who_has,
)
from trinet.wire import v2
from trinet_rtl.ethernet.packets import DESCRIPTOR_SIZE, PacketKind

test = cocotb.test(timeout_time=400, timeout_unit="us")
SENDER = bytes(who_has(NODE_IP))[22:32]
PORT = (40000).to_bytes(2)


def descriptor(kind, port, length):
    return struct.pack("<BH", kind, length) + SENDER + port


def at_100_mbit(end):
    end.mii_mode = True
    end.log.setLevel(logging.WARNING)
    return end


@test
async def rgmii_receiver_gives_each_frames_bytes_and_says_whether_it_is_intact(dut):
    await start(dut)
    cocotb.start_soon(Clock(dut.phy_clk, 40_004, unit="ps", impl="gpi").start())
    source = at_100_mbit(RgmiiSource(dut.data, dut.ctl, dut.phy_clk))
    received, ends = watch(dut, dut.bytes__valid, dut.bytes__payload), watch(dut, dut["end"], dut.intact)
    frames = [GmiiFrame.from_payload(random.randbytes(size)) for size in (60, 61, 62)]
    frames[1].data[20] ^= 1
    for frame in frames:
        await source.send(frame)
    await source.wait()
    await wait(dut, 40)
    assert (bytes(received), ends) == (b"".join(frame.get_payload(strip_fcs=False) for frame in frames), [1, 0, 1])
    assert dut.intact.value


@test
async def rgmii_transmitter_adds_the_preamble_the_padding_the_check_and_the_gap(dut):
    await start(dut)
    sink = at_100_mbit(RgmiiSink(dut.data, dut.ctl, dut.phy_clk))
    payloads = [random.randbytes(size) for size in (2, 59, 60, 61, 90, 7)]
    for payload in payloads:
        await wait(dut, 600 if payload is payloads[-1] else 1)
        await give(dut, "bytes", payload[:-1])
        dut.last.value = 1
        await give(dut, "bytes", payload[-1:])
        dut.last.value = 0
    frames = [await sink.recv() for _ in payloads]
    assert [bytes(frame.data) for frame in frames] == [bytes(GmiiFrame.from_payload(sent).data) for sent in payloads]
    periods = [get_time_from_sim_steps(b.sim_time_start - a.sim_time_start, "ns") for a, b in pairwise(frames[:-1])]
    assert periods == [80 * (len(frame.data) + 12) for frame in frames[:-2]]


@test
async def rgmii_transmitter_starts_at_once_on_an_idle_line(dut):
    await start(dut)
    await wait(dut, 14 * 8)
    dut.bytes__valid.value = 1
    await wait(dut, 3 * 8)
    assert dut.ctl.value


@test
async def rgmii_transmitter_holds_its_data_across_both_edges_of_its_clock(dut):
    await start(dut)
    cocotb.start_soon(give(dut, "bytes", b"\x1e" * 20))
    samples = []
    for _ in range(300):
        await wait(dut)
        samples.append((dut.phy_clk.value, dut.data.value))
    changes = [(before[0] != after[0], before[1] != after[1]) for before, after in pairwise(samples)]
    assert set(changes) == {(False, False), (True, False), (False, True)}


async def queued(dut, packet, intact=1, full_at=None, size=60):
    """The entries that a frame leaves in the queue, and how many overruns it causes."""
    entry, entries, overruns = bytearray(2048), [], 0

    async def clock():
        nonlocal overruns
        await dut.clk.rising_edge
        if dut.queue__put.value:
            assert not dut.queue__full.value
            entry[int(dut.queue__offset.value)] = int(dut.queue__byte.value)
            assert full_at is None or at < full_at
        if dut.queue__commit.value:
            entries.append(bytes(entry[: DESCRIPTOR_SIZE + int(dut.queue__length.value)]))
        overruns += int(dut.overrun.value)
        await wait(dut)

    for at, byte in enumerate(bytes(packet).ljust(size, b"\xee") + b"FCS!"):
        await Timer(3 * CLOCK_NS - 1, "ns")
        await wait(dut)
        dut.bytes__payload.value, dut.bytes__valid.value, dut.queue__full.value = byte, 1, at == full_at
        await clock()
        dut.bytes__valid.value = 0
    dut["end"].value, dut.intact.value = 1, intact
    await wait(dut)
    dut["end"].value = 0
    for _ in range(20):
        await clock()
    return entries, overruns


@test
async def classifier_queues_what_is_for_this_node(dut):
    await start(dut)
    for packet in who_has(NODE_IP), who_has(NODE_IP, NODE_MAC):
        assert await queued(dut, packet) == ([descriptor(PacketKind.ARP, bytes(2), 0)], 0)
    for payload in INFO, SHORTEST_REQUEST, SHORTEST_REQUEST + b"\x11":
        for packet in datagram(payload), datagram(payload, chksum=0):
            assert await queued(dut, packet) == ([descriptor(PacketKind.UDP, PORT, len(payload) - 2) + payload[2:]], 0)
    for size in 0, 19:
        ping = ip(flags="DF", id=0x1111) / ICMP(id=7, seq=0x1111) / (b"\x11" * size)
        echo = bytes(ping[ICMP])
        assert await queued(dut, ping) == ([descriptor(PacketKind.ECHO, echo[2:4], size + 4) + echo[4:]], 0)


@test
async def classifier_drops_a_frame_that_is_damaged_or_finds_no_room_and_counts_only_the_latter(dut):
    await start(dut)
    assert await queued(dut, datagram(INFO), intact=0) == ([], 0)
    assert await queued(dut, datagram(INFO), full_at=50) == ([], 1)
    assert await queued(dut, datagram(INFO), intact=0, full_at=50) == ([], 0)
    assert await queued(dut, datagram(INFO, chksum=1), full_at=50) == ([], 0)
    assert await queued(dut, ip() / ICMP(), size=59) == ([], 0)
    assert len((await queued(dut, datagram(INFO)))[0]) == 1


@test
async def classifier_drops_all_other_traffic(dut):
    await start(dut)
    for name, packet in unwanted().items():
        assert await queued(dut, packet) == ([], 0), name


@test
async def classifier_takes_the_largest_frame_and_finds_no_second_one_inside_a_giant(dut):
    await start(dut)
    (entry,), _ = await queued(dut, ip() / ICMP() / (payload := random.randbytes(1472)))
    assert entry.endswith(payload)
    arp = bytes(who_has(NODE_IP))
    assert await queued(dut, arp.ljust(4096, b"\0") + arp + bytes(18)) == ([], 0)


@test
async def framer_writes_the_headers_that_scapy_does(dut):
    await start(dut)
    taken, to_host, payload = watch(dut, dut.payload__ready), Ether(src=NODE_MAC, dst=HOST_MAC), random.randbytes(9)
    over_ip = to_host / IP(src=NODE_IP, dst=HOST_IP, id=0, flags="DF")
    ping = bytes(ICMP(id=0, seq=0xFFF0) / payload)
    arp = ARP(op=2, hwsrc=NODE_MAC, psrc=NODE_IP, hwdst=HOST_MAC, pdst=HOST_IP)
    for kind, port, body, due in [
        (PacketKind.UDP, PORT, payload, over_ip / UDP(sport=v2.UDP_PORT, dport=40000, chksum=0) / payload),
        (PacketKind.ARP, PORT, b"", to_host / arp),
        (PacketKind.ECHO, ping[2:4], ping[4:], over_ip / ICMP(type=0, id=0, seq=0xFFF0) / payload),
    ]:
        await wait(dut, 20)
        assert not dut.frame__valid.value
        taken.clear()
        await give(dut, "replies", [int.from_bytes(descriptor(kind, port, len(body)), "little")])
        frame, last = b"", False
        while not last:
            dut.payload__payload.value = (body + b"\0")[len(taken)]
            await wait(dut, 3 if frame else 1)
            if dut.frame__valid.value:
                frame, last = frame + bytes([int(dut.frame__payload.value)]), dut.last.value
                await pulse(dut, dut.frame__ready, rest=1)
        assert (frame, len(taken)) == (bytes(due), len(body))


async def offer(dut, entry):
    """Be a queue with one entry, whose bytes follow their offsets by three clocks, and a slow reader of the replies."""
    dut.queue__waiting.value, offsets, payload, replies = 1, [0, 0, 0], b"", []
    for _ in range(200):
        await dut.clk.rising_edge
        offsets.append(int(dut.queue__offset.value))
        if dut.payload__valid.value and dut.payload__ready.value:
            payload += bytes([int(dut.payload__payload.value)])
        if dut.replies__valid.value and dut.replies__ready.value:
            replies.append(dut.replies__payload.value.to_bytes(byteorder="little"))
        if dut.queue__release.value:
            assert dut.queue__length.value == len(entry) - DESCRIPTOR_SIZE
            dut.queue__waiting.value = 0
        dut.queue__byte.value = entry.ljust(2048, b"\xee")[offsets[-3]]
        dut.payload__ready.value, dut.replies__ready.value = random.random() < 0.4, dut.replies__valid.value
    assert not dut.queue__waiting.value
    return payload, replies


@test
async def replier_copies_a_ping_and_passes_on_the_cores_answer_if_there_is_one(dut):
    await start(dut)

    async def be_the_core(answer):
        await dut.requests__waiting.rising_edge
        dut.requests__offset.value = 2
        await wait(dut, 5)
        assert dut.requests__byte.value == ord("k")
        for byte in answer:
            dut.answers__payload.value, dut.answers__valid.value = byte, 1
            await dut.clk.rising_edge
            while not dut.answers__ready.value:
                await dut.clk.rising_edge
        dut.answers__valid.value = 0
        await wait(dut)
        await pulse(dut, dut.requests__release)

    for answer in b"", b"answer":
        core = cocotb.start_soon(be_the_core(answer))
        replies = [descriptor(PacketKind.UDP, PORT, len(answer))] * bool(answer)
        assert await offer(dut, descriptor(PacketKind.UDP, PORT, 3) + b"ask") == (answer, replies)
        await core
    for kind, payload in (PacketKind.ECHO, b"echo this"), (PacketKind.ARP, b""):
        head = descriptor(kind, PORT, len(payload))
        assert await offer(dut, head + payload) == (payload, [head])
