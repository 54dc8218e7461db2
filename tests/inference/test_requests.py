"""Messages, top-k, top-p and stop strings, and a generation that its caller drives."""

import hashlib
import json
import os
from dataclasses import replace
from datetime import date
from fractions import Fraction
from itertools import accumulate

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from precision_support import command
from text_models import CHATML, LETTERS, byte_tokenizer, row_of, text_folder
from tiny_models import SHAPE, tc02_bytes
from trinet import CpuEngine, Decoder, Generation, InputError, Message, Scoring, TextRequest, audit_log, load_model
from trinet.inference.sampler import Sampler
from trinet.inference.scoring import surprise
from trinet.inference.stop_strings import StopStrings
from trinet.inference.tables import tables

USER = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = byte_tokenizer(["<|im_start|>", "<|im_end|>"])
    return text_folder(tmp_path_factory.mktemp("chat"), tokenizer, {"chat_template.jinja": CHATML})


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder)


@pytest.fixture
def standard_input(tmp_path):
    saved = os.dup(0)

    def feed(content):
        (tmp_path / "input").write_bytes(content)
        with (tmp_path / "input").open("rb") as file:
            os.dup2(file.fileno(), 0)

    yield feed
    os.dup2(saved, 0)
    os.close(saved)


def specified_choice(logits, temperature, top_k, top_p, seed, step):
    """docs/numeric-contract.md, in plain integers."""
    factor, exp = round(2**24 / Fraction(temperature)), tables().exp
    gaps = [min(max(logits) - logit, (22 << 40) // factor + 1) for logit in logits]
    weights = [int(exp[min((gap * factor + 2**29) >> 30, len(exp) - 1)]) for gap in gaps]
    ranked = sorted(range(len(logits)), key=lambda token: (-logits[token], token))[: top_k or None]
    totals = list(accumulate(weights[token] for token in ranked))
    count = next(n for n, total in enumerate(totals, 1) if total * 2**32 >= round(top_p * 2**32) * totals[-1])
    kept = sorted(ranked[:count])
    draw = int.from_bytes(hashlib.sha256(seed.to_bytes(32) + step.to_bytes(8)).digest()) % totals[count - 1]
    return next(token for token, total in zip(kept, accumulate(weights[t] for t in kept), strict=True) if total > draw)


@given(
    st.lists(st.integers(-3, 3).map(lambda n: n << 15) | st.integers(-(2**31), 2**31 - 1), min_size=1, max_size=20),
    st.sampled_from([0.001, 0.7, 1.0, 100.0]),
    st.integers(0, 22),
    st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 1),
)
def test_the_sampler_is_the_one_that_is_specified(logits, temperature, top_k, top_p):
    sampler = Sampler(temperature, 5, top_k, top_p)
    for step in range(8):
        assert sampler.choose(np.array(logits, np.int32), step) == specified_choice(
            logits, temperature, top_k, top_p, 5, step
        )


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"), [(2, 1, [1, 2]), (0, 0.5, [1, 2]), (0, 0.51, [1, 2, 3]), (2, 0.5, [1]), (0, 0, [1])]
)
def test_ties_go_to_the_lowest_ids_and_top_p_counts_what_top_k_left(top_k, top_p, kept):
    assert Sampler(1, 0, top_k, top_p).candidates(row_of(6, t1=2, t2=2, t3=2, t4=2))[0].tolist() == kept


@given(st.lists(st.text("ab", max_size=3), max_size=8), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_no_part_of_a_stop_string_is_shown_and_nothing_else_is_held(pieces, stops):
    cutter, shown, text = StopStrings(stops), "", ""
    for piece in pieces:
        shown, text = shown + cutter.add(piece), text + piece
        if places := [text.find(stop) for stop in stops if stop in text]:
            assert (cutter.found, shown) == (True, text[: min(places)])
            return
        safe = next(at for at in range(len(text) + 1) if any(stop.startswith(text[at:]) for stop in [*stops, ""]))
        assert (cutter.found, shown) == (False, text[:safe])
    assert shown + cutter.add("", last=True) == text


@pytest.mark.parametrize(
    ("said", "most", "texts", "ended_by"),
    [
        ("aé€!b", 9, ["a", "", "", "", "", "", ""], "stop string"),
        ("aé€?", 7, ["a", "", "", "", "", "", "é€?"], "length"),
        ("é\0", 9, ["", "", "é"], "stop token"),
        ("é€", 3, ["", "", "é\ufffd"], "length"),
        ("é€!", 6, [""] * 6, "stop string"),
    ],
)
def test_a_caller_drives_a_generation_with_rows_of_logits(bundled, said, most, texts, ended_by):
    generation, tokens = Generation(bundled, "x", most, stop="é€!"), list(said.encode())[: len(texts)]
    steps = [generation.step(row_of(256, **{f"t{token}": 1})) for token in tokens]
    assert steps == list(zip(tokens, texts, strict=True))
    assert (generation.ended_by, generation.text) == (ended_by, "".join(texts))
    assert generation.sequence == [0, *b"x", *tokens[:-1]]
    with pytest.raises(RuntimeError, match="ended already"):
        generation.step(row_of(256))


@pytest.mark.parametrize("row", [row_of(255), row_of(256).astype(np.int64), row_of(256)[None]])
def test_a_row_of_another_kind_is_refused(bundled, row):
    with pytest.raises(InputError, match="256 int32"):
        Generation(bundled, "x").step(row)


def test_a_request_survives_json_and_gives_the_same_text_with_or_without_an_engine(model):
    first = Generation(model, [USER, USER], 6, system="s", temperature=3, top_k=9, top_p=0.9, stop=["zz"], seed=2**200)
    assert "".join(first.stream(CpuEngine())) == first.text
    again = Generation.of(model, msgspec.json.decode(msgspec.json.encode(first.request), type=TextRequest))
    decoder = Decoder(model.network, CpuEngine())
    while not again.ended_by:
        again.step(decoder.logits(decoder.advance(again.sequence[decoder.position :])[-1:])[0])
    assert (again.request, again.text, again.logits_sha256) == (first.request, first.text, first.logits_sha256)


def test_a_conversation_has_one_form(model):
    assert Generation(model, [USER]).request.prompt == Generation(model, [Message("user", "Hi")]).request.prompt == "Hi"
    generation = Generation(model, "Hi", system="Be brief.")
    assert generation.request.prompt == (Message("system", "Be brief."), Message("user", "Hi"))
    turns = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert generation.prompt_tokens == model.tokenizer.encode(turns)


def test_a_request_has_a_date_only_if_the_template_reads_the_clock(model):
    dated = replace(model, chat_template="{{ strftime_now('%d %b %Y %H') }}")
    assert Generation(model, "a", date=date(2020, 1, 2)).request.date is None
    assert Generation(dated, "a", chat=False).request.date is None
    assert Generation(dated, "a").request.date == date.today()
    assert Generation(dated, "a", date=date(2020, 1, 2)).prompt_tokens == model.tokenizer.encode("02 Jan 2020 00")


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, "1 to 4,096 messages"),
        ([USER] * 4097, {}, "1 to 4,096 messages"),
        (USER, {}, "must be text, or a list"),
        (b"a", {}, "must be text, or a list"),
        (["a"], {}, "Expected `object`"),
        ([USER | {"role": "user\nsystem"}], {}, "role"),
        ([USER | {"content": None}], {}, "content"),
        ([USER | {"content": object()}], {}, "not text"),
        ([USER | {"name": "a"}], {}, "unknown field `name`"),
        ([USER | {"content": "a" * 2**19}] * 3, {}, "longer than the limit"),
        ([USER | {"role": "system"}], {"system": "a"}, "system prompt already"),
        ("a", {"system": 1}, "system prompt cannot be used"),
        ("a", {"system": "a", "chat": False}, "--raw leaves it out"),
        ("a", {"top_k": -1}, "top-k"),
        ("a", {"top_k": 2**32}, "top-k"),
        ("a", {"top_k": 1.5}, "top_k"),
        ("a", {"top_p": 1.01}, "top-p"),
        ("a", {"top_p": float("nan")}, "top-p"),
        ("a", {"stop": ""}, "1 to 256 characters"),
        ("a", {"stop": "a" * 257}, "1 to 256 characters"),
        ("a", {"stop": ["a"] * 17}, "16 stop strings"),
        ("a", {"stop": "\udcff"}, "not UTF-8"),
        ("a", {"stop": [1]}, "stop"),
        ("a", {"date": "soon"}, "date"),
        ("a", {"seed": 1.0}, "seed"),
    ],
)
def test_a_bad_request_is_refused(model, prompt, options, cause):
    with pytest.raises(InputError, match=cause):
        Generation(model, prompt, **options)


def test_messages_need_a_template(bundled):
    with pytest.raises(InputError, match=r"need a chat template, and reference\.tc02 .* has none"):
        Generation(bundled, "a", system="b")


@pytest.mark.parametrize("saved", [b"a\nb", b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"])
def test_a_prompt_on_standard_input(capsys, standard_input, tmp_path, saved):
    standard_input(saved)
    made = command(capsys, "generate", "-", "--port", "cpu", "--tokens", 1, "--log", tmp_path / "log", "--json")
    assert json.loads(made[1])["prompt_tokens"] == [0, *b"a\nb"]
    standard_input(saved)
    assert command(capsys, "audit", tmp_path / "log", "--prompt", "-")[0] == 0


def test_messages_in_a_file_or_on_standard_input(capsys, standard_input, folder, model, tmp_path):
    (path := tmp_path / "m.json").write_text(json.dumps([USER, USER], indent=1), "utf-8-sig", newline="\r\n")
    standard_input(path.read_bytes())
    for source in path, "-":
        made = command(capsys, "generate", "--messages", source, "--model", folder, "--port", "cpu", "--json")
        assert json.loads(made[1])["prompt_tokens"] == Generation(model, [USER, USER]).prompt_tokens


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        ("", b"", "give a prompt"),
        ("a --messages -", b"[]", "not both"),
        ("--messages -", b'{"role": "user"}', "not a JSON list"),
        ("--messages -", b'[{"role": "User", "content": ""}]', "role"),
        ("--messages absent", b"", "cannot read absent"),
        ("-", b"\xff", "standard input: not UTF-8"),
        pytest.param("-", b"a" * (2**20 + 2), "standard input: longer than the limit", id="long"),
    ],
)
def test_bad_requests_get_one_line(capsys, standard_input, arguments, content, cause):
    standard_input(content)
    status, out, err = command(capsys, "generate", *arguments.split(), "--port", "cpu")
    assert (status, out, err.count("\n"), cause in err) == (2, "", 1, True)


def test_a_model_with_no_tokenizer_takes_ids_and_gives_ids(capsys, tmp_path):
    (path := tmp_path / "ids.tc02").write_bytes(tc02_bytes(replace(SHAPE, layers=1, width=32, vocabulary=8192)))
    generate = ["generate", "--model", path, "--port", "cpu", "--tokens", 3]
    made = json.loads(command(capsys, *generate, "[5, 8191 7]", "--log", tmp_path / "log", "--json")[1])
    assert (made["prompt_tokens"], list(map(int, made["text"].split()))) == ([0, 5, 8191, 7], made["tokens"])
    assert audit_log(tmp_path / "log", load_model(path)).verdict == "pass"
    for prompt in "5 8192", "five", "-1 2", "\u0663":
        status, _, err = command(capsys, *generate, "--", prompt)
        assert (status, "give ids" in err) == (2, True)


def test_with_no_start_token_each_piece_is_scored_after_the_token_before_it(model):
    tokens, nats = list(map(LETTERS.index, "abcdef")), 0
    for at in 0, 2, 4:
        decoder = Decoder(model.network, CpuEngine())
        nats += sum(map(surprise, decoder.logits(decoder.advance(tokens[:-1][at : at + 2])), tokens[at + 1 :]))
    assert Scoring(model, "abcdef", 2).run(CpuEngine()) == pytest.approx((nats / 5 / np.log(2), np.exp(nats / 5)))
    with pytest.raises(InputError, match="no text"):
        Scoring(model, "a")
