"""Full disks, closed pipes, slips of the hand and limits of the machine."""

import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from logs import log_run, nodes
from support import KEY, files_of_at_most, trinet
from trinet import __version__
from trinet.cli.main import main


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("fault", "output", "status"),
    [(None, "pipe", 130), ("wrong-answer", "pipe", 1), (None, "disk", 2), ("wrong-answer", "disk", 1)],
)
def test_output_that_goes_nowhere_hides_no_failure(tiny, tiny_path, tmp_path, fault, output, status, unbuffered):
    log_run(tmp_path / "log", tiny, port=nodes(fault))
    reader, closed_pipe = os.pipe()
    os.close(reader)
    with os.fdopen(closed_pipe, "wb") if output == "pipe" else Path("/dev/full").open("wb") as nowhere:
        command = [sys.executable, "-m", "trinet", "audit", tmp_path / "log", "--model", tiny_path]
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        assert subprocess.run(command, stdout=nowhere, stderr=nowhere, env=environment).returncode == status


def test_a_full_disk_leaves_the_old_page_and_no_half_of_a_proof(tiny, tiny_path, tmp_path):
    log_run(tmp_path / "log", tiny)
    (tmp_path / "log.html").write_text("the old page")
    for command in ["report", "log", "--model", tiny_path], ["proof", "make", "log", 0, "proof.json"]:
        result = trinet(*command, cwd=tmp_path, preexec_fn=files_of_at_most(500))
        assert (result.returncode, result.stderr.count("\n"), "cannot write" in result.stderr) == (2, 1, True)
    assert sorted(os.listdir(tmp_path)) == ["log", "log.html"]  # noqa: PTH208
    assert (tmp_path / "log.html").read_text() == "the old page"


@pytest.mark.parametrize(("junit", "cause"), [("test.keys", "ends in .xml"), ("absent/results.xml", "cannot write")])
def test_conform_refuses_a_bad_place_for_its_results_before_it_starts(key_file, capsys, junit, cause):
    keys = key_file.read_text()
    assert main(["conform", "--port", "virtual", "--junit", str(key_file.parent / junit)]) == 2
    out, err = capsys.readouterr()
    assert (out, cause in err, key_file.read_text()) == ("", True, keys)


def test_a_slip_on_the_command_line_shows_no_key_and_no_escape(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--setkey", KEY.hex().upper(), "\x1b]0;x\a"])
    assert capsys.readouterr().err.endswith("(a key, which belongs in a file) \\x1b]0;x\\x07\n")


def test_the_version():
    assert trinet("--version").stdout == f"trinet {__version__}\n"


def test_no_room_for_another_thread(tiny_path, monkeypatch, capsys):
    start, started = threading.Thread.start, []

    def start_only_one(thread):
        if started:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    monkeypatch.setattr(threading.Thread, "start", start_only_one)
    assert main(["run", "--model", str(tiny_path), "--vectors", "999", *["--port=virtual"] * 3]) == 2
    assert "out of memory" in capsys.readouterr().err


def test_no_room_for_the_kernels_compiler():
    limit, environment = (resource.RLIMIT_AS, (250 << 20,) * 2), os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = trinet("generate", "a", env=environment, preexec_fn=lambda: resource.setrlimit(*limit))
    assert (result.returncode, result.stderr.count("\n"), "out of memory" in result.stderr) == (2, 1, True)


def test_no_room_for_yosys(tmp_path):
    environment = os.environ | {"AMARANTH_USE_YOSYS": "builtin"}
    limit = resource.RLIMIT_AS, (3 << 30, 3 << 30)
    build = "bitstream", "--toolchain", "vivado", "--node", "small", "--out", tmp_path
    result = trinet(*build, env=environment, preexec_fn=lambda: resource.setrlimit(*limit))
    assert (result.returncode, "Yosys could not" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_a_build_that_is_stopped_leaves_no_compiler_running(tmp_path):
    (tmp_path / "node.v").touch()
    (tmp_path / "iverilog").write_text(f"#!/bin/sh\nsh -c 'echo started; sleep 30; echo survived' > {tmp_path}/pipe\n")
    (tmp_path / "iverilog").chmod(0o755)
    os.mkfifo(tmp_path / "pipe")
    command = [sys.executable, "-m", "trinet", "node", "--rtl", tmp_path / "node.v", "--top", "node"]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen(command, env=environment) as process, (tmp_path / "pipe").open() as compiler:
        assert compiler.readline() == "started\n"
        process.send_signal(signal.SIGTERM)
        # The pipe ends only once the compiler's own child has.
        assert (compiler.read(), process.wait()) == ("", 130)


def test_a_board_file_in_utf_16(tmp_path, capsys):
    (board := tmp_path / "board.py").write_text("BOARD = None\r\n", "utf-16")
    assert (main(["bitstream", "--board", str(board)]), "save it as UTF-8" in capsys.readouterr().err) == (2, True)
