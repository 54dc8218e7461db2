import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace as replace_fields

from logs import edited, forge, log_text, nodes, places, read, with_errors
from precision_support import command, compile_tiny, routable
from support import KEYS
from trinet import CpuEngine, Generation, InputError, Scoring, audit_log, load_model
from trinet.certificate.status import CertificateStatus
from trinet.compiler.contract.terms import Budget
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate import verification
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.routing import routed_readings
from trinet.compiler.progress import silently
from trinet.compiler.quantise.allocation import fullest_node
from trinet.inference.router import inside_envelope, margins
from trinet.log.records import Blocks, Escalate, Node, Position

SURE, UNSURE, TURNING = "6789", "asa btb cuc", "67asa btb cuc dvd exe"


def generated(model, prompt, tokens=3):
    generation = Generation(model, prompt, tokens)
    list(generation.stream(CpuEngine()))
    return generation


def with_margin(model, margin):
    """A router of the operator's own, under the commitment of the real one."""
    cheating = replace(model, router=replace(model.router, margin=margin))
    vars(cheating)["weights_sha256"] = model.weights_sha256
    return cheating


@example([9] * 12 + [0] * 9, 5, 40)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(0, 9), st.integers(1, 40))
def test_the_envelope_is_as_documented(gaps, margin, context):
    def outside(position):
        recent = gaps[max(position - 7, 1) : position + 1]
        return position >= context or sum(recent) < margin * len(recent)

    expected = next(filter(outside, range(len(gaps))), len(gaps))
    assert inside_envelope(np.array(gaps), margin, context) == expected


@given(st.lists(st.integers(-(2**31) + 1, 2**31 - 1), min_size=2, max_size=9))
def test_a_margin_is_the_gap_between_the_two_best(logits):
    assert margins(np.array(logits, np.int32)) == sorted(logits)[-1] - sorted(logits)[-2]


def test_the_router_is_on_only_where_it_saves_work(routed, certified):
    saving, wasteful = routed[1].evidence.routed, certified[1].evidence.routed
    low, top = (level.planes for level in routed[1].evidence.levels)
    assert (routed[1].status, saving.route.default) == (CertificateStatus.CERTIFIED, True)
    assert 0 < saving.escalated < 0.5
    assert low / top < saving.work < 1
    assert "routed mean_kl on words" in [clause.name for clause in routed[1].evidence.clauses]
    assert (wasteful.work > 1, wasteful.route.default) == (True, False)
    assert "routed work" in [result.metric for result in wasteful.results if not result.passed]
    assert (load_model(routed[0]).router is None, load_model(certified[0]).router is None) == (False, True)


def test_the_router_is_off_where_the_nodes_cannot_hold_both_levels(source, tmp_path):
    certificate = compile_tiny(source, tmp_path, **routable(), budget={"nodes": 1, "node_kib": 18})
    assert (certificate.status, certificate.evidence.routed.route.default) == (CertificateStatus.CERTIFIED, False)


@pytest.mark.parametrize("default", [True, False])
def test_the_worst_input_and_the_budget_are_those_of_the_default_system(routed, opened, monkeypatch, default):
    (folder, certificate), evaluator, searched = routed, Evaluator(opened[0]), []
    pieces = [Piece("words", str(token), (1, token, 270, 280)) for token in (290, 300)]
    contract = replace_fields(certificate.contract, budget=Budget(nodes=1))
    route = replace_fields(certificate.evidence.routed.route, margin=0, default=default)
    monkeypatch.setattr(
        verification, "find_worst_input", lambda read, seeds, *_: searched.extend([*seeds, *read(pieces)])
    )
    (memory,) = verification.verify(folder, contract, evaluator, pieces, 2, route, silently).limits
    low, top = (load_model(folder, level=level) for level in (0, 1))
    expected = evaluator.read((low if default else top).network, pieces)
    assert [reading.tokens.tolist() for reading in searched] == [reading.tokens.tolist() for reading in expected] * 2
    resident = [[matrix.planes for matrix in model.matrices] for model in [top, low][: 1 + default]]
    assert memory.bound == fullest_node(top.shape, resident, 1) / 1272


def test_each_level_answers_its_own_positions(routed):
    model, low, top = (load_model(routed[0], level=level) for level in (None, 0, 1))
    assert generated(model, SURE).left_envelope_at is None
    assert generated(model, SURE).logits_sha256 == generated(low, SURE).logits_sha256
    assert generated(model, UNSURE).logits_sha256 == generated(top, UNSURE).logits_sha256
    assert generated(low, UNSURE).logits_sha256 != generated(top, UNSURE).logits_sha256
    assert generated(model, SURE, 30).left_envelope_at == 24


def test_what_was_judged_is_what_runs(routed, opened):
    model, route = load_model(routed[0]), routed[1].evidence.routed.route
    scoring = Scoring(model, TURNING)
    pieces = [Piece("words", "", (model.start_token, *scoring.tokens))]
    low, top = (Evaluator(opened[0]).read(network, pieces) for network in (model.router.network, model.network))
    assert 2 < generated(model, TURNING).left_envelope_at < len(scoring.tokens)
    judged = routed_readings(route, low, top)[0].tokens["surprise"].mean()
    assert np.log(scoring.run(CpuEngine()).perplexity) == pytest.approx(judged, abs=1e-4)
    assert min(abs(judged - level[0].tokens["surprise"].mean()) for level in (low, top)) > 1e-3


@pytest.mark.parametrize(("prompt", "tokens", "ports"), [(SURE, 3, 1), (TURNING, 3, 2), (SURE, 23, 1)])
def test_the_auditor_derives_the_decisions(routed, tmp_path, monkeypatch, prompt, tokens, ports):
    monkeypatch.setattr("trinet.audit.text_replay.BATCH_POSITIONS", 5)
    model = load_model(routed[0])
    generation = log_text(tmp_path / "log", model, prompt, tokens, port=nodes(*[None] * ports))
    verdict = audit_log(tmp_path / "log", model, keys=KEYS)
    assert verdict.verdict == "pass"
    assert (verdict.coverage["left_envelope_at"], verdict.coverage["text"]) == (
        generation.left_envelope_at,
        generation.text,
    )
    assert "so was the router's decision at every position" in verdict.shown
    with pytest.raises(InputError, match="--level"):
        audit_log(tmp_path / "log", load_model(routed[0], level=1))


@pytest.mark.parametrize(
    ("prompt", "tokens", "margin", "cause"),
    [
        (UNSURE, 3, 0, "the low level goes on, though position"),
        (UNSURE, 1, 0, "the text stops after 0 tokens"),
        (SURE, 3, 1 << 31, "the router does not escalate at position 1"),
    ],
)
def test_an_operator_who_routes_otherwise_is_caught(routed, tmp_path, prompt, tokens, margin, cause):
    model = load_model(routed[0])
    log_text(tmp_path / "log", with_margin(model, margin), prompt, tokens, port="cpu")
    assert cause in str(audit_log(tmp_path / "log", model).failure)


def test_forged_escalations_are_caught(routed, abstaining, tmp_path):
    model = load_model(routed[0])
    log_text(tmp_path / "log", model, TURNING)
    log = read(tmp_path / "log")
    (at,), last = places(log, Escalate), places(log, Position)[-1]
    spare = next(log[index] for index in places(log, Blocks) if log[index].span.first_vector)
    wrong = [with_errors(log[last].results[0], 64, {5: 1}), *log[last].results[1:]]
    for forged, cause in [
        (edited(log, at, position=log[at].position + 1), "does not escalate"),
        ([*log[:at], log[at], *log[at:]], "does not escalate"),
        ([*log[:at], *log[at + 1 :]], "not for the next position"),
        ([*log[:at], spare, *log[at:]], "receipts"),
        (edited(log, last, results=wrong), "0.wq row 5"),
    ]:
        assert cause in str(audit_log(forge(tmp_path / "forged", forged), model).failure)

    strict = load_model(abstaining[0])
    lenient = replace(strict, router=replace(strict.router, outside="escalate"))
    vars(lenient)["weights_sha256"] = strict.weights_sha256
    log_text(tmp_path / "lenient", lenient, UNSURE, port="cpu")
    assert "does not escalate" in str(audit_log(tmp_path / "lenient", strict).failure)


def test_an_escalation_leaves_no_receipts_behind(routed, tmp_path):
    model = load_model(routed[0])
    log_text(tmp_path / "log", model, TURNING)
    log = read(tmp_path / "log")
    (at,) = places(log, Escalate)

    def moved(**changes):
        return edited(log, 2, span=replace_fields(log[2].span, **changes))[2]

    ahead = moved(first_vector=len(places(log[:at], Position)))
    for forged, cause in [
        ([*log[:at], ahead, *log[at:]], "a position that is missing"),
        ([*log[:2], Node(9, "", ""), moved(node=9), *log[2:]], "lacks receipts"),
    ]:
        assert cause in str(audit_log(forge(tmp_path / "forged", forged), model).failure)


def test_a_text_that_stayed_in_the_envelope_did_not_end_by_abstention(abstaining, tmp_path):
    model = load_model(abstaining[0])
    log_text(tmp_path / "log", model, SURE, 3, port="cpu")
    assert audit_log(tmp_path / "log", model).verdict == "pass"


def test_abstaining(capsys, abstaining, tmp_path):
    folder, certificate = abstaining
    assert (certificate.status, certificate.reasons) == (
        CertificateStatus.DOMAIN_RESTRICTED,
        ["it answers only inside the router's envelope"],
    )
    assert 0.5 <= certificate.evidence.routed.results[-1].estimate < 1
    model = "--model", folder, "--json"
    answer = json.loads(command(capsys, "generate", UNSURE, "--tokens", 3, "--log", tmp_path / "log", *model)[1])
    assert (answer["text"], answer["ended_by"]) == ("", "abstention")
    audit = json.loads(command(capsys, "audit", tmp_path / "log", *model)[1])
    assert (audit["verdict"], audit["coverage"]["ended_by"]) == ("pass", "abstention")
    assert generated(load_model(folder), SURE).text == "999"
    with pytest.raises(InputError, match="the router abstains"):
        Scoring(load_model(folder), UNSURE).run(CpuEngine())


def test_a_router_that_would_abstain_too_often_is_off(source, tmp_path):
    contract = routable("abstain")
    contract["escalation"]["min_answered"] = 0.99
    certificate = compile_tiny(source, tmp_path, **contract)
    assert (certificate.status, certificate.evidence.routed.route.default) == (CertificateStatus.CERTIFIED, False)
