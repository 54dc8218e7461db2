"""A board on another machine, through a real ser2net."""

import os
import shutil
import socket
import subprocess
import time

import pytest

from support import pty_for, run_on
from trinet import Plan
from trinet.virtual.node import VirtualNode

# A pty has no modem lines, so ser2net cannot acknowledge a change of them.
URLS = {"tcp": "socket://127.0.0.1:{}", "telnet(rfc2217),tcp": "rfc2217://127.0.0.1:{}?ign_set_control"}


@pytest.mark.parametrize("accepter", URLS)
@pytest.mark.parametrize("protocol", ["mac32", "resident"])
def test_a_run_through_ser2net(tiny, tmp_path, accepter, protocol):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with pty_for(VirtualNode()) as device:
        (config := tmp_path / "ser2net.yaml").write_text(
            f"connection: &board\n  accepter: {accepter}(nodelay),127.0.0.1,{port}\n"
            f"  connector: serialdev,{device},115200n81,local\n"
            "  options:\n    chardelay: false\n    kickolduser: true\n"
        )
        program = shutil.which("ser2net", path=f"{os.environ['PATH']}:/usr/sbin")
        with subprocess.Popen([program, "-n", "-u", "-c", config, "-P", tmp_path / "pid"]) as server:
            try:
                for _ in range(100):
                    time.sleep(0.1)
                    if f":{port:04X} " in open("/proc/net/tcp").read():  # noqa: PTH123, SIM115
                        break
                report = run_on(URLS[accepter].format(port), tiny, protocol, Plan(), setkey=True, baud=115200)
            finally:
                server.terminate()
    assert (report.verdict, report.rows_exact) == ("pass", report.rows)
