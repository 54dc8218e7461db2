import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import serial

from support import KEY, PROTOCOLS, keyed_node, pty_for, served, tc02_bytes, trinet
from trinet.cli.main import main

JSON_KEYS = "verdict port node_id model_sha256 jobs receipts rows rows_exact rejected bytes_sent bytes_received seconds"


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert KEY.hex() not in out + err
        return status, out, err

    return call


def test_the_main_job():
    program = Path(sys.executable).with_name("trinet-run")
    result = subprocess.run([program, "--matrices", "all"], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == (
        "PASS: 403,200 of 403,200 receipts, 33,792 of 33,792 rows exact, "
        "model reference.tc02 (bundled), on a software model (no board took part)"
    )


def test_one_int8_vector_through_one_down_matrix(cli):
    status, out, _ = cli("run", "--matrices", "down", "--layers", 0, "--act", "int8", "--vectors", 1, "--json")
    report = json.loads(out)
    assert (status, report["jobs"], report["receipts"], report["rows"], report["rows_exact"]) == (
        0,
        51840,
        51840,
        320,
        320,
    )


def test_the_main_job_through_a_pty_with_the_key_set_over_the_wire(cli, key_file):
    with served("--small") as node:
        status, out, _ = cli("run", "--port", node.port, "--keys", key_file, "--setkey")
    assert status == 0
    assert "403,200 of 403,200 receipts, 33,792 of 33,792 rows" in out


@pytest.mark.parametrize(("fault", "status", "verdict"), [("wrong-answer@5", 1, "fail"), ("hole@5", 3, "incomplete")])
@pytest.mark.parametrize("as_json", [False, True])
def test_each_verdict_has_its_exit_status(cli, tiny_path, key_file, fault, status, verdict, as_json):
    with served("--fault", fault, "--keys", key_file, "--listen", "tcp:0") as node:
        options = "--port", node.port, "--keys", key_file, "--timeout", 1, *["--json"] * as_json
        got, out, err = cli("run", "--model", tiny_path, *options)
    assert got == status
    assert "0.wq row 1, chunk 1" in err
    if as_json:
        assert set(JSON_KEYS.split()) <= json.loads(out).keys()
        assert json.loads(out)["verdict"] == verdict
    else:
        assert out.splitlines()[-1].startswith(verdict.upper())
        assert "PASS" not in out


@pytest.mark.parametrize("listen", ["pty", "tcp:0", "udp:0"])
def test_a_served_node_keeps_its_state_between_clients(cli, tiny_path, key_file, listen):
    with served("--listen", listen, "--keys", key_file, "--node-id", "node2") as node:
        options = "--port", node.port, "--keys", key_file, "--json", *["--protocol", "resident"] * (listen != "udp:0")
        first, second = (json.loads(cli("run", "--model", tiny_path, *options)[1]) for _ in range(2))
    assert (first["verdict"], second["verdict"], second["node_id"]) == ("pass", "pass", "0x54524950")
    assert first["bytes_sent"] - second["bytes_sent"] > 25_000


def test_a_serial_and_a_network_node_share_a_run_and_one_is_killed(tiny_path, key_file):
    keys = "--keys", key_file
    with served(*keys, "--pace", 115200) as slow, served(*keys, "--listen", "udp:0", "--node-id", "node1") as other:
        options = "--model", tiny_path, *keys, "--protocol", "resident", "--vectors", 60, "--json"
        command = [sys.executable, "-m", "trinet", "run", "--port", slow.port, "--port", other.port, *options]
        with subprocess.Popen(map(str, command), stdout=subprocess.PIPE) as run:
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(3)
            slow.kill()
            report = json.loads(run.stdout.read())
    assert (report["verdict"], report["rows_exact"]) == ("pass", report["rows"])
    assert [bool(node["dropped"]) for node in report["nodes"]] == [True, False]


def test_the_environment_can_name_the_port(cli, tiny_path, key_file, monkeypatch):
    with pty_for(keyed_node()) as port:
        monkeypatch.setenv("TRINET_PORT", port)
        status, out, _ = cli("run", "--model", tiny_path, "--keys", key_file)
    assert (status, out.strip().endswith(f"on the node on port {port}")) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--matrices", ""], "no matrix is selected"),
        (["--layers", ","], "no matrix is selected"),
        (["--vectors", 0], "number of vectors"),
        (["--vectors", 10**7], "number of vectors"),
        (["--matrices", "wq,query"], "unknown matrix 'query'"),
        (["--layers", 6], "no layer 6"),
        (["--window", 27], "holds 512"),
        (["--setkey"], "name its port"),
        (["--baud", 115200], "name its port"),
        (["--keys", "KEYS"], "name its port"),
        (["--port", "/dev/ttyUSB99"], "needs --keys"),
        (["--port", "/dev/ttyUSB99", "--keys", "KEYS"], "does not exist"),
        (["--port", "nonsense://x", "--keys", "KEYS"], "cannot open port"),
        (["--port", "udp://127.0.0.1:9", "--keys", "KEYS", "--protocol", "mac32"], "only version 2"),
        (["--port", "udp://", "--keys", "KEYS", "--protocol", "resident"], "udp://HOST:PORT"),
        (["--port", "virtual", "--keys", "missing.keys"], "cannot read the key file"),
        (["--port", "virtual", "--keys", KEY.hex()], "not a key"),
        (["--port", "virtual", "--keys", f"node0 {KEY.hex()}"], "not a key"),
        (["--prompt", "ab", "--vectors", 50], "one vector a token"),
        (["--model", "KEYS"], "model"),
        (["--model", "TRUNCATED"], "truncated"),
        (["--power", "nonsense"], "cannot read the supply"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, key_file, tmp_path, arguments, cause):
    (tmp_path / "cut.tc02").write_bytes(tc02_bytes()[:-1])
    files = {"KEYS": key_file, "TRUNCATED": tmp_path / "cut.tc02"}
    status, out, err = cli("run", *(files.get(argument, argument) for argument in arguments))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_busy_port_is_named(cli, key_file):
    with pty_for(keyed_node()) as port, serial.Serial(port, exclusive=True):
        assert cli("run", "--port", port, "--keys", key_file) == (
            2,
            "",
            f"trinet: port {port} is busy: another program has it open\n",
        )


def test_a_silent_port_suggests_the_sweep(cli, key_file):
    class Silent:
        def feed(self, data):
            return b""

    with pty_for(Silent()) as port:
        status, out, err = cli("run", "--port", port, "--keys", key_file, "--timeout", 0.1, "--json")
    assert (status, json.loads(out)["jobs"], err.count("\n")) == (3, 403_200, 1)
    assert "trinet linktest" in err


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_lists_may_be_typed_loosely(cli, protocol):
    status, out, _ = cli(
        "run", "--matrices", "WK, wv,wk", "--layers", "1, 0,", "--protocol", protocol.upper(), "--json"
    )
    assert (status, [matrix["name"] for matrix in json.loads(out)["matrices"]]) == (0, ["0.wk", "0.wv", "1.wk", "1.wv"])


def test_a_models_name_cannot_act_on_the_terminal(cli, tmp_path):
    (path := tmp_path / "a\x1b[2J[red].tc02").write_bytes(tc02_bytes())
    assert r"model a\x1b[2J[red].tc02" in cli("run", "--model", path)[1]


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_gives_130():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "trinet", "run", "--vectors", "100"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.PIPE, env=environment) as process:
        shown = b""
        while b"left" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"", 130)
    assert b"of 20,160,000 receipts" in shown
    assert b"Traceback" not in os.read(ours, 65536)


def test_help_imports_nothing_heavy_and_a_run_nothing_that_only_posix_has():
    check = "import sys, trinet.cli.main as cli\ntry: cli.main({})\nfinally: print(*sys.modules)"
    helped = subprocess.run([sys.executable, "-c", check.format(["--help"])], capture_output=True, text=True)
    assert "numpy" not in helped.stdout.split()
    ran = trinet("run", "--layers", 0, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "trinet.link.serial_port" in imported
    assert not imported & {"tty", "pty", "resource", "amaranth", "trinet.link.serve"}


@pytest.mark.parametrize("redirection", ["", ">&-", "2>&-", "<&-"])
def test_a_narrow_encoding_or_a_closed_stream_does_not_spoil_a_pass(tmp_path, redirection):
    (tmp_path / "é.tc02").write_bytes(tc02_bytes())
    command = f"PYTHONIOENCODING=ascii {sys.executable} -m trinet run --model é.tc02 {redirection}"
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_run_that_a_reset_cut_short_resumes_but_only_under_its_own_signing_key(cli, tiny_path, key_file, tmp_path):
    old, new, signing = tmp_path / "old.log", tmp_path / "new.log", tmp_path / "op.key"
    model, signed = ("--model", tiny_path), ("--sign-key", signing)
    cli("keygen", "--signing", signing)
    with pty_for(keyed_node("reset@1500")) as port:
        assert cli("run", *model, "--port", port, "--keys", key_file, "--retries", 1, "--log", old, *signed)[0] == 3
    assert cli("run", *model, "--resume", old, "--log", new)[0] == 2
    status, out, _ = cli("run", *model, "--resume", old, "--log", new, *signed, "--port", "virtual", "--keys", key_file)
    assert (status, out.strip().endswith("and whatever the resumed log names")) == (0, True)
    assert cli("audit", new, *model, "--public-key", f"{signing}.pub", "--keys", key_file)[0] == 0


def test_running_out_of_memory_gets_one_line(cli, monkeypatch):
    monkeypatch.setattr("trinet.cli.commands.run.run", lambda *_: bytearray(1 << 60))
    status, _, err = cli("run")
    assert (status, err.startswith("trinet: out of memory")) == (2, True)
