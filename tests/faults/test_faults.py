"""Each fault, at the first, a middle and the last job, in process and through a pty."""

import inspect
from contextlib import nullcontext

import numpy as np
import pytest

import trinet.engine.chunks
import trinet.engine.pages
import trinet.session.breaks
import trinet.session.conditions
import trinet.session.session
import trinet.verify.rows
from support import PROTOCOLS, Tampered, ddr3_node, keyed_node, pty_for, run_on
from trinet import Plan
from trinet.link.in_process import VirtualLink

CHECKS = {
    "status": "1 status",
    "nonce": "2 nonce",
    "node_id": "3 node id",
    "tag": "4 tag",
    "result": "5 result",
    "row_sum": "the row check",
    "hole": "a hole in the stream",
}
# The reason, and whether the run can read on past it.
FAULTS = {
    "wrong-key": ("tag", True),
    "wrong-answer": ("result", True),
    "flipped-tag": ("tag", True),
    "foreign-nonce": ("nonce", None),
    "other-id": ("node_id", True),
    "dropped": ("hole", False),
    "no-key": ("status", True),
    "bad-status": ("status", True),
    "hole": ("hole", False),
    "duplicate": ("nonce", False),
}
JOBS = {"mac32": 1600, "dot6": 1600, "resident": 6}
ROWS = 400
everywhere = pytest.mark.parametrize("position", ["first", "middle", "last"])
both_ways = pytest.mark.parametrize("through", ["process", "pty"])
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def job_at(position, count):
    return {"first": 0, "middle": count // 2, "last": count - 1}[position]


def attempt(node, model, protocol, through="process", timeout=30, **options):
    with pty_for(node) if through == "pty" else nullcontext(VirtualLink(node)) as port:
        return run_on(port, model, protocol, timeout=timeout, **options)


@pytest.fixture
def caught(request):
    def check(fault, report, reason, protocol=None):
        protocol = protocol or report.protocol or "resident"
        assert set(report.tally.rejected) == {reason}
        assert report.verdict == ("incomplete" if reason == "hole" else "fail")
        request.node.user_properties.append(("fault", (fault, protocol, CHECKS[reason])))

    return check


@both_ways
@each_protocol
def test_an_honest_node_passes(tiny, protocol, through):
    report = attempt(keyed_node(), tiny, protocol, through)
    assert (report.verdict, report.jobs, report.tally.receipts) == ("pass", JOBS[protocol], JOBS[protocol])
    assert report.rows == report.rows_exact == ROWS


@both_ways
@everywhere
@each_protocol
@pytest.mark.parametrize("fault", FAULTS)
def test_fault(tiny, caught, fault, protocol, position, through):
    (reason, reads_on), job = FAULTS[fault], job_at(position, JOBS[protocol])
    report = attempt(keyed_node(f"{fault}@{job}"), tiny, protocol, through, timeout=1 if reason == "hole" else 30)
    caught(fault, report, reason)
    assert report.tally.rejected[reason] == 1
    if fault == "duplicate":
        assert report.tally.receipts == job + 1
    else:
        assert report.rows_exact < ROWS
        assert report.tally.receipts == (job if reads_on is False else JOBS[protocol] - 1)


@both_ways
@everywhere
@each_protocol
def test_two_signed_errors_that_cancel(tiny, caught, protocol, position, through):
    # A row is four jobs, so an even job and the next lie in one row. A block holds both errors itself.
    job = job_at(position, JOBS[protocol]) // 2 * 2
    report = attempt(keyed_node(f"cancelling-errors@{job}"), tiny, protocol, through)
    caught("cancelling-errors", report, "result")
    assert report.tally.rejected["result"] == (1 if protocol == "resident" else 2)


class Replayer:
    """Honest until the answer at `start`, and from there on a recording of an earlier run."""

    def __init__(self, recorded, start):
        self.recorded, self.start = recorded, start

    def __call__(self, data, offset):
        kept = max(0, self.start - offset)
        return data[:kept] + self.recorded[offset + kept : offset + len(data)]


def job_offsets(answers, protocol):
    """Where each job's answer starts in a recording, counted back from the closing probe's."""
    if protocol != "resident":
        size = {"mac32": 19, "dot6": 24}[protocol]
        return [len(answers) - 19 - size * back for back in range(JOBS[protocol], 0, -1)]
    sizes = [22 + rows for rows in (74, 74, 74, 74, 74, 30)]
    return [len(answers) - 22 - sum(sizes[job:]) for job in range(len(sizes))]


@both_ways
@each_protocol
@pytest.mark.parametrize("position", ["greeting", "first", "middle", "last"])
def test_a_replayed_run(tiny, caught, protocol, position, through):
    earlier = Tampered(keyed_node())
    assert attempt(earlier, tiny, protocol).verdict == "pass"
    job = 0 if position == "greeting" else job_at(position, JOBS[protocol])
    start = 0 if position == "greeting" else job_offsets(earlier.answers, protocol)[job]
    replaying = Tampered(keyed_node(), to_host=Replayer(earlier.answers, start))
    report = attempt(replaying, tiny, protocol, through, timeout=1 if position == "greeting" else 30)
    caught("replayed run", report, "nonce")
    assert report.tally.receipts == job


def miscut(monkeypatch, protocol, row):
    """Lose one row's weights before they are packed. The node and the fifth condition then agree with each other."""
    module = {"mac32": trinet.engine.chunks, "dot6": trinet.engine.chunks, "resident": trinet.engine.pages}[protocol]
    honest = module.stacked_trits

    def stacked_trits(stack, start, stop):
        return honest(stack, start, stop) * (np.arange(start, stop) != row)[:, None].astype(np.int8)

    monkeypatch.setattr(module, "stacked_trits", stacked_trits)


INT8 = Plan(["gate"], act="int8", vectors=1, seed=1)


@both_ways
@everywhere
@each_protocol
def test_a_packing_error_that_host_and_node_share(tiny, caught, monkeypatch, protocol, position, through):
    miscut(monkeypatch, protocol, job_at(position, ROWS))
    report = attempt(keyed_node(), tiny, protocol, through, plan=INT8)
    caught("shared packing error", report, "row_sum")
    assert (report.tally.receipts, report.rows_exact) == (report.jobs, ROWS - 1)


def test_an_error_in_the_trit_code_is_caught_by_the_result(tiny, caught, monkeypatch):
    pack = trinet.engine.chunks.pack_pairs
    monkeypatch.setattr(trinet.engine.chunks, "pack_pairs", lambda trits: pack(np.abs(trits)))
    caught("wrong trit code", attempt(keyed_node(), tiny, "mac32"), "result")


WIDE = Plan(["down"], act="int8", vectors=8, seed=1)
RESIDENT_FAULTS = {
    "stale-weights": 8,
    "stale-vector": 8,
    "swapped-block": 16,
    "replayed-load": 8,
    "modulus-error": 16,
    "flipped-memory": 16,
}


@both_ways
@everywhere
@pytest.mark.parametrize("fault", RESIDENT_FAULTS)
def test_resident_fault(tiny, caught, fault, position, through):
    node = keyed_node(f"{fault}@{job_at(position, RESIDENT_FAULTS[fault])}")
    report = attempt(node, tiny, "resident", through, plan=WIDE)
    caught(fault, report, "tag" if fault == "replayed-load" else "result")


DDR3_FAULTS = {
    **{fault: reason for fault, (reason, _) in FAULTS.items()},
    **dict.fromkeys([*RESIDENT_FAULTS, "cancelling-errors", "false-overflow"], "result"),
    "replayed-load": "tag",
}


@everywhere
@pytest.mark.parametrize("fault", DDR3_FAULTS)
def test_fault_of_the_ddr3_node(tiny, caught, fault, position):
    unharmed = ddr3_node(f"{fault}@999")
    assert attempt(unharmed, tiny, "resident", plan=WIDE).verdict == "pass"
    # The last VECTOR is the closing probe, which writes nothing.
    count = unharmed.seen - (fault == "stale-vector")
    report = attempt(ddr3_node(f"{fault}@{job_at(position, count)}"), tiny, "resident", plan=WIDE)
    caught(fault, report, DDR3_FAULTS[fault], "ddr3")


def without(function, text, replacement, monkeypatch, *users):
    """Put in place a copy of the function whose one line with `text` is changed."""
    lines = inspect.cleandoc("\n" + inspect.getsource(function)).splitlines()
    (index,) = [index for index, line in enumerate(lines) if text in line]
    lines[index] = lines[index][: -len(lines[index].lstrip())] + replacement
    scope = dict(function.__globals__)
    exec("\n".join(lines), scope)
    for user in users:
        monkeypatch.setattr(user, function.__name__, scope[function.__name__])


@pytest.mark.parametrize(
    ("flaw", "fault"),
    [
        ("STATUS", "bad-status"),
        ("NONCE", "foreign-nonce"),
        ("NODE_ID", "other-id"),
        ("TAG", "wrong-key"),
        ("RESULT", "cancelling-errors"),
    ],
)
def test_without_a_condition_its_fault_would_pass(tiny, monkeypatch, flaw, fault):
    users = trinet.session.session, trinet.session.breaks
    without(trinet.session.conditions.judge, f"|= Flaw.{flaw}", "pass", monkeypatch, *users)
    assert attempt(keyed_node(f"{fault}@800"), tiny, "mac32").verdict == "pass"


def test_without_the_row_check_a_packing_error_would_pass(tiny, monkeypatch):
    without(
        trinet.verify.rows.RowCheck.add,
        "exact = got == due",
        "exact = got == got",
        monkeypatch,
        trinet.verify.rows.RowCheck,
    )
    miscut(monkeypatch, "mac32", 7)
    assert attempt(keyed_node(), tiny, "mac32", plan=INT8).verdict == "pass"
