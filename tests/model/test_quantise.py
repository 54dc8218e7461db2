from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny_models import Tiny
from trinet import load_model
from trinet.core.matrix import Matrix
from trinet.model.network import InputQuantiser, Linear, Scales
from trinet.model.quantise import absmean_trits, planar_linear
from trinet.model.rope import rope_frequencies
from trinet.model.rotation import hadamard


def sylvester(block):
    return reduce(np.kron, [[[1, 1], [1, -1]]] * (block.bit_length() - 1), np.ones((1, 1), int))


@pytest.mark.parametrize("block", [1, 2, 32, 64])
def test_the_rotation_is_sylvesters_matrix(block):
    values = np.random.default_rng(0).integers(-99, 99, (3, 128))
    assert np.array_equal(hadamard(values, block), values @ np.kron(np.eye(128 // block, dtype=int), sylvester(block)))


@given(st.integers(1, 7), st.integers(-40, 20), st.integers(0, 99))
def test_planes_round_each_row_to_its_nearest_step(planes, exponent, seed):
    random = np.random.default_rng(seed)
    weights = np.ldexp(random.normal(size=(6, 64)) * [[1], [0], [1e-3], [5], [1], [1]], exponent).astype(np.float32)
    linear = planar_linear(0, "wq", weights, planes, InputQuantiser(364, 64))
    steps = np.ldexp(linear.scales.multipliers, linear.scales.exponent)[:, None]
    assert np.abs(weights @ sylvester(64) / 64 / steps - linear.matrix.weights).max() <= 0.501
    assert np.abs(linear.matrix.weights[3]).max() == (3**planes - 1) // 2


def test_bitnet_rounding_is_in_units_of_the_mean_magnitude():
    trits, gain = absmean_trits(np.array([[0.125, -0.25], [0.375, -1.25]], np.float32))
    assert (trits.tolist(), gain) == ([[0, 0], [1, -1]], 0.5)


def test_rope_frequencies():
    expected = 10_000.0 ** (-np.arange(32) / 32) / (2 * np.pi) * 2**44
    assert np.abs(rope_frequencies(10_000, 64) - expected).max() <= 0.51


def test_the_integers_made_from_a_float_checkpoint_are_pinned(tmp_path):
    tiny = Tiny()
    for weights in tiny.tensors.values():
        weights.flat = (np.arange(weights.size) ** 2 % 1009 - 504) / 1024
    assert (
        load_model(tiny.write_folder(tmp_path)).weights_sha256
        == "5d31e3c6a9dc980eb1e8c1a3e9245b5b826c7ae14671138e144eec7d7329fb44"
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: InputQuantiser(63),
        lambda: InputQuantiser(365),
        lambda: InputQuantiser(127, 24),
        lambda: Linear(Matrix(0, "wq", np.ones((1, 4), np.int8), 8), Scales(np.array([1]), 0), InputQuantiser(127)),
        lambda: Linear(Matrix(0, "wq", np.ones((1, 4), np.int8)), Scales(np.array([1]), 0), InputQuantiser(127, 8)),
        lambda: Linear(Matrix(0, "wq", np.ones((1, 4), np.int8)), Scales(np.array([1 << 25]), 0), InputQuantiser(127)),
    ],
)
def test_a_part_that_breaks_the_contract_cannot_be_made(make):
    with pytest.raises(ValueError):
        make()
