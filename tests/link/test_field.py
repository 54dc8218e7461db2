"""Boards, ports and hosts as people have them."""

import fcntl
import json
import os
import resource
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import serial

from logs import log_text
from precision_support import command
from support import (
    KEY,
    KEYS,
    Tampered,
    exact,
    keyed_node,
    pty_for,
    random_matrix,
    random_vectors,
    run_on,
    served,
)
from trinet import Connection, InputError, Matrix, Plan, audit_log, connect
from trinet.link.in_process import VirtualLink
from trinet.link.serial_port import SerialLink
from trinet.session.keys import read_keys
from trinet.virtual.node import VirtualNode
from trinet.wire import v2
from trinet.wire.common import DEFAULT_NODE_ID, Op, sign
from trinet.wire.node import KINDS

TIOCGEXCL = 0x80045440


def test_a_node_with_only_mac32_and_setkey(capsys, tiny_path, key_file):
    with pty_for(VirtualNode(KINDS["mac32"])) as port:
        options = "--model", tiny_path, "--port", port, "--keys", key_file, "--setkey"
        texts = [
            json.loads(command(capsys, "generate", "a", "--tokens", 2, "--json", *where)[1])
            for where in (options, (*options[:2], "--port", "cpu"))
        ]
        assert (texts[0]["verdict"], texts[0]["logits_sha256"], texts[0]["retries"]) == (
            "pass",
            texts[1]["logits_sha256"],
            0,
        )
        status, _, err = command(capsys, "run", *options, "--protocol", "dot6")
        assert (status, "neither SETX nor DOT6; use --protocol mac32" in err) == (2, True)
    with pty_for(VirtualNode(KINDS["mac32"])) as port:
        status, out, _ = command(capsys, "conform", "--port", port, "--yes")
    assert (status, "13 of 13 clauses of version 1, with SETX and DOT6 absent" in out) == (0, True)


def test_a_node_with_setx_and_no_dot6_does_not_conform(capsys):
    node = VirtualNode(KINDS["mac32"])
    node.answer = lambda frame: setattr(node, "_has_dot6", frame[0] == Op.SETX) or VirtualNode.answer(node, frame)
    with pty_for(node) as port:
        assert command(capsys, "conform", "--port", port, "--yes")[0] == 1


@pytest.mark.parametrize("protocol", ["mac32", "dot6"])
def test_a_product_has_no_job_for_a_chunk_of_zeros(protocol):
    weights, vectors = random_matrix(70, 1000).weights.copy(), random_vectors(3, 1000, 100)
    weights[::2, 64:96] = weights[-1] = vectors[1] = vectors[2, 864:] = 0
    matrix, node, jobs = Matrix(0, "wq", weights), keyed_node(), []
    answer = node.answer

    def watched(frame):
        if frame[0] in (Op.MAC32, Op.DOT6) and frame[-1] != 0xFF:
            activations = frame[13:21] if frame[0] == Op.MAC32 else b"".join(node.planes(frame[13]))
            jobs.append(any(frame[5:13]) and any(activations))
        return answer(frame)

    node.answer = watched
    with connect(Connection(VirtualLink(node), KEYS, protocol=protocol)) as engine:
        assert np.array_equal(engine.multiply([matrix], vectors)[0], exact(matrix, vectors))
        assert not engine.multiply([matrix], 0 * vectors)[0].any()
    assert all(jobs) and len(jobs) == engine.task.tally.receipts > 0


def test_a_token_on_mac32_takes_a_sixth_fewer_jobs_than_a_run(capsys):
    text = json.loads(command(capsys, "generate", "", "--tokens", 1, "--protocol", "mac32", "--json")[1])
    assert text["conformance_probes"] >= 2
    assert text["receipts"] < 1_209_600 * 5 / 6


def stating(**fields):
    """A node whose INFO has these fields, and which ignores any request with more data than it stated."""
    node = keyed_node()
    answer = node.answer

    def limited(frame):
        if frame[0] != Op.INFO:
            return (
                answer(frame)
                if frame[0] < Op.INFO or v2.Header.unpack(frame).length <= fields.get("max_data", 1024)
                else b""
            )
        raw = answer(frame)
        body = v2.Info.unpack(raw[14:-8])._replace(**fields).pack()
        return raw[:14] + body + sign(v2.info_message(node.node_id, frame[1:], 1, body), KEY)

    node.answer = limited
    return node


@pytest.mark.parametrize(
    "fields", [{"max_data": 256}, {"max_data": 1000}, {"max_data": 4096, "max_width": 4}, {"request_buffer": 100}]
)
def test_the_host_keeps_to_what_info_says(tiny, tmp_path, fields):
    log_text(tmp_path / "log", tiny, port=VirtualLink(stating(**fields)))
    assert audit_log(tmp_path / "log", tiny, keys=KEYS).verdict == "pass"


def test_a_narrow_node_does_what_fits_it(tiny):
    assert run_on(stating(max_width=2), tiny, "resident").verdict == "pass"
    with pytest.raises(InputError, match="largest width of 2"):
        run_on(stating(max_width=2), tiny, "resident", Plan(["down"], act="conformance"))


@pytest.mark.parametrize(
    ("field", "name"), [("max_data", "largest data"), ("digits", "digits"), ("version", "version")]
)
def test_a_field_that_the_host_cannot_meet_is_named(tiny, field, name):
    with pytest.raises(InputError, match=f"gives 5 as its {name}"):
        run_on(stating(**{field: 5}), tiny, "resident")


def test_node_names_go_on(tmp_path):
    (tmp_path / "keys").write_text(f"node0 {KEY.hex()}\nNode3 {KEY.hex()}\nnode63 {KEY.hex()}\n")
    assert list(read_keys(tmp_path / "keys")) == [DEFAULT_NODE_ID + index for index in (0, 3, 63)]


@pytest.mark.parametrize("typed", [KEY.hex()[:31], KEY.hex(":"), KEY.hex(" ", 4).upper(), f"node0 0x{KEY.hex()}"])
@pytest.mark.parametrize("option", ["--keys", "--sign-key", "--setkey", "--model", "--port", "--baud"])
def test_a_key_in_the_wrong_place_is_never_shown(capsys, tmp_path, typed, option):
    try:
        status, out, err = command(capsys, "run", "--port", "/dev/absent", "--log", tmp_path / "log", option, typed)
    except SystemExit as refusal:
        status, (out, err) = refusal.code, capsys.readouterr()
    assert (status, KEY.hex()[4:12] in (out + err).lower().replace(":", "").replace(" ", "")) == (2, False)


def test_a_port_that_falls_silent_is_opened_again(tiny):
    class Sulking(VirtualLink):
        silent = False

        def write(self, data):
            self.silent |= 200 < self.node.seen < 300 and not hasattr(self, "reopened")
            if not self.silent:
                super().write(data)

        def reopen(self):
            self.silent, self.reopened = False, True

    assert run_on(Sulking(keyed_node("dropped@99999")), tiny, retries=1).verdict == "pass"


@pytest.mark.parametrize("after_greeting", [False, True])
def test_a_port_that_keeps_printing_ends_the_run(tiny, after_greeting):
    class Console(VirtualLink):
        clock = 0

        def now(self):
            return self.clock

        def read(self, wanted, timeout):
            if after_greeting and not self.clock and (answer := super().read(wanted, timeout)):
                self.clock = 1
                return answer
            self.clock += 1
            return b"temperature 21 C\r\n"

    report = run_on(link := Console(keyed_node()), tiny, timeout=2)
    assert (report.verdict, "temperature 21 C" in report.stopped, link.clock < 10) == ("incomplete", True, True)


@pytest.mark.parametrize("work", [("run", "--vectors", 999), ("generate", "a", "--tokens", 9999)])
def test_ctrl_c_does_not_wait_for_a_frozen_member(tiny_path, key_file, work):
    frozen, node = threading.Event(), keyed_node("dropped@99999")

    def freeze(data, offset):
        if node.seen:
            frozen.set()
        return b"" if node.seen else data

    with pty_for(Tampered(node, to_host=freeze)) as port:
        options = (
            "--model",
            tiny_path,
            "--keys",
            key_file,
            "--port",
            port,
            "--port",
            "virtual",
            "--retries",
            10,
            "--timeout",
            600,
        )
        with subprocess.Popen([sys.executable, "-m", "trinet", *map(str, (*work, *options))]) as process:
            assert frozen.wait(60)
            process.send_signal(signal.SIGINT)
            try:
                assert process.wait(30) == 130
            finally:
                process.kill()


@pytest.mark.parametrize("listen", ["pty", "tcp:0"])
def test_a_process_with_many_files_open(tiny, listen):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    with served("--listen", listen) as node:
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        try:
            assert run_on(node.port, tiny, setkey=True).verdict == "pass"
        finally:
            for file in files:
                os.close(file)


def test_a_path_is_a_port(tiny):
    with pty_for(keyed_node()) as port:
        assert run_on(Path(port), tiny).verdict == "pass"


@pytest.mark.parametrize(
    "options",
    [
        {"port": 3},
        {"port": [None]},
        {"keys": 3},
        {"keys": {1: "ab" * 8}},
        {"timeout": -1},
        {"retries": "3"},
        {"window": 2.5},
    ],
)
def test_a_connection_that_makes_no_sense_is_refused(options):
    with pytest.raises(InputError), connect(Connection(**{"port": "virtual"} | options)):
        pass


def test_the_port_is_exclusive_and_at_the_rate_that_was_asked_for():
    ours, theirs = os.openpty()
    link = SerialLink(os.ttyname(theirs), 1_144_744)
    settings = fcntl.ioctl(theirs, serial.serialposix.TCGETS2, bytes(44))
    assert struct.unpack("2I", settings[36:]) == (1_144_744, 1_144_744)
    assert any(fcntl.ioctl(theirs, TIOCGEXCL, bytes(4)))
    link.close()
    assert not any(fcntl.ioctl(theirs, TIOCGEXCL, bytes(4)))
    for end in ours, theirs:
        os.close(end)


def test_a_served_pty_is_freed_after_a_client_that_was_killed():
    with served() as node:
        descriptor = os.open(node.port, os.O_RDWR | os.O_NOCTTY)
        fcntl.ioctl(descriptor, termios.TIOCEXCL)
        deadline = time.monotonic() + 30
        while any(fcntl.ioctl(descriptor, TIOCGEXCL, bytes(4))):
            assert time.monotonic() < deadline
        os.close(descriptor)


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("PermissionError(13, 'Access is denied.', None, 5)", "is busy"),
        ("FileNotFoundError(2, 'The system cannot find the file specified.', None, 2)", "does not exist"),
    ],
)
def test_windows_gets_the_same_advice(monkeypatch, error, advice):
    def refuse(port):
        raise serial.SerialException(f"could not open port 'COM3': {error}")

    monkeypatch.setattr(serial.Serial, "open", refuse)
    with pytest.raises(InputError, match=advice):
        SerialLink("COM3", 115200)
