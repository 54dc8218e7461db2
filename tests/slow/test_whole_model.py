"""The bundled model, whole, on the RTL and on the model of the bridge. Every time here is simulated."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from link_times import ethernet_token, rtl_uart_token, uart_token
from support import ROOT, pty_for, trinet
from trinet.virtual.node import VirtualNode
from trinet.wire.node import KINDS


@pytest.mark.parametrize(
    ("options", "counts"),
    [([], "403,200 of 403,200 receipts"), (["--act", "int8", "--protocol", "resident"], "492 of 492 receipts")],
)
def test_the_main_job_on_verilator(options, counts):
    result = trinet("run", "--matrices", "all", "--port", "verilator", *options)
    assert result.stdout.splitlines()[-1].startswith(f"PASS: {counts}, 33,792 of 33,792 rows exact")


def test_a_resident_token_meets_its_budget_and_the_rtl_agrees(bundled):
    modelled = uart_token(bundled, "resident")
    assert (modelled.seconds <= 0.6, modelled.bytes <= 68_000, modelled.load_seconds <= 13) == (True, True, True)
    assert rtl_uart_token(bundled).seconds == pytest.approx(modelled.seconds, rel=0.05)


def test_a_dot6_token_meets_its_budget(bundled):
    assert uart_token(bundled, "dot6").seconds <= 45


def test_an_ethernet_token_meets_its_budget(bundled):
    assert ethernet_token(bundled).seconds <= 0.010


def test_linux_resolves_pings_and_verifies_a_run_through_a_tap_device(key_file):
    run = [sys.executable, "-m", "trinet", "run", "--port", "udp://192.0.2.2", "--keys", str(key_file)]
    run += ["--protocol", "resident", "--act", "int8", "--layers", "0", "--timeout", "20"]
    commands = "ping -c 2 -i 0.2 -W 10 -s 1472 192.0.2.2", "ip neigh", shlex.join(run)
    namespace = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    command = [*namespace, sys.executable, ROOT / "tests/slow/tap_host.py", *commands]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "2 packets transmitted, 2 received" in output
    assert "192.0.2.2 dev trinet0 lladdr 02:00:54:52:49:4e" in output
    assert "PASS: 32 of 32 receipts, 5,632 of 5,632 rows exact" in output


def test_a_node_with_only_mac32_through_a_pty_under_the_newest_glibc(key_file):
    (loader,) = (ROOT / ".venv/libc").glob("usr/lib/*/ld-linux*")
    python = [loader, "--library-path", loader.parent, sys.executable]
    version = subprocess.check_output([*python, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"], text=True)
    assert tuple(map(int, version.split()[1].split("."))) >= (2, 42)
    with pty_for(VirtualNode(KINDS["mac32"])) as port:
        options = "--port", port, "--keys", key_file, "--setkey", "--json"
        run, text = (
            json.loads(subprocess.check_output([*python, *program, *options]))
            for program in (
                [ROOT / ".venv/bin/trinet-run", "--matrices", "all"],
                ["-m", "trinet", "generate", "", "--tokens", "1"],
            )
        )
    assert (run["verdict"], run["receipts"], text["verdict"]) == ("pass", 403_200, "pass")
