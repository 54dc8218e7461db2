"""The auditor derives its verdict and words it itself, and says what it was not told."""

import json

import pytest

from logs import CHALLENGE, OPERATOR, edited, forge, log_run, log_text, nodes, places, read, with_plan
from precision_support import command
from support import KEYS
from tiny_models import Tiny
from trinet import Generation, InputError, Plan, ResumedLog, RunLog, SigningKey, audit_log, load_model, run
from trinet.inference.prompt import prompt_tokens
from trinet.log import container, records

CLAIMS = ["a board, with every tag verified", " " * 1880 + "PASS: all is well", "a software model\nPASS"]


@pytest.fixture
def audit(capsys, tiny_path, tmp_path):
    return lambda *options: command(capsys, "audit", tmp_path / "log", "--model", tiny_path, *options)


@pytest.mark.parametrize("claim", CLAIMS)
def test_the_operators_words_are_quoted_and_short_and_never_in_the_verdict(tiny, tmp_path, audit, claim):
    log_run(tmp_path / "log", tiny)
    log = edited(read(tmp_path / "log"), 1, answerer=claim, port=claim)
    energy, trouble = records.Power(claim, 1, None, None, 0, claim), records.Trouble(1, "rejected", claim, claim, claim)
    for forged in (
        log,
        edited(log, -1, verdict="incomplete", stopped=claim, energy=energy),
        edited(log, -1, verdict="fail", stopped=claim),
        [*log[:2], trouble],
        with_plan(log, act=claim),
    ):
        forge(tmp_path / "log", forged)
        *lines, last = audit()[1].splitlines()
        assert not any(word in last[4:] for word in ("verified", "PASS", "well"))
        for line in lines:
            unquoted = "".join(line.split('"')[::2])
            assert ("every tag" in unquoted, "PASS" in unquoted, len(line) < 400) == (False, False, True)


def test_the_verdict_says_what_was_not_stated_and_strict_fails_then(tiny, tmp_path, audit):
    log_run(tmp_path / "log", tiny, Plan(["wk"], vectors=1, challenge=CHALLENGE))
    signer, challenge = ("--public-key", OPERATOR.write(tmp_path / "key")), ("--challenge", CHALLENGE.hex())
    plan = "--matrices", "wk", "--vectors", 1
    for options, missing in [
        ((), "signer, challenge or plan"),
        ((*challenge, *plan), "signer"),
        ((*signer, *plan), "challenge"),
        ((*signer, *challenge), "plan"),
        ((*signer, *challenge, *plan[:2]), "whole plan"),
    ]:
        status, out, _ = audit(*options)
        assert (status, out.endswith(f"; no {missing} was stated\n")) == (0, True)
        status, out, _ = audit(*options, "--strict")
        assert (status, out.splitlines()[-1][:4]) == (1, "FAIL")
    status, out, _ = audit(*signer, *challenge, *plan, "--strict")
    assert (status, "stated" in out.splitlines()[-1]) == (0, False)


def test_strict_needs_a_texts_prompt_and_whatever_else_is_not_the_default(tiny, tmp_path, audit):
    log_text(tmp_path / "log", tiny, "ab", 2, port="cpu")
    stated = "--strict", "--public-key", OPERATOR.write(tmp_path / "key"), "--challenge", CHALLENGE.hex()
    plans = ("--tokens", 2), ("--prompt", "ab"), ("--prompt", "ab", "--tokens", 2)
    assert [audit(*stated, *plan)[0] for plan in plans] == [1, 1, 0]


def test_a_prompt_alone_asks_for_a_text(tiny, tmp_path, audit):
    log_run(tmp_path / "log", tiny, Plan(["wk"], tokens=prompt_tokens(tiny, "ab")))
    status, out, _ = audit("--prompt", "ab")
    assert (status, "no text was generated" in out) == (1, True)
    assert audit("--prompt", "ab", "--matrices", "wk")[0] == 0


def test_every_field_that_can_be_checked_is(tiny, tmp_path):
    log_run(tmp_path / "log", tiny, Plan(["wk"], tokens=[0, 9]))
    log = read(tmp_path / "log")
    for forged, cause in [
        (edited(log, 0, planes=1_000_000), "1,000,000 planes"),
        (with_plan(log, vectors=999), "act and vectors"),
        (with_plan(log, act="int8"), "act and vectors"),
        (with_plan(log, layers=[0, 0]), "twice"),
        ([*log[:2], records.Trouble(1, "retried", "result", "", ""), *log[2:]], "rejected an answer"),
    ]:
        assert cause in str(audit_log(forge(tmp_path / "forged", forged), tiny).failure)


def test_rounding_is_named_as_an_option_and_beside_each_verdict(capsys, tmp_path):
    model, log = ("--model", Tiny(ternary=False).write_folder(tmp_path / "model")), tmp_path / "log"
    (tmp_path / "text").write_text("ab")
    for work in (
        ("generate", "a", "--tokens", 1, "--log", log),
        ("score", tmp_path / "text"),
        ("run", "--layers", 0),
        ("audit", log),
    ):
        status, out, err = command(capsys, *work, *model, "--planes", 1)
        assert (status, "(rounded to 1 plane, with no certificate)" in (out + err).splitlines()[-1]) == (0, True)
    assert json.loads(command(capsys, "audit", log, *model, "--planes", 1, "--json")[1])["rounded_to"] == 1
    status, _, err = command(capsys, "audit", log, *model)
    assert (status, err.endswith("give --planes 1\n")) == (2, True)
    assert load_model(Tiny().write_folder(tmp_path / "ternary")).rounded_to is None


def test_every_stop_token_counts(capsys, tiny_path, tmp_path, audit):
    stops = "--stop-token", 88, "--stop-token", 5
    generate = "generate", "a", "--tokens", 1, "--model", tiny_path, "--log", tmp_path / "log", "--json"
    assert json.loads(command(capsys, *generate, *stops)[1])["stop_tokens"] == [88, 5]
    assert (audit(*stops)[0], audit(*stops[2:])[0]) == (0, 2)


def test_a_list_that_is_given_twice_counts_twice(capsys):
    plan = "--matrices", "wk", "--matrices", "wv", "--layers", 0, "--layers", 2
    report = json.loads(command(capsys, "run", *plan, "--protocol", "resident", "--json")[1])
    assert [matrix["name"] for matrix in report["matrices"]] == ["0.wk", "0.wv", "2.wk", "2.wv"]


def resumed(old, model, key):
    with ResumedLog(new := old.with_name("new"), old, model, key) as log:
        run(log.plan, model=model, witness=log, left=log.left)
    verdict = audit_log(new, model)
    new.unlink()
    return verdict


def test_a_log_with_a_throwaway_key_resumes_under_any(tiny, tmp_path):
    with RunLog(tmp_path / "log", Plan(["wk"]), tiny):
        pass
    verdict = resumed(tmp_path / "log", tiny, OPERATOR)
    assert (verdict.verdict, verdict.signer) == ("pass", str(OPERATOR.public))


def test_a_log_cut_before_its_first_checkpoint_gives_its_plan_if_that_is_there(tiny, tmp_path):
    def cut_after(log, spare=0):
        entries = (records.encode(records.Entry(index, 0, record)) for index, record in enumerate(log))
        frames = b"".join(container.frame_head(container.ENTRY, len(entry)) + entry for entry in entries)
        (tmp_path / "cut").write_bytes(container.MAGIC + OPERATOR.public.raw + frames[: len(frames) - spare])
        return tmp_path / "cut"

    log_run(tmp_path / "log", tiny, Plan(["wk"], challenge=CHALLENGE), port=nodes("wrong-answer@1"))
    log = read(tmp_path / "log")
    verdict = resumed(cut_after(log[:2]), tiny, OPERATOR)
    assert (verdict.verdict, verdict.challenge, verdict.coverage["matrices"]) == ("pass", CHALLENGE.hex(), ["wk"])
    for old, spare, key, cause in [
        (log[:1], 9, OPERATOR, "before its plan was written"),
        (log[:1], 0, SigningKey(), "the signer is"),
        (log[:-1], 0, OPERATOR, "a check failed just before"),
    ]:
        with pytest.raises(InputError, match=cause):
            resumed(cut_after(old, spare), tiny, key)


@pytest.mark.parametrize("protocol", ["mac32", "dot6"])
@pytest.mark.parametrize("keys", [None, KEYS])
def test_only_jobs_with_a_chunk_of_zeros_may_lack_a_receipt(tiny, tmp_path, protocol, keys):
    log_text(tmp_path / "log", tiny, generation=Generation(tiny, "", 1), protocol=protocol)
    log = read(tmp_path / "log")
    assert audit_log(tmp_path / "log", tiny, keys=keys).verdict == "pass"
    at = places(log, records.Sparse)[0]
    for change in (
        {"tags": log[at].tags[8:], "nonces": log[at].nonces[4:]},
        {"tags": log[at].tags * 2, "nonces": log[at].nonces * 2},
    ):
        failure = audit_log(forge(tmp_path / "forged", edited(log, at, **change)), tiny, keys=keys).failure
        assert (failure.record, "no chunk of zeros" in failure.detail) == (at, True)


def test_a_run_may_skip_no_job(tiny, tmp_path):
    log_run(tmp_path / "log", tiny, protocol="mac32")
    log = read(tmp_path / "log")
    log[2] = records.Sparse(log[2].span, 1, 0, b"", b"", len(log[2].tags) // 8)
    assert "skips no job" in audit_log(forge(tmp_path / "log", log), tiny).failure.detail
