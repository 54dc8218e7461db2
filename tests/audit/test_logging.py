"""Honest work leaves a log that passes, whatever the protocol, the model and the state of the line."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from logs import CHALLENGE, OPERATOR, connection, forge, log_run, log_text, nodes, places, read
from support import KEY, KEYS, PROTOCOLS, BadCable, keyed_node, pty_for, tc02_bytes
from tiny_models import Tiny
from trinet import (
    CpuEngine,
    Expectations,
    Generation,
    GenerationLog,
    InputError,
    Plan,
    ResumedLog,
    RunLog,
    SigningKey,
    audit_log,
    load_model,
    run,
)
from trinet.audit import text_replay
from trinet.audit.auditor import Auditor
from trinet.core.matrix import Matrix
from trinet.core.task import Peer
from trinet.engine.freivalds import Freivalds
from trinet.inference import generation as generation_module
from trinet.link.base import LinkLostError
from trinet.link.in_process import VirtualLink
from trinet.log import writer
from trinet.log.container import LogReader
from trinet.log.records import Results, narrowed
from trinet.log.writer import LogWriter
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import NodeSpec

PLAN = Plan(["wq", "gate", "down"], act="int8", vectors=2, challenge=CHALLENGE)


class Failing(VirtualLink):
    """Raises in the write that passes byte `at`, after delivering `taken` bytes of it; for good, unless `once`."""

    def __init__(self, at, taken=0, once=False, node_id=DEFAULT_NODE_ID):
        super().__init__(keyed_node(node_id=node_id))
        self.at, self.taken, self.once = at, taken, once

    def write(self, data):
        self.at -= len(data)
        if self.at >= 0:
            return super().write(data)
        super().write(data[: self.taken])
        self.at = 1 << 60 if self.once else -1
        raise LinkLostError("the write timed out")

    def reopen(self):
        pass


def passes(path, model):
    verdict = audit_log(path, model, Expectations(OPERATOR.public), keys=KEYS)
    assert verdict.verdict == "pass", verdict.failure or verdict.stopped
    assert verdict.coverage["receipts_verified"] == verdict.coverage["receipts"] > 0
    return verdict


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", [{"act": "ternary", "vectors": 7}, {"act": "conformance"}, {"tokens": [0, 9]}])
def test_a_run(tiny, tmp_path, protocol, count, kind):
    report = log_run(
        tmp_path / "log", tiny, Plan(["wk", "down"], **kind), port=nodes(*[None] * count), protocol=protocol
    )
    verdict = passes(tmp_path / "log", tiny)
    assert [node.receipts for node in verdict.nodes] == [node.receipts for node in report.nodes]
    assert verdict.coverage["rows"] == sum(node.rows for node in verdict.nodes) == report.rows
    assert KEY not in (content := (tmp_path / "log").read_bytes()) and KEY.hex().encode() not in content


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rows_wider_than_the_nodes_store(tmp_path, protocol):
    (tmp_path / "wide.tc02").write_bytes(tc02_bytes(width=1000, feed_forward=8))
    model = load_model(tmp_path / "wide.tc02")
    log_run(tmp_path / "log", model, Plan(["wk"], act="int8"), protocol=protocol)
    passes(tmp_path / "log", model)


def test_a_model_larger_than_the_nodes_memory(tiny, tmp_path):
    log_text(tmp_path / "log", tiny, tokens=2, port=VirtualLink(VirtualNode(NodeSpec(weight_words=900))), setkey=True)
    passes(tmp_path / "log", tiny)


@pytest.mark.parametrize(("protocol", "count"), [("dot6", 1), ("resident", 2)])
def test_a_text_on_several_planes_with_a_chat_template(tmp_path, protocol, count):
    model = replace(load_model(Tiny().write_folder(tmp_path / "model"), 2), chat_template="<{{ messages[0].content }}>")
    generation = log_text(tmp_path / "log", model, "a", 2, port=nodes(*[None] * count), protocol=protocol)
    assert passes(tmp_path / "log", model).coverage["text"] == generation.text


def test_a_text_in_many_batches_that_ends_at_a_stop_token(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(text_replay, "BATCH_POSITIONS", 2)
    monkeypatch.setattr(generation_module, "PROMPT_BATCH", 3)
    free = log_text(tmp_path / "free", tiny, "a prompt", 6, 20, port="cpu")
    model = replace(tiny, stop_tokens=(free.tokens[4],))
    generation = log_text(tmp_path / "log", model, "a prompt", 6, 20)
    coverage = passes(tmp_path / "log", model).coverage
    assert (coverage["new_tokens"], coverage["ended_by"]) == (free.tokens[:4], "stop token")
    assert coverage["logits_sha256"] == generation.logits_sha256


def test_a_generation_on_a_bare_engine_and_a_sample_of_it(tiny, tmp_path):
    generation = Generation(tiny, "a", 3)
    with GenerationLog(tmp_path / "log", generation) as log:
        list(generation.stream(CpuEngine()))
    verdict = audit_log(tmp_path / "log", tiny, sample=5)
    assert (verdict.verdict, verdict.root, verdict.coverage["recomputed"]) == ("pass", log.as_json()["root"], 5)
    assert verdict.soundness <= 2**-40


def test_a_token_of_the_bundled_model_takes_under_64_kb(bundled, tmp_path):
    log_text(tmp_path / "log", bundled, "", 4)
    assert (tmp_path / "log").stat().st_size / 4 < 64_000


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_logging_adds_nothing_to_the_link(tiny, tmp_path, protocol):
    logged = log_run(tmp_path / "log", tiny, PLAN, protocol=protocol)
    assert logged.tally == run(PLAN, connection(protocol=protocol), tiny).tally


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("taken", [5, 1 << 20])
def test_a_write_of_unknown_fate_leaves_one_receipt_a_job(tiny, tmp_path, protocol, taken):
    report = log_run(tmp_path / "log", tiny, PLAN, port=Failing(9000, taken, once=True), protocol=protocol, retries=2)
    coverage = passes(tmp_path / "log", tiny).coverage
    assert coverage["receipts"] == report.jobs and coverage["retried"] == report.tally.retries > 0


@pytest.mark.parametrize(("protocol", "spacing"), [("dot6", 20_000), ("resident", 3000)])
def test_a_bad_cable(tiny, tmp_path, protocol, spacing):
    log_text(tmp_path / "log", tiny, port=BadCable(keyed_node(), spacing, 1), protocol=protocol, retries=50)
    assert passes(tmp_path / "log", tiny).coverage["holes"] > 0


@pytest.mark.parametrize("work", [lambda *args, **options: log_run(*args, PLAN, **options), log_text])
def test_a_fleet_that_loses_two_nodes(tiny, tmp_path, work):
    dying = [Failing(at, node_id=DEFAULT_NODE_ID + 1 + index) for index, at in enumerate((4000, 9000))]
    work(tmp_path / "log", tiny, port=[*nodes(None), *dying])
    assert [node.lost for node in passes(tmp_path / "log", tiny).nodes] == [False, True, True]


def test_an_unplugged_port_leaves_an_incomplete_log(tiny, tmp_path):
    with pty_for(keyed_node(), hang_up_after=60_000) as port:
        assert log_run(tmp_path / "log", tiny, PLAN, port=port, protocol="mac32", baud=115200).verdict == "incomplete"
    verdict = audit_log(tmp_path / "log", tiny, keys=KEYS)
    assert verdict.verdict == "incomplete" and "link broke" in verdict.stopped and verdict.coverage["rows"] == 64


def resume(old, new, model, key=OPERATOR, **options):
    with ResumedLog(new, old, model, key) as log:
        return run(log.plan, connection(**options), model, witness=log, left=log.left)


@pytest.mark.parametrize(("before", "after"), [(1, 1), (3, 2)])
def test_a_run_resumes_from_any_record(tiny, tmp_path, before, after):
    log_run(tmp_path / "whole", tiny, PLAN, port=nodes(*[None] * before))
    log = read(tmp_path / "whole")
    for size in range(1, len(log)):
        old, new = forge(tmp_path / "old", log[:size]), tmp_path / f"new{size}"
        report = resume(old, new, tiny, port=nodes(*[None] * after), protocol="dot6" if size % 4 == 0 else "resident")
        done = sum(log[at].span.parts[0].rows * 2 for at in places(log[:size], Results))
        assert (report.verdict, report.rows_resumed) == ("pass", done)
        assert list(LogReader(new))[:size] == list(LogReader(old))
        assert passes(new, tiny).coverage["resumed"] == 1


def test_only_our_own_sound_unfinished_run_is_resumed(tiny, tmp_path):
    log_run(tmp_path / "whole", tiny)
    log_run(tmp_path / "failed", tiny, port=nodes("wrong-answer@2"))
    log_run(tmp_path / "broken", tiny, PLAN, port=Failing(9000))
    log_text(tmp_path / "text", tiny, port=Failing(9000))
    for old, key, cause in (
        ("whole", OPERATOR, "nothing to resume"),
        ("text", OPERATOR, "nothing to resume"),
        ("failed", OPERATOR, "fails its audit"),
        ("broken", SigningKey(), "the signer is"),
    ):
        with pytest.raises(InputError, match=cause):
            resume(tmp_path / old, tmp_path / "new", tiny, key)
    assert resume(tmp_path / "broken", tmp_path / "new", tiny).verdict == "pass"
    passes(tmp_path / "new", tiny)


def test_a_log_that_changes_after_its_audit_is_not_signed_again(tiny, tmp_path, monkeypatch):
    log_run(tmp_path / "whole", tiny)
    log, judge = read(tmp_path / "whole"), Auditor.judge
    monkeypatch.setattr(Auditor, "judge", lambda auditor: (judge(auditor), forge(tmp_path / "old", log[:7]))[0])
    with pytest.raises(InputError, match="changed while"):
        resume(forge(tmp_path / "old", log[:6]), tmp_path / "new", tiny)
    assert not (tmp_path / "new").exists()


def test_a_thread_that_outlives_an_interrupt_adds_nothing(tiny, tmp_path):
    with pytest.raises(KeyboardInterrupt), RunLog(tmp_path / "log", PLAN, tiny) as log:
        raise KeyboardInterrupt
    log.on_node(Peer("late", "", 1))
    assert audit_log(tmp_path / "log", tiny).stopped == 'the operator left it unfinished, and says "interrupted"'


def test_the_auditors_memory_does_not_grow_with_a_run(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEAL_BYTES", 1 << 12)
    monkeypatch.setattr(writer, "BACKLOG_BYTES", 1 << 12)
    peaks = []
    for vectors in 192, 1920:
        log_run(tmp_path / str(vectors), tiny, Plan(["wq"], vectors=vectors), port=nodes(None, None))
        tracemalloc.start()
        assert audit_log(tmp_path / str(vectors), tiny, sample=5).verdict == "pass"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 100_000


def test_results_take_the_narrowest_width_that_holds_them():
    widths = {-128: 1, 127: 1, 128: 2, -32768: 2, 32768: 4, -(2**31) - 1: 8}
    assert {value: narrowed(np.array([0, value])).itemsize for value in widths} == widths


@pytest.mark.parametrize("rows", [8, 2048])
def test_freivalds_is_exact_on_either_side_of_what_float64_holds(rows):
    weights, vectors = np.full((rows, 2047), 1093, np.int16), np.full((2, 2047), 363, np.int16)
    checker, results = Freivalds(Matrix(0, "wq", weights, 7), 364), np.full((2, rows), 1093 * 2047 * 363)
    assert checker.accepts(vectors, results)
    results[1, 3] -= 1
    assert not checker.accepts(vectors, results)


@pytest.mark.parametrize("frames_first", [0, 1])
@pytest.mark.parametrize("error", [MemoryError(), OSError(28, "No space left on device")], ids=["memory", "disk"])
def test_whatever_stops_the_writer_stops_the_text(bundled, tmp_path, monkeypatch, error, frames_first):
    seal, calls = LogWriter._seal, iter([True] * frames_first)

    def fail(self, entries):
        if not next(calls, False):
            raise error
        seal(self, entries)

    monkeypatch.setattr(LogWriter, "_seal", fail)
    with pytest.raises(InputError, match="cannot write the log"):
        log_text(tmp_path / "log", bundled, port="cpu")
    assert (tmp_path / "log").exists() == bool(frames_first)
