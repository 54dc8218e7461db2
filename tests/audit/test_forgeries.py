"""An operator who holds every key rewrites a log and signs it again."""

from dataclasses import replace as replace_field

import numpy as np
import pytest
from msgspec.structs import replace

from logs import (
    CHALLENGE,
    OPERATOR,
    edited,
    forge,
    log_run,
    log_text,
    nodes,
    numbered,
    places,
    read,
    signed,
    with_errors,
    with_plan,
)
from support import KEY, KEYS, tc02_bytes
from trinet import Expectations, InputError, Plan, SigningKey, audit_log, load_model
from trinet.audit.auditor import MAX_NODES
from trinet.core.challenge import derived_seed
from trinet.engine.freivalds import Freivalds
from trinet.inference.sampler import Sampler
from trinet.log import records
from trinet.log.records import Blocks, Chunks, End, Node, Part, Position, Results, Resume, Trouble
from trinet.wire.common import DEFAULT_NODE_ID

EXPECT = Expectations(OPERATOR.public, challenge=CHALLENGE)
PASSED = End("pass", None, None, None)
ERRORS = {
    "off by one": {5: 1},
    "cancelling": {5: 1, 6: -1},
    **{f"off by {modulus}": {5: modulus} for modulus in (2**16, 1_048_573, 2**32, 2**61 - 1)},
}


@pytest.fixture(scope="module")
def honest(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    for protocol in ("mac32", "dot6", "resident"):
        log_run(folder / protocol, tiny, protocol=protocol)
    log_text(folder / "text", tiny)
    log_text(folder / "cpu", tiny, port="cpu")
    log_text(folder / "sampled", tiny, tokens=12, temperature=50, port="cpu")
    return {path.name: read(path) for path in folder.iterdir()}


@pytest.fixture
def verdict(tiny, tmp_path):
    return lambda log, expect=EXPECT, **options: audit_log(forge(tmp_path / "forged", log), tiny, expect, **options)


@pytest.fixture
def caught(verdict):
    def check(log, cause, expect=EXPECT, **options):
        found = verdict(log, expect, **options)
        assert found.verdict == "fail" and cause in found.failure.detail and not found.shown
        return found.failure

    return check


def test_the_forgers_tools_alone_fail_nothing(honest, verdict):
    assert {verdict(log, full=True).verdict for log in honest.values()} == {"pass"}


@pytest.mark.parametrize("errors", ERRORS.values(), ids=ERRORS)
def test_a_wrong_result_is_named(honest, caught, errors):
    log = honest["resident"]
    at = places(log, Results)[1]
    failure = caught(edited(log, at, results=with_errors(log[at].results, 3 * 16, errors)), "is right")
    assert (failure.record, failure.matrix, failure.row) == (at, "0.wk", 5)
    log = honest["cpu"]
    at = places(log, Position)[3]
    results = [*log[at].results[:6], with_errors(log[at].results[6], 100, errors)]
    failure = caught(edited(log, at, results=results), "is right")
    assert (failure.record, failure.matrix, failure.row) == (at, "0.down", 5)


@pytest.mark.parametrize("depth", [{"full": True}, {"sample": 9}])
def test_recomputing_does_not_lean_on_freivalds(honest, caught, monkeypatch, depth):
    monkeypatch.setattr(Freivalds, "accepts", lambda *_: True)
    log = honest["resident"]
    at = places(log, Results)[1]
    failure = caught(edited(log, at, results=with_errors(log[at].results, 48, {21: 1})), "vector 1", **depth)
    assert (failure.record, failure.row) == (at, 5)


def test_nor_does_freivalds_lean_on_recomputing(honest, caught, monkeypatch):
    monkeypatch.setattr(Freivalds, "accepts", lambda *_: False)
    caught(honest["resident"], "fails Freivalds")


def test_a_swapped_token(honest, caught, tiny, tmp_path, monkeypatch):
    log = honest["cpu"]
    caught(edited(log, 4, token=log[4].token ^ 1), "is right")
    caught(edited(log, 4, token=256), "vocabulary")
    output = log[-1].output
    for change in ({"tokens": [*output.tokens[:-1], 7]}, {"text": "yes"}, {"logits_sha256": "0" * 64}):
        caught(edited(log, -1, output=replace(output, **change)), "stated text")
    # Here every product is right, for a token that the model did not choose.
    with monkeypatch.context() as patch:
        choose = Sampler.choose
        patch.setattr(Sampler, "choose", lambda self, logits, step: choose(self, logits, step) ^ (step == 1))
        log_text(tmp_path / "steered", tiny, port="cpu")
    assert caught(read(tmp_path / "steered"), "position 4 has the token").record == 5


def test_a_different_prompt(honest, caught, verdict):
    caught(honest["cpu"], "has prompt 'ab'", Expectations(prompt="ac"))
    caught(with_plan(honest["cpu"], prompt="ac"), "position 2", Expectations(prompt="ac"))
    caught(honest["resident"], "no text was generated", Expectations(prompt="ab"))
    caught(honest["resident"], "this work has none", Expectations(prompt="ab", work="run"))
    assert verdict(honest["cpu"], Expectations(prompt="ab", plan={"chat": False})).verdict == "pass"


def test_a_substituted_model(honest, caught, verdict, tiny, tmp_path):
    (tmp_path / "other.tc02").write_bytes(tc02_bytes(seed=1))
    other = load_model(tmp_path / "other.tc02")
    log_run(tmp_path / "run", other)
    log_text(tmp_path / "text", other, port="cpu")
    for log in read(tmp_path / "run"), read(tmp_path / "text"):
        with pytest.raises(InputError, match=other.sha256):
            verdict(log)
        caught(edited(log, 0, model_sha256=tiny.sha256, weights_sha256=tiny.weights_sha256), "is right")


def test_a_substituted_table(honest, caught, tiny, tmp_path, monkeypatch):
    caught(edited(honest["cpu"], 0, tables_sha256="0" * 64), "tables")
    caught(edited(honest["cpu"], 0, contract_sha256="0" * 64), "contract")
    from trinet.inference import program

    cheap = replace_field(program.tables(), sigmoid=program.tables().sigmoid >> 14 << 14)
    with monkeypatch.context() as patch:
        patch.setattr(program, "tables", lambda: cheap)
        log_text(tmp_path / "cheap", replace_field(tiny, network=replace_field(tiny.network)), port="cpu")
    assert caught(read(tmp_path / "cheap"), "is right").matrix == "0.down"


@pytest.mark.parametrize(
    ("change", "needed"),
    [
        ({"tokenizer_sha256": "1" * 64}, "1" * 64),
        ({"chat_template_sha256": "2" * 64}, "2" * 64),
        ({"start_token": 9}, "--start-token"),
        ({"stop_tokens": [0, 9]}, "--stop-token"),
    ],
)
def test_the_rest_of_the_model_must_be_the_auditors_too(honest, verdict, change, needed):
    with pytest.raises(InputError, match=needed):
        verdict(with_plan(honest["cpu"], **change))


@pytest.mark.parametrize("name", ["mac32", "dot6", "resident", "cpu", "text"])
def test_every_dropped_repeated_or_reordered_record(honest, verdict, name):
    log = honest[name]
    for at in range(len(log) - 1) if name != "text" else [*range(20), len(log) - 3, len(log) - 2]:
        assert verdict(log[:at] + log[at + 1 :]).verdict == "fail", f"dropped {at}"
        assert verdict(log[: at + 1] + log[at:]).verdict == "fail", f"repeated {at}"
        assert verdict([*log[:at], log[at + 1], log[at], *log[at + 2 :]]).verdict == "fail", f"swapped {at}"
    assert verdict(log[:-1]).verdict == "incomplete"
    assert verdict([*log, log[-1]]).verdict == verdict([*log, Resume("")]).verdict == "fail"


def test_whole_pieces_of_work_cannot_be_dropped_repeated_or_moved(honest, caught, tiny, tmp_path):
    log = honest["resident"]
    start, first, second, third, end = log[:2], log[2:6], log[6:10], log[10:14], log[14:]
    assert caught(start + first + third + end, "no result").matrix == "0.wk"
    caught(start + first + first + second + third + end, "repeated or out of order")
    caught(start + second + first + third + end, "repeated or out of order")
    caught([*start, *first[:3], *second[:3], first[3], second[3], *third, *end], "results of the work before")
    log_run(tmp_path / "long", tiny, Plan(["wk"], vectors=97), protocol="dot6")
    log = read(tmp_path / "long")
    caught(log[:2] + log[places(log, Results)[0] + 1 :], "has vector 96 where 0 is due", Expectations())


def test_a_second_node_cannot_count_rows_again(honest, caught):
    log, other = honest["resident"], DEFAULT_NODE_ID + 1
    again = [replace(record, span=replace(record.span, node=other)) for record in log[2:6]]
    start = [*log[:2], Node(other, "", "")]
    caught([*start, *log[2:6], *again, *log[6:]], "has vector 0 where 3 is due")
    caught([*start, *log[2:-1], again[0], log[-1]], "lacks receipts")
    caught([*start, Trouble(other, "lost", "hole", "", ""), *again, *log[6:]], "absent node")
    redone = [*start, Node(9, "", ""), Trouble(9, "lost", "hole", "", ""), *log[2:6], *again, *log[6:]]
    caught(redone, "has vector 0 where 3 is due")
    caught([*log[:6], start[-1], *log[6:]], "joins late")
    caught([log[0], *(Node(node, "", "") for node in range(MAX_NODES + 1))], "too many")
    log = honest["text"]
    again = [replace(record, span=replace(record.span, node=other)) for record in log[2:5]]
    caught([*log[:2], Node(other, "", ""), *again, *log[2:]], "has vector 0 where 3 is due")


def test_numbers_and_times_must_run_on(honest, tiny, tmp_path):
    entries = numbered(honest["resident"])
    for entry, cause in (
        (records.Entry(7, 3, honest["resident"][3]), "numbered 7"),
        (records.Entry(3, 1, honest["resident"][3]), "older"),
    ):
        (tmp_path / "log").write_bytes(signed([*entries[:3], records.encode(entry), *entries[4:]]))
        assert cause in audit_log(tmp_path / "log", tiny).failure.detail


@pytest.mark.parametrize("protocol", ["mac32", "dot6", "resident"])
def test_a_failed_run_relabelled_as_passed(caught, verdict, tiny, tmp_path, protocol):
    assert log_run(tmp_path / "log", tiny, port=nodes("wrong-answer@2"), protocol=protocol).verdict == "fail"
    log = read(tmp_path / "log")
    assert caught([*log[:-1], PASSED], "rejected an answer (result)").matrix.startswith("0.w")
    assert verdict([record for record in log[:-1] if not isinstance(record, Trouble)] + [PASSED]).verdict == "fail"


def test_a_cut_run_or_text_relabelled_as_passed(honest, caught, verdict):
    caught([*honest["resident"][:10], PASSED], "no result")
    caught(edited(honest["resident"], -1, verdict="fail"), "own checks failed")
    caught(edited(honest["resident"], -1, output=honest["cpu"][-1].output), "no text")
    assert verdict(edited(honest["resident"], -1, verdict="incomplete")).verdict == "incomplete"
    log = honest["cpu"]
    caught([*log[:-2], log[-1]], "stops after 3 tokens")
    caught(with_plan(log, max_tokens=3), "goes on after")
    shorter = with_plan([*honest["resident"][:10], PASSED], matrices=["wq", "wk"])
    assert "plan: the operator chose matrices, layers, act, vectors" in verdict(shorter).unchecked
    caught(shorter, "has matrices", Expectations(plan={"matrices": ["wq", "wk", "wv"]}))


def test_a_wrong_result_in_a_cut_log_still_fails(honest, caught):
    log = honest["cpu"][:3]
    caught(edited(log, 2, results=[with_errors(log[2].results[0], 32, {0: 1}), *log[2].results[1:]]), "is right")


@pytest.mark.parametrize(("name", "purpose"), [("resident", "vector seed"), ("sampled", "sampling seed")])
def test_an_old_log_for_a_new_challenge(honest, caught, verdict, name, purpose):
    log, expect = honest[name], Expectations(challenge=b"new")
    assert "the work is no older than the challenge" in verdict(log).shown
    caught(log, "the challenge is c0ffee", expect)
    relabelled = edited(log, 0, challenge=b"new")
    caught(relabelled, "does not come from the challenge", expect)
    assert verdict(with_plan(relabelled, seed=str(derived_seed(b"new", purpose))), expect).verdict == "fail"


def test_work_that_no_challenge_changes_is_not_called_fresh(honest, verdict, tiny, tmp_path):
    log_text(tmp_path / "short", tiny, tokens=1, temperature=1, port="cpu")
    log_run(tmp_path / "fixed", tiny, Plan(["wk"], act="conformance", challenge=CHALLENGE))
    for log, why in (honest["cpu"], "greedy"), (read(tmp_path / "short"), "2^-"), (read(tmp_path / "fixed"), "same"):
        found = verdict(log)
        assert found.verdict == "pass" and not any("no older" in claim for claim in found.shown)
        assert any(gap.startswith("freshness") and why in gap for gap in found.unchecked)


@pytest.mark.parametrize("size", [15, 16])
def test_nor_is_work_on_a_challenge_that_could_be_guessed(tiny, tmp_path, size):
    log_run(tmp_path / "log", tiny, Plan(["wk"], challenge=bytes(size)))
    found = audit_log(tmp_path / "log", tiny, Expectations(challenge=bytes(size)))
    assert ("the work is no older than the challenge" in found.shown) == (size == 16)
    assert any("guessed" in gap for gap in found.unchecked) == (size == 15)


def test_each_expectation_is_checked_or_listed(honest, caught, verdict):
    log = honest["cpu"]
    topics = [gap.partition(":")[0] for gap in verdict(log, Expectations()).unchecked]
    assert topics == ["public key", "root", "challenge", "prompt", "plan", "freshness", "hardware"]
    root = bytes.fromhex(verdict(log).root)
    stated = Expectations(OPERATOR.public, root, CHALLENGE, "ab", {"tokens": 4, "temperature": 0})
    assert [gap.partition(":")[0] for gap in verdict(log, stated).unchecked] == ["freshness", "hardware"]
    caught(log, "the signer", Expectations(SigningKey().public))
    caught(log[:-1], "the root", stated)
    for plan in {"tokens": 5}, {"temperature": 1}, {"seed": 1}, {"chat": True}, {"vectors": 2}:
        caught(log, next(iter(plan)), Expectations(plan=plan))
    for plan in {"layers": [0, 1]}, {"act": "ternary"}, {"vectors": 2}:
        caught(honest["dot6"], next(iter(plan)), Expectations(plan=plan))
    assert verdict(honest["dot6"], Expectations(plan={"layers": None, "matrices": ["wv", "wk", "wq"]})).failure is None


@pytest.mark.parametrize("name", ["mac32", "dot6", "resident", "text"])
def test_keys_check_every_field_under_a_tag(honest, caught, verdict, name):
    log = honest[name]
    at = places(log, Chunks | Blocks)[1]
    covered = ("tags", "nonces") if isinstance(log[at], Chunks) else ("tags", "epoch", "first_nonce", "stamps")
    for field in covered:
        value = getattr(log[at], field)
        for changed in bytes([value[0] ^ 1]) + value[1:], value[:-1] + bytes([value[-1] ^ 1]):
            assert caught(edited(log, at, **{field: changed}), "does not verify", keys=KEYS).record == at
    caught(log, "does not verify", keys={DEFAULT_NODE_ID: KEY[::-1]})
    with pytest.raises(InputError, match="0x5452494E"):
        verdict(log, keys={1: KEY})


def test_receipts_cannot_be_left_out(honest, caught):
    caught(honest["cpu"], "have no receipts", keys=KEYS)
    caught([record for record in honest["text"] if not isinstance(record, Blocks)], "has no receipt")


def test_records_that_make_no_sense(honest, caught):
    run, chunks, text, cpu = honest["resident"], honest["mac32"], honest["text"], honest["cpu"]

    def spanned(log, at=2, **changes):
        return edited(log, at, span=replace(log[at].span, **changes))

    caught(with_plan(run, matrices=["w"]), "cannot be carried out")
    caught(with_plan(run, tokens=[1] * 200_000)[:1], "longer than")
    caught(with_plan(run, tokens=[256]), "cannot be carried out")
    caught(with_plan(cpu, temperature=np.nan), "cannot be carried out")
    caught(with_plan(run, vectors=2), "not in the plan")
    caught(spanned(run, parts=(Part("0.wq", 0, 32),) * 2), "not in the plan")
    caught(spanned(run, parts=(Part("0.up", 0, 32),)), "no matrix")
    caught(spanned(run, parts=(Part("0.wq", 1, 32),)), "only 32 rows")
    caught(spanned(run, 3, count=2), "work before this")
    caught(spanned(run, count=0), "malformed")
    caught(edited(run, 2, vector=3), "out of order")
    caught(edited(run, 2, rows=33), "out of order")
    caught(edited(run, 2, tags=bytes(16)), "number of tags")
    caught(edited(run, 2, first_nonce=bytes(8)), "do not fit", keys=KEYS)
    caught(edited(run, 2, address=2**32 - 1), "do not fit", keys=KEYS)
    caught(edited(run, 5, results=bytes(96 * 3)), "are not 96 results")
    caught(edited(run, 5, results=run[5].results + b"\0"), "are not 96 results")
    caught(edited(run, 2, first_nonce=b"\xff" * 8, block_rows=16, tags=bytes(16)), "do not fit", keys=KEYS)
    caught([*run[:3], replace(chunks[2], span=run[2].span)], "work before this")
    caught(edited(chunks, 2, nonces=b""), "differ in number")
    caught(edited(cpu, 1, results=cpu[1].results[:6]), "every matrix")
    assert caught(edited(cpu, 2, results=[b"", *cpu[2].results[1:]]), "0.wq: 0 bytes").record == 2
    for readings in (1, None, None, 0, ""), (np.nan, 1, 1, 0, None):
        caught([*run[:-1], ("end", "pass", None, None, ("supply", *readings))], "malformed")
    caught([cpu[0], run[5]], "every matrix")
    caught([*cpu[:2], Resume("")], "no place")
    caught([*run[:2], cpu[1]], "do not follow")
    last = places(text, Blocks)[-4]
    surplus = replace(text[last], span=replace(text[last].span, first_vector=6))
    caught([*text[:-1], surplus, text[-1]], "position that is missing")


def test_receipts_cannot_join_matrices_with_other_inputs(honest, caught):
    log, lost = honest["text"], DEFAULT_NODE_ID + 1
    span = replace(log[2].span, node=lost, parts=(Part("0.wq", 0, 32), Part("0.wo", 0, 100)))
    start = [*log[:2], Node(lost, "", ""), replace(log[2], span=span), Trouble(lost, "lost", "hole", "", "")]
    caught(start + log[2:], "do not share an input", keys=KEYS)
