"""The published ternary models by their Hub names: small files with their names, keys and layouts, in a Hub cache."""

import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import tokenizers
from huggingface_hub import constants
from safetensors.numpy import save_file

from text_models import BYTES, LETTERS, SPACE, Kind, byte_tokenizer
from tiny_models import SHAPE, Tiny
from trinet import CpuEngine, Generation, InputError, load_model
from trinet.model.quantise import absmean_trits

SMALL = replace(SHAPE, layers=1, width=128, feed_forward=256, head_size=32)
LLAMA3 = ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|eot_id|>"]
TRAINED_FORM = (
    "{% for m in messages %}{{ (m.role | capitalize) + ': ' + (m.content | trim) + '<|eot_id|>' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant: {% endif %}"
)
PLACEHOLDER = "{{ bos_token }}Human: {{ messages[0].content }}\n\nBITNETAssistant: {{ eos_token }}"
PIECES = ["<unk>", "<s>", "</s>", *BYTES, SPACE]
HI = list(map(LETTERS.index, "Hi"))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Gives a repository's folder in a cache, with the Hub itself switched off."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def folder_of(name):
        home, commit = tmp_path / "hub" / f"models--{name.replace('/', '--')}", "a" * 40
        (home / "snapshots" / commit).mkdir(parents=True)
        (home / "refs").mkdir()
        (home / "refs/main").write_text(commit)
        return home / "snapshots" / commit

    return folder_of


def write(folder, tiny, tensors, tokenizer, settings, dtype=ml_dtypes.bfloat16, **config):
    stored = {name: values.astype(dtype) if values.dtype.kind == "f" else values for name, values in tensors.items()}
    tiny.write_folder(folder, stored, **config)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def byte_vocabulary(specials, **keys):
    def add(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_token_list(pieces := [*LETTERS, *specials, "ab"])
        writer.add_token_types([Kind.CONTROL if piece in specials else Kind.NORMAL for piece in pieces])
        writer.add_token_merges(["a b"])
        for key, value in keys.items():
            getattr(writer, f"add_{key}")(value)

    return add


def microsofts_keys(**more):
    keys = {"rope_freq_base": 5e5, "add_bos_token": True, "bos_token_id": 256, "eos_token_id": 257}
    return byte_vocabulary(LLAMA3, **keys | {"chat_template": PLACEHOLDER} | more)


def run(name, prompt="Hi"):
    """The model, and the prompt's tokens."""
    generation = Generation(model := load_model(name), prompt, 2)
    list(generation.stream(CpuEngine()))
    assert generation.ended_by
    return model, generation.prompt_tokens


def assert_holds(model, tiny, gate, limit=127):
    """Its trits and scales are those of `tiny`, whose matrices are ternary or are rounded as BitNet's are."""
    assert (model.network.gate, model.rounded_to) == (gate, None)
    for kind, name in ("wq", "self_attn.q_proj"), ("down", "mlp.down_proj"):
        linear, weights = model.network.layers[0].linears[kind], tiny.tensors[f"model.layers.0.{name}.weight"]
        expected = weights if tiny.ternary else np.multiply(*absmean_trits(weights))
        scales = np.ldexp(linear.scales.multipliers, linear.scales.exponent)[:, None]
        assert linear.matrix.weights * scales == pytest.approx(expected, rel=0.005)
        assert linear.quantiser.limit == limit


@pytest.mark.parametrize(("suffix", "mode"), [("", "offline"), ("-bf16", "online")])
def test_bitnet_2b4t_as_a_folder(publish, suffix, mode):
    name, tiny = f"microsoft/bitnet-b1.58-2B-4T{suffix}", Tiny("bitnet", mode == "offline", shape=SMALL)
    tiny.tensors = {key: values.astype(ml_dtypes.bfloat16).astype("f4") for key, values in tiny.tensors.items()}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": LLAMA3[0], "chat_template": TRAINED_FORM}
    folder = write(
        publish(name),
        tiny,
        tiny.packed("autobitlinear") if mode == "offline" else tiny.tensors,
        byte_tokenizer(LLAMA3),
        settings,
        architectures=["BitNetForCausalLM"],
        auto_map={"AutoConfig": "configuration_bitnet.BitNetConfig"},
        hidden_act="relu2",
        quantization_config={"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": mode},
    )
    (folder / "generation_config.json").write_text('{"eos_token_id": [257, 259]}')
    model, tokens = run(name)
    assert_holds(model, tiny, "relu2")
    assert (model.tokenizer.decode(tokens), model.stop_tokens) == ("User: Hi<|eot_id|>Assistant: ", (257, 259))


@pytest.mark.parametrize("architecture", ["bitnet-b1.58", "bitnet-25"])
def test_bitnet_2b4t_as_microsofts_gguf(publish, architecture):
    name, tiny = "microsoft/bitnet-b1.58-2B-4T-gguf", Tiny("bitnet", shape=SMALL)
    tiny.write_gguf(publish(name) / "ggml-model-i2_s.gguf", "I2_S", architecture, microsofts_keys())
    model, tokens = run(name, " Hi ")
    assert_holds(model, tiny, "relu2")
    assert model.tokenizer.decode(tokens) == "<|begin_of_text|>User: Hi<|eot_id|>Assistant: "
    assert (model.stop_tokens, json.loads(model.tokenizer.definition)["pre"]) == ((257, 259), "llama-bpe")


def test_only_a_known_publishers_file_is_taken_to_have_the_converters_layout(publish, tmp_path):
    tiny = Tiny("bitnet", shape=SMALL)
    own = tiny.write_gguf(tmp_path / "copy.gguf", "I2_S", "bitnet-b1.58", microsofts_keys(name="bitnet2b"))
    assert_holds(load_model(own), tiny, "relu2")
    path = tiny.write_gguf(
        publish("someone/bitnet") / "m.gguf", "I2_S", "bitnet-b1.58", microsofts_keys(), layout="arm"
    )
    for source in "someone/bitnet", path:
        with pytest.raises(InputError, match="give --i2s-layout"):
            load_model(source)
    # The weights outrank the name.
    tiny.as_if_trained().write_gguf(own, "I2_S", "bitnet-b1.58", microsofts_keys(name="bitnet2b"), layout="arm")
    assert_holds(load_model(own), tiny, "relu2")


@pytest.mark.parametrize("architecture", ["bitnet", "bitnet-b1.58"])
def test_a_gguf_of_each_line_gets_that_lines_gate(tmp_path, architecture):
    def llama2_keys(writer):
        writer.add_rope_freq_base(1e4)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(PIECES)

    tiny = Tiny("bitnet", shape=SMALL).as_if_trained()
    for keys, gate in (llama2_keys, "silu"), (microsofts_keys(chat_template=TRAINED_FORM), "relu2"):
        assert_holds(load_model(tiny.write_gguf(tmp_path / gate, "I2_S", architecture, keys)), tiny, gate)


def test_1bitllm(publish):
    name, tiny = "1bitLLM/bitnet_b1_58-large", Tiny("bitnet", ternary=False, shape=SMALL)
    tensors = {
        key.replace("attn_sub_norm", "inner_attn_ln").replace("ffn_sub_norm", "ffn_layernorm"): values
        for key, values in tiny.tensors.items()
    }
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(16, "f4")
    made = tokenizers.Tokenizer(tokenizers.models.BPE({p: at for at, p in enumerate(PIECES)}, [], byte_fallback=True))
    made.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    config = {"model_type": "llama", "architectures": ["BitnetForCausalLM"], "weight_bits": 1, "input_bits": 8}
    write(publish(name), tiny, tensors, made, {"tokenizer_class": "BitnetTokenizer"}, "f4", **config)
    model, tokens = run(name)
    assert_holds(model, tiny, "silu")
    assert tokens == [1, *(3 + byte for byte in b"Hi")]
    online = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
    same = tiny.write_folder(publish("a/b"), hidden_act="silu", quantization_config=online)
    assert model.weights_sha256 == load_model(same).weights_sha256


@pytest.mark.parametrize(
    ("name", "feed_forward"), [("tiiuae/Falcon3-7B-Instruct-1.58bit", 23_040), ("tiiuae/Falcon-E-1B-Instruct", 256)]
)
def test_falcon_as_a_folder(publish, name, feed_forward):
    tiny = Tiny(tied=False, shape=replace(SMALL, width=32, feed_forward=feed_forward))
    config = {"quantization_config": {"modules_to_not_convert": None, "quant_method": "bitnet"}, "bos_token_id": None}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    write(publish(name), tiny, tiny.packed("bitlinear"), byte_tokenizer([]), settings, is_bitnet_config=True, **config)
    model, tokens = run(name)
    assert_holds(model, tiny, "silu")
    assert tokens == HI


@pytest.mark.parametrize(
    ("name", "pre", "tokens"),
    [
        ("tiiuae/Falcon3-1B-Instruct-1.58bit-GGUF", "falcon3", [1, 257, LETTERS.index("A"), LETTERS.index("b")]),
        ("tiiuae/Falcon-E-1B-Instruct-GGUF", "falcon_e", [257, LETTERS.index("A"), LETTERS.index("b")]),
    ],
)
def test_falcon_as_a_gguf(publish, name, pre, tokens):
    tiny, keys = Tiny(tied=False, shape=SMALL), byte_vocabulary(["<|endoftext|>"], tokenizer_pre=pre)
    tiny.write_gguf(publish(name) / "ggml-model-i2_s.gguf", "I2_S", vocabulary=keys)
    model, found = run(name, "abAb")
    assert_holds(model, tiny, "silu", limit=364)
    assert (found, model.stop_tokens) == (tokens, (2, 256))


def test_trilm_in_shards_with_a_padded_embedding_and_a_scale_for_each_training_shard(publish):
    name, tiny = "SpectraSuite/TriLM_1.1B_Unpacked", Tiny(tied=False, shape=SMALL)
    tiny.tensors["model.layers.0.mlp.up_proj.weight"][:128] *= 2
    tiny.tensors["model.layers.0.self_attn.o_proj.weight"][:, :64] *= 2
    settings, made = {"tokenizer_class": "GPTNeoXTokenizer"}, byte_tokenizer(["<|endoftext|>", "<|padding|>"])
    folder = write(publish(name), tiny, tiny.tensors, made, settings, "f2", bos_token_id=256, eos_token_id=256)
    (folder / "model.safetensors").unlink()
    homes = {key: f"model-0000{1 + at % 2}-of-00002.safetensors" for at, key in enumerate(tiny.tensors)}
    for file in set(homes.values()):
        save_file({key: tiny.tensors[key].astype("f2") for key in homes if homes[key] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    model, tokens = run(name)
    assert ([matrix.planes for matrix in model.matrices], tokens) == ([1, 1, 1, 5, 1, 1, 1], HI)
