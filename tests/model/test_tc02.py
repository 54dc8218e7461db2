import math
import struct
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny_models import logits_of, tc02_bytes, trained_tokenizer
from trinet import load_model
from trinet.core.errors import InputError
from trinet.model.network import Shape
from trinet.model.text.tokenizer import IdTokenizer, JsonTokenizer

SHAPE = Shape(layers=1, heads=2, kv_heads=1, width=8, feed_forward=12, head_size=4, vocabulary=320)
GOOD = tc02_bytes(SHAPE)
FIRST_WEIGHT = 32 + 4 * 8 * 320 + 4 * 8


def patched(offset, data):
    return GOOD[:offset] + data + GOOD[offset + len(data) :]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load(data):
        path = tmp_path_factory.mktemp("tc02") / "model.tc02"
        path.write_bytes(data)
        return load_model(path)

    return load


def test_the_bundled_model(bundled):
    assert bundled.sha256 == "400934181d8eccadbaf978b61eaff119f4d268b376110a6a00f06c31a434a4bd"
    assert len(bundled.matrices) == 42
    assert sum(matrix.weights.size for matrix in bundled.matrices) == 6_451_200


def test_the_bundled_model_loads_no_other_reader():
    code = "import sys; from trinet import load_model; load_model(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "trinet.model.formats.tc02" in modules
    assert not {"gguf", "safetensors", "tokenizers", "huggingface_hub", "jinja2"} & set(modules)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a TC02 or GGUF model"),
        (b"PK\x03\x04" + GOOD[4:], "not a TC02 or GGUF model"),
        (GOOD[:20], "truncated inside its header"),
        (GOOD[:-1], "truncated: "),
        (GOOD + b"\0", "too long"),
        (patched(4, struct.pack("<i", 2**31 - 1)), "layers is 2147483647"),
        (patched(16, struct.pack("<i", -8)), "width is -8"),
        (tc02_bytes(replace(SHAPE, heads=3, kv_heads=2)), "cannot share"),
        (tc02_bytes(replace(SHAPE, head_size=3)), "RoPE needs an even"),
        (patched(FIRST_WEIGHT + 10, b"\x02"), "weight 2 is outside -1..1, in 0.wq at row 1, column 2"),
        (patched(FIRST_WEIGHT, b"\x80"), "weight -128 is outside"),
        (patched(FIRST_WEIGHT + 64, struct.pack("<f", math.nan)), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, data, cause):
    with pytest.raises(InputError, match=f"model.tc02: .*{cause}"):
        load(data)


@given(st.integers(0, 31) | st.integers(FIRST_WEIGHT - 100, len(GOOD) - 4), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_runs_or_is_refused(load, offset, damage):
    try:
        assert logits_of(load(patched(offset, damage)), [0, 319]).shape == (2, 320)
    except InputError as error:
        assert "\n" not in str(error)


def test_a_larger_vocabulary_takes_ids_or_a_tokenizer_of_about_its_size(load):
    model = load(GOOD)
    assert len(model.matrices) == 7
    with pytest.raises(InputError, match="or --tokenizer"):
        model.tokenizer.encode("a")
    with pytest.raises(InputError, match=r"the tokenizer has 230 tokens, and model\.tc02 has 320"):
        model.with_tokenizer(IdTokenizer(230))
    assert model.with_tokenizer(JsonTokenizer(trained_tokenizer().to_str())).tokenizer.size == 320
    assert (model.start_token, model.stop_tokens) == (0, (0,))


def test_a_loaded_model_does_not_change_with_its_file(tmp_path):
    (path := tmp_path / "model.tc02").write_bytes(GOOD)
    matrix = load_model(path).network.matrices[0]
    weights = matrix.weights.copy()
    path.write_bytes(bytes(len(GOOD)))
    assert (matrix.weights == weights).all()


def test_a_file_that_shrinks_while_it_is_read(tmp_path, monkeypatch):
    (path := tmp_path / "model.tc02").write_bytes(tc02_bytes(replace(SHAPE, layers=200)))
    monkeypatch.setattr("trinet.model.formats.tc02.to_token_rows", lambda _: path.write_bytes(b""))
    with pytest.raises(InputError, match="truncated while"):
        load_model(path)
