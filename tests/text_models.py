"""Tiny models that say what a test tells them to, with tokenizers of the kinds that real models have."""

import json
import random
from dataclasses import replace
from functools import cache

import gguf
import numpy as np
import tokenizers

from tiny_models import Tiny
from trinet.model.network import Shape

SHAPE = Shape(layers=1, heads=2, kv_heads=2, width=32, feed_forward=32, head_size=16, vocabulary=0)
LETTERS = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
Kind = gguf.TokenType
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FRAGMENTS = [
    *" " * 12,
    *["the", "The", "THE", "cat", "Cat", "catDog", "it's", "IT'S", "we'll", "I'M", "'d", "a", "b", "ab", "aab"],
    *["1", "12", "123", "12345", "3.14", "...", "!?", *".,()$+<>`/_-^~"],
    *["  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n ", "\x0b", "\x1c", "\x85", "\xa0", "\u2003", "\u2028", "\u3000"],
    *[
        "naïve",
        "e\u0301",
        "É",
        "ß",
        "\u017f",
        "Привет",
        "Ελλάς",
        "բար",
        "გამ",
        "日本語",
        "ひら",
        "한국",
        "ไทย",
        "हिन्दी",
        "عرب",
    ],
    *["½", "²", "٣", "\uff01", "。", "“", "—", "€", "😀", "👩\u200d💻", "\U0001d400", SPACE, "\ufffd", "\U000f0000"],
]


def random_texts(seed, count, more=()):
    chance, fragments = random.Random(seed), [*FRAGMENTS, *more, *more]
    return ["".join(chance.choices(fragments, k=chance.randint(1, 24))) for _ in range(count)]


@cache
def merged(byte_level, size=1500):
    """Pieces and merges. They were learnt across words, so a wrong cut into words shows in the tokens."""
    texts = random_texts(0, 1500)
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    if byte_level:
        trained.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    else:
        texts = [text.replace(" ", SPACE) for text in texts]
    alphabet = {"initial_alphabet": LETTERS} if byte_level else {"limit_alphabet": 60}
    trained.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=size, show_progress=False, **alphabet))
    model = json.loads(trained.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(pair) for pair in model["merges"]]


def speaker(size, follows=None, architecture="llama"):
    """Its block does next to nothing, so token `a` is followed by `follows[a]`."""
    tiny = Tiny(architecture, tied=False, shape=replace(SHAPE, vocabulary=size))
    embedding, head = tiny.tensors["model.embed_tokens.weight"], tiny.tensors["lm_head.weight"]
    for name, weights in tiny.tensors.items():
        weights *= 2**-8 if name.endswith("_proj.weight") else 1
    if follows:
        head[:] = embedding[:] = 0
        for channel, (before, after) in enumerate(follows.items()):
            embedding[before, channel] = head[after, channel] = 4
    return tiny


def byte_tokenizer(specials):
    """Ids 0 to 255 are bytes, and the specials follow."""
    made = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(LETTERS)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.add_special_tokens(specials)
    return made


def text_folder(folder, tokenizer, files=None, follows=None, size=None, **config):
    """`files` holds JSON values or text, by name."""
    speaker(size or tokenizer.get_vocab_size(), follows, config.get("model_type", "llama")).write_folder(
        folder, **config
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in (files or {}).items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder


def text_gguf(path, pieces, follows=None, kinds=None, **keys):
    """`kinds` gives the pieces that are not normal. Each key calls the writer's `add_` method of that name."""
    kinds = dict.fromkeys(BYTES, Kind.BYTE) | (kinds or {})

    def vocabulary(writer):
        del writer.kv_data[0]["tokenizer.ggml.bos_token_id"], writer.kv_data[0]["tokenizer.ggml.eos_token_id"]
        writer.add_token_list(pieces)
        writer.add_token_types([kinds.get(piece, Kind.NORMAL) for piece in pieces])
        for key, value in keys.items():
            getattr(writer, f"add_{key}")(value)

    return speaker(len(pieces), follows).write_gguf(path, vocabulary=vocabulary)


def byte_gguf(path, specials, follows=None, **keys):
    """Ids 0 to 255 are bytes, 256 is "ab", and the specials follow."""
    keys = {"tokenizer_model": "gpt2", "tokenizer_pre": "gpt-2", "token_merges": ["a b"]} | keys
    return text_gguf(path, [*LETTERS, "ab", *specials], follows, dict.fromkeys(specials, Kind.CONTROL), **keys)


def row_of(size, **logits):
    """A row of logits that is far below zero, but for tokens given as `t7=1.5`."""
    row = np.full(size, -100 << 16, np.int32)
    for name, logit in logits.items():
        row[int(name[1:])] = round(logit * 2**16)
    return row
