"""A log holds its whole request, and an auditor repeats it: today's, and those of release 0.1.0."""

import html
import json
import re
import shlex
from dataclasses import replace
from datetime import date

import pytest

from logs import CHALLENGE, OPERATOR, SAMPLES, edited, forge, log_text, read, with_plan
from precision_support import command
from text_models import CHATML, byte_tokenizer, text_folder
from trinet import CpuEngine, Expectations, Generation, InputError, audit_log, load_model
from trinet.log.records import Turn

FIRST = SAMPLES / "0.1.0"
MESSAGES = [{"role": "system", "content": "Be <b>brief</b>.\x1b[2J"}, {"role": "user", "content": "Hi"}]
ASKED = {"temperature": 2.0, "top_k": 20, "top_p": 0.9, "stop": ("\n\n", "never"), "date": date(2024, 2, 29)}
OPTIONS = ["--tokens", 8, "--temperature", 2, "--top-k", 20, "--top-p", 0.9, "--stop", "\n\n", "--stop", "never"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {"chat_template.jinja": "{{ strftime_now('%d %b %Y') }}" + CHATML}
    return text_folder(tmp_path_factory.mktemp("chat"), byte_tokenizer(["<|im_start|>", "<|im_end|>"]), files)


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder)


@pytest.fixture(scope="module")
def honest(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log"
    log_text(path, model, generation=Generation(model, MESSAGES, 8, challenge=CHALLENGE, **ASKED), port="cpu")
    return path


def test_the_plan_gives_the_request_back(honest, model):
    request = Generation(model, MESSAGES, 8, challenge=CHALLENGE, **ASKED).request
    assert read(honest)[0].plan.request == request
    expect = Expectations(OPERATOR.public, challenge=CHALLENGE, prompt=MESSAGES, plan=ASKED | {"tokens": 8})
    assert audit_log(honest, model, expect, strict=True).verdict == "pass"


@pytest.mark.parametrize("name", ASKED)
def test_each_part_of_a_request_can_be_stated_and_is_free_until_it_is(honest, model, name):
    others = {"temperature": 1.0, "top_k": 21, "top_p": 1.0, "stop": "never", "date": date(2024, 3, 1)}
    assert f"the log has {name}" in str(audit_log(honest, model, Expectations(plan={name: others[name]})).failure)
    plan = {key: value for key, value in ASKED.items() if key != name} | {"tokens": 8, "chat": True}
    verdict = audit_log(honest, model, Expectations(OPERATOR.public, None, CHALLENGE, MESSAGES, plan))
    assert (verdict.unstated, f"plan: the operator chose {name}" in verdict.unchecked) == (["whole plan"], True)


@pytest.mark.parametrize("prompt", ["Hi", MESSAGES[::-1], [MESSAGES[0] | {"role": "user"}, MESSAGES[1]]])
def test_other_messages_fail(honest, model, prompt):
    assert "the log has prompt" in str(audit_log(honest, model, Expectations(prompt=prompt)).failure)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"top_k": 1}, "is due"),
        ({"top_p": 0.1}, "is due"),
        ({"top_p": 1.5}, "cannot be carried out"),
        ({"stop": ("",)}, "cannot be carried out"),
        ({"date": date(2024, 3, 1)}, "is due"),
        ({"date": None}, "not the one that its request gives"),
        ({"chat_template_sha256": None}, "not the one that its request gives"),
        ({"chat": False}, "cannot be carried out"),
        ({"prompt": [Turn("user", "Hi"), Turn("user", "Hi")]}, "is due"),
    ],
)
def test_a_plan_that_is_signed_again_with_a_change_fails(honest, model, tmp_path, change, cause):
    assert cause in str(audit_log(forge(tmp_path / "log", with_plan(read(honest), **change)), model).failure)


def test_other_special_tokens_are_the_wrong_model(honest, model, tmp_path):
    with pytest.raises(InputError, match=r"tokenizer_config\.json"):
        audit_log(forge(tmp_path / "log", with_plan(read(honest), framing_sha256="0" * 64)), model)


def test_a_text_must_end_at_its_stop_string(bundled, tmp_path):
    free = log_text(tmp_path / "free", bundled, "def ", 8, port="cpu")
    stopped = Generation(bundled, "def ", 8, stop=free.text[3:5], challenge=CHALLENGE)
    log_text(tmp_path / "stopped", bundled, generation=stopped, port="cpu")
    coverage = audit_log(tmp_path / "stopped", bundled).coverage
    assert (coverage["text"], coverage["ended_by"], coverage["positions"]) == (free.text[:3], "stop string", 9)
    for log, stop, cause in (("free", stopped.request.stop, "goes on after"), ("stopped", (), "stops after 5")):
        forged = forge(tmp_path / "forged", with_plan(read(tmp_path / log), stop=stop))
        assert cause in str(audit_log(forged, bundled).failure)


@pytest.mark.parametrize(("narrowing", "fresh"), [({}, True), ({"top_k": 1}, False), ({"top_p": 0.001}, False)])
def test_a_text_that_top_k_or_top_p_decides_is_not_called_fresh(tiny, tmp_path, narrowing, fresh):
    generation = Generation(replace(tiny, stop_tokens=()), "a", 12, temperature=100, challenge=CHALLENGE, **narrowing)
    log_text(tmp_path / "log", None, generation=generation, port="cpu")
    verdict = audit_log(tmp_path / "log", generation.model, Expectations(challenge=CHALLENGE))
    assert ("the work is no older than the challenge" in verdict.shown) == fresh


def test_with_no_template_raw_must_be_stated_only_if_the_prompt_spells_a_special_token(model, tmp_path):
    plain = replace(model, chat_template=None)
    for prompt, unstated in ("a", []), ("<|im_end|>", ["whole plan"]):
        generation = Generation(plain, prompt, 1, chat=False, challenge=CHALLENGE)
        log_text(path := tmp_path / str(len(prompt)), plain, generation=generation, port="cpu")
        assert (
            audit_log(path, plain, Expectations(OPERATOR.public, None, CHALLENGE, prompt, {"tokens": 1})).unstated
            == unstated
        )


def test_the_commands_state_a_request_and_show_it_as_text(capsys, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chat.json").write_text(json.dumps(MESSAGES[1:] * 2))
    request = ["--model", folder, "--messages", "chat.json", "--system", MESSAGES[0]["content"], *OPTIONS]
    made = json.loads(command(capsys, "generate", *request, "--port", "cpu", "--log", "log", "--json")[1])
    assert (made["date"], made["top_k"], made["stop"]) == (str(date.today()), 20, ["\n\n", "never"])
    status, out, _ = command(capsys, "report", "log", *request, "--date", made["date"])
    page = (tmp_path / "log.html").read_text()
    assert (status, "\x1b" in out + page, "<b>" in page, "&lt;b&gt;brief" in page) == (0, False, False, True)
    assert (
        "system    'Be <b>brief" in out and "as expected: prompt, tokens, temperature, top_k, top_p, stop, date" in out
    )
    repeated = html.unescape(re.search('id="command">(.*?)</pre>', page, re.DOTALL)[1])
    assert {"--stop=\n\n", "--stop=never", "--messages=chat.json", "--top-p=0.9"} <= set(shlex.split(repeated))
    assert command(capsys, "audit", "log", *request, "--date", "2001-01-01")[0] == 1
    assert command(capsys, "audit", "log", "--model", folder, "--system", "a")[0] == 2


def test_the_stored_log_of_messages_passes():
    verdict = audit_log(SAMPLES / "messages.trinet", load_model(FIRST / "folder"), Expectations(plan=ASKED))
    assert (verdict.verdict, verdict.coverage["prompt"][0]["role"]) == ("pass", "system")
    assert "prompt: the chat template leaves out message 2, whose role is user" in verdict.unchecked


@pytest.mark.parametrize(
    ("log", "model", "prompt", "options"),
    [
        ("raw", "folder", "hi", "--raw --tokens 6"),
        ("chat", "folder", "<|im_end|>", "--tokens 6"),
        ("run", "folder", "<", "--matrices wk"),
        ("turns", "turns.gguf", "hi", "--tokens 6"),
        ("chosen", "turns.gguf", "hi", "--raw --tokens 6 --start-token 5 --stop-token 7"),
        ("bytes", "bytes.gguf", "\u9f98\u9f9c", "--tokens 6"),
        ("compiled", "../../../precision/samples/compiled", "asa", "--tokens 6"),
    ],
)
def test_the_logs_of_the_first_release_pass_a_strict_audit(capsys, log, model, prompt, options):
    stated = ["--public-key", SAMPLES / "signing.pem.pub", "--challenge", b"sample".hex(), "--strict", *options.split()]
    audit = ["audit", FIRST / f"{log}.trinet", "--model", FIRST / model, *stated]
    status, out, _ = command(capsys, *audit, "--prompt", prompt)
    assert (status, "release 0.1.0" in out) == (0, log != "run")
    assert command(capsys, *audit, "--prompt", "other")[0] == 1


@pytest.mark.parametrize(
    ("log", "model"), [("raw", "folder"), ("chat", "folder"), ("turns", "turns.gguf"), ("bytes", "bytes.gguf")]
)
def test_those_logs_follow_rules_that_have_changed_and_cannot_borrow_todays(tmp_path, log, model):
    records, model = read(FIRST / f"{log}.trinet"), load_model(FIRST / model)
    today = Generation.of(model, records[0].plan.request)
    list(today.stream(CpuEngine()))
    output = type(records[-1].output)(today.tokens, today.text, today.ended_by, today.logits_sha256)
    assert output != records[-1].output
    assert "stated text" in str(audit_log(forge(tmp_path / "log", edited(records, -1, output=output)), model).failure)


def test_a_stated_token_binds_a_log_of_the_first_release_too(capsys):
    status, _, err = command(
        capsys, "audit", FIRST / "turns.trinet", "--model", FIRST / "turns.gguf", "--stop-token", 259
    )
    assert (status, "--stop-token" in err) == (2, True)


def test_a_log_with_a_chosen_seed_is_not_fresh_even_if_the_auditor_states_that_seed(model, tmp_path):
    log_text(tmp_path / "log", model, generation=Generation(model, "a", 2, temperature=1, seed=5, challenge=CHALLENGE))
    verdict = audit_log(tmp_path / "log", model, Expectations(challenge=CHALLENGE, plan={"seed": 5}))
    assert (verdict.verdict, "the work may be old" in str(verdict.failure)) == ("fail", True)
    with pytest.raises(InputError, match="this log"):
        audit_log(tmp_path / "log", model.with_stop_tokens([7]))
