"""Unbounded proofs, by SymbiYosys and Z3, with induction."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mutants import output_of
from slow.proofs import LONGEST_ANSWER
from trinet.wire.node import KINDS
from trinet_rtl.control.program import program
from trinet_rtl.control.steps import Condition, StepKind, Target, assemble

SEEDED_BUGS = {
    "key_is_written_once": ("control/key_store.py", "self.put & ~self.locked", "self.put"),
    "small_parser_returns_to_idle": ("uart/parser.py", "len(MAGIC) - 1", "len(MAGIC)"),
    "full_parser_returns_to_idle": (
        "uart/parser.py",
        "queue.offset.eq(queue.offset + 1)",
        "queue.offset.eq(queue.offset + byte.any())",
    ),
    "answer_queue_never_overflows": ("top/node.py", "ANSWER_QUEUE = 2048", "ANSWER_QUEUE = 16"),
}
JOB = """
[options]
mode prove
depth 24
timeout 300
[engines]
smtbmc z3
[script]
read_rtlil top.il
prep -flatten -top top
opt_clean -purge
[files]
top.il
"""


def prove(name, folder, *mutation):
    (folder / "top.il").write_bytes(output_of(f"from slow.proofs import emit; emit({name!r})", folder, *mutation))
    (folder / "job.sby").write_text(JOB)
    tools = Path(sys.executable).parent
    command = [
        "yowasp-sby",
        "--yosys",
        "yowasp-yosys",
        "--smtbmc",
        "yowasp-yosys-smtbmc",
        "--witness",
        "yowasp-yosys-witness",
    ]
    subprocess.run([*command, "job.sby"], cwd=folder, env=os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"})
    return (folder / "job/status").read_text().split()[0]


@pytest.mark.parametrize("name", SEEDED_BUGS)
def test_it_is_proved(name, tmp_path):
    assert prove(name, tmp_path) == "PASS"


@pytest.mark.parametrize("name", SEEDED_BUGS)
def test_the_proof_fails_on_a_seeded_bug(name, tmp_path):
    assert prove(name, tmp_path, *SEEDED_BUGS[name]) == "FAIL"


def answer_sizes(steps, at=0):
    """The bytes sent on each path from this step to the request's release."""
    step = steps[at]
    if step.get("target") == Target.RELEASE:
        return {0}
    if step["kind"] in (StepKind.JUMP_IF, StepKind.JUMP_UNLESS):
        falls_through = set() if step["count"] == Condition.ALWAYS else answer_sizes(steps, at + 1)
        return answer_sizes(steps, step["operand"]) | falls_through
    assert step["kind"] in (StepKind.MOVE, StepKind.WAIT_FOR)
    return {step["count"] * step.get("send", 0) + rest for rest in answer_sizes(steps, at + 1)}


def test_what_the_queues_proof_assumes_of_the_core():
    assert answer_sizes(assemble(program(KINDS["small"]))) == {19, LONGEST_ANSWER}
