"""Run in a network namespace of its own: joins Linux's stack to the Verilated node through a TAP device."""

import fcntl
import os
import select
import struct
import subprocess
import sys

from support import KEY
from trinet_sim.ethernet import EthernetNode

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def main(*commands):
    interfaces = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True)
    assert not interfaces, "this is not a fresh network namespace"
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH", b"trinet0", TAP_WITHOUT_HEADER))
    subprocess.run("ip addr add 192.0.2.1/24 dev trinet0 && ip link set trinet0 up", shell=True, check=True)
    node = EthernetNode()
    node.uart.write(b"\xaa\x55\x02" + os.urandom(4) + KEY + b"\0")
    for command in commands:
        with subprocess.Popen(command, shell=True) as process:
            while process.poll() is None:
                while select.select([tap], [], [], 0)[0]:
                    node.send(os.read(tap, 2048))
                node.run(2000)
                while node.frames:
                    os.write(tap, node.frames.popleft())
        assert process.returncode == 0, command
    node.uart.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
