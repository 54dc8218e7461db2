"""Qwen2, Qwen3 and Mistral, and the widest shapes. `make slow` compares their logits with other programs'."""

from dataclasses import replace

import numpy as np
import pytest

from precision_support import SHAPE
from tiny_models import Tiny, logits_of, relative_error
from trinet import InputError, load_model
from trinet.compiler.reference.float_pass import Reference
from trinet.model.load import open_stored
from trinet.model.network import LIMITS

TOKENS = np.random.default_rng(0).integers(0, 320, 40).tolist()


def error_against_floats(folder):
    reference = Reference.of(open_stored(folder))
    return relative_error(logits_of(load_model(folder, 7), TOKENS), reference.states(TOKENS) @ reference.head.T)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
@pytest.mark.parametrize("ternary", [False, True])
def test_both_readers_give_the_same_integers(tmp_path, architecture, ternary):
    tiny = Tiny(architecture, ternary, shape=replace(SHAPE, head_size=32)).with_large_keys()
    hashes = {
        load_model(path).weights_sha256 for path in (tiny.write_folder(tmp_path), tiny.write_gguf(tmp_path / "m"))
    }
    assert len(hashes) == 1


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_keys_in_the_hundreds_do_not_drown_the_other_channels(tmp_path, monkeypatch, architecture):
    Tiny(architecture, ternary=False, shape=SHAPE).with_large_keys().write_folder(tmp_path, rope_theta=1e6)
    reference, balanced = Reference.of(open_stored(tmp_path)), error_against_floats(tmp_path)
    monkeypatch.setattr("trinet.model.head_balance.USUAL_SIZE", 1e9)
    assert balanced < 0.01 < error_against_floats(tmp_path) / 2
    assert relative_error(Reference.of(open_stored(tmp_path)).states(TOKENS), reference.states(TOKENS)) < 0.005


@pytest.mark.parametrize("bias", [np.nan, 2.0**40])
def test_a_bias_that_is_no_activation_is_refused(tmp_path, bias):
    tiny = Tiny("qwen2", shape=SHAPE)
    tiny.tensors["model.layers.0.self_attn.v_proj.bias"][0] = bias
    with pytest.raises(InputError, match=r"not a finite number|a bias is beyond"):
        load_model(tiny.write_folder(tmp_path))


@pytest.mark.parametrize(
    ("architecture", "config", "windows"),
    [
        ("llama", {"sliding_window": 5}, [None, None]),
        ("mistral", {}, [4096, 4096]),
        ("mistral", {"sliding_window": None}, [None, None]),
        ("mistral", {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}, [5, None]),
        ("qwen2", {"sliding_window": 5, "max_window_layers": 0}, [None, None]),
        ("qwen3", {"sliding_window": 5, "max_window_layers": 1, "use_sliding_window": True}, [None, 5]),
    ],
)
def test_each_layers_window(tmp_path, monkeypatch, architecture, config, windows):
    monkeypatch.setattr("trinet.compiler.reference.float_pass.BLOCK_QUERIES", 7)
    Tiny(architecture, ternary=False, shape=replace(SHAPE, layers=2)).write_folder(tmp_path, **config)
    assert [layer.window for layer in load_model(tmp_path).network.layers] == windows
    assert error_against_floats(tmp_path) < 0.01


@pytest.mark.parametrize("ternary", [False, True])
def test_the_widest_feed_forward_at_its_largest_sums(tmp_path, ternary):
    tiny = Tiny(ternary=ternary, shape=replace(SHAPE, width=16, feed_forward=LIMITS.feed_forward))
    gate, up, down = (tiny.tensors[f"model.layers.0.mlp.{kind}_proj.weight"] for kind in ("gate", "up", "down"))
    # Equal neurons make every code the largest, after the rotation too.
    gate[:], up[:], down[:] = gate[0], up[0], down[:, :1] / 1024
    if not ternary:
        up[np.arange(len(up)) % 64 > 0] = 0
        down[:, np.arange(len(up)) % 64 > 0] = 0
    assert error_against_floats(tiny.write_folder(tmp_path)) < 0.02
