"""`ports`, `linktest`, `conform` and `node`."""

import io
import json
from types import SimpleNamespace

import pytest
import serial

from support import KEY, Tampered, keyed_node, pty_for, served, splice, trinet
from trinet.cli.main import main
from trinet.link.usb_bridge import actual_baud
from trinet.virtual.node import VirtualNode
from trinet_sim.bridge import Bridge, TimedNode


def test_ports_puts_likely_boards_first_and_opens_none(monkeypatch, capsys):
    def port(device, vid, pid):
        return SimpleNamespace(device=device, vid=vid, pid=pid, description="x\x1b[0m", serial_number=None)

    monkeypatch.setattr(
        "trinet.cli.commands.ports.comports",
        lambda: [
            port("COM1", None, None),
            port("COM7", 0x10C4, 0xEA60),
            port("COM8", 0x403, 0x6010),
            port("COM9", 0x403, 0x6015),
        ],
    )
    monkeypatch.setattr(serial.Serial, "open", lambda _: pytest.fail("a port was opened"))
    assert main(["ports"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        r"COM7  likely a board (ax7203 at 1142857 baud): x\x1b[0m",
        r"COM8  likely a board (arty-a7 at 3000000 baud, icebreaker at 2000000 baud, "
        r"tang-nano-20k at 2000000 baud): x\x1b[0m",
        r"COM9  likely a board (ulx3s at 3000000 baud): x\x1b[0m",
        r"COM1  other: x\x1b[0m",
    ]


def test_linktest_finds_a_boards_rate_and_the_windows_that_it_survives(monkeypatch, capsys):
    def board(name, baud, rtscts):
        in_tune = abs(actual_baud(baud) / 1_190_000 - 1) < 0.03
        node = Tampered(keyed_node(), to_node=lambda data, _: data if in_tune else bytes(len(data)))
        return Bridge(TimedNode(node), baud, stalled=lambda now: now % 0.1 > 0.08)

    monkeypatch.setattr("trinet.cli.commands.linktest.SerialLink", board)
    assert main(["linktest", "--port", "COM7", "--jobs", "800", "--json"]) == 0
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert [(row["baud"], row["window"]) for row in settings if row["clean"]] == [
        (1_200_000, n) for n in (1, 8, 24, 26)
    ]
    assert all(row["holes"] for row in settings if row["window"] > 26)
    assert not any(row["tags_checked"] for row in settings)


def test_linktest_counts_a_flipped_tag_if_it_has_the_key(key_file):
    with pty_for(Tampered(keyed_node(), to_host=splice(19 * 40 - 1, flip=1))) as port:
        result = trinet(
            "linktest", "--port", port, "--keys", key_file, "--baud", 115200, "--window", 24, "--timeout", 9
        )
    assert (result.returncode, "0 holes, 1 damaged" in result.stdout) == (3, True)


@pytest.mark.parametrize("command", ["linktest", "conform"])
def test_no_port_is_assumed(command):
    assert trinet(command).returncode == 2


@pytest.mark.parametrize(("typed", "status"), [(None, 2), ("\n", 2), ("y\n", 0)])
def test_conform_asks_before_it_keys_a_device(monkeypatch, typed, status):
    keyboard, node = io.StringIO(typed), Tampered(VirtualNode())
    keyboard.isatty = lambda: typed is not None
    monkeypatch.setattr("sys.stdin", keyboard)
    with pty_for(node) as port:
        assert main(["conform", "--port", port]) == status
    assert bool(node.requests) == (status == 0)


def test_conform_does_not_pass_a_node_whose_setkey_it_could_not_try(key_file):
    with pty_for(keyed_node()) as port:
        assert "already has a key" in trinet("conform", "--port", port, "--yes").stderr
        result = trinet("conform", "--port", port, "--yes", "--keys", key_file)
    assert (result.returncode, result.stdout.splitlines()[-1][:20]) == (3, "INCOMPLETE: 31 of 35")
    assert KEY.hex() not in result.stdout


def test_a_node_starts_with_no_key_and_stops_when_interrupted(key_file):
    with served() as node:
        assert "has no key" in trinet("run", "--port", node.port, "--keys", key_file).stderr
    assert node.returncode == 130


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--fault", "gremlins"], "unknown fault"),
        (["--fault", "hole", "--engine", "icarus"], "--engine virtual"),
        (["--listen", "udp:0"], "needs --keys"),
        (["--listen", "tcp:99999"], "is not pty"),
        (["--rtl", "missing.v", "--top", "top"], "no Verilog file"),
        (["--rtl", "missing.v"], "go together"),
    ],
)
def test_a_node_that_cannot_be_served_says_why(arguments, cause):
    result = trinet("node", *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True)
