"""The RTL as a port."""

import os
import random
import shutil
from contextlib import closing

import pytest

from support import KEY, KEYS, RECORDINGS, recording, run_on, served
from traffic import random_traffic, twin_of
from trinet import Connection, InputError, Plan, run
from trinet.wire import v2
from trinet.wire.common import DEFAULT_NODE_ID, Op
from trinet.wire.node import KINDS, NodeSpec
from trinet_sim.build import build, own_design
from trinet_sim.ethernet import EthernetNode, udp_frame
from trinet_sim.port import simulated_node

SETKEY = b"\xaa\x55\x02abcd" + KEY + b"\0"


def ask(link, request, size):
    link.write(request)
    answer = b""
    while len(answer) < size or link.simulator.unsent:
        assert not link.idle
        answer += link.advance()
    return answer + link.advance()


@pytest.mark.parametrize(("engine", "kind"), [("verilator", "small"), ("verilator", "resident"), ("icarus", "small")])
def test_the_rtl_reproduces_every_recorded_byte(engine, kind):
    for name in RECORDINGS:
        with closing(simulated_node(engine, KINDS[kind])) as link:
            for note, request, response in recording(name):
                assert ask(link, request, len(response)) == response, note


def test_the_rtl_agrees_with_the_virtual_node_on_random_traffic():
    with closing(simulated_node("verilator", KINDS["resident"])) as link:
        ask(link, SETKEY, 19)
        twin = twin_of(ask(link, b"\xaa\x55\x10" + bytes(21), v2.INFO_ANSWER_SIZE), NodeSpec.weight_words)
        for request in random_traffic(twin, random.Random(3), count=600, most_words=70):
            due = twin.feed(request)
            assert ask(link, request, len(due)) == due, request.hex()


@pytest.mark.parametrize(
    ("port", "protocol", "kind"),
    [
        ("verilator", "mac32", "down"),
        ("verilator", "dot6", "down"),
        ("verilator", "resident", "down"),
        pytest.param("verilator:ethernet", "resident", "down", marks=pytest.mark.slow),
        ("icarus:mac32", "mac32", "wk"),
    ],
)
def test_a_run_passes_and_says_that_no_board_took_part(tiny, port, protocol, kind):
    plan = Plan([kind], act="int8" if "verilator" in port else "ternary", vectors=1)
    report = run(plan, Connection(port, protocol=protocol), tiny)
    assert report.verdict == "pass"
    assert report.answerer == f"RTL simulated in {port.partition(':')[0].capitalize()} (no board took part)"


def test_a_reset_loses_the_key_and_keeps_the_weights(tiny):
    with closing(simulated_node("verilator", KINDS["resident"])) as link:
        first = run_on(link, tiny, "resident", keys=KEYS, setkey=True)
        link.simulator.reset()
        assert run_on(link, tiny, "resident").tally.rejected == {"status": 1}
        again = run_on(link, tiny, "resident", setkey=True)
    assert first.verdict == again.verdict == "pass"
    assert first.tally.bytes_sent - again.tally.bytes_sent > 8000


def test_a_damaged_cache_is_rebuilt_and_an_unusable_one_is_done_without(tmp_path, monkeypatch):
    cache = tmp_path / "a cache é"
    monkeypatch.setenv("TRINET_CACHE", str(cache))
    build("icarus", own_design(KINDS["small"]), tmp_path)
    cached = build("icarus", own_design(KINDS["small"]), tmp_path)
    assert cached.is_relative_to(cache)
    cached.write_bytes(cached.read_bytes()[:100])
    assert build("icarus", own_design(KINDS["small"]), tmp_path).stat().st_size > 100
    monkeypatch.setenv("TRINET_CACHE", os.devnull)
    assert build("icarus", own_design(KINDS["small"]), tmp_path) == tmp_path / "simulator"


def test_a_missing_simulator_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: None)
    with pytest.raises(InputError, match="apt-get install iverilog"):
        simulated_node("icarus", KINDS["small"])


def test_a_slow_simulator_behind_a_pty_is_not_a_broken_link(tiny, key_file):
    with served("--engine", "icarus", "--keys", key_file) as node:
        assert run_on(node.port, tiny, "resident", Plan(["wq"], vectors=1)).verdict == "pass"


@pytest.mark.slow
def test_the_rtl_is_served_over_udp(tiny, key_file):
    with served("--engine", "verilator", "--listen", "udp:0", "--keys", key_file) as node:
        assert run_on(node.port, tiny, "resident", timeout=30).verdict == "pass"


def test_a_simulator_that_dies_is_a_lost_link(tiny):
    with closing(simulated_node("icarus", KINDS["small"])) as link:
        report = run_on(link, tiny, setkey=True, progress=lambda *_: link.simulator._process.kill())
    assert (report.verdict, report.tally.rejected) == ("incomplete", {"hole": 1})


def test_datagrams_that_find_no_room_are_dropped_whole_and_counted():
    node, info = EthernetNode(), (b"\xaa\x55\x10" + bytes(21)).ljust(v2.INFO_ANSWER_SIZE, b"\0")
    with closing(node.uart):
        ask(node.uart, SETKEY, 19)
        twin = twin_of(node.datagram(info), NodeSpec.weight_words)
        # The digest keeps the core busy while the loads arrive. Three fit, and so does the short one after the rest.
        work = [(v2.Header(Op.DIGEST, 1, words=24_000), b"")]
        work += [(v2.Header(Op.LOAD, nonce, 1024), os.urandom(1024)) for nonce in range(2, 8)]
        work += [(v2.Header(Op.DIGEST, 8, words=256), b"")]
        requests = [v2.request(header, data, DEFAULT_NODE_ID, twin.resident.epoch, KEY) for header, data in work]
        for request in requests:
            node.send(udp_frame(node.address, request))
        for request in *requests[:4], requests[-1]:
            assert node.receive(500_000) == twin.datagram(request)
        assert v2.Info.unpack(node.datagram(info)[14:-8])[-2:] == (3, 0)
