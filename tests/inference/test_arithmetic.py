"""The kernels against the second implementation, bit for bit, and that against floats."""

import math
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import second_implementation as plain
from second_implementation import VECTORS
from tiny_models import network_of, relative_error
from trinet import CpuEngine, Decoder, InputError
from trinet.core.jit import address, entry
from trinet.inference.tables import tables
from trinet.kernels import fixed_point, layers
from trinet.model.quantise import to_norm
from trinet.model.rope import rope_frequencies

ONE = 2**24
SIGMOID = tables().sigmoid.astype(np.int32)
seeds = st.integers(0, 999)


@entry("UniTuple(int64, 2)(int64, int64[::1], int64[::1], int16[::1], int64, int64)")
def one_step(which, values, other, codes, first, second):
    if which == 0:
        return layers.normalise(values, first, second), 0
    if which == 1:
        return layers.quantise(values, other, first, second, codes)
    if which == 2:
        return layers.gated(values.copy(), other, first, values), 0
    return fixed_point.rescale(values, first), fixed_point.integer_sqrt(second)


def by_kernel(name, *arguments):
    """Takes and gives what the second implementation's function of this name does."""
    codes = np.zeros(32768, np.int16)
    if name == "norm":
        part, values, carried = arguments
        table = np.array([part["epsilon"], part["weights"]["exponent"], *part["weights"]["multipliers"]])
        one_step(0, values := np.array(values), values, codes, address(table), carried)
        return values.tolist()
    if name == "quantise":
        step = one_step(1, values := np.array(arguments[0]), values.copy(), codes, *arguments[1:])
        return [codes[: len(values)].tolist(), *step]
    kind, gate, up = arguments
    carried, _ = one_step(2, gate := np.array(gate), np.array(up), codes, address(SIGMOID) * (kind == "silu"), 0)
    return [gate.tolist(), carried]


def both(name, *arguments):
    found = by_kernel(name, *arguments)
    assert found == getattr(plain, name)(*arguments)
    return found


def activations(seed, exponent, shape=64):
    return np.rint(np.ldexp(np.random.default_rng(seed).normal(size=shape), 24 + exponent)).astype(np.int64)


def test_the_tables_are_the_rounded_functions():
    assert [table.tolist() for table in vars(tables()).values() if hasattr(table, "tolist")] == [
        plain.EXP,
        plain.SIGMOID,
        plain.COSINE,
    ]


@pytest.mark.parametrize("step", VECTORS["steps"], ids=lambda step: step["name"])
def test_the_kernels_give_each_step_at_its_extremes(step):
    assert by_kernel(step["name"], *step["arguments"]) == step["gives"]


@given(st.integers(1, 2**31 - 1) | st.integers(2**31 - 99, 2**31 - 1))
def test_the_square_root_is_exact_around_every_square(root):
    for value in 0, root**2 - 1, root**2, root**2 + 2 * root:
        assert one_step(3, *[np.zeros(1, int)] * 2, np.zeros(1, np.int16), 0, value)[1] == math.isqrt(value)


@given(st.integers(-(2**62) + 1, 2**62 - 1) | st.integers(-99, 99), st.integers(-90, 70) | st.integers(-3, 3))
@example(0, 3)
@example(5, 0)
def test_rescaling_rounds_to_nearest_or_says_that_it_cannot(value, exponent):
    needed, _ = one_step(3, values := np.array([value]), values, np.zeros(1, np.int16), exponent, 0)
    exact = plain.shift(value, exponent)
    assert needed == (exact.bit_length() if exponent > 0 else 0)
    assert values.item() == exact or needed > 60


@given(seeds, st.integers(-12, 32), st.sampled_from([64, 64, 64, 23_040]), st.integers(0, 30))
def test_the_norm(seed, exponent, channels, carried):
    x, gains = activations(seed, exponent, channels), np.linspace(-2, 3, channels)
    norm, real = to_norm(gains, 1e-5), np.ldexp(x, carried - 24)
    part = {"epsilon": norm.epsilon, "weights": vars(norm.weights) | {"multipliers": norm.weights.multipliers.tolist()}}
    found = np.array(both("norm", part, x.tolist(), carried)) / ONE
    assert relative_error(found, real * gains / np.sqrt(np.mean(real**2) + 1e-5)) < 1e-4


@given(seeds, st.integers(-8, 32), st.sampled_from([127, 364, 2047]), st.sampled_from([1, 2, 8, 64]))
def test_codes_fill_their_range_and_are_the_nearest(seed, exponent, limit, rotation):
    x = activations(seed, exponent, 192)
    codes, step, scale = both("quantise", x.tolist(), limit, rotation)
    signs = [[(-1) ** (i & j).bit_count() for j in range(rotation)] for i in range(rotation)]
    turned = (x.reshape(-1, rotation).astype(float) @ signs).ravel()
    assert np.abs(codes).max() == limit
    assert np.abs(codes - turned / np.ldexp(float(step), scale)).max() <= 0.501 + limit / 2**14


@given(seeds, st.integers(-4, 32))
def test_the_gates(seed, exponent):
    gate, up = activations(seed, exponent), activations(seed + 1, exponent)
    x, y = gate / ONE, up / ONE
    for kind, due in ("silu", x * (1 + np.tanh(x / 2)) / 2 * y), ("relu2", np.maximum(x, 0) ** 2 * y):
        values, carried = both("gate", kind, gate.tolist(), up.tolist())
        assert relative_error(np.ldexp(values, carried - 24), due) < 1e-3


@settings(max_examples=20)
@given(
    seeds,
    st.integers(-8, 1),
    st.integers(0, 28),
    st.integers(0, 28),
    st.integers(1, 200),
    st.sampled_from([0, 130_000]),
)
def test_attention(seed, exponent, key_exponent, value_exponent, count, start):
    """The keys grow as the query shrinks, or the other way round, so that the scores stay in the table."""
    key_exponent = min(key_exponent, 4) if seed % 2 else -min(key_exponent, 8)
    query, keys = activations(seed, exponent - key_exponent, 16), activations(seed + 1, key_exponent, (count, 16))
    values, frequencies = activations(seed + 2, value_exponent, (count, 16)), rope_frequencies(1e4, 16).tolist()
    coded = [plain.code(key, start + at, frequencies) for at, key in enumerate(keys.tolist())]
    found = plain.head(
        plain.code(query.tolist(), start + count - 1, frequencies), coded, list(map(plain.code, values.tolist()))
    )
    turns = np.exp(1j * np.arange(count)[:, None] * 1e4 ** (-np.arange(8) / 8)) / ONE
    scores = ((keys[:, :8] + 1j * keys[:, 8:]) * turns).conj() @ ((query[:8] + 1j * query[8:]) * turns[-1])
    weights = np.exp(scores.real / 4)
    assert relative_error(np.array(found), weights @ values / weights.sum()) < 3e-3


def scaled_up(case, **octaves):
    network = deepcopy(case["network"])
    for kind, more in octaves.items():
        network["layers"][0]["linears"][kind]["scales"]["exponent"] += more
    return network


@settings(max_examples=40)
@given(
    st.sampled_from(VECTORS["cases"]),
    st.fixed_dictionaries(
        {kind: st.sampled_from([0, 0, -9, 7, 14, 20, 31]) for kind in ("wq", "wk", "wv", "gate", "up")}
    ),
    st.lists(st.integers(0, 4), min_size=1, max_size=40),
    st.none() | st.integers(1, 36),
    st.integers(1, 40),
)
def test_a_layer_at_any_size_is_the_second_implementations(case, octaves, tokens, window, cut):
    """BitNet 2B4T's gate and up reach 2^11, and 2^18 is a hundred times that."""
    small = {"wo": -octaves["wv"], "down": -2 * max(octaves["gate"], 0) - octaves["up"]}
    data = scaled_up(case, **octaves, **small)
    (layer,) = data["layers"]
    layer |= {"window": window} if window else {}
    decoder = Decoder(network_of(data), CpuEngine())
    found = [row for start in range(0, len(tokens), cut) for row in decoder.advance(tokens[start:][:cut]).tolist()]
    assert found == list(plain.layer(data, layer, [plain.embed(data["embedding"], token) for token in tokens]))


@pytest.mark.parametrize("octaves", [14, 20, 26, 31])
def test_scores_whose_factor_would_overflow_attend_to_the_best_key_alone(octaves):
    data = scaled_up(VECTORS["cases"][0], wq=octaves, wk=31)
    tokens, (layer,) = [1, 2, 3, 4, 0], data["layers"]
    found = Decoder(network_of(data), CpuEngine()).advance(tokens).tolist()
    assert found == list(plain.layer(data, layer, [plain.embed(data["embedding"], token) for token in tokens]))


@pytest.mark.parametrize("kind", ["wq", "wk", "wv", "wo", "gate", "up", "down"])
def test_an_activation_past_the_contract_is_refused(kind):
    decoder = Decoder(network_of(scaled_up(VECTORS["cases"][0], **{kind: 40})), CpuEngine())
    with pytest.raises(InputError, match=r"an activation to \d+ bits, and the numeric contract allows 60"):
        decoder.advance([1])
    assert decoder.position == 0


@pytest.mark.parametrize("role", ["attention_norm", "query_norm"])
def test_so_is_a_norms_result(role):
    shrunk = dict.fromkeys(["wq", "wk", "wv"] * (role == "attention_norm"), -45)
    data = scaled_up(VECTORS["cases"][2], **shrunk)
    data["layers"][0][role]["weights"]["exponent"] += 45
    with pytest.raises(InputError, match="an activation"):
        Decoder(network_of(data), CpuEngine()).advance([1])


@pytest.mark.parametrize("kinds", [("wo", "down"), ("wv",)])
def test_so_is_a_sum_or_a_rounding_of_values_that_each_fit(kinds):
    data = scaled_up(VECTORS["cases"][0], **{"wo": -40} | dict.fromkeys(kinds, -40))
    for part in map(data["layers"][0]["linears"].get, kinds):
        part["bias"] = [2**60 - 2**20] * len(part["scales"]["multipliers"])
    with pytest.raises(InputError, match="an activation to 61 bits"):
        Decoder(network_of(data), CpuEngine()).advance([1] * 16)


def test_an_activation_of_60_bits_is_within_the_contract():
    data = scaled_up(VECTORS["cases"][0], down=-40)
    data["layers"][0]["linears"]["down"]["bias"] = [2**59 + 2**58] * 8
    assert int(Decoder(network_of(data), CpuEngine()).advance([1]).max()).bit_length() == 60


def test_a_shift_that_the_gate_carried_is_not_owed_by_the_next_layer():
    data = scaled_up(VECTORS["cases"][0], wo=-12, gate=20, up=31, down=-83)
    # On values this small the norm's epsilon counts, and that is all that a carried shift changes.
    data["embedding"]["scales"]["exponent"] -= 10
    data["shape"]["layers"], (layer,) = 2, data["layers"]
    data["layers"] *= 2
    due = plain.layer(data, layer, list(plain.layer(data, layer, [plain.embed(data["embedding"], 1)])))
    assert Decoder(network_of(data), CpuEngine()).advance([1]).tolist() == list(due)


@pytest.mark.parametrize(("part", "octaves", "what"), [("head", 20, "a logit"), ("embedding", 40, "an activation")])
def test_so_are_a_logit_and_an_embedding(part, octaves, what):
    data = deepcopy(VECTORS["cases"][0]["network"])
    data[part]["scales"]["exponent"] += octaves
    decoder = Decoder(network_of(data), CpuEngine())
    with pytest.raises(InputError, match=what):
        decoder.logits(decoder.advance([1]))
