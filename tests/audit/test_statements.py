"""Statements, honest and forged. A forger has the signing key."""

import io
import json
import sys
from dataclasses import replace as replace_field
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from logs import CHALLENGE, OPERATOR
from serving import said
from tiny_models import Tiny
from trinet import (
    CpuEngine,
    Expectations,
    Generation,
    InputError,
    Scoring,
    SigningKey,
    Statement,
    audit_log,
    audit_statement,
    load_model,
)
from trinet.cli.main import main
from trinet.core.tally import Failure
from trinet.inference.decoder import Decoder
from trinet.model.network import Router
from trinet.server.replies import Reply

SAMPLE = Path(__file__).parent / "samples/text.statement.json"
HASH = "0" * 64


def finished(model, prompt="def", tokens=12, **options):
    text = Generation(model, prompt, tokens, **{"temperature": 0.9, "challenge": CHALLENGE} | options)
    list(text.stream(CpuEngine()))
    return text


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return Tiny(ternary=False, tied=False).write_folder(tmp_path_factory.mktemp("float") / "model")


@pytest.fixture(scope="module")
def model(model_path):
    return load_model(model_path)


@pytest.fixture(scope="module")
def honest(model):
    return Statement.of(finished(model), OPERATOR)


@pytest.fixture(scope="module")
def judge(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("statement") / "saved.json"

    def verdict(saved, of=model, strict=False, **expected):
        data = saved.signed(OPERATOR).as_json() if isinstance(saved, Statement) else saved
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        found = audit_statement(path, of, Expectations(**expected), strict=strict)
        assert (found.verdict == "pass") == (found.failure is None) == bool(found.shown)
        return str(found.failure or "pass")

    return verdict


def claiming(statement, **changes):
    return replace(statement, claim=replace(statement.claim, **changes))


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0}, {"top_k": 3, "top_p": 0.8, "seed": 2**200}, {"tokens": 1}], ids=str
)
def test_an_honest_text_passes_however_it_ends(model, judge, options):
    text = finished(model, **options)
    assert judge(Statement.of(text, OPERATOR), public_key=OPERATOR.public, prompt="def") == "pass"
    stopping = model.with_stop_tokens(text.tokens[-1:])
    assert judge(Statement.of(ended := finished(stopping, **options), OPERATOR), stopping) == "pass"
    assert judge(Statement.of(cut := finished(model, **options, stop=text.text[:2]), OPERATOR)) == "pass"
    assert (ended.ended_by, cut.ended_by) == ("stop token", "stop string")


@pytest.mark.parametrize("outside", ["escalate", "abstain"])
@pytest.mark.parametrize("context", [1, 5, 99])
def test_the_routers_decisions_are_repeated(model, judge, outside, context):
    low = replace_field(model.network, frequencies=model.network.frequencies // 2)
    routed = replace_field(model, router=Router(low, 0, context, outside))
    assert judge(Statement.of(finished(routed), OPERATOR), routed) == "pass"
    cheap = Statement.of(finished(replace_field(model, network=low)), OPERATOR)
    assert (judge(replace(cheap, weights_sha256=routed.weights_sha256), routed) == "pass") == (context == 99)


@pytest.mark.parametrize("ending", ["length", "stop token", "stop string"])
def test_an_audit_says_where_the_text_left_the_envelope(model, tmp_path, ending):
    low = replace_field(model.network, frequencies=model.network.frequencies // 2)
    inside = finished(replace_field(model, network=low))
    stop = [next(filter(str.isalnum, inside.text))] * (ending == "stop string")
    model = model.with_stop_tokens(inside.tokens[3:4] * (ending == "stop token"))
    last = len((unrouted := finished(replace_field(model, network=low), stop=stop)).sequence)
    assert unrouted.ended_by == ending
    for context in 1, last - 1, last, last + 1:
        text = finished(routed := replace_field(model, router=Router(low, 0, context, "escalate")), stop=stop)
        (tmp_path / "saved").write_text(json.dumps(Statement.of(text, OPERATOR).as_json()))
        found = audit_statement(tmp_path / "saved", routed).coverage["left_envelope_at"]
        assert found == text.left_envelope_at == (context if context < last else None)


@pytest.mark.parametrize("index", [0, 5, 11])
@pytest.mark.parametrize("token", [7, 2**31])
def test_the_first_token_that_differs_is_named(honest, judge, index, token):
    tokens = [*honest.claim.tokens[:index], token, *honest.claim.tokens[index + 1 :]]
    assert judge(claiming(honest, tokens=tokens)).startswith(f"new token {index} is {token}")


def test_another_model_or_fewer_planes_under_our_hashes(honest, judge, model, model_path):
    other = replace_field(model.network, frequencies=model.network.frequencies + 2**30)
    for cheap in replace_field(model, network=other), load_model(model_path, planes=4):
        for options in {}, {"temperature": 0, "tokens": 1}:
            forged = Statement.of(finished(cheap, **options), OPERATOR)
            with pytest.raises(InputError, match="this statement"):
                judge(forged)
            assert judge(replace(forged, weights_sha256=honest.weights_sha256, planes=5)).startswith(
                ("new token", "its logits")
            )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"temperature": 0.0}, "new token"),
        ({"top_k": 2}, "new token"),
        ({"top_k": 300}, "not made for its challenge and request"),
        ({"top_p": 0.3}, "new token"),
        ({"seed": "1"}, "new token"),
        ({"prompt": "mean"}, "new token"),
        ({"max_tokens": 13}, "cut short after 12"),
        ({"date": date(2025, 1, 1)}, "not in the form that the model takes"),
        ({"max_tokens": 20}, "cut short after 12 tokens: the model goes on with"),
        ({"max_tokens": 11}, "allows 11"),
        ({"max_tokens": 999}, "cannot be carried out"),
        ({"text": "yes"}, "not what its tokens spell"),
        ({"ended_by": "stop token"}, "ended by its length"),
        ({"stop": ("",)}, "cannot be carried out"),
        ({"tokens": [], "text": "", "ended_by": "stop token"}, "cut short after 0"),
        ({"tokens": [], "text": "", "ended_by": "abstention"}, "cut short after 0"),
    ],
    ids=str,
)
def test_another_sampler_prompt_or_ending(honest, judge, changes, cause):
    assert cause in judge(claiming(honest, **changes))


def test_a_text_that_goes_on_or_is_cut_short_with_its_hashes(honest, judge, model):
    assert "goes on after" in judge(claiming(honest, stop=(honest.claim.text[:1],)))
    short = Statement.of(finished(model, tokens=6), OPERATOR)
    assert "cut short after 6" in judge(claiming(short, max_tokens=12))
    assert "has tokens 6, not 12" in judge(short, plan={"tokens": 12})


@pytest.mark.parametrize("temperature", [0, 0.9])
def test_another_challenge(model, judge, temperature):
    old = Statement.of(finished(model, temperature=temperature, challenge=b"old"), OPERATOR)
    assert "not the expected one" in judge(old, challenge=CHALLENGE)
    assert "not made for its challenge" in judge(replace(old, challenge=CHALLENGE.hex()))
    chosen = Statement.of(finished(model, temperature=temperature, seed=4), OPERATOR)
    assert ("may have chosen it" in judge(chosen, challenge=CHALLENGE)) == bool(temperature)
    assert judge(chosen, challenge=CHALLENGE, plan={"seed": 4}) == "pass"


def test_hashes_signers_and_strictness(honest, judge):
    for name in "logits_sha256", "challenged_sha256", "contract_sha256", "tables_sha256":
        assert judge(replace(honest, **{name: HASH})) != "pass"
    assert "its signature" in judge(replace(honest, model="other").as_json())
    assert "the signer is" in judge(honest, public_key=SigningKey().public)
    assert "the root is missing" in judge(honest, root=bytes(32))
    assert "strict" in judge(honest, strict=True)
    stated = {"public_key": OPERATOR.public, "challenge": CHALLENGE, "prompt": "def"}
    assert judge(honest, strict=True, **stated, plan={"tokens": 12, "temperature": 0.9}) == "pass"


def test_a_score(model, judge):
    scoring = Scoring(model, "def mean(values): return", 4)
    with pytest.raises(ValueError, match="not been finished"):
        Statement.of(scoring, OPERATOR)
    scoring.run(CpuEngine())
    assert judge(honest := Statement.of(scoring, OPERATOR)) == "pass"
    for changes in {"context": 5}, {"text": "def mean(values): sum"}:
        assert "its logits" in judge(claiming(honest, **changes))
    assert "cannot be carried out" in judge(claiming(honest, text="\ud800").signed(OPERATOR).as_json())
    assert "of `score`" in judge(honest, work="generate")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"content": "', '"content": "No. ', "reply's text"),
        ('"refusal": null', '"refusal": "No."', "more than text"),
        ('"message"', '"text": "No.", "message"', "reply's text"),
        ('"finish_reason": "length"', '"finish_reason": "stop"', "finish_reason"),
        ('"completion_tokens": 12', '"completion_tokens": 13', "usage"),
        ('"index": 0', '"index": 1', "more than one choice"),
        ('"assistant"', '"system"', "more than text"),
        ('"refusal": null', '"Content": ""', "more than text"),
        ('"logprobs": null', '"logprobs": {"content": []}', "more than text"),
        ('"created"', '"Choices": [{}], "created"', "more than text"),
        ('{"id"', '{"choices": [{"message": {"content": ""}}]} {"id"', "comes in parts"),
        ('"choices": [', '"choices": [{}, ', "more than one choice"),
    ],
)
def test_a_true_statement_does_not_cover_for_another_reply(model, judge, old, new, cause):
    saved = json.dumps(Reply(finished(model), OPERATOR).whole())
    assert judge(saved.encode()) == "pass"
    assert cause in judge(saved.replace(old, new, 1).encode())


def test_every_chunk_of_a_stream_is_held_to_the_statement(honest, judge, model):
    def stream(*extra, statement=honest):
        deltas = {"role": "assistant"}, {"content": honest.claim.text[:2]}, {"content": honest.claim.text[2:]}
        last = {"choices": [{"delta": {}, "finish_reason": "length"}], "statement": statement.as_json()}
        return judge([*({"choices": [{"delta": delta}]} for delta in deltas), *extra, last])

    assert stream() == "pass"
    assert "comes in parts" in stream({"choices": [{"message": {"content": ""}}]})
    assert "more than one choice" in stream({"choices": [{"delta": {}}] * 2})
    assert "reply's text" in stream({"choices": [{"text": ""}]})
    assert "reply's text" in stream({"choices": [{"delta": {"content": ["No."]}}]})
    assert "usage" in stream({"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}})
    (scoring := Scoring(model, "import os")).run(CpuEngine())
    assert "the statement of a score" in stream(statement=Statement.of(scoring, OPERATOR))
    for saved in [honest.as_json(), {"choices": [{"text": "No."}]}], [["format"]], [7]:
        with pytest.raises(InputError, match="no statement"):
            judge(saved)


def test_no_event_that_a_client_would_skip_counts(model, judge):
    reply = Reply(text := finished(model), OPERATOR)
    chunks = reply.chunk(text.text[:2], is_first=True), reply.chunk(text.text[2:]), reply.chunk("", is_last=True)
    first, second, last = (f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    done = "data: [DONE]\n\n"
    for events in (first, second, last), (": ping\n\n", first, second, last, done):
        assert judge("".join(events).replace("\n", "\r\n").encode()) == "pass"
    assert "how and where" in judge((first + last + second).encode())
    for events, cause in (
        ((first, done, second, last), "after .DONE."),
        ((first, " ", second, last), "unindented"),
        ((first, "event: other\n", second, last), "event: other"),
        (("HTTP/1.1 200 OK\n\n", first, second, last), "only the body"),
        ((first, 'data: {"error": {"code": "check_failed"}}'), "server's error.*check_failed"),
    ):
        with pytest.raises(InputError, match=cause):
            judge("".join(events).encode())


def test_a_verdict_gives_only_what_was_signed_and_says_what_it_left_out(honest, model, tmp_path):
    def verdict(statement, **expected):
        (tmp_path / "saved").write_text(json.dumps(statement.as_json()))
        found = audit_statement(tmp_path / "saved", model, Expectations(**expected))
        return found, {line.partition(":")[0] for line in found.unchecked} & {"model file", "log"}

    found, left_out = verdict(honest)
    assert (found.signer, found.root, found.coverage["text"], left_out) == (
        honest.signer,
        None,
        honest.claim.text,
        set(),
    )
    other = replace(honest, log_root=HASH, model_sha256=HASH)
    found, left_out = verdict(other.signed(OPERATOR), root=bytes(32))
    assert (found.verdict, found.root, left_out) == ("pass", HASH, {"model file", "log"})
    found, _ = verdict(other)
    assert (found.verdict, found.signer, found.root) == ("fail", None, None)


def test_a_text_that_ended_gets_no_statement_if_its_task_failed(model):
    (text := finished(model)).task.reject(None, "result", lambda: Failure("result", "a block", "is wrong"))
    with pytest.raises(ValueError, match="failed a check"):
        Statement.of(text, OPERATOR)


def test_a_file_as_people_save_it(honest, judge):
    pretty = json.dumps(honest.as_json(), indent=2, sort_keys=True, ensure_ascii=False)
    assert judge(("\n" + pretty.replace("1.0,", "1,")).replace("\n", "\r\n").encode("utf-8-sig")) == "pass"
    for bad, cause in (
        (pretty.replace('"model":', '"model": "a", "model":').encode(), "given twice"),
        (pretty[:-9].encode(), "nor JSON"),
        (pretty.encode("utf-16"), "UTF-8"),
        (pretty.replace("statement 1", "statement 2").encode(), "version 1"),
        (pretty.replace(honest.signer, "\\ud800").encode(), "version 1"),
        (b'{"choices": []}', "holds 0 statements"),
        (b"[" * 99_999, "nor JSON"),
    ):
        with pytest.raises(InputError, match=cause):
            judge(bad)


@given(st.data())
def test_no_change_to_a_saved_statement_passes_unless_its_data_is_the_same(honest, judge, data):
    text = json.dumps(honest.as_json())
    at = data.draw(st.integers(0, len(text) - 1))
    changed = text[:at] + data.draw(st.text('0189af"{}[],:.-e\\ ', max_size=2)) + text[at + 1 :]
    try:
        assert judge(changed.encode()) != "pass" or json.loads(changed) == json.loads(text)
    except InputError as error:
        assert "saved.json" in str(error)


def test_the_sample_of_version_1_passes():
    assert audit_statement(SAMPLE).verdict == "pass"


def test_the_commands(bundled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("import os")
    generate = ["generate", "def ", "--port", "cpu", "--tokens", "32", "--statement", "s.json"]
    assert main([*generate, "--log", "log"]) == main(["score", "text", "--statement", "score.json"]) == 0
    statement = json.loads(saved := Path("s.json").read_bytes())
    assert len(saved) - len(json.dumps(statement["claim"]["text"])) <= 2000 + 16 * 32
    root = audit_log("log", bundled).root
    assert (
        main(["audit", "s.json", "--root", root]) == main(["report", "s.json"]) == main(["report", "score.json"]) == 0
    )
    assert capsys.readouterr().out.count("shows the text and not what computed it") == 3
    assert "bits per byte" in Path("score.json.html").read_text("utf-8")
    assert main(generate) == main(["audit", "s.json", "--keys", "text"]) == 2
    assert Path("s.json").read_bytes() == saved
    assert main(["audit", "s.json", "--prompt", "class "]) == 1


def test_work_that_fails_gets_no_statement(tmp_path, monkeypatch):
    monkeypatch.setattr(
        CpuEngine, "multiply", lambda self, matrices, vectors: [vectors @ (-m.weights.T).astype(int) for m in matrices]
    )
    assert main(["generate", "a", "--port", "cpu", "--statement", str(tmp_path / "s")]) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("port", ["cpu", "virtual"])
def test_a_chat_keeps_its_cache_and_leaves_a_statement_of_its_last_turn(
    chat_path, chatty, tmp_path, monkeypatch, capsys, port
):
    def chat(*options):
        read.clear()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffone\r\n\r\ntwo\r\nnaïve".encode())))
        assert (
            main(
                [
                    "chat",
                    "--model",
                    str(chat_path),
                    "--port",
                    port,
                    "--tokens",
                    "3",
                    "--system",
                    "s",
                    "--json",
                    *options,
                ]
            )
            == 0
        )
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()], sum(read)

    read, real = [], Decoder.advance_together
    monkeypatch.setattr(
        Decoder, "advance_together", lambda self, given: read.append(len(given[0][1])) or real(self, given)
    )
    (turns, kept), (logged, afresh) = chat("--statement", str(tmp_path / "s")), chat("--log", str(tmp_path / "log"))
    assert [turn["logits_sha256"] for turn in turns] == [turn["logits_sha256"] for turn in logged]
    assert kept < len(turns[-1]["prompt_tokens"]) + 10 < afresh
    messages = [{"role": "system", "content": "s"}, *said("one", turns[0]["text"], "two", turns[1]["text"], "naïve")]
    assert audit_statement(tmp_path / "s", chatty, Expectations(prompt=messages)).verdict == "pass"
    assert audit_log(tmp_path / "log.3", chatty, Expectations(prompt=messages)).verdict == "pass"


def test_a_chat_refuses_utf_16(chat_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Hi\r\n".encode("utf-16-le"))))
    assert (main(["chat", "--model", str(chat_path), "--port", "cpu"]), "NUL" in capsys.readouterr().err) == (2, True)


def test_a_chat_needs_a_template(capsys):
    assert main(["chat"]) == 2
    assert "try --model" in capsys.readouterr().err


def test_other_stop_tokens_or_special_tokens_are_another_model(honest, judge):
    for changes, cause in ({"stop_tokens": [7]}, "the stop tokens"), ({"framing_sha256": HASH}, "special tokens"):
        with pytest.raises(InputError, match=f"this statement .*{cause}"):
            judge(claiming(honest, **changes))


@pytest.mark.parametrize(
    ("options", "unstated"), [({}, []), ({"seed": 4}, []), ({"seed": 4, "temperature": 0.9}, ["whole plan"])]
)
def test_a_prompt_is_a_whole_plan_unless_the_signer_chose_a_seed_that_matters(model, tmp_path, options, unstated):
    statement = Statement.of(finished(model, tokens=64, **{"temperature": 0} | options), OPERATOR)
    plan = {name: value for name, value in options.items() if name != "seed"}
    for saved, due in (statement, unstated), (replace(statement, planes=1), []):
        (tmp_path / "saved").write_text(json.dumps(saved.as_json()))
        found = audit_statement(tmp_path / "saved", model, Expectations(OPERATOR.public, prompt="def", plan=plan))
        assert found.unstated == ["challenge", *due]
