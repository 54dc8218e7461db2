"""Runs pytest in a copy of the tree, in a process forked from one that has the libraries loaded."""

import multiprocessing
import os
import resource
import signal
import sys
from collections import defaultdict
from contextlib import suppress

import coverage
import pytest

PACKAGES = "harness", "rtl", "sim"
MEMORY = 6 << 30
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "__main__",
        "amaranth.back.verilog",
        "cocotb_tools.runner",
        "hypothesis.strategies",
        "numba",
        "numpy",
        "scipy.stats",
    ]
)


class _Coverage:
    def __init__(self, tree, files, pipe):
        self.pipe, self.seconds = pipe, {}
        self.coverage = coverage.Coverage(data_file=None, include=[str(tree / file) for file in files])

    def pytest_sessionstart(self):
        self.coverage.start()

    def pytest_runtest_logstart(self, nodeid):
        self.coverage.switch_context(nodeid)

    def pytest_runtest_logreport(self, report):
        # A shared fixture's time would otherwise rule out whichever test comes first.
        if report.when == "call":
            self.seconds[report.nodeid] = report.duration

    def pytest_sessionfinish(self, exitstatus):
        self.coverage.stop()
        data = self.coverage.get_data()
        reached = {file: data.contexts_by_lineno(file) for file in data.measured_files()}
        self.pipe.send((exitstatus, self.seconds, reached))


class _Trial:
    def __init__(self, pipe):
        self.pipe = pipe

    def pytest_runtest_logstart(self, nodeid):
        self.pipe.send(nodeid)

    def pytest_sessionfinish(self, exitstatus):
        self.pipe.send(int(exitstatus))


def measure(tree, files, arguments):
    """Each test's seconds, and for each file the tests that reach each line."""
    ours, theirs = _forks.Pipe()
    process = _forks.Process(target=_pytest, args=(tree, arguments, _Coverage, (tree, files, theirs), False))
    process.start()
    theirs.close()
    status, seconds, reached = ours.recv()
    process.join()
    if status:
        sys.exit(f"the tests fail before any change:\n{(tree / 'pytest.log').read_text()}")
    return seconds, {file: defaultdict(list, reached.get(str(tree / file), {})) for file in files}


def first_to_fail(tree, seconds, start_seconds):
    """How these tests end, and in which one. Only a test that runs and fails has noticed anything."""
    ours, theirs = _forks.Pipe()
    process = _forks.Process(target=_pytest, args=(tree, ["-x", "--tb=no", *seconds], _Trial, (theirs,), True))
    process.start()
    theirs.close()
    running, news = None, None
    with suppress(EOFError):
        while ours.poll(start_seconds + 4 * seconds.get(running, 0)) and isinstance(news := ours.recv(), str):
            running = news
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    if not isinstance(news, int):
        return "hung or crashed", running
    return {pytest.ExitCode.OK: "survived", pytest.ExitCode.TESTS_FAILED: "killed"}.get(news, "not importable"), running


def _pytest(tree, arguments, plugin, settings, is_mutated):
    os.setsid()
    os.chdir(tree)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    sys.path[:0] = paths = [str(tree / package) for package in PACKAGES]
    os.environ.update(PYTHONPATH=os.pathsep.join(paths), TRINET_CACHE=str(tree / "cache"), COCOTB_MAX_FAILURES="1")
    # Python would take one mutant's bytecode for the next of the same size in the same second.
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = is_mutated, "1" * is_mutated
    with (tree / "pytest.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    pytest.main(["-q", "-p", "no:cacheprovider", f"--basetemp={tree / 'tmp'}", *arguments], [plugin(*settings)])
