"""What an audit's verdict says, field by field, and the rules that only an unusual log meets."""

from dataclasses import replace as replace_field

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import softmax

from logs import CHALLENGE, OPERATOR, edited, forge, log_run, log_text, nodes, places, read, with_errors
from support import KEYS, exact, random_matrix, random_vectors
from trinet import CpuEngine, Decoder, Expectations, Generation, InputError, Plan, audit_log
from trinet.audit import text_replay
from trinet.audit.products import MAX_SAMPLE, ProductCheck
from trinet.audit.proof import Proof
from trinet.engine.freivalds import Freivalds
from trinet.inference.prompt import prompt_tokens
from trinet.log import container
from trinet.log.finding import Finding
from trinet.log.records import Blocks, Chunks, Node, Position, Power, Results, Sparse, Trouble
from trinet.wire.common import DEFAULT_NODE_ID


@pytest.fixture(scope="module")
def honest(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    log_run(folder / "run", tiny, protocol="mac32")
    log_run(folder / "fleet", tiny, Plan(["wq"]), port=nodes(None, None))
    log_text(folder / "text", tiny, port="cpu")
    return {path.name: read(path) for path in folder.iterdir()}


@pytest.fixture
def verdict(tiny, tmp_path):
    return lambda log, expect=None, **options: audit_log(forge(tmp_path / "forged", log), tiny, expect, **options)


def test_a_pass_names_its_signer_and_challenge_and_counts_its_results(honest, verdict):
    found = verdict(honest["text"])
    assert (found.signer, found.challenge, found.stopped) == (str(OPERATOR.public), CHALLENGE.hex(), None)
    assert found.verifier_key.startswith(found.checkpoint.split()[0])
    assert (found.timeline.total("results"), found.soundness) == (6, 2**-48)


def test_a_log_with_no_checkpoint_vouches_for_nothing(tiny, tmp_path):
    (tmp_path / "log").write_bytes(container.MAGIC + OPERATOR.public.raw)
    found = audit_log(tmp_path / "log", tiny)
    assert (found.verdict, found.signer, found.verifier_key, found.shown) == ("incomplete", None, None, [])
    with pytest.raises(InputError, match="cannot read"):
        audit_log(tmp_path / "absent", tiny)


def test_a_reader_holds_just_up_to_its_limit(honest, verdict, tmp_path, monkeypatch):
    verdict(header := honest["run"][:1])
    held = (tmp_path / "forged").stat().st_size - len(container.MAGIC) - container.PUBLIC_KEY_SIZE
    for limit, due in (held, "incomplete"), (held - 1, "fail"):
        monkeypatch.setattr(container, "MAX_UNSIGNED", limit)
        assert verdict(header).verdict == due


def test_troubles_are_counted_by_kind_and_a_rejection_comes_after_an_earlier_wrong_result(honest, verdict):
    log, rejected = honest["text"], Trouble(None, "rejected", "tag", "the greeting", "")
    troubles = [Trouble(7, "retried", "tag", "", ""), Trouble(7, "lost", "hole", "", "")]
    coverage = verdict([log[0], *troubles, *log[1:]]).coverage
    assert (coverage["holes"], coverage["retried"]) == (1, 1)
    found = verdict([*log[:2], rejected])
    assert (found.stopped, found.failure.matrix) == (None, None)
    assert str(found.failure).startswith("record 2")
    wrong = edited(log, 1, results=[with_errors(log[1].results[0], 32, {0: 1}), *log[1].results[1:]])
    assert "is right" in verdict([*wrong[:2], rejected]).failure.detail


def test_a_node_joins_once_and_before_its_receipts(honest, verdict):
    log = honest["run"]
    assert "joins twice" in verdict([*log[:2], *log[1:]]).failure.detail
    assert "absent node" in verdict([log[0], Node(DEFAULT_NODE_ID + 1, "", ""), *log[2:]]).failure.detail


def test_receipts_must_be_for_the_next_jobs(honest, verdict):
    at = places(honest["run"], Chunks)[1]
    assert "out of order" in verdict(edited(honest["run"], at, first_job=0)).failure.detail


def test_half_of_a_matrix_is_not_all_of_it(honest, verdict):
    first = [record for record in honest["fleet"] if not hasattr(record, "span") or record.span.node == DEFAULT_NODE_ID]
    assert verdict(first).failure.detail == "0.wq row 16 has no result for vector 0"


def test_a_run_goes_matrix_by_matrix_and_a_text_position_by_position(tiny, tmp_path):
    log_run(tmp_path / "run", tiny, Plan(["wk", "wv"], vectors=97))
    # The second node is lost in the second of two shares, and the first then does both again.
    log_text(tmp_path / "text", tiny, port=nodes(None, "dropped@40"), tokens=6)
    assert [audit_log(tmp_path / name, tiny).verdict for name in ("run", "text")] == ["pass", "pass"]


def test_expectations_fit_the_kind_of_work(honest, verdict, tiny, tmp_path):
    log_run(tmp_path / "run", tiny, Plan(["wk"], tokens=prompt_tokens(tiny, "ab")))
    assert audit_log(tmp_path / "run", tiny, Expectations(prompt="ab", plan={"matrices": ["wk"]})).verdict == "pass"
    assert "no text was generated" in audit_log(tmp_path / "run", tiny, Expectations(prompt="ab")).failure.detail
    assert "this work has none" in verdict(honest["run"], Expectations(plan={"chat": False})).failure.detail
    log_text(tmp_path / "text", tiny, generation=Generation(tiny, "a", 1, seed=5, challenge=CHALLENGE), port="cpu")
    assert audit_log(tmp_path / "text", tiny, Expectations(challenge=CHALLENGE)).verdict == "pass"


@pytest.mark.parametrize("planes", [1, 2])
def test_the_model_that_a_log_needs_is_described(honest, verdict, planes):
    with pytest.raises(InputError, match=r"give it with --model$") as refusal:
        verdict(edited(honest["run"], 0, weights_sha256="0" * 64, planes=planes))
    assert ("planes" in str(refusal.value)) == (planes == 2)


def test_how_much_is_recomputed(honest, verdict):
    for options, recomputed, soundness in ({"sample": MAX_SAMPLE}, 9, 2**-48), ({"sample": 2, "full": True}, 9, 0):
        found = verdict(honest["run"], **options)
        assert (found.coverage["recomputed"], found.soundness) == (recomputed, soundness)
    with pytest.raises(InputError, match="at most"):
        ProductCheck(MAX_SAMPLE + 1)


def test_a_sample_may_fall_on_any_product(monkeypatch):
    monkeypatch.setattr(Freivalds, "accepts", lambda *_: True)
    matrix, vectors, caught = random_matrix(2, 2), random_vectors(3, 2), set()
    for _ in range(100):
        check = ProductCheck(sample=1)
        check.check(matrix, vectors, exact(matrix, vectors) + 1, 0, range(3))
        with pytest.raises(Finding) as found:
            check.recompute_sample()
        caught.add(found.value.record)
    assert caught == {0, 1, 2}


@pytest.mark.parametrize(
    ("kind", "fresh"),
    [({"tokens": [0, 9]}, False), ({"act": "conformance", "vectors": 3}, True)],
    ids=["prompt", "drawn"],
)
def test_a_run_is_fresh_only_if_the_challenge_draws_a_vector(tiny, tmp_path, kind, fresh):
    model = replace_field(tiny, context=2)
    log_run(tmp_path / "log", model, Plan(["wk"], challenge=CHALLENGE, **kind))
    found = audit_log(tmp_path / "log", model, Expectations(challenge=CHALLENGE))
    assert (found.verdict, "the work is no older than the challenge" in found.shown) == ("pass", fresh)


def test_the_last_nonces_and_addresses_that_fit_a_request_reach_the_check_of_the_tag(honest, verdict):
    log, at = honest["fleet"], places(honest["fleet"], Blocks)[0]
    nonces = [{"first_nonce": nonce.to_bytes(8, "little")} for nonce in (1, 2**64 - 1)]
    for change in *nonces, {"address": 2**32 - 16 * 5}:
        assert "does not verify" in verdict(edited(log, at, **change), keys=KEYS).failure.detail


def test_a_chat_is_not_a_raw_prompt(tiny, tmp_path):
    model = replace_field(tiny, chat_template="<{{ messages[0].content }}>")
    log_text(tmp_path / "log", model, "a", 1, port="cpu")
    assert "has chat True" in audit_log(tmp_path / "log", model, Expectations(plan={"chat": False})).failure.detail


def test_a_runs_results_are_not_a_position(honest, verdict):
    product = honest["run"][places(honest["run"], Results)[0]]
    assert "every matrix" in verdict([honest["text"][0], replace(product, results=bytes(7))]).failure.detail


@pytest.mark.parametrize("limit", ["BATCH_POSITIONS", "BATCH_BYTES"])
def test_a_text_is_checked_in_batches_that_keep_to_their_limits(tiny, tmp_path, monkeypatch, limit):
    log_text(tmp_path / "log", tiny, "a", 4)
    log, batches, advance = read(tmp_path / "log"), [], Decoder.advance
    first_three = log[: places(log, Position)[2] + 1]
    held = sum(len(first_three[at].tags) for at in places(first_three, Blocks))
    held += sum(len(results) for at in places(first_three, Position) for results in first_three[at].results)
    monkeypatch.setattr(text_replay, limit, 3 if limit == "BATCH_POSITIONS" else held)
    monkeypatch.setattr(Decoder, "advance", lambda self, tokens: batches.append(len(tokens)) or advance(self, tokens))
    assert (audit_log(tmp_path / "log", tiny, keys=KEYS).verdict, batches[0]) == ("pass", 3)


def test_a_proof_is_of_a_record_that_is_there(honest, tmp_path):
    log = forge(tmp_path / "log", honest["run"][:2])
    assert [Proof.make(log, index).check(Expectations())[1].index for index in (0, 1)] == [0, 1]
    with pytest.raises(InputError, match="no record 2"):
        Proof.make(log, 2)
    (tmp_path / "proof").write_text("{}")
    with pytest.raises(InputError, match="not an inclusion proof"):
        Proof.read(tmp_path / "proof")


def test_a_texts_chance_under_another_challenge_is_that_of_its_tokens(tiny, tmp_path):
    generation = log_text(tmp_path / "log", tiny, tokens=3, temperature=40, port="cpu")
    decoder = Decoder(tiny.network, CpuEngine())
    logits = decoder.logits(decoder.advance([*generation.prompt_tokens, *generation.tokens]))[-4:-1] / 2**16
    bits = -np.log2(softmax(logits / 40, axis=1)[range(3), generation.tokens]).sum()
    assert any(gap.endswith(f"2^-{bits:.0f}") for gap in audit_log(tmp_path / "log", tiny).unchecked)
    log_text(tmp_path / "cold", tiny, tokens=1, temperature=0.001, port="cpu")
    assert any(gap.endswith("2^-0") for gap in audit_log(tmp_path / "cold", tiny).unchecked)


def test_receipts_past_the_last_position_of_a_cut_log_are_left_alone(tiny, tmp_path, verdict):
    log_text(tmp_path / "log", tiny, "ab", 1)
    log = read(tmp_path / "log")
    assert verdict(log[: places(log, Position)[1] + 1], keys=KEYS).verdict == "incomplete"


def test_a_share_that_a_lost_node_finished_may_be_done_again(tiny, tmp_path, verdict):
    log_text(tmp_path / "log", tiny, "", 1)
    log = read(tmp_path / "log")
    done = replace(log[2], span=replace(log[2].span, node=9))
    assert verdict([*log[:2], Node(9, "", ""), done, Trouble(9, "lost", "hole", "", ""), *log[2:]]).verdict == "pass"
    own_again = [*log[:2], Node(9, "", ""), log[2], Trouble(9, "lost", "hole", "", ""), *log[2:]]
    assert verdict(own_again).verdict == "pass"


def test_a_sparse_record_that_lacks_its_last_receipt_fails_wherever_the_count_pauses(
    tiny, tmp_path, verdict, monkeypatch
):
    log_text(tmp_path / "log", tiny, "", 1, protocol="dot6")
    first = places(log := read(tmp_path / "log"), Sparse)[0]
    monkeypatch.setattr("trinet.audit.tags.JOBS_AT_ONCE", 1)
    short = edited(log, first, tags=log[first].tags[:-8], nonces=log[first].nonces[:-4])
    assert "not one for each job" in verdict(short).failure.detail


def test_the_operators_energy_is_passed_on(honest, verdict):
    assert verdict(edited(honest["run"], -1, energy=Power("supply", 1, 2, 3, 4, None))).energy.joules == 3
