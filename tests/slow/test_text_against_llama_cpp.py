"""A GGUF file's tokens, prompts and stops against llama.cpp's, on its own vocabularies and on seeded ones."""

import json
import random
import re
import socket
import subprocess
import time
import unicodedata
from contextlib import contextmanager, suppress
from datetime import date
from http.client import HTTPConnection

import pytest

from support import ROOT
from text_models import BYTES, CHATML, Kind, merged, random_texts, text_gguf
from trinet import InputError, load_model
from trinet.inference.prompt import prompt_tokens
from trinet.model.architectures.registry import find_architecture
from trinet.model.formats.gguf_container import GgufContainer
from trinet.model.text.gguf_text import gguf_text
from trinet.model.text.gguf_words import WORD_RULES

COLLECTION = ROOT / ".venv/llama.cpp"
KINDS = {
    **dict.fromkeys(["<s>", "</s>", "<|im_start|>", "<|other|>"], Kind.CONTROL),
    "<unk>": Kind.UNKNOWN,
    "<think>": Kind.USER_DEFINED,
    "k>>>>>>>": Kind.USER_DEFINED,
    "[PAD7]": Kind.UNUSED,
}
BY_SPELLING = ["<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<|end|>", "<|eom_id|>", "<|fim_pad|>", "<REPO>", "<PRE>"]
TEMPLATES = [
    CHATML,
    "{% for m in messages %}{{ raise_exception('none') if m.role == 'system' }}({{ m.content }}){% endfor %}",
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}",
    "{{ date_string }} {{ strftime_now('%Y') }} {{ tools is defined }} {{ messages[-1].content }}",
]


def llama_tokens(path, text, scratch):
    (scratch / "text").write_bytes(text.encode())
    command = [
        "llama-tokenize",
        "-m",
        path,
        "-f",
        scratch / "text",
        "--ids",
        "--no-bos",
        "--no-escape",
        "--log-disable",
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@contextmanager
def llama_server(path):
    """Gives a function that posts to it, and its log."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def post(route, **body):
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("POST", route, json.dumps(body))
        return json.load(connection.getresponse())

    command = ["llama-server", "-m", path, "--host", "127.0.0.1", "--port", str(port), "-t", "1", "-v", "--no-warmup"]
    with (
        (log := path.with_suffix(".log")).open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError):
                    if "tokens" in post("/tokenize", content="") and b"/tokenize 127.0.0.1 200" in log.read_bytes():
                        break
                time.sleep(0.02)
            yield post, log.read_text(errors="replace")
        finally:
            server.kill()


def random_gguf(path, seed):
    chance = random.Random(seed)
    byte_level = seed % 2
    pieces, merges = merged(byte_level)
    kinds = KINDS | {piece: chance.choice([Kind.CONTROL, Kind.NORMAL]) for piece in chance.sample(BY_SPELLING, 4)}
    pieces = ["<unk>", *(piece for piece in kinds if piece != "<unk>"), *([] if byte_level else BYTES), *pieces]
    choices = {"add_bos_token": [True, False], "add_eos_token": [False, False, True], "bos_token_id": [1, 3]}
    choices |= {"eos_token_id": [2, 4], "eot_token_id": [3]}
    if byte_level:
        keys = {"tokenizer_model": "gpt2", "token_merges": [" ".join(pair) for pair in merges]}
        keys["tokenizer_pre"] = chance.choice(["gpt-2", "llama-bpe", "qwen2", "falcon3"])
    else:
        # Few distinct scores make ties.
        ranks = chance.choice([1, 5, 10**6])
        keys = {"tokenizer_model": "llama", "token_scores": [-float(chance.randrange(ranks)) for _ in pieces]}
        choices["add_space_prefix"] = [True, False]
    keys |= {key: chance.choice(values) for key, values in choices.items() if chance.random() < 0.6}
    return text_gguf(path, pieces, kinds=kinds, chat_template=chance.choice(TEMPLATES), **keys)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_gguf(tmp_path, seed):
    model = load_model(path := random_gguf(tmp_path / "model.gguf", seed))
    messages = [
        {"role": "developer" if seed % 3 else "system", "content": "the cat"},
        {"role": "user", "content": " it's <think> 12"},
    ]
    with llama_server(path) as (post, log):
        assert set(model.stop_tokens) == set(map(int, re.findall(r"EOG token += (\d+)", log)))
        for text in random_texts(seed, 40, [*KINDS, *BY_SPELLING, ">>>>>>"]):
            tokens = post("/tokenize", content=text, add_special=True)["tokens"]
            assert len(tokens) > model.context or prompt_tokens(model, text, chat=False) == tokens, text
        for token in post("/tokenize", content="".join(random_texts(seed, 9, KINDS)), with_pieces=True)["tokens"]:
            piece = token["piece"].encode() if isinstance(token["piece"], str) else bytes(token["piece"])
            assert model.tokenizer.piece(token["id"], 0) == piece
        prompt = post("/apply-template", messages=messages)["prompt"]
        expected = post("/tokenize", content=prompt, add_special=True)["tokens"]
        assert prompt_tokens(model, messages, today=date.today()) == expected


# Only bitnet.cpp has the name falcon_e.
@pytest.mark.parametrize("name", sorted(WORD_RULES.keys() - {"falcon_e"}))
def test_each_way_of_cutting_words(tmp_path, name):
    pieces, merges = merged(True)
    # A vocabulary may lack a byte, or hold a word that no merge makes.
    pieces, merges = (
        [*(piece for piece in pieces if piece != "q"), "catDogcatDog", "zz"],
        [" ".join(pair) for pair in merges],
    )
    keys = {"tokenizer_model": "gpt2", "tokenizer_pre": name, "token_merges": merges}
    path = text_gguf(tmp_path / "model.gguf", list(dict.fromkeys(pieces)), **keys)
    text = "".join(random_texts(1, 1500, ["q", "zz"])) + "."
    if name == "tekken":
        # Later builds than this one keep a combining mark with its letter, as we and Mistral's own tokenizer do.
        text = "".join(char for char in text if unicodedata.category(char)[0] != "M")
    assert load_model(path).tokenizer.encode(text) == llama_tokens(path, text, tmp_path)


def test_each_vocabulary_of_llama_cpp_for_a_supported_architecture(tmp_path):
    tested = []
    for cases in sorted(COLLECTION.glob("*.gguf.inp")):
        metadata = GgufContainer(path := cases.with_suffix("")).metadata
        try:
            find_architecture(metadata["general.architecture"], in_gguf=True)
        except InputError:
            continue
        tokenizer = gguf_text(metadata, len(metadata["tokenizer.ggml.tokens"])).load_tokenizer()
        texts = cases.read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        expected = [list(map(int, line.split())) for line in cases.with_suffix(".out").read_text().splitlines()]
        assert [tokenizer.encode(text) for text in texts] == expected, path.name
        text = "".join(random_texts(2, 300, [*list(tokenizer.specials)[:4], " " * 19])) + "."
        assert tokenizer.encode(text) == llama_tokens(path, text, tmp_path), path.name
        tested.append(path.stem.removeprefix("ggml-vocab-"))
    assert tested == ["deepseek-coder", "deepseek-llm", "llama-bpe", "llama-spm", "qwen2", "qwen35"]
