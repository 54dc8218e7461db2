"""Logs of the DDR3 node, whose receipts cover several vectors and whole rows."""

import pytest
from msgspec.structs import replace

from logs import CHALLENGE, OPERATOR, SAMPLES, edited, forge, log_run, log_text, nodes, places, read
from support import KEYS, BadNetwork, ddr3_node, random_matrix, random_vectors
from trinet import Expectations, audit_log, load_model
from trinet.audit.tags import _pass_messages
from trinet.engine import block_sizes
from trinet.link.in_process import VirtualLink
from trinet.log.finding import Finding
from trinet.log.records import Passes
from trinet.wire.common import DEFAULT_NODE_ID

EXPECT = Expectations(OPERATOR.public, challenge=CHALLENGE)
PORTS = {
    "one node": lambda: VirtualLink(ddr3_node()),
    "32 bits, paged": lambda: VirtualLink(ddr3_node(capacity=512, dram_bits=32)),
    "a bad network": lambda: BadNetwork(ddr3_node(), 0.03),
    "both versions": lambda: [*nodes(None), VirtualLink(ddr3_node(node_id=DEFAULT_NODE_ID + 1))],
}


@pytest.mark.parametrize("port", PORTS)
@pytest.mark.parametrize("write", [log_run, log_text])
def test_every_tag_of_an_honest_log_is_rebuilt(tiny, tmp_path, write, port):
    write(tmp_path / "log", tiny, port=PORTS[port]())
    assert places(read(tmp_path / "log"), Passes)
    assert audit_log(tmp_path / "log", tiny, EXPECT, keys=KEYS, full=True).verdict == "pass"


def test_a_text_whose_results_overflow_is_logged_without_those_answers(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(block_sizes, "HEADROOM", 0.6)
    log_text(tmp_path / "log", tiny, "the quick brown fox", 30, port=PORTS["one node"]())
    log = read(tmp_path / "log")
    assert any(log[index].first_row for index in places(log, Passes))
    assert audit_log(tmp_path / "log", tiny, EXPECT, keys=KEYS).verdict == "pass"


def test_the_stored_sample_audits_with_its_tags():
    model = load_model(SAMPLES / "0.1.0/folder")
    assert places(read(SAMPLES / "passes.trinet"), Passes)
    assert audit_log(SAMPLES / "passes.trinet", model, keys=KEYS, full=True).verdict == "pass"


@pytest.fixture(scope="module")
def honest(tiny, tmp_path_factory):
    log_run(path := tmp_path_factory.mktemp("honest") / "log", tiny, port=PORTS["one node"]())
    return read(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"vector": 1}, "out of order"),
        ({"vectors": 1}, "does not verify"),
        ({"vectors": 4}, "out of order"),
        ({"first_row": 1}, "out of order"),
        ({"blocks": [33]}, "out of order"),
        ({"blocks": [16, 16]}, "tag"),
        ({"bits": 39}, "does not verify"),
        ({"bits": 2}, "overflows"),
        ({"burst_words": 1}, "does not verify"),
        ({"write_words": 1}, "does not verify"),
        ({"address": 4}, "does not verify"),
        ({"address": 2**32 - 4}, "do not fit"),
        ({"first_nonce": bytes(8)}, "do not fit"),
        ({"epoch": bytes(8)}, "does not verify"),
        ({"stamps": bytes(16)}, "does not verify"),
        ({"tags": bytes(8)}, "does not verify"),
    ],
    ids=str,
)
def test_a_changed_field_fails(honest, tiny, tmp_path, change, cause):
    found = audit_log(forge(tmp_path / "log", edited(honest, places(honest, Passes)[0], **change)), tiny, keys=KEYS)
    assert (found.verdict, cause in found.failure.detail) == ("fail", True), found.failure


def test_no_block_spans_rows_with_different_planes(honest):
    receipts = replace(honest[places(honest, Passes)[0]], first_row=0, blocks=[4])
    with pytest.raises(Finding, match="different numbers of planes"):
        _pass_messages(receipts, (random_matrix(2, 8), random_matrix(2, 8, 2)), random_vectors(1, 8), bytes(16))


def test_receipts_that_are_missing_or_repeated_fail_without_the_key(honest, tiny, tmp_path):
    first, second = places(honest, Passes)[:2]
    forgeries = (
        honest[:first] + honest[first + 1 :],
        honest[:second] + honest[second + 1 :],
        honest[: first + 1] + honest[first:],
        [*honest[:second], replace(honest[second], vector=1, vectors=2), *honest[second + 1 :]],
    )
    assert [audit_log(forge(tmp_path / "log", log), tiny).verdict for log in forgeries] == ["fail"] * 4


def test_a_wrong_answer_is_in_the_log(tiny, tmp_path):
    log_run(tmp_path / "log", tiny, port=VirtualLink(ddr3_node("wrong-answer@1")))
    assert audit_log(tmp_path / "log", tiny).verdict == "fail"
