import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tiny_models import Tiny
from trinet import load_model
from trinet.core.errors import InputError
from trinet.model.formats import hub

FIRST = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def folder(tmp_path):
    return Tiny().write_folder(tmp_path / "model")


def real_weights(linear):
    return linear.matrix.weights * np.ldexp(linear.scales.multipliers, linear.scales.exponent)[:, None]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"linear_class": "autobitlinear"}, [-2, 0, 2]),
        ({"linear_class": "bitlinear"}, [-0.5, 0, 0.5]),
        ({}, [-0.5, 0, 0.5]),
    ],
)
def test_a_weight_scale_means_what_the_config_declares(tmp_path, declared, expected):
    tiny = Tiny()
    tiny.tensors[FIRST][0, :3] = [-1, 0, 1]
    tensors = tiny.packed("bitlinear") | {f"{FIRST}_scale": np.array([2], ml_dtypes.bfloat16)}
    tiny.write_folder(tmp_path, tensors, quantization_config={"quant_method": "bitnet"} | declared)
    assert real_weights(load_model(tmp_path).network.layers[0].linears["wq"])[0, :3].tolist() == expected


@pytest.mark.parametrize(
    ("declared", "changes", "cause"),
    [
        (None, {}, "no quantization_config to say what"),
        ({"quant_method": "gptq"}, {}, "quant_method gptq"),
        ({"quant_method": "bitnet", "linear_class": "other"}, {}, "linear_class other"),
        ({"quant_method": "bitnet", "modules_to_not_convert": ["q_proj"]}, {}, "only as"),
        ({"quant_method": "bitnet"}, {FIRST: np.full((64, 256), 0xD5, np.uint8)}, "code 3"),
        ({"quant_method": "bitnet"}, {f"{FIRST}_scale": np.zeros(1, "f4")}, "divides by it"),
    ],
)
def test_packed_weights_of_unclear_meaning_are_refused(tmp_path, declared, changes, cause):
    tiny = Tiny()
    with pytest.raises(InputError, match=cause):
        load_model(tiny.write_folder(tmp_path, tiny.packed("bitlinear") | changes, quantization_config=declared))


@pytest.mark.parametrize(
    ("config", "changes", "cause"),
    [
        ({"model_type": "gpt2"}, {}, "architecture gpt2 is not supported"),
        ({"hidden_act": "gelu"}, {}, "activation gelu"),
        ({"rope_scaling": {"rope_type": "yarn"}}, {}, "scaling yarn"),
        ({"hidden_size": "256"}, {}, "hidden_size is '256': Expected `int`"),
        ({"vocab_size": None}, {}, "vocab_size is missing"),
        ({"vocab_size": 10**12}, {}, "vocabulary is 1000000000000, outside"),
        ({"intermediate_size": 20_000}, {}, "has shape"),
        ({"num_hidden_layers": 3}, {}, "layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, {}, "layers.1.input_layernorm.weight has no place"),
        ({"tie_word_embeddings": False}, {}, "lm_head.weight is missing"),
        ({"input_bits": 4}, {}, "input_bits"),
        ({"is_causal": False}, {}, "is_causal is supported only as true"),
        ({"transformers_weights": "tuned.safetensors"}, {}, "transformers_weights"),
        ({"per_layer_config": {"0": {"rms_norm_eps": 0.1}}}, {}, "per_layer_config"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 100}}}, {}, "each type of layer"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.MyForCausalLM"}}, {}, "names MyForCausalLM"),
        ({"quantization_config": {"quant_method": "bitnet", "modules_to_not_convert": []}}, {}, "only as"),
        ({"intermediate_size": 32_769}, {}, "outside 1..32,768"),
        ({"model_type": "mistral", "sliding_window": 0}, {}, "sliding_window must be"),
        ({"model_type": "mistral", "layer_types": ["full_attention"]}, {}, "layer_types"),
        ({"model_type": "qwen2", "quantization_config": {"quant_method": "bitnet"}}, {}, "biases of qwen2"),
        ({"rms_norm_eps": 1}, {}, "epsilon is 1.0"),
        ({}, {FIRST.replace("weight", "bias"): np.ones(256, "f4")}, "bias has no place"),
        ({}, {FIRST: np.ones((256, 256), "i4")}, "is I32"),
        ({}, {FIRST: np.full((256, 256), np.nan, "f4")}, "not a finite number"),
        ({}, {FIRST: np.full((256, 256), np.inf, "f4")}, "not a finite number"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, config, changes, cause):
    tiny = Tiny()
    with pytest.raises(InputError, match=cause):
        load_model(tiny.write_folder(tmp_path, tiny.tensors | changes, **config))


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("config.json", b"{", "config.json is not valid JSON"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", "{}".encode("utf-16"), "save it as UTF-8"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "not a whole safetensors file"),
    ],
)
def test_a_damaged_file_is_named(folder, name, contents, cause):
    (folder / name).write_bytes(contents)
    with pytest.raises(InputError, match=cause):
        load_model(folder)


def test_a_named_weight_file_is_the_one_that_is_read(folder, tmp_path):
    other = Tiny(ternary=False).write_folder(tmp_path / "other")
    named = (other / "model.safetensors").rename(folder / "model-float.safetensors")
    assert (load_model(named).matrices[0].planes, load_model(folder).matrices[0].planes) == (5, 1)


def test_an_adapter_is_not_ignored(folder):
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="merge the adapter"):
        load_model(folder)


def test_settings_that_transformers_reads_as_another_form_of_the_same_model(tmp_path):
    def weights(inner, **config):
        rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
        rope["original_max_position_embeddings"] = inner
        return load_model(Tiny().write_folder(tmp_path, rope_scaling=rope, **config)).weights_sha256

    plain = {"is_causal": True, "auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}}
    assert weights(64) != weights(16) == weights(64, original_max_position_embeddings=16) == weights(16, **plain)


def test_pickled_weights_are_never_loaded(folder):
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Tiny().tensors))
    with pytest.raises(InputError, match="never loaded"):
        load_model(folder)


def test_the_index_says_which_shard_holds_a_tensor(folder, tmp_path):
    right, stale = load_model(folder), Tiny().tensors | {FIRST: -Tiny().tensors[FIRST]}
    (folder / "model.safetensors").unlink()
    save_file({FIRST: Tiny().tensors[FIRST], "model.norm.weight": stale["model.norm.weight"]}, folder / "a.safetensors")
    save_file(stale, folder / "b.safetensors")

    def indexed(**choices):
        weight_map = dict.fromkeys(stale, "b.safetensors") | {"model.norm.weight": "a.safetensors"} | choices
        (folder / "model.safetensors.index.json").write_text(
            json.dumps({"weight_map": {k: v for k, v in weight_map.items() if v}})
        )
        return load_model(folder)

    first, second = indexed(**{FIRST: "a.safetensors"}), indexed()
    assert first.weights_sha256 == right.weights_sha256 != second.weights_sha256
    assert first.sha256 != second.sha256
    with pytest.raises(InputError, match="in 2 shards, and the index names none"):
        indexed(**{FIRST: None})


@pytest.mark.parametrize("names", [["lm_head"], ["lm_head", "model.embed_tokens"]])
def test_a_tied_embedding_may_be_saved_under_either_name_or_both(folder, tmp_path, names):
    tensors = Tiny().tensors
    tensors |= dict.fromkeys((f"{name}.weight" for name in names), tensors.pop("model.embed_tokens.weight"))
    model = load_model(Tiny().write_folder(tmp_path / "other", tensors))
    assert (model.weights_sha256, model.network.head) == (load_model(folder).weights_sha256, model.network.embedding)


def test_an_index_cannot_name_a_file_outside_its_folder(folder):
    (folder / "model.safetensors").rename(folder.parent / "outside")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {FIRST: "../outside"}}))
    with pytest.raises(InputError, match="not a file of this folder"):
        load_model(folder)


def test_the_hash_follows_weights_and_settings_but_not_how_the_settings_were_saved(folder, tmp_path):
    original, config = load_model(folder / "model.safetensors"), folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert load_model(folder).sha256 == original.sha256
    flipped = Tiny()
    flipped.tensors[FIRST][0] *= -1
    for other in (flipped.write_folder(tmp_path / "a"), Tiny().write_folder(tmp_path / "b", rope_theta=100)):
        assert load_model(other).sha256 != original.sha256
        assert load_model(other).weights_sha256 != original.weights_sha256


@pytest.fixture
def asked(folder, monkeypatch):
    """What is asked of a stand-in Hub, whose every repository is `folder`."""
    requests = []
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(hub, "list_repo_files", lambda name: [path.name for path in folder.iterdir()])
    monkeypatch.setattr(hub, "snapshot_download", lambda name, allow_patterns: requests.append("weights") or folder)
    monkeypatch.setattr(hub, "hf_hub_download", lambda name, file: requests.append(file) or folder / file)
    return requests


def test_only_a_hub_name_goes_to_the_hub(folder, asked):
    for path in ("model/absent", "absent/tiny.gguf", "./absent/model", "absent", Path("owner/tiny")):
        with pytest.raises(InputError, match="No such file"):
            load_model(path)
    Tiny().write_gguf(folder / "a.gguf")
    assert load_model("owner/tiny").name == "owner/tiny"
    assert load_model("owner/tiny:a.gguf").name == "owner/tiny:a.gguf"
    assert asked == ["config.json", "weights", "a.gguf"]


def test_a_repository_of_several_gguf_files_needs_one_named(folder, asked):
    (folder / "model.safetensors").rename(folder / "b.gguf")
    Tiny().write_gguf(folder / "a.gguf")
    with pytest.raises(InputError, match=r"2 GGUF files; add one after a colon, such as a\.gguf"):
        load_model("owner/tiny")
    (folder / "b.gguf").unlink()
    assert (load_model("owner/tiny").name, asked) == ("owner/tiny", ["a.gguf"])


def test_no_weights_are_fetched_for_a_model_that_cannot_be_run(folder, asked):
    Tiny().write_folder(folder, model_type="gpt2")
    with pytest.raises(InputError, match=r"^owner/tiny: the architecture gpt2"):
        load_model("owner/tiny")
    assert asked == ["config.json"]


def test_a_hub_failure_is_one_line(asked, monkeypatch):
    def fail(name, file):
        raise ConnectionError("no route\n\nand a page of advice")

    monkeypatch.setattr(hub, "hf_hub_download", fail)
    with pytest.raises(InputError, match=r"^owner/tiny: no such file or folder.*no route$"):
        load_model("owner/tiny")
