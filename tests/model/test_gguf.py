import struct
from contextlib import nullcontext

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from precision_support import command
from tiny_models import SHAPE, TEXT, Tiny, Type, add_byte_pairs, logits_of, relative_error, trained_tokenizer
from trinet import load_model
from trinet.core.errors import InputError
from trinet.model.formats.gguf_container import GgufContainer

FIRST = "blk.0.attn_q.weight"
TOKENS = list(range(20))


def overwrite(path, name, data):
    """Replace the first bytes of a tensor."""
    old = GgufContainer(path).tensors[name].data.tobytes()
    path.write_bytes(path.read_bytes().replace(old, data + old[len(data) :]))


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return Tiny().write_gguf(tmp_path_factory.mktemp("gguf") / "good.gguf", Type.TQ1_0)


@pytest.mark.parametrize("kind", [Type.TQ1_0, Type.TQ2_0, Type.F16, Type.BF16, "I2_S"])
def test_every_ternary_layout_gives_the_integers_of_the_safetensors_model(tmp_path, kind):
    tiny = Tiny(tied=False).as_if_trained()
    model = load_model(tiny.write_gguf(tmp_path / "model.gguf", kind))
    assert model.weights_sha256 == load_model(tiny.write_folder(tmp_path / "folder")).weights_sha256
    assert np.array_equal(model.matrices[0].weights, np.sign(tiny.tensors["model.layers.0.self_attn.q_proj.weight"]))


def test_the_squared_relu_model_is_known_by_its_dimensions_under_llama_cpps_name(tmp_path, monkeypatch):
    path = Tiny("bitnet").write_gguf(tmp_path / "model.gguf", Type.TQ2_0)
    assert load_model(path).network.gate == "silu"
    monkeypatch.setattr("trinet.model.formats.gguf_file.BITNET_2B_4T", SHAPE)
    assert load_model(path).network.gate == "relu2"


@pytest.mark.parametrize(("architecture", "gate"), [("bitnet", "relu2"), ("bitnet-25", "silu"), ("bitnet", "gelu")])
def test_a_gate_that_a_file_states_is_taken_or_refused(tmp_path, architecture, gate):
    def state(writer):
        writer.add_string(f"{architecture}.hidden_activation", gate)

    path = Tiny("bitnet").write_gguf(tmp_path / "model.gguf", Type.TQ2_0, architecture, edit=state)
    with pytest.raises(InputError, match="activation gelu") if gate == "gelu" else nullcontext():
        assert load_model(path).network.gate == gate


def test_a_gate_that_a_file_does_not_show_is_asked_for(tmp_path):
    tiny = Tiny("bitnet")
    path = tiny.write_gguf(tmp_path / "model.gguf", Type.TQ2_0, "bitnet-b1.58")
    with pytest.raises(InputError, match="give --gate relu2 or --gate silu"):
        load_model(path)
    packing = {"quantization_config": {"quant_method": "bitnet", "linear_class": "autobitlinear"}}
    for gate in "silu", "relu2":
        folder = tiny.write_folder(tmp_path / "folder", tiny.packed("autobitlinear"), hidden_act=gate, **packing)
        assert load_model(path, gate=gate).weights_sha256 == load_model(folder).weights_sha256
    assert load_model(tiny.write_gguf(path, Type.TQ2_0, "bitnet-25")).network.gate == "relu2"


@pytest.mark.parametrize("layout", ["x86", "arm", "rows"])
def test_an_i2_s_layout_is_found_from_trained_weights_and_otherwise_asked_for(tmp_path, layout):
    trained, random = Tiny().as_if_trained(), Tiny()
    # One neuron that is dead in both matrices is no evidence.
    for kind, neuron in ("up", np.s_[3]), ("down", np.s_[:, 3]):
        random.tensors[f"model.layers.0.mlp.{kind}_proj.weight"][neuron] = 0
    for tiny, options in (trained, {}), (random, {"i2s_layout": layout}):
        path = tiny.write_gguf(tmp_path / "model.gguf", "I2_S", layout=layout)
        pairs = zip(load_model(path, **options).matrices, load_model(tiny.write_folder(tmp_path)).matrices, strict=True)
        assert all(np.array_equal(ours.weights, original.weights) for ours, original in pairs)
    with pytest.raises(InputError, match="give --i2s-layout"):
        load_model(path)


def test_options_that_a_model_has_no_use_for_are_refused(good, tmp_path):
    for source, options, cause in [
        (good, {"gate": "relu2"}, "always SiLU"),
        (good, {"i2s_layout": "arm"}, "this file has none"),
        (good, {"gate": "gelu"}, "gelu"),
        (Tiny().write_folder(tmp_path), {"gate": "silu"}, "for a GGUF file"),
        (None, {"i2s_layout": "x86"}, "for a GGUF file"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_model(source, **options)


def test_an_audit_names_the_options_with_which_a_file_was_read(capsys, tmp_path):
    model = ["--model", Tiny("bitnet").write_gguf(tmp_path / "m.gguf", "I2_S", "bitnet-b1.58"), "--i2s-layout", "X86"]
    log = tmp_path / "log"
    assert (
        command(capsys, "generate", "a", "--tokens", 1, "--port", "cpu", *model, "--gate", "relu2", "--log", log)[0]
        == 0
    )
    assert command(capsys, "audit", log, *model, "--gate", "relu2")[0] == 0
    assert "give the --gate and --i2s-layout" in command(capsys, "audit", log, *model, "--gate", "silu")[2]


def test_an_i2_s_byte_holds_weights_32_apart(tmp_path):
    path = Tiny("bitnet").as_if_trained().write_gguf(tmp_path / "model.gguf", "I2_S")
    overwrite(path, FIRST, b"\x92" + b"\x55" * 31)
    group = load_model(path).matrices[0].weights[0, :128]
    assert {index: weight for index, weight in enumerate(group) if weight} == {0: 1, 64: -1, 96: 1}


@pytest.mark.parametrize("kind", ["I2_S", Type.TQ2_0])
def test_code_3_is_refused(tmp_path, kind):
    path = Tiny().as_if_trained().write_gguf(tmp_path / "model.gguf", kind)
    overwrite(path, FIRST, b"\x5d")
    with pytest.raises(InputError, match=f"{FIRST} holds the code 3"):
        load_model(path)


def test_a_block_of_zeros_keeps_a_row_ternary_and_scales_that_differ_become_planes(tmp_path):
    tiny = Tiny()
    tiny.tensors["model.layers.0.mlp.down_proj.weight"][:, :256] = 0
    tiny.tensors["model.layers.1.mlp.down_proj.weight"][:, :256] *= 2
    path = tiny.write_gguf(tmp_path / "model.gguf", Type.TQ2_0)
    model = load_model(path)
    assert [matrix.planes for matrix in model.matrices] == [1] * 13 + [5]
    assert relative_error(logits_of(model, TOKENS), logits_of(load_model(path, planes=7), TOKENS)) < 0.02


def test_the_container_agrees_with_the_gguf_package(good):
    ours, theirs = GgufContainer(good), gguf.GGUFReader(good)
    assert ours.metadata == {key: field.contents() for key, field in theirs.fields.items() if key[:5] != "GGUF."}
    assert {name: tensor.data.tobytes() for name, tensor in ours.tensors.items()} == {
        tensor.name: tensor.data.tobytes() for tensor in theirs.tensors
    }


def test_the_vocabulary_in_the_file_is_its_tokenizer(good, tmp_path):
    assert load_model(good).tokenizer.encode(TEXT + "</s>") == trained_tokenizer().encode(TEXT + "</s>").ids[1:]
    other = Tiny().write_gguf(tmp_path / "model.gguf", vocabulary=lambda writer: add_byte_pairs(writer, "other"))
    with pytest.raises(InputError, match=r"pre-tokenizer \(other\) is not supported: give --tokenizer"):
        load_model(other).tokenizer.encode("a")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"architecture": "mamba"}, "architecture mamba is not supported"),
        ({"edit": lambda writer: writer.add_tensor("blk.0.attn_q.bias", np.ones(256, "f4"))}, "bias has no place"),
        ({"edit": lambda writer: writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)}, "scaling yarn"),
        ({"edit": lambda writer: writer.add_rope_dimension_count(32)}, "part of a head"),
        ({"edit": lambda writer: writer.add_key_length(32)}, "has shape"),
        ({"edit": lambda writer: writer.add_causal_attention(False)}, "attention.causal"),
        ({"edit": lambda writer: writer.add_rope_scaling_attn_factors(1.5)}, "attn_factor"),
        ({"architecture": "qwen2"}, "attn_q.bias is missing"),
        ({"edit": lambda writer: writer.add_uint16("split.count", 2)}, "split model"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        load_model(Tiny().write_gguf(tmp_path / "model.gguf", **options))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:100], "truncated inside its header"),
        (lambda data: data[:-100], "truncated: the tensor"),
        (lambda data: data[:4] + struct.pack(">I", 3) + data[8:], "version 50331648"),
        (lambda data: data[:8] + struct.pack("<Q", 2**60) + data[16:], "where the limit is"),
        (lambda data: data.replace(b"blk.1.ffn_up", b"blk.0.ffn_up"), "overlaps or repeats"),
    ],
)
def test_a_damaged_container_is_refused(good, tmp_path, damage, cause):
    (tmp_path / "bad.gguf").write_bytes(damage(good.read_bytes()))
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "bad.gguf")


@given(st.data())
def test_a_damaged_header_loads_or_is_refused(good, tmp_path_factory, data):
    contents = bytearray(good.read_bytes())
    tensors = contents.index(b"token_embd.weight")
    contents[data.draw(st.integers(4, 600) | st.integers(tensors, tensors + 1100))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.mktemp("damaged") / "model.gguf"
    path.write_bytes(contents)
    try:
        assert load_model(path).matrices
    except InputError as error:
        assert str(path) in str(error)
