"""The Verilated node at its RGMII pins."""

import struct
import zlib
from collections import deque
from pathlib import Path

from trinet.link.udp import DatagramLink
from trinet.wire.node import KINDS, SAMPLING_HZ, EthernetAddress, NodeSpec
from trinet_sim.port import QUIET_CLOCKS, simulated_node
from trinet_sim.simulator import CLOCKS_A_NIBBLE, IDLE_NIBBLE

PREAMBLE = b"\x55" * 7 + b"\xd5"
GAP = IDLE_NIBBLE * 24
HEADERS = 42
HOST_MAC, HOST_IP, HOST_PORT = bytes.fromhex("020000000001"), bytes([192, 0, 2, 1]), 40000
STEP_CLOCKS = 200


class EthernetNode:
    """Frames go in and come out without preamble and check sequence, as on a TAP device."""

    def __init__(
        self, spec: NodeSpec = KINDS["ethernet"], waves: Path | None = None, preload: Path | None = None
    ) -> None:
        assert spec.ethernet
        self.address = spec.ethernet
        self.uart = simulated_node("verilator", spec, waves=waves, preload=preload)
        self.simulator = self.uart.simulator
        self.uart.network = SimulatedNetwork(self)
        self.frames = deque[bytes]()

    def send(self, frame: bytes) -> None:
        frame = frame.ljust(60, b"\0")
        line = PREAMBLE + frame + zlib.crc32(frame).to_bytes(4, "little")
        self.simulator.nibbles_in += line[::-1].hex()[::-1].encode() + GAP

    def run(self, clocks: int) -> None:
        """Add to `frames` those that the node finishes sending in this time."""
        self.simulator.run(clocks - clocks % CLOCKS_A_NIBBLE)
        *whole, self.simulator.nibbles_out = self.simulator.nibbles_out.split(IDLE_NIBBLE)
        for nibbles in filter(None, whole):
            line = bytes.fromhex(nibbles[::-1].decode())[::-1]
            frame = line[len(PREAMBLE) : -4]
            if line == PREAMBLE + frame + zlib.crc32(frame).to_bytes(4, "little"):
                self.frames.append(frame)

    def receive(self, clocks: float) -> bytes | None:
        """The next datagram's payload, if one comes within this time."""
        deadline = self.simulator.clocks + clocks
        while not self.frames and self.simulator.clocks < deadline:
            self.run(STEP_CLOCKS)
        if not self.frames:
            return None
        frame = self.frames.popleft()
        return frame[HEADERS : HEADERS - 8 + int.from_bytes(frame[38:40])]

    def datagram(self, payload: bytes) -> bytes:
        self.send(udp_frame(self.address, payload))
        return self.receive(3 * QUIET_CLOCKS) or b""


class SimulatedNetwork(DatagramLink):
    """A cable to an infinitely fast host, on the node's own clock: `now` is wire and node time."""

    name = "verilator"
    answerer = "RTL simulated in Verilator (no board took part)"

    def __init__(self, node: EthernetNode) -> None:
        super().__init__()
        self._node = node

    def now(self) -> float:
        return self._node.simulator.clocks / SAMPLING_HZ

    def _send(self, datagram: bytes) -> None:
        self._node.send(udp_frame(self._node.address, datagram))

    def _receive(self, timeout: float) -> bytes | None:
        return self._node.receive(timeout * SAMPLING_HZ)


def udp_frame(node: EthernetAddress, payload: bytes) -> bytes:
    header = struct.pack(">HHIBBH4s4s", 0x4500, 28 + len(payload), 0, 64, 17, 0, HOST_IP, node.ip.packed)
    checksum = (-int.from_bytes(header) % 0xFFFF).to_bytes(2)
    udp = struct.pack(">4H", HOST_PORT, node.udp_port, 8 + len(payload), 0)
    return node.mac + HOST_MAC + b"\x08\x00" + header[:10] + checksum + header[12:] + udp + payload
