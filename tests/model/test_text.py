"""Tokenizers, chat templates and text files."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny_models import Tiny, trained_tokenizer
from trinet import load_model
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.inference.prompt import prompt_tokens
from trinet.model.text.chat_template import render_chat
from trinet.model.text.tokenizer import ByteTokenizer, JsonTokenizer, read_tokenizer

TRAINED = trained_tokenizer()
TOKENIZERS = [ByteTokenizer(), JsonTokenizer(TRAINED.to_str())]
TEMPLATE = "{{ bos_token }}{% for turn in messages %}\n{{ turn.role }}: {{ turn.content }}{{ eos_token }}{% endfor %}"


@given(st.sampled_from(TOKENIZERS), st.text(), st.text())
def test_streamed_pieces_join_to_the_text(tokenizer, prompt, text):
    assert "".join(tokenizer.decode(tokenizer.encode(text), tokenizer.encode(prompt))) == text


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_character_is_held_back_until_it_is_whole(tokenizer):
    assert list(tokenizer.decode(tokenizer.encode("q€€")[:-1])) == ["q", "€", "\N{REPLACEMENT CHARACTER}"]


def test_a_tokenizer_file_cannot_cut_a_text_short():
    cutting = trained_tokenizer()
    cutting.enable_truncation(2)
    assert JsonTokenizer(cutting.to_str()).encode("a longer text") == TRAINED.encode("a longer text").ids


def test_a_foreign_tokenizer_file_is_refused(tmp_path):
    (tmp_path / "vocab.json").write_text('{"a": 0}')
    with pytest.raises(InputError, match=r"vocab\.json: not a tokenizer"):
        read_tokenizer(tmp_path / "vocab.json")


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("chat_template.jinja", TEMPLATE),
        ("tokenizer_config.json", json.dumps({"chat_template": TEMPLATE})),
        ("tokenizer_config.json", json.dumps({"chat_template": [{"name": "default", "template": TEMPLATE}]})),
    ],
)
def test_a_prompt_goes_through_the_chat_template_unless_raw(tmp_path, name, contents):
    (Tiny().write_folder(tmp_path) / name).write_text(contents)
    model = load_model(tmp_path)
    assert prompt_tokens(model, "{{ 1 }}") == TRAINED.encode("<s>user: {{ 1 }}</s>").ids
    assert prompt_tokens(model, "hi", chat=False) == TRAINED.encode("<s>hi").ids


HUNGRY = [("{{ ('a' * 2 * 10**9) | length }}", "MemoryError")] * (sys.platform == "linux")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("{% include 'pyproject.toml' %}", "no loader"),
        ("{{ 'a' * 10**7 }}", "output is longer"),
        ("{{ raise_exception('no system turn') }}", "no system turn"),
        ("{% if", "TemplateSyntaxError"),
        *HUNGRY,
    ],
)
def test_a_template_stays_in_its_sandbox(template, cause):
    with pytest.raises(InputError, match=cause):
        render_chat(template, "hi", "", "")


def test_an_endless_template_is_stopped():
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(InputError, match="ran for over"):
        render_chat(endless, "hi", "", "", time_limit=0.3)


def test_a_text_file_past_its_limit_is_refused(tmp_path):
    (tmp_path / "text").write_text("abcd")
    assert read_text(tmp_path / "text", 4) == "abcd"
    with pytest.raises(InputError, match="limit of 3 characters"):
        read_text(tmp_path / "text", 3)


def test_a_long_text_is_tokenised_as_a_short_one_is(monkeypatch):
    tokenizer, text = JsonTokenizer(trained_tokenizer().to_str()), "a balanced digit, and another"
    short = tokenizer.encode(text)
    monkeypatch.setattr("trinet.model.text.tokenizer.LONG_TEXT", 0)
    assert tokenizer.encode(text) == short
