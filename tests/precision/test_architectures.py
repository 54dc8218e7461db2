"""Qwen2, Qwen3 and Mistral through the compiler, and the width of the embedding and the head."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from precision_support import SHAPE, compile_tiny
from tiny_models import Tiny, relative_error
from trinet import InputError, load_model
from trinet.certificate.document import read_certificate
from trinet.certificate.status import CertificateStatus
from trinet.compiler import design
from trinet.compiler.quantise.rounding import Feedback
from trinet.compiler.quantise.token_rows import narrow_rows, round_rows
from trinet.compiler.reference.source import open_source
from trinet.compiler.reference.symmetry import canonical, disguised
from trinet.model.formats.compiled import write_compiled

SAMPLE = Path(__file__).parent / "samples/compiled-qwen2"
TOKENS = np.random.default_rng(0).integers(260, 300, 14).tolist()
WINDOW = {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 0}


@pytest.fixture(scope="module", params=["qwen2", "qwen3", "mistral"])
def folder(request, tmp_path_factory):
    return Tiny(request.param, ternary=False, tied=False, shape=SHAPE).write_folder(
        tmp_path_factory.mktemp("float"), **WINDOW
    )


def test_gradients_agree_with_finite_differences(folder):
    model, direction = open_source(folder)[0], np.random.default_rng(1).normal(size=(14, 320)).astype(np.float32)

    def loss(key, change):
        moved = replace(model, weights=model.weights | {key: model.weights[key] + change})
        return np.vdot(moved.states(TOKENS) @ model.head.T, direction)

    for key, (inputs, gradients) in model.taps([TOKENS], lambda _: direction).items():
        gradient = gradients.T @ inputs
        step = gradient * np.float32(0.01 / np.linalg.norm(gradient))
        assert (loss(key, step) - loss(key, -step)) / 2 == pytest.approx(np.vdot(gradient, step), rel=0.01), key


def test_the_symmetries_keep_the_function_and_have_one_canonical_form(folder):
    model = open_source(folder)[0]
    other = disguised(model, seed=5)
    assert np.array_equal(other.states(TOKENS), model.states(TOKENS))
    assert relative_error(canonical(model).states(TOKENS), model.states(TOKENS)) < 1e-5
    for part in "weights", "biases":
        ours, theirs = (getattr(canonical(each), part) for each in (model, other))
        assert all(np.array_equal(ours[key], theirs[key]) for key in ours)


def test_it_compiles_and_every_level_keeps_its_biases_norms_and_window(folder, tmp_path):
    certificate = compile_tiny(folder, tmp_path)
    assert (certificate.status, len(certificate.evidence.levels) > 1) == (CertificateStatus.CERTIFIED, True)
    base, source = (load_model(*given).network.layers[0] for given in ([tmp_path / "out", 5, 0], [folder]))
    assert (base.window, base.norms.keys()) == (5, source.norms.keys())
    assert [each.bias is None for each in base.linears.values()] == [
        each.bias is None for each in source.linears.values()
    ]
    assert json.loads((tmp_path / "out/compiled.json").read_text())["row_bits"]["embedding"] < 12


def test_norms_on_heads_whose_gains_would_be_lost_are_refused(tmp_path):
    tiny = Tiny("qwen3", ternary=False, shape=SHAPE)
    for which, channel in ("q", 0), ("k", 8):
        gains = tiny.tensors[f"model.layers.0.self_attn.{which}_norm.weight"]
        gains[channel], gains[8 - channel] = 1e4, 0
    with pytest.raises(InputError, match="before attention 0 span too wide"):
        open_source(tiny.write_folder(tmp_path))


@pytest.mark.parametrize(("limit", "bits"), [(2047, 12), (64, 8), (63, 7), (0, 1)])
def test_token_rows_are_stored_in_the_bits_that_they_need(opened, tmp_path, limit, bits):
    network = opened[1].network
    codes = np.random.default_rng(0).integers(-limit, limit + 1, network.head.codes.shape, np.int16)
    head = replace(network.head, codes=codes)
    write_compiled(tmp_path, replace(opened[1], network=replace(network, head=head)), [[1] * 7], None)
    read, planes = load_model(tmp_path).network.head.codes, load_file(tmp_path / "level-0.safetensors")["head"]
    assert (read.dtype, np.array_equal(read, codes), planes.shape) == (np.int16, True, (bits, codes.size // 8))
    assert [int(planes[bit, 1]) >> 3 & 1 for bit in range(bits)] == [
        int(codes[0, 11]) >> bit & 1 for bit in range(bits)
    ]


def test_passing_errors_on_makes_them_cancel_in_the_logits(opened):
    head, random = opened[0].head, np.random.default_rng(0)
    states = (random.normal(size=(500, 6)) @ random.normal(size=(6, SHAPE.width))).astype(np.float32)

    def error(feedback):
        rows = round_rows(head, 6, feedback)
        assert np.abs(rows.codes).max() == 31
        return np.linalg.norm(
            states @ (rows.codes * np.ldexp(rows.scales.multipliers, rows.scales.exponent)[:, None] - head).T
        )

    assert error(Feedback.of(states.T @ states, 0.3)) < 0.6 * error(None)


def test_each_table_gets_the_fewest_bits_that_its_measured_kl_allows(opened):
    model = opened[0]

    def widths(allowance):
        def kl_of(other):
            return relative_error(other.embedding, model.embedding) + 16 * relative_error(other.head, model.head)

        found = narrow_rows(model, np.eye(SHAPE.width, dtype=np.float32), allowance, kl_of)
        return {name: int(rows.codes.max()).bit_length() + 1 for name, rows in found.items()}

    assert [widths(0.06), widths(0.004), widths(0)] == [{"embedding": 6, "head": 10}, {"embedding": 10}, {}]


def test_a_narrower_embedding_is_dropped_if_the_contract_then_fails(source, tmp_path, monkeypatch):
    monkeypatch.setattr(design, "ROWS_SHARE", 1000)
    assert compile_tiny(source, tmp_path).status == CertificateStatus.CERTIFIED
    assert json.loads((tmp_path / "out/compiled.json").read_text())["row_bits"] == {"embedding": 12, "head": 12}


def test_the_sample_of_version_2_still_reads():
    for number, level in enumerate(read_certificate(SAMPLE)[0].evidence.levels):
        assert load_model(SAMPLE, level=number).weights_sha256 == level.weights_sha256


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"biased": []}, "0.wk.bias has no place"),
        ({"biased": ["wq", "wk", "wv", "wo"]}, "0.wo.bias is missing"),
        ({"biased": ["head"]}, "no known kind"),
        ({"head_norms": True}, "query_norm.epsilon is missing"),
        ({"windows": []}, "each layer needs a window"),
        ({"windows": [0]}, "windows"),
        ({"row_bits": {}}, "not int16"),
        ({"row_bits": {"embedding": 12}}, "has shape"),
        ({"row_bits": {"embedding": 13}}, "row_bits"),
    ],
)
def test_a_manifest_that_does_not_fit_its_tensors(tmp_path, changes, cause):
    path = shutil.copytree(SAMPLE, tmp_path / "copy") / "compiled.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=cause):
        load_model(path.parent)


def test_a_packed_code_past_the_contracts_limit_is_refused(opened, tmp_path):
    write_compiled(tmp_path, opened[1], [[1] * 7], None)
    tensors = {name: values.copy() for name, values in load_file(tmp_path / "level-0.safetensors").items()}
    tensors["head"][:, 0] = [0] * 11 + [1]
    save_file(tensors, tmp_path / "level-0.safetensors")
    with pytest.raises(InputError, match="beyond ±2,047"):
        load_model(tmp_path)
