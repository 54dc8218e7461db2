"""A folder's tokens, prompts and stops against transformers', over seeded mixtures of real files' settings."""

import json
import random
from datetime import date

import pytest
import tokenizers
import transformers
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors
from transformers.utils.chat_template_utils import render_jinja_template

from support import ROOT
from text_models import BYTES, CHATML, SPACE, byte_tokenizer, merged, random_texts, text_folder
from trinet import InputError, load_model
from trinet.inference.prompt import chat_text, prompt_tokens
from trinet.model.load import locate, open_stored

SPECIALS = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ADDED = ["<think>", "<pad>", "café", "    "]
TEMPLATES = [
    CHATML,
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content | trim }} {{ eos_token }}{% endfor %}",
    "{{ pad_token }}{{ unk_token }}{{ image_token }}{{ messages | tojson }}{{ strftime_now('%d %b %Y') }}",
]
CONVERSATIONS = [
    [("user", " Is 1 < 2, café?\n")],
    [("system", "Be brief."), ("user", "Hi")],
    [("user", "Hi"), ("assistant", "<think>\nHm.\n</think>\n\nHello."), ("user", 'And "you" [1]?')],
    [("system", "/no_think Be brief."), ("user", "a"), ("assistant", "b"), ("tool", "c"), ("user", "d")],
]


def random_tokenizer(chance, byte_level):
    pieces, merges = merged(byte_level)
    pieces = pieces if byte_level else [*SPECIALS[:3], *BYTES, *pieces]
    options = {"ignore_merges": chance.random() < 0.3} if byte_level else {"byte_fallback": True, "unk_token": "<unk>"}
    made = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: at for at, piece in enumerate(pieces)}, merges, **options)
    )
    if byte_level:
        steps = [pre_tokenizers.Digits(True)] * chance.randint(0, 1)
        made.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(chance.random() < 0.2)])
        made.normalizer, made.decoder = chance.choice([None, normalizers.NFC()]), decoders.ByteLevel()
    else:
        if chance.random() < 0.5:
            made.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)])
        else:
            made.pre_tokenizer = pre_tokenizers.Metaspace(
                prepend_scheme=chance.choice(["first", "always"]), split=False
            )
        steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        made.decoder = decoders.Sequence(steps)
    made.add_special_tokens([AddedToken(token, normalized=False, rstrip=chance.random() < 0.15) for token in SPECIALS])
    made.add_tokens([token for token in ADDED[: chance.randint(0, 4)] if token not in pieces])
    ids = [(token, made.token_to_id(token)) for token in ("<s>", "</s>")]
    forms = [processors.TemplateProcessing(form, special_tokens=ids) for form in ("<s> $A", "<s> $A </s>", "$A")]
    made.post_processor = chance.choice([None, *forms, processors.Sequence([processors.ByteLevel(), forms[0]])])
    return made


def random_folder(folder, seed):
    chance = random.Random(seed)

    def some(**choices):
        return {key: chance.choice(values) for key, values in choices.items() if chance.random() < 0.6}

    made = random_tokenizer(chance, byte_level := chance.random() < 0.55)
    classes = ["GPT2Tokenizer", "GPTNeoXTokenizerFast", "Qwen2Tokenizer"] if byte_level else ["LlamaTokenizerFast"]
    names = {"bos_token": ["<s>", None], "eos_token": ["</s>", "<|im_end|>"], "pad_token": ["<pad>", "</s>", None]}
    settings = some(add_bos_token=[True, False], add_eos_token=[False, False, True], legacy=[True, False], **names)
    settings |= some(add_prefix_space=[True, False], additional_special_tokens=[["<|im_end|>", "<extra>"]])
    settings |= some(image_token=["<image>"], unk_token=[{"__type": "AddedToken", "content": "<unk>"}])
    if chance.random() < 0.9:
        settings["tokenizer_class"] = chance.choice([*classes, "LlamaTokenizer", "PreTrainedTokenizerFast", "Unheard"])
    if chance.random() < 0.6:
        listed = {token.pop("id"): token for token in json.loads(made.to_str())["added_tokens"]}
        listed[made.token_to_id("<|im_start|>")]["lstrip"] = chance.random() < 0.3
        late = {made.get_vocab_size(): {"content": "<late>", "special": chance.random() < 0.5}}
        settings["added_tokens_decoder"] = listed | (late if chance.random() < 0.5 else {})
    files = {"tokenizer_config.json": settings | {"chat_template": chance.choice(TEMPLATES)}}
    files |= some(
        **{
            "special_tokens_map.json": [{"eos_token": {"content": "<|endoftext|>"}}, {"bos_token": "<|im_start|>"}],
            "added_tokens.json": [{"<late>": made.get_vocab_size()}],
            "generation_config.json": [{"eos_token_id": [2, 7]}, {"eos_token_id": 5}, {"temperature": 1.0}],
            "chat_template.jinja": TEMPLATES,
        }
    )
    config = {"bos_token_id": chance.choice([1, None]), "eos_token_id": chance.choice([2, [3, 4], None])}
    config["model_type"] = chance.choice(["llama", "llama", "mistral", *["qwen2", "qwen3"] * byte_level])
    return text_folder(folder, made, files, size=made.get_vocab_size() + 24, max_position_embeddings=4096, **config)


def as_messages(turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_folder(tmp_path, seed):
    folder = random_folder(tmp_path, seed)
    model, peer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    opening = peer.encode("the", add_special_tokens=False)
    for text in random_texts(seed, 25, [*SPECIALS, *ADDED, "<late>", "<extra>", "<image>", "<|padding|>"]):
        assert prompt_tokens(model, text, chat=False) == peer(text).input_ids, text
        tokens = peer.encode(text, add_special_tokens=False)
        assert peer.decode(opening) + model.tokenizer.decode(tokens, opening) == peer.decode(opening + tokens), text
    for messages in map(as_messages, CONVERSATIONS):
        expected = peer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert prompt_tokens(model, messages, today=date.today()) == expected
    stops = transformers.AutoModelForCausalLM.from_pretrained(folder).generation_config.eos_token_id
    assert list(model.stop_tokens) == ([] if stops is None else stops if isinstance(stops, list) else [stops])


@pytest.mark.parametrize("seed", range(20))
def test_a_message_is_read_as_transformers_reads_text_with_special_tokens_split(tmp_path, seed):
    folder = random_folder(tmp_path, seed)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    model, peer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for text in random_texts(seed, 25, [*SPECIALS, "<think>"]):
        assert prompt_tokens(model, text) == peer.encode(text, add_special_tokens=False, split_special_tokens=True)


def test_smollm2s_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    rules, peer = open_stored(locate(name)[0]).text, transformers.AutoTokenizer.from_pretrained(name)
    texts, tokenizer = random_texts(1, 500, SPECIALS), rules.load_tokenizer()
    assert (rules.start_token, [tokenizer.encode(text) for text in texts]) == (None, peer(texts).input_ids)


def test_every_template_of_llama_cpp_that_transformers_renders(tmp_path):
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    folder = text_folder(
        tmp_path, byte_tokenizer([*names.values()]), {"tokenizer_config.json": names}, max_position_embeddings=1 << 17
    )
    paths, rendered = sorted((ROOT / ".venv/llama.cpp/templates").glob("*.jinja")), set()
    for path in paths:
        (folder / "chat_template.jinja").write_bytes(path.read_bytes())
        model, template = load_model(folder), path.read_text("utf-8")
        for turns in CONVERSATIONS:
            messages = as_messages(turns)
            try:
                (expected,), _ = render_jinja_template(
                    [messages], chat_template=template, add_generation_prompt=True, **names
                )
            except Exception:
                with pytest.raises(InputError):
                    prompt_tokens(model, messages)
                continue
            assert chat_text(model, date.today(), *zip(*turns, strict=True)) == expected, path.name
            marked = as_messages([(role, f"mark{number}") for number, (role, _) in enumerate(turns, 1)])
            (shown,), _ = render_jinja_template([marked], chat_template=template, add_generation_prompt=True, **names)
            if dropped := [number for number in range(1, len(turns) + 1) if f"mark{number}" not in shown]:
                with pytest.raises(InputError, match=f"leaves out message {dropped[0]},"):
                    prompt_tokens(model, messages)
                continue
            assert prompt_tokens(model, messages, today=date.today()) == model.tokenizer.encode(expected), path.name
            rendered.add(path.name)
    print(f"{len(rendered)} of {len(paths)} templates render")
    assert len(rendered) >= 73
