"""Packets for the Ethernet benches, built by Scapy."""

from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from trinet.wire import v2

NODE_MAC, NODE_IP, HOST_MAC, HOST_IP = "02:00:54:52:49:4e", "192.0.2.2", "02:11:22:33:44:55", "192.0.2.77"
INFO = (b"\xaa\x55\x10" + bytes(21)).ljust(v2.INFO_ANSWER_SIZE, b"\0")
SHORTEST_REQUEST = b"\xaa\x55\x11".ljust(v2.REQUEST_OVERHEAD, b"\7")


def ip(mac=NODE_MAC, **fields):
    return Ether(src=HOST_MAC, dst=mac) / IP(**{"src": HOST_IP, "dst": NODE_IP} | fields)


def datagram(payload, **fields):
    return ip() / UDP(**{"sport": 40000, "dport": v2.UDP_PORT} | fields) / payload


def who_has(address, mac="ff:ff:ff:ff:ff:ff", **fields):
    return Ether(src=HOST_MAC, dst=mac) / ARP(hwsrc=HOST_MAC, psrc=HOST_IP, pdst=address, **fields)


def unwanted():
    udp, good = UDP(sport=1, dport=v2.UDP_PORT) / INFO, datagram(INFO)
    return {
        "a bad IP checksum": ip(chksum=0x1234) / udp,
        "a bad UDP checksum": datagram(INFO, chksum=0x1234),
        "a bad ICMP checksum": ip() / ICMP(chksum=0x1234),
        "an oversize frame": ip() / ICMP() / bytes(1473),
        "a first fragment": ip(flags="MF") / udp,
        "a later fragment": ip(frag=1) / udp,
        "IP options": ip(options=[IPOption_NOP()] * 4) / udp,
        "an IP length past the frame": ip(len=103) / UDP(sport=1, dport=v2.UDP_PORT, len=83, chksum=0) / INFO,
        "a UDP length that disagrees": datagram(INFO, len=81, chksum=0),
        "another MAC": ip("02:00:54:52:49:4f") / udp,
        "a broadcast": ip("ff:ff:ff:ff:ff:ff") / udp,
        "a multicast sender": Ether(src="03:00:00:00:00:01", dst=NODE_MAC) / good[IP],
        "another address": ip(dst="192.0.2.3") / udp,
        "another port": datagram(INFO, dport=v2.UDP_PORT + 1),
        "another port, with no checksum": datagram(INFO, dport=v2.UDP_PORT + 1, chksum=0),
        "another EtherType": Ether(src=HOST_MAC, dst=NODE_MAC, type=0x88B5) / bytes(good[IP]),
        "another IP version": ip(version=6) / udp,
        "a VLAN": Ether(src=HOST_MAC, dst=NODE_MAC) / Dot1Q() / good[IP],
        "TCP": ip() / TCP(dport=v2.UDP_PORT) / INFO,
        "a datagram's bytes in another protocol": ip(proto=136) / bytes(datagram(INFO, chksum=0)[UDP]),
        "an echo reply": ip() / ICMP(type=0),
        "ARP for another host": who_has("192.0.2.3"),
        "ARP to another MAC": who_has(NODE_IP, "02:00:54:52:49:4f"),
        "an ARP reply": who_has(NODE_IP, op=2),
        "INFO shorter than its answer": datagram(INFO[:-1]),
        "half a request": datagram(SHORTEST_REQUEST[:-1]),
        "no magic": datagram(b"\0" + INFO[1:]),
    }
