"""A failure that the host has seen is reported with status 1, and is never resumed to a pass, whatever comes next."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from logs import log_run, nodes, places, read
from precision_support import command
from support import KEYS, Tampered, files_of_at_most, keyed_node, pty_for, tc02_bytes, trinet
from trinet import Connection, Plan, RunLog, audit_log, run
from trinet.core.errors import InputError
from trinet.link.in_process import VirtualLink
from trinet.log import container
from trinet.log.records import Node

EVIDENCE = "signed a wrong answer"


def start(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "trinet", *map(str, arguments)], **options)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def on_port(tiny_path, key_file):
    return lambda port: ("--model", tiny_path, "--keys", key_file, "--port", port)


@pytest.mark.parametrize("work", [("run",), ("generate", "a")])
@pytest.mark.parametrize("room", [100, 0])
def test_a_full_disk(tiny, tiny_path, on_port, tmp_path, work, room):
    """The disk fills as the node lies. Any sooner, and the host might rightly stop before it saw the lie."""
    log, node = tmp_path / "log", keyed_node("wrong-answer@0")
    lie = node.lie

    def fill_the_disk_and_lie(*arguments):
        wait_for(lambda: places(read(log), Node))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, [log.stat().st_size + room] * 2)
        return lie(*arguments)

    node.lie = fill_the_disk_and_lie
    with pty_for(node) as port:
        options = *on_port(port), "--protocol", "mac32", "--log", log
        process = start(*work, *options, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        _, err = process.communicate()
    assert (process.returncode, EVIDENCE in err, "cannot write the log" in err) == (1, True, True)
    assert (found := audit_log(log, tiny)).verdict == "fail" and "damaged" not in found.failure.detail
    resumed = trinet("run", "--model", tiny_path, "--resume", log, "--log", tmp_path / "new")
    assert (resumed.returncode, "PASS" in resumed.stdout) == (2, False)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill(tiny, on_port, tmp_path, how):
    node, log = keyed_node("wrong-answer"), tmp_path / "log"
    with pty_for(node) as port:
        options = *on_port(port), "--vectors", 9999, "--log", log
        with start("run", *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda: node.seen > (10_000 if how == signal.SIGINT else 300))
            process.send_signal(how)
            out, err = process.communicate()
    assert audit_log(log, tiny).verdict == "fail"
    if how == signal.SIGINT:
        assert (process.returncode, EVIDENCE in err, "interrupted" in err) == (1, True, True)
        assert out.splitlines()[-1].startswith("FAIL: ")


@pytest.mark.parametrize("output", ["pipe", "disk"])
def test_a_long_report_that_goes_nowhere(key_file, tmp_path, output):
    reader, closed_pipe = os.pipe()
    os.close(reader)
    (model := tmp_path / "deep.tc02").write_bytes(tc02_bytes(width=8, feed_forward=8, layers=40))
    nowhere = os.fdopen(closed_pipe, "wb") if output == "pipe" else Path("/dev/full").open("wb")  # noqa: SIM115
    with pty_for(keyed_node("wrong-answer@10")) as port, nowhere:
        assert start("run", "--json", "--model", model, "--keys", key_file, "--port", port, stdout=nowhere).wait() == 1


def test_conform_keeps_a_failure_when_the_port_is_then_unplugged(key_file):
    with pty_for(keyed_node("wrong-answer"), hang_up_after=3000) as port:
        result = trinet("conform", "--port", port, "--keys", key_file, "--yes")
    assert (result.returncode, result.stdout.splitlines()[-1][:5], "unplugged" in result.stderr) == (1, "FAIL:", True)


def test_a_page_that_cannot_be_written(tiny, tiny_path, tmp_path):
    log_run(tmp_path / "log", tiny, port=nodes("wrong-answer"))
    result = trinet("report", tmp_path / "log", "--model", tiny_path, preexec_fn=files_of_at_most(500))
    assert (result.returncode, "FAIL: " in result.stdout, "cannot write" in result.stderr) == (1, True, True)


def test_ctrl_c_while_an_audit_reads_on_past_a_finding(tiny, tiny_path, tmp_path, monkeypatch, capsys):
    log_run(tmp_path / "log", tiny, port=nodes("wrong-answer@0"))
    entries = container.LogReader.__iter__

    def interrupted_at_the_end(reader):
        yield from entries(reader)
        raise KeyboardInterrupt

    monkeypatch.setattr(container.LogReader, "__iter__", interrupted_at_the_end)
    assert command(capsys, "audit", tmp_path / "log", "--model", tiny_path)[0] == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), InputError("full"), MemoryError()])
def test_a_wrong_answer_that_has_come_but_is_not_yet_judged(tiny, tmp_path, error):
    node = keyed_node("wrong-answer@0")

    def ends_the_work(data, offset):
        if node.seen > 24:
            raise error
        return data

    plan, link = Plan(["gate"]), VirtualLink(Tampered(node, to_node=ends_the_work))
    with RunLog(tmp_path / "log", plan, tiny) as log:
        try:
            report = run(plan, Connection(link, KEYS, protocol="mac32"), tiny, witness=log)
        except KeyboardInterrupt:
            pytest.fail("the failure was lost")
    assert (report.verdict, report.tally.rejected) == ("fail", {"result": 1})
    assert audit_log(tmp_path / "log", tiny).verdict == "fail"
