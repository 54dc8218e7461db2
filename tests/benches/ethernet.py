"""The node at its RGMII pins. Scapy builds and reads the packets, and cocotbext-eth the frames."""

import logging
import random

import cocotb
from cocotb.clock import Clock
from cocotb.handle import Force, Release
from cocotb.triggers import Timer
from cocotbext.eth import GmiiFrame, RgmiiSink, RgmiiSource
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import ARP, Ether

from benches.common import CLOCK_NS, reset, wait
from benches.node import SETKEY, WORDS, connect
from benches.packets import HOST_IP, HOST_MAC, INFO, NODE_IP, NODE_MAC, datagram, ip, unwanted, who_has
from support import KEY
from traffic import random_traffic, twin_of
from trinet.wire import v2
from trinet.wire.common import Op

test = cocotb.test(timeout_time=2, timeout_unit="ms")


class Cable:
    def __init__(self, dut):
        # The PHY's clock is 100 ppm off ours, so that its edges drift through every phase.
        cocotb.start_soon(Clock(dut.phy__rx_clk, 40_004, unit="ps", impl="gpi").start())
        self.source = RgmiiSource(dut.phy__rx_data, dut.phy__rx_ctl, dut.phy__rx_clk)
        self.sink = RgmiiSink(dut.phy__tx_data, dut.phy__tx_ctl, dut.phy__tx_clk)
        for end in self.source, self.sink:
            end.mii_mode = True
            end.log.setLevel(logging.WARNING)
        self.source.ifg = 24

    async def replies_to(self, *packets):
        """Send these back to back, and give all that comes ahead of the answer to one last ARP request."""
        for packet in *packets, who_has(NODE_IP, hwdst="00:00:00:00:00:01"):
            await self.source.send(packet if isinstance(packet, GmiiFrame) else GmiiFrame.from_payload(bytes(packet)))
        replies, arps = [], sum(isinstance(packet, Ether) and packet == who_has(NODE_IP) for packet in packets)
        while sum(ARP in reply for reply in replies) <= arps:
            frame = await self.sink.recv()
            assert frame.check_fcs()
            assert len(frame.get_payload()) >= 60
            replies.append(reply := Ether(frame.get_payload()))
            assert (reply.src, reply.dst) == (NODE_MAC, HOST_MAC)
            if IP in reply:
                assert (reply[IP].src, reply[IP].dst) == (NODE_IP, HOST_IP)
                rebuilt = reply.copy()
                del rebuilt[IP].chksum
                if ICMP in reply:
                    del rebuilt[ICMP].chksum
                assert bytes(rebuilt) == bytes(reply)
        return replies[:-1]

    async def answers_to(self, *payloads):
        replies = await self.replies_to(*map(datagram, payloads))
        assert all((reply.sport, reply.dport) == (v2.UDP_PORT, 40000) for reply in replies)
        return [bytes(reply[UDP])[8 : reply[UDP].len] for reply in replies]


async def plug_in(dut, core_ns=None):
    """With `core_ns`, the core has a clock of that period, and sampling has its own."""
    if core_ns:
        cocotb.start_soon(Clock(dut.sampling_clk, CLOCK_NS, unit="ns", impl="gpi").start())
        dut.sampling_rst.value = 1
    line = await connect(dut, clock_ns=core_ns or CLOCK_NS)
    if core_ns:
        dut.sampling_rst.value = 0
    await Timer(100, "ns")
    return line, Cable(dut)


@test
async def ethernet_node_shows_each_kind_of_error_and_counts_both_lines_overruns(dut):
    await connect(dut)
    overruns = dut.parser.overrun, dut.network.overrun
    for source in dut.receiver.framing_error, dut.parser.oversized, dut.core.rejected, *overruns:
        assert not dut.error.value
        source.value = Force(1)
        await wait(dut)
        assert (dut.error.value, dut.core.overrun.value) == (1, source in overruns)
        source.value = Force(0)
        await wait(dut)
        source.value = Release()


async def arp_and_pings_back_to_back(cable):
    pings = [ip() / ICMP(id=7, seq=size) / random.randbytes(size) for size in (0, 1, 17, 18, 19, 56, 1472)]
    arp, *pongs = await cable.replies_to(who_has(NODE_IP), *pings)
    assert (arp.op, arp.hwsrc, arp.psrc, arp.hwdst, arp.pdst) == (2, NODE_MAC, NODE_IP, HOST_MAC, HOST_IP)
    for ping, pong in zip(pings, pongs, strict=True):
        assert pong[ICMP].type == 0
        assert bytes(pong[ICMP])[4 : pong[IP].len - 20] == bytes(ping[ICMP])[4:]


@test
async def ethernet_node_answers_arp_and_pings_back_to_back(dut):
    await arp_and_pings_back_to_back((await plug_in(dut))[1])


@test
async def two_clock_node_keeps_up_with_the_line_at_50_mhz(dut):
    await arp_and_pings_back_to_back((await plug_in(dut, core_ns=20))[1])


@test
async def two_clock_node_counts_frames_on_a_clock_that_is_no_fraction_of_samplings(dut):
    await only_good_frames_are_answered_and_all_are_counted(*await plug_in(dut, core_ns=18))


@test
async def ethernet_node_ignores_bad_frames_and_other_hosts_traffic(dut):
    await only_good_frames_are_answered_and_all_are_counted(*await plug_in(dut))


async def only_good_frames_are_answered_and_all_are_counted(line, cable):
    await line.ask(SETKEY, 19)
    good, bad_check = datagram(INFO), GmiiFrame.from_payload(bytes(datagram(INFO)))
    bad_check.data[-1] ^= 1
    runt = GmiiFrame.from_payload(bytes(ip() / ICMP()), min_len=59)
    (reply,) = await cable.replies_to(bad_check, runt, *unwanted().values(), good)
    twin, header = twin_of(bytes(reply[UDP])[8:], WORDS), v2.Header(Op.DETAILS, 1)
    answer = await line.ask(v2.request(header, b"", twin.node_id, twin.resident.epoch, KEY), header.answer_size)
    ignored = 1 + len(unwanted())
    assert v2.DETAILS.unpack(answer[14:-8])[-5:] == (ignored + 3, 1, ignored, 0, 2)


@test
async def ethernet_node_serves_version_2_only_and_takes_no_key(dut):
    line, cable = await plug_in(dut)
    assert await cable.answers_to(*(b"\xaa\x55" + bytes([op]) + SETKEY[3:] + bytes(60) for op in (1, 2, 3, 4))) == []
    assert not dut.keyed.value
    await line.ask(SETKEY, 19)
    twin = twin_of(*await cable.answers_to(INFO), WORDS)
    twin.resident.rejected = 4
    requests, due = [], []
    for request in random_traffic(twin, random.Random(2), count=20, most_words=3):
        requests.append(request.ljust(len(INFO), b"\0") if request[2:3] == b"\x10" else request)
        due.append(twin.datagram(requests[-1]))
    assert await cable.answers_to(*requests) == list(filter(None, due))


@test
async def ethernet_node_refuses_a_replay_even_after_a_reset_and_the_same_key(dut):
    line, cable = await plug_in(dut)
    await line.ask(SETKEY, 19)
    twin = twin_of(*await cable.answers_to(INFO), WORDS)
    load = v2.request(v2.Header(Op.LOAD, 9, 4), b"\1\2\3\4", twin.node_id, twin.resident.epoch, KEY)
    assert await cable.answers_to(load, load) == [twin.datagram(load)]
    await reset(dut)
    await line.ask(SETKEY, 19)
    cable.sink.clear()
    (info,) = await cable.answers_to(load, INFO)
    assert v2.Info.unpack(info[14:-8])[9:] == (0, 0, 0, 0, 0, 1)
