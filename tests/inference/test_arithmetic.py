"""Each integer step against its definition in floats or in Python's own integers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny_models import relative_error
from trinet.core.errors import InputError
from trinet.engine.matmul import FLOAT64
from trinet.inference.attention import Attention, rope_angles
from trinet.inference.cache import LayerCache
from trinet.inference.fixed_point import integer_sqrt, narrow, rescale
from trinet.inference.layers import dequantise, gated, normalise, quantise
from trinet.inference.tables import tables
from trinet.model.network import InputQuantiser, Shape
from trinet.model.quantise import planar_linear, to_norm
from trinet.model.rope import rope_frequencies

ONE = 2**24
SHAPE = Shape(layers=1, heads=4, kv_heads=2, width=64, feed_forward=64, head_size=16, vocabulary=2)
seeds = st.integers(0, 999)


def activations(seed, exponent, shape=(3, 64)):
    return np.rint(np.ldexp(np.random.default_rng(seed).normal(size=shape), 24 + exponent)).astype(np.int64)


def test_the_tables_are_the_rounded_functions():
    x = np.arange(-22 * 1024, 22 * 1024 + 1) / 1024
    assert np.abs(tables().exp - np.exp(-x[x >= 0]) * 2**30).max() <= 0.50001
    assert np.abs(tables().sigmoid - 2**20 / (1 + np.exp(-x))).max() <= 0.50001
    assert np.abs(tables().cosine - np.cos(np.arange(2**16) * 2 * np.pi / 2**16) * 2**22).max() <= 0.50001
    assert tables().exp[-1] == 0


@given(st.integers(1, 2**31 - 1) | st.integers(2**31 - 99, 2**31 - 1))
def test_the_square_root_is_exact_around_every_square(root):
    values = [0, root**2 - 1, root**2, root**2 + 2 * root]
    assert integer_sqrt(np.array(values)).tolist() == [math.isqrt(value) for value in values]


@given(st.integers(-(2**62) + 1, 2**62 - 1) | st.integers(-99, 99), st.integers(-90, 70))
def test_rescaling_rounds_to_nearest_or_refuses(value, exponent):
    exact = math.floor(value * Fraction(2) ** exponent + Fraction(1, 2))
    if exponent > 0 and abs(exact) >= 2**60:
        with pytest.raises(InputError, match="allows 60"):
            rescale(np.array([[value]]), np.array([[exponent]]))
    else:
        assert rescale(np.array([[value]]), np.array([[exponent]])).item() == exact


def test_an_activation_past_the_contract_is_refused():
    with pytest.raises(InputError, match="61 bits"):
        narrow(np.array([[0, -(2**60)]]), 20)
    huge, frequencies = np.full((1, 32), 2**36), rope_frequencies(1e4, 16)
    with pytest.raises(InputError, match="a query, key or value"):
        Attention(SHAPE, FLOAT64).attend(
            np.zeros((1, 64), int), huge, huge, rope_angles(frequencies, 0, 1), LayerCache(SHAPE), 0
        )


@given(seeds, st.integers(-12, 32), st.sampled_from([64, 20_480]))
def test_the_norm(seed, exponent, channels):
    x, weights = activations(seed, exponent, (2, channels)), np.linspace(-2, 3, channels)
    expected = x / ONE * weights / np.sqrt(np.mean((x / ONE) ** 2, axis=1, keepdims=True) + 1e-5)
    assert relative_error(normalise(x, to_norm(weights, 1e-5)) / ONE, expected) < 1e-4


def test_zeros_stay_zeros():
    zeros = np.zeros((1, 64), np.int64)
    assert not normalise(zeros, to_norm(np.ones(64), 0)).any()
    assert not quantise(zeros, 364, 64).codes.any()


@given(seeds, st.integers(-8, 30), st.sampled_from([127, 364, 2047]))
def test_codes_fill_their_range_and_are_the_nearest(seed, exponent, limit):
    x = activations(seed, exponent)
    codes = quantise(x, limit).codes
    assert (np.abs(codes).max(axis=1) == limit).all()
    assert np.abs(codes - x / np.abs(x).max(axis=1, keepdims=True) * limit).max() <= 0.501


@given(seeds, st.integers(-8, 24), st.sampled_from([1, 64]))
def test_a_matrix_product_comes_back_at_its_real_size(seed, exponent, rotation):
    x, weights = activations(seed, exponent), np.random.default_rng(0).normal(size=(40, 64)).astype(np.float32)
    linear, inputs = planar_linear(0, "wq", weights, 7, InputQuantiser(364, rotation)), quantise(x, 364, rotation)
    sums = inputs.codes.astype(np.int64) @ linear.matrix.weights.T
    assert relative_error(dequantise(sums, inputs, linear.scales), x @ weights.T) < 0.005


@given(seeds, st.integers(-4, 9))
def test_the_gates(seed, exponent):
    gate, up = activations(seed, exponent), activations(seed + 1, exponent)
    x, y = gate / ONE, up / ONE
    assert relative_error(gated(gate, up, "silu") / ONE, x * (1 + np.tanh(x / 2)) / 2 * y) < 1e-3
    assert relative_error(gated(gate, up, "relu2") / ONE, np.maximum(x, 0) ** 2 * y) < 1e-3


@given(seeds, st.integers(-8, 1), st.integers(1, 200), st.sampled_from([0, 130_000]))
def test_attention(seed, exponent, count, start):
    queries, keys = activations(seed, exponent, (count, 64)), activations(seed + 1, 0, (count, 32))
    values = activations(seed + 2, 0, (count, 32)) << np.arange(count)[:, None] % 6
    angles = rope_angles(rope_frequencies(1e4, 16), start, start + count)

    def rotated(vectors):
        first, second = np.split(vectors.reshape(count, -1, 16) / ONE, 2, axis=-1)
        return (first + 1j * second) * np.exp(1j * np.arange(count)[:, None, None] * 1e4 ** (-np.arange(8) / 8))

    scores = np.einsum("ihc,jhc->hij", rotated(queries), rotated(keys).conj().repeat(2, axis=1)).real / 4
    weights = np.tril(np.exp(scores))
    weights /= weights.sum(axis=-1, keepdims=True)
    expected = np.einsum("hij,jhc->ihc", weights, values.reshape(count, 2, 16).repeat(2, axis=1)).reshape(count, -1)
    assert (
        relative_error(Attention(SHAPE, FLOAT64).attend(queries, keys, values, angles, LayerCache(SHAPE), 0), expected)
        < 2e-3
    )


def test_attention_does_not_overflow_at_the_largest_inputs():
    signs = np.array([[1], [-1], [1]]) * (2**36 - 1)
    queries, keys = np.ones((3, 64), int) * signs, np.ones((3, 32), int) * signs
    mixed = Attention(SHAPE, FLOAT64).attend(
        queries, keys, keys, rope_angles(np.zeros(8, int), 0, 3), LayerCache(SHAPE), 0
    )
    assert relative_error(mixed, queries) < 1e-3
