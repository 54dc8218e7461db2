"""Our GGUF reader and integer pass against llama.cpp, on files that llama-quantize writes."""

import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest

from tiny_models import SHAPE, Tiny, logits_of, relative_error
from trinet import load_model
from trinet.inference.prompt import prompt_tokens

PROMPT = "def mean(values): return sum(values) / len(values)"


def llama(tool, *arguments):
    return subprocess.run([f"llama-{tool}", *map(str, arguments)], capture_output=True, check=True).stdout


def error_against_llama_cpp(path, planes=7):
    llama("debug", "-m", path, "-p", PROMPT, "-t", 1, "--save-logits", "--logits-output-dir", path.parent)
    expected = np.fromfile(path.parent / f"llamacpp-{path.stem}.bin", np.float32)
    model = load_model(path, planes)
    return relative_error(logits_of(model, prompt_tokens(model, PROMPT))[-1], expected)


@pytest.mark.parametrize("architecture", ["llama", "bitnet"])
@pytest.mark.parametrize("kind", ["TQ1_0", "TQ2_0"])
def test_ternary_types(tmp_path, architecture, kind):
    source, path = Tiny(architecture).write_gguf(tmp_path / "source.gguf"), tmp_path / "ternary.gguf"
    llama("quantize", source, path, kind)
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors} == {kind, "Q6_K", "F32"}
    for ours, original in zip(load_model(path).matrices, load_model(source).matrices, strict=True):
        assert ours.planes == 1
        assert np.array_equal(ours.weights, original.weights)
    # llama.cpp rounds activations to int8 in blocks of its own.
    assert error_against_llama_cpp(path) < 0.06


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_K_M"])
def test_a_float_model_with_its_own_head(tmp_path, kind):
    source = Tiny(ternary=False, tied=False).write_gguf(tmp_path / "source.gguf")
    llama("quantize", source, tmp_path / "float.gguf", kind)
    assert error_against_llama_cpp(tmp_path / "float.gguf") < 0.06


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
@pytest.mark.parametrize("large", [False, True])
def test_qwen(tmp_path, architecture, large):
    tiny = Tiny(architecture, ternary=False, shape=replace(SHAPE, head_size=64 if architecture == "qwen2" else 32))
    path = (tiny.with_large_keys() if large else tiny).write_gguf(
        tmp_path / "m.gguf", edit=lambda writer: writer.add_rope_freq_base(1e6)
    )
    assert error_against_llama_cpp(path) < 0.02


def test_a_mistral_file_gets_no_window(tmp_path):
    path = Tiny(ternary=False).write_gguf(tmp_path / "m.gguf", edit=lambda writer: writer.add_sliding_window(4))
    assert error_against_llama_cpp(path) < 0.02


def test_rope_factors(tmp_path):
    def scale(writer):
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(2.0)
        writer.add_tensor("rope_freqs.weight", np.linspace(1, 8, 32, dtype=np.float32))

    assert error_against_llama_cpp(Tiny().write_gguf(tmp_path / "scaled.gguf", edit=scale)) < 0.02


def test_scale_tensors(tmp_path):
    def scale(writer):
        for name in ("blk.0.attn_q", "blk.0.ffn_down", "blk.1.attn_output"):
            writer.add_tensor(f"{name}.scale", np.array([0.4], np.float32))

    assert error_against_llama_cpp(Tiny("bitnet").write_gguf(tmp_path / "scaled.gguf", edit=scale)) < 0.06
