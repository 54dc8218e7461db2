"""Our readers and integer pass against transformers, on files that it writes or loads."""

import json
import math
import subprocess
import sys
from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from transformers.integrations.bitnet import pack_weights

from tiny_models import SHAPE, Tiny, logits_of, relative_error
from trinet import load_model
from trinet.engine.cpu import CpuEngine
from trinet.inference.generation import Generation
from trinet.inference.prompt import prompt_tokens
from trinet.inference.scoring import Scoring

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = np.random.default_rng(0).integers(0, 320, 48).tolist()
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}


@pytest.fixture(autouse=True)
def no_gradients_and_no_compiler():
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        yield


def float_model(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)


def error_against_transformers(folder, planes=7):
    expected = float_model(folder)(torch.tensor([TOKENS])).logits[0].numpy()
    return relative_error(logits_of(load_model(folder, planes), TOKENS), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("ternary", [False, True])
def test_a_llama_saved_by_transformers_in_shards(tmp_path, dtype, ternary):
    source = float_model(Tiny(ternary=ternary, tied=False).write_folder(tmp_path / "source"))
    source.to(dtype).save_pretrained(tmp_path / "saved", max_shard_size="1MB")
    assert (tmp_path / "saved/model.safetensors.index.json").exists()
    assert {matrix.planes for matrix in load_model(tmp_path / "saved").matrices} == {1 if ternary else 5}
    assert error_against_transformers(tmp_path / "saved") < 0.02


@pytest.mark.parametrize("scaling", [{"type": "linear", "factor": 4.0}, {"rope_type": "llama3", **LLAMA3}])
def test_rope_scaling(tmp_path, scaling):
    scaled = Tiny().write_folder(tmp_path / "scaled", rope_scaling=scaling)
    float_model(scaled).save_pretrained(tmp_path / "saved")
    assert error_against_transformers(scaled) < 0.02
    assert load_model(tmp_path / "saved").weights_sha256 == load_model(scaled).weights_sha256
    plain = load_model(Tiny().write_folder(tmp_path / "plain"))
    assert relative_error(logits_of(plain, TOKENS), logits_of(load_model(scaled), TOKENS)) > 0.2


@pytest.mark.parametrize("architecture", ["llama", "bitnet"])
@pytest.mark.parametrize("linear_class", ["bitlinear", "autobitlinear"])
def test_weights_packed_by_transformers(tmp_path, architecture, linear_class):
    tiny = Tiny(architecture)
    tensors = tiny.packed(linear_class, lambda trits: pack_weights(torch.from_numpy(trits)).numpy())
    tiny.write_folder(tmp_path, tensors, quantization_config={"quant_method": "bitnet", "linear_class": linear_class})
    # Both sides round activations to int8, and one code that falls the other way changes many after it.
    assert error_against_transformers(tmp_path) < 0.04


def test_bitnet_training_weights(tmp_path):
    online = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
    Tiny("bitnet", ternary=False).write_folder(tmp_path, quantization_config=online)
    assert error_against_transformers(tmp_path) < 0.04


def test_a_norm_inside_each_linear_layer(tmp_path):
    tiny, random = Tiny(), np.random.default_rng(0)
    tensors = tiny.packed("bitlinear")
    for name, weights in tiny.tensors.items():
        if name.endswith("_proj.weight"):
            tensors[name.replace("weight", "rms_norm.weight")] = random.uniform(0.5, 1.5, weights.shape[1]).astype("f4")
    tiny.write_folder(tmp_path, tensors, quantization_config={"quant_method": "bitnet", "use_rms_norm": True})
    assert error_against_transformers(tmp_path) < 0.04


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("qwen2", {"sliding_window": 5}),
        ("qwen2", {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1}),
        ("qwen3", {}),
        ("qwen3", {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 0}),
        ("mistral", {}),
        ("mistral", {"sliding_window": 5}),
        ("mistral", {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
def test_qwen_and_mistral(tmp_path, architecture, config):
    tiny = Tiny(architecture, ternary=False, shape=replace(SHAPE, head_size=32))
    source = tiny.write_folder(tmp_path / "source", **config)
    assert error_against_transformers(source) < 0.02
    if "layer_types" not in config:
        float_model(source).save_pretrained(tmp_path / "saved", max_shard_size="1MB")
        assert load_model(tmp_path / "saved").weights_sha256 == load_model(source).weights_sha256


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_keys_in_the_hundreds(tmp_path, architecture):
    Tiny(architecture, ternary=False).with_large_keys().write_folder(tmp_path, rope_theta=1e6)
    assert error_against_transformers(tmp_path) < 0.02


@pytest.mark.parametrize("dropped", ["lm_head.weight", "model.embed_tokens.weight", None])
def test_a_tied_model_saved_under_one_name_or_with_two_tables(tmp_path, dropped):
    tiny = Tiny(tied=False)
    tiny.tensors.pop(dropped, None)
    assert error_against_transformers(tiny.write_folder(tmp_path, tie_word_embeddings=True)) < 0.02


@pytest.fixture(scope="module")
def smollm2():
    return load_model(SMOLLM2)


def test_smollm2_perplexity_is_within_one_percent(smollm2):
    scoring = Scoring(smollm2, text := (topics["execmodel"] + topics["import"])[:12_000])
    assert len(scoring.tokens) >= 2048
    reference, nats = float_model(SMOLLM2), 0.0
    tokens = torch.tensor(smollm2.tokenizer.encode(text))
    for read, piece in zip(tokens[:-1].split(256), tokens[1:].split(256), strict=True):
        nats += torch.nn.functional.cross_entropy(reference(read[None]).logits[0], piece, reduction="sum").item()
    assert scoring.run(CpuEngine()).perplexity == pytest.approx(math.exp(nats / len(scoring.tokens)), rel=0.01)


def test_smollm2_chats_as_transformers_does(smollm2):
    question = "What is the capital of France?"
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    expected = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    assert prompt_tokens(smollm2, question) == expected["input_ids"]
    generation = Generation(smollm2, question, 7)
    assert "".join(generation.stream(CpuEngine())) == "The capital of France is Paris."


def test_smollm2_has_the_same_integers_on_every_machine(smollm2):
    assert smollm2.weights_sha256 == "9836a37f21c653ac70378256dd293401b9ae28176e6fc2c10df17b09f732cdad"


def test_pytorch_as_the_matmul_gives_the_same_logits():
    def logits_sha256(matmul):
        command = [sys.executable, "-m", "trinet", "generate", "def fib(n):", "--port", "cpu", "--matmul", matmul]
        return json.loads(subprocess.check_output([*command, "--json"]))["logits_sha256"]

    assert logits_sha256("torch") == logits_sha256("int64")
