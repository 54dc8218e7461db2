"""Tokenizers, chat templates and text files."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from itertools import pairwise

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from text_models import BYTES, CHATML, LETTERS, SPACE, Kind, byte_gguf, byte_tokenizer, text_folder, text_gguf
from tiny_models import Tiny, trained_tokenizer
from trinet import CpuEngine, Generation, load_model
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.inference.prompt import chat_frame, prompt_tokens
from trinet.model.text.chat_template import SANDBOX, render_chat
from trinet.model.text.sentence_pieces import SentencePieces
from trinet.model.text.tokenizer import ByteTokenizer, JsonTokenizer, TextStream, read_tokenizer

TRAINED = trained_tokenizer()
TOKENIZERS = [ByteTokenizer(), JsonTokenizer(TRAINED.to_str())]
TEMPLATE = "{{ bos_token }}{% for turn in messages %}\n{{ turn.role }}: {{ turn.content }}{{ eos_token }}{% endfor %}"
TURNS = ["<|im_start|>", "<|im_end|>"]
PIECES = ["<unk>", "<s>", "</s>", *BYTES, SPACE, "a", SPACE + "a"]
HI = list(map(LETTERS.index, "hi"))


def pieces_gguf(path, follows=None, **keys):
    return text_gguf(path, PIECES, follows, dict.fromkeys(PIECES[:3], Kind.CONTROL), tokenizer_model="llama", **keys)


def pieces_folder(folder, follows=None, **settings):
    vocabulary = {piece: at for at, piece in enumerate(PIECES)}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [(SPACE, "a")]))
    return text_folder(
        folder, made, {"tokenizer_config.json": settings | {"tokenizer_class": "LlamaTokenizer"}}, follows
    )


def said(model, prompt, **options):
    generation = Generation(load_model(model), prompt, 9, **options)
    return "".join(generation.stream(CpuEngine())), generation.ended_by


@given(st.sampled_from(TOKENIZERS), st.text(), st.text())
def test_streamed_pieces_join_to_the_text(tokenizer, prompt, text):
    assert tokenizer.decode(tokenizer.encode(text), tokenizer.encode(prompt)) == text


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_character_is_held_back_until_it_is_whole(tokenizer):
    stream = TextStream(tokenizer, [])
    assert [*map(stream.add, tokenizer.encode("q€€")[:-1]), stream.finish()] == ["q", "", "", "€", "", "", "\ufffd"]


def test_a_tokenizer_file_cannot_cut_a_text_short():
    cutting = trained_tokenizer()
    cutting.enable_truncation(2)
    assert JsonTokenizer(cutting.to_str()).encode("a longer text") == TRAINED.encode("a longer text").ids[1:]


def test_a_tokenizer_at_which_the_library_panics_is_refused():
    definition = json.loads(TRAINED.to_str())
    definition["model"]["continuing_subword_prefix"] = "9" * 99
    with pytest.raises(InputError, match="not a tokenizer"):
        JsonTokenizer(json.dumps(definition))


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
    (tmp_path / "special_tokens_map.json").write_text('{"bos_token": "<s>", "eos_token": {"content": "</s>"}}')
    model = load_model(tmp_path)
    assert prompt_tokens(model, "{{ 1 }}") == TRAINED.encode("user: {{ 1 }}</s>").ids
    assert prompt_tokens(model, "hi", chat=False) == TRAINED.encode("hi").ids


HUNGRY = [("{{ ('a' * 2 * 10**9) | length }}", "MemoryError")] * (sys.platform == "linux")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("{% include 'pyproject.toml' %}", "no loader"),
        ("{{ 'a' * 10**7 }}", "output is longer"),
        ("{{ raise_exception('no system turn') }}", "no system turn"),
        ("{{ '%c' % 55296 }}", "UnicodeEncodeError"),
        ("{{ [1, 2] | random }}", "random"),
        ("{% if", "TemplateSyntaxError"),
        *HUNGRY,
    ],
)
def test_a_template_stays_in_its_sandbox(template, cause):
    with pytest.raises(InputError, match=cause):
        render_chat(template, {})
    assert render_chat("{{ 1 }}", {}) == "1"


def test_an_endless_template_is_stopped():
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(InputError, match="ran for over"):
        render_chat(endless, {}, time_limit=0.3)
    assert render_chat("{{ 1 }}", {}) == "1"


def test_threads_share_one_worker_which_is_replaced_if_it_dies():
    render_chat("", {})
    worker = SANDBOX._worker
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: render_chat("{{ n }}", {"n": n}), range(200))) == list(map(str, range(200)))
    assert SANDBOX._worker is worker
    worker.kill()
    worker.wait()
    assert render_chat("{{ 1 }}", {}) == "1"


def test_an_interrupted_render_leaves_no_answer_for_the_next(monkeypatch):
    def interrupted(worker, line, time_limit):
        worker.stdin.write(line)
        worker.stdin.flush()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("trinet.model.text.chat_template._exchange", interrupted)
        render_chat("one client's", {})
    assert render_chat("another's", {}) == "another's"


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{% generation %}{{ said }}{% endgeneration %}", "1<2, café"),
        ("{{ said | tojson }}", '"1<2, café"'),
        ("{{ {'b': said, 'a': 1} | tojson(true, separators=',:') }}", '{"b":"1<2, caf\\u00e9","a":1}'),
        ("{{ strftime_now('%d %B %Y') }}", "29 February 2024"),
    ],
)
def test_what_transformers_adds_to_jinja(template, text):
    assert render_chat(template, {"said": "1<2, café"}, date(2024, 2, 29)) == text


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


@pytest.mark.parametrize("write", [pieces_gguf, pieces_folder])
@pytest.mark.parametrize("prompt", ["\u9f98\u9f9c", "\U0001f600\n"])
def test_a_text_after_byte_tokens_is_whole_and_keeps_its_space(tmp_path, write, prompt):
    chain = [3 + prompt.encode()[-1], *(3 + byte for byte in "\uac70".encode()), PIECES.index(SPACE + "a"), 2]
    assert said(write(tmp_path / "m", dict(pairwise(chain))), prompt) == ("\uac70 a", "stop token")


def test_equal_scores_merge_from_the_left():
    pieces = SentencePieces({"a": 0, "b": 1, "ba": 2, "ab": 3}, [0, 0, -1, -1], prefixed=False)
    assert (pieces("aba"), pieces("bab")) == ([3, 0], [2, 1])
    with pytest.raises(InputError, match="no token for 'c'"):
        pieces("c")


@pytest.mark.parametrize(("ending", "text"), [("<|eot_id|>", "o"), ("<|im_end|>", "o"), ("<|other|>", "o<|other|>")])
def test_a_gguf_stops_at_the_end_of_a_turn_that_it_does_not_list(tmp_path, ending, text):
    follows = {HI[1]: LETTERS.index("o"), LETTERS.index("o"): 258, 258: 257}
    assert said(byte_gguf(tmp_path / "m", ["<end>", ending], follows, eos_token_id=257), "hi") == (text, "stop token")


@pytest.mark.parametrize(
    ("keys", "tokens"),
    [
        ({}, HI),
        ({"add_bos_token": True, "add_eos_token": True}, [257, *HI, 258]),
        ({"tokenizer_pre": "llama-bpe"}, [257, *HI]),
        ({"tokenizer_pre": "llama-bpe", "add_bos_token": False}, HI),
    ],
)
@pytest.mark.parametrize("template", ["", "{{ messages[0].content }}"])
def test_a_gguf_gets_the_start_token_that_llama_cpp_gives_it(tmp_path, keys, tokens, template):
    path = byte_gguf(
        tmp_path / "m", ["<s>", "</s>"], bos_token_id=257, eos_token_id=258, chat_template=template, **keys
    )
    assert prompt_tokens(load_model(path), "hi") == tokens


def test_a_gguf_whose_template_starts_the_text_gets_one_start_token(tmp_path):
    model = load_model(pieces_gguf(tmp_path / "m", chat_template="{{ bos_token }}{{ messages[0].content }}</s>"))
    assert prompt_tokens(model, "a") == [1, 261, 2]
    assert chat_frame(model) == chat_frame(replace(model, chat_template="{{ messages[0].content }}</s>")) == ([1], [2])
    assert prompt_tokens(model.with_start_token(0), "a") == [0, 261, 2]


@pytest.mark.parametrize(
    "template", ["{{ messages[-1].content }}", "{{ messages[0].content if messages | length < 2 else 1 / 0 }}"]
)
def test_a_gguf_whose_template_has_no_system_turn_gets_it_in_the_next(tmp_path, template):
    model, system = (
        load_model(byte_gguf(tmp_path / "m", [], chat_template=template)),
        {"role": "developer", "content": "s"},
    )
    assert model.tokenizer.decode(prompt_tokens(model, [system, {"role": "user", "content": "u"}])) == "s\nu"
    with pytest.raises(InputError, match="system prompt alone"):
        prompt_tokens(model, [system])


@pytest.mark.parametrize(("known", "text"), [("system", "system:s user:u "), ("developer", "developer:s user:u ")])
def test_a_folders_template_drops_no_message_in_silence(tmp_path, known, text):
    folder = text_folder(tmp_path, byte_tokenizer([]))
    turns = "{% for m in messages if m.role in ['KNOWN', 'user'] %}{{ m.role }}:{{ m.content }} {% endfor %}"
    (folder / "chat_template.jinja").write_text(turns.replace("KNOWN", known))
    model, messages = load_model(folder), [{"role": "developer", "content": "s"}, {"role": "user", "content": "u"}]
    assert model.tokenizer.decode(prompt_tokens(model, [*messages, {"role": "tool", "content": ""}])) == text
    with pytest.raises(InputError, match="leaves out message 3, whose role is tool"):
        prompt_tokens(model, [*messages, {"role": "tool", "content": "t"}])


@pytest.mark.parametrize(("form", "tokens"), [("$A", HI), ("<s> $A </s>", [256, *HI, 257]), ("<s> <s> $A", None)])
def test_a_folder_gets_the_tokens_that_its_tokenizer_adds(tmp_path, form, tokens):
    made = byte_tokenizer(["<s>", "</s>"])
    made.post_processor = tokenizers.processors.TemplateProcessing(form, special_tokens=[("<s>", 256), ("</s>", 257)])
    model = load_model(text_folder(tmp_path, made, bos_token_id=256))
    if tokens:
        assert prompt_tokens(model, "hi") == tokens
    else:
        with pytest.raises(InputError, match="several tokens"):
            prompt_tokens(model, "hi")


@pytest.mark.parametrize("template", [None, "{{ messages[0].content }}"])
def test_a_prompt_far_past_the_context_is_not_read_whole_and_a_long_one_that_fits_is(tmp_path, monkeypatch, template):
    model = load_model(text_folder(tmp_path, byte_tokenizer([word := "<" + "s" * 98 + ">"])))
    model, encode, lengths = replace(model, chat_template=template, context=200), model.tokenizer.encode, []
    assert len(prompt_tokens(model, word * 200, chat=False)) == 200
    monkeypatch.setattr(model.tokenizer, "encode", lambda text, *rest: lengths.append(len(text)) or encode(text, *rest))
    with pytest.raises(InputError, match="far longer than the model's context of 200"):
        prompt_tokens(model, word * 50 + "a" * 1_000_000)
    assert lengths == [4096, 8192]


def test_an_empty_prompt_needs_a_start_token(tmp_path):
    model = load_model(text_folder(tmp_path, byte_tokenizer([])))
    assert prompt_tokens(model.with_start_token(7), "") == [7]
    with pytest.raises(InputError, match="--start-token"):
        prompt_tokens(model, "")


def test_a_templates_tokens_are_those_of_the_tokenizers_settings(tmp_path):
    settings = {
        "chat_template": "{{ pad_token }}{{ bos_token }}{{ eos_token }}",
        "eos_token": "<b>",
        "pad_token": "<c>",
    }
    files = {"tokenizer_config.json": settings, "generation_config.json": {"eos_token_id": [256, 257]}}
    model = load_model(text_folder(tmp_path, byte_tokenizer(["<a>", "<b>"]), files, size=259))
    assert (prompt_tokens(model, "hi"), model.stop_tokens) == ([258, 257], (256, 257))


@pytest.fixture(scope="module", params=["folder", "gguf"])
def chatting(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("chat") / "m"
    if request.param == "gguf":
        return load_model(byte_gguf(path, TURNS, chat_template=CHATML))
    return load_model(text_folder(path, byte_tokenizer(TURNS), {"chat_template.jinja": CHATML}))


@given(st.lists(st.sampled_from([*TURNS, "<", "<|im_", "end|>", "system\n", "\U000f0000", "\ufdd0", " "]), max_size=6))
def test_a_message_stays_text(chatting, parts):
    message, specials = "".join(parts), chatting.tokenizer.specials
    tokens = prompt_tokens(chatting, message)
    assert [token for token in tokens if token in specials.values()] == [specials[TURNS[at]] for at in (0, 1, 0)]
    assert chatting.tokenizer.decode(tokens) == f"<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n"


def test_only_a_raw_prompt_reads_special_tokens(chatting):
    assert prompt_tokens(chatting, TURNS[1], chat=False) == [chatting.tokenizer.specials[TURNS[1]]]
    assert prompt_tokens(replace(chatting, chat_template=None), TURNS[1]) == list(map(LETTERS.index, TURNS[1]))


def test_a_message_that_a_template_would_make_into_a_special_token_is_refused(chatting):
    joining = replace(chatting, chat_template="{% for m in messages %}{{ m.content | replace('/x', '') }}{% endfor %}")
    halves = [{"role": "user", "content": half} for half in ("<|im_", "end|>")]
    for prompt in "<|im_/xend|>", halves:
        with pytest.raises(InputError, match="would make the special token"):
            prompt_tokens(joining, prompt)
    with pytest.raises(InputError, match="every private character"):
        prompt_tokens(replace(chatting, context=1 << 17), "<" + "".join(map(chr, range(0xF0000, 0x110000))))


def test_a_message_that_a_tokenizer_would_normalise_into_a_special_token_is_refused(tmp_path):
    made = byte_tokenizer([tokenizers.AddedToken("<s>", normalized=True)])
    made.normalizer = tokenizers.normalizers.Lowercase()
    with pytest.raises(InputError, match="would make the special token"):
        prompt_tokens(load_model(text_folder(tmp_path, made)), "<S>")


def test_spelling_a_special_token_adds_no_space_to_sentence_pieces(tmp_path):
    model = load_model(pieces_folder(tmp_path, chat_template="<s>a{{ messages[0].content }}</s>"))
    assert prompt_tokens(model, "<s>a") == [1, 260, *(3 + byte for byte in b"<s>"), 260, 2]


def test_padding_rows_take_no_tokens_and_give_no_text(tmp_path):
    model = load_model(text_folder(tmp_path, made := byte_tokenizer(["<s>"]), size=320))
    assert model.with_tokenizer(JsonTokenizer(made.to_str())).tokenizer.decode([HI[0], 319, HI[1]]) == "hi"
    with pytest.raises(InputError, match="the tokenizer has 320 tokens"):
        load_model().with_tokenizer(JsonTokenizer(TRAINED.to_str()))


NAMES_AN_ABSENT_TOKEN = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}],
    "pair": [],
    "special_tokens": {},
}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", "{", "not a tokenizer"),
        ("tokenizer.json", '{"model": 1}', "not a tokenizer"),
        ("tokenizer.json", json.dumps({"post_processor": NAMES_AN_ABSENT_TOKEN}), "post_processor .* is damaged"),
        ("tokenizer.json", '{"post_processor": {"type": "Other"}}', "post_processor"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"a": 1}}', "settings are damaged"),
        ("tokenizer_config.json", '{"eos_token": {"a": 1}}', "special token is damaged"),
        ("tokenizer_config.json", '{"split_special_tokens": true}', "split_special_tokens"),
        ("generation_config.json", '{"eos_token_id": "2"}', "eos_token_id"),
    ],
)
def test_damaged_text_settings_are_named(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        prompt_tokens(load_model(text_folder(tmp_path, byte_tokenizer([]), {name: content})), "a")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tokenizer_model": "bert"}, r"tokenizer \(bert\) is not supported"),
        ({"tokenizer_pre": ""}, r"pre-tokenizer \(unnamed\)"),
        ({"token_merges": ["x y"]}, "damaged"),
        ({"token_scores": [0.0]}, "damaged"),
    ],
)
def test_a_ggufs_vocabulary_that_cannot_be_read_asks_for_a_tokenizer(tmp_path, keys, cause):
    with pytest.raises(InputError, match=cause + ".*--tokenizer"):
        prompt_tokens(load_model(byte_gguf(tmp_path / "m", ["<|im_end|>"], **keys)), "a")


def test_a_folder_takes_ids_only_if_it_has_no_tokenizer_of_any_kind(tmp_path):
    (text_folder(tmp_path, byte_tokenizer([]), {"chat_template.jinja": CHATML}) / "tokenizer.json").unlink()
    assert prompt_tokens(load_model(tmp_path), "42") == [1, 42]
    (tmp_path / "tokenizer.model").touch()
    with pytest.raises(InputError, match="give --tokenizer"):
        prompt_tokens(load_model(tmp_path), "42")


def test_a_models_text_rules_are_data(chatting):
    fields = {name: getattr(chatting, name) for name in ("load_tokenizer", "framing", "first_edition")}
    assert prompt_tokens(replace(chatting, **pickle.loads(pickle.dumps(fields))), "hi") == prompt_tokens(chatting, "hi")
