"""The float pass, its gradients, and the rounding and allocation that rest on them."""

from dataclasses import replace
from itertools import product

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from precision_support import CONTRACT, SHAPE
from tiny_models import logits_of, relative_error
from trinet import load_model
from trinet.compiler.contract.clauses import top_clauses
from trinet.compiler.contract.evidence import Result, Sample
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.design import forecast_load, lowest_passing, prepare
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.ranges import prove_ranges
from trinet.compiler.evaluate.worst_input import find_worst_input
from trinet.compiler.quantise.allocation import PlaneOrder, fullest_node, mean_planes
from trinet.compiler.quantise.rounding import round_with_feedback
from trinet.compiler.quantise.sensitivity import measure_curvature
from trinet.compiler.reference.symmetry import canonical, disguised
from trinet.core.trits import pack_fives, to_digits, unpack_fives
from trinet.engine.cpu import CpuEngine
from trinet.inference.decoder import Decoder
from trinet.model.formats.compiled import with_planes
from trinet.runner.connection import Connection, connect

SEQUENCES = np.random.default_rng(0).integers(260, 300, (60, 25)).tolist()
PIECES = [Piece("words", str(number), tuple(tokens)) for number, tokens in enumerate(SEQUENCES)]
TRAIN, TEST = PIECES[:40], PIECES[40:]


@pytest.fixture(scope="module")
def evaluator(opened):
    return Evaluator(opened[0])


@pytest.fixture(scope="module")
def encoder(opened, evaluator):
    return prepare(evaluator.reference, opened[1].network, TRAIN)[0]


def kl(evaluator, candidate, pieces=TEST):
    return np.mean([reading.tokens["kl"] for reading in evaluator.read(candidate, pieces)])


def test_the_float_pass_agrees_with_the_integer_one(source, opened, monkeypatch):
    monkeypatch.setattr("trinet.compiler.reference.float_pass.BLOCK_QUERIES", 7)
    reference = opened[0]
    expected = logits_of(load_model(source, 7), SEQUENCES[0])
    assert relative_error(reference.states(SEQUENCES[0]) @ reference.head.T, expected) < 0.01


@pytest.mark.parametrize("gate", ["silu", "relu2"])
def test_gradients_agree_with_finite_differences(opened, gate, monkeypatch):
    monkeypatch.setattr("trinet.compiler.reference.float_pass.BLOCK_QUERIES", 4)
    model, random = replace(opened[0], gate=gate), np.random.default_rng(1)
    sequences, direction = [SEQUENCES[0][:5], SEQUENCES[1][:9]], random.normal(size=(14, 320)).astype(np.float32)

    def loss(key, change):
        moved = replace(model, weights=model.weights | {key: model.weights[key] + change})
        return np.vdot(np.concatenate([moved.states(tokens) for tokens in sequences]) @ model.head.T, direction)

    for key, (inputs, gradients) in model.taps(sequences, lambda _: direction).items():
        gradient = gradients.T @ inputs
        step = gradient * np.float32(0.01 / np.linalg.norm(gradient))
        assert (loss(key, step) - loss(key, -step)) / 2 == pytest.approx(np.vdot(gradient, step), rel=0.01), key


def test_curvature_predicts_the_kl_of_a_small_change(opened, evaluator):
    model, random = opened[0], np.random.default_rng(2)
    for key, curvature in measure_curvature(model, [piece.tokens[:-1] for piece in TRAIN]).items():
        error = random.normal(0, 0.005, model.weights[key].shape).astype(np.float32)
        measured = kl(evaluator, replace(model, weights=model.weights | {key: model.weights[key] + error}), TRAIN[:20])
        predicted = np.trace(curvature.outputs @ error @ curvature.inputs @ error.T) / 2
        assert predicted == pytest.approx(measured, rel=0.4), key


def test_equivalent_models_have_one_canonical_form(opened, evaluator):
    model, other = opened[0], disguised(opened[0], seed=5)
    assert np.array_equal(other.states(SEQUENCES[0]), model.states(SEQUENCES[0]))
    assert all(not np.allclose(other.weights[key], weights) for key, weights in model.weights.items())
    assert all(np.array_equal(canonical(other).weights[key], w) for key, w in canonical(model).weights.items())
    assert kl(evaluator, canonical(model)) < 1e-6


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 99))
def test_antidiagonals_give_what_one_weight_at_a_time_gives(rows, columns, seed):
    random = np.random.default_rng(seed)
    # Eighths add up exactly in any order.
    weights = random.integers(-24, 25, (rows, columns)).astype(np.float32) / 8
    down, across = (np.tril(random.integers(-1, 2, (n, n)), -1) + np.eye(n) for n in (rows, columns))
    errors, expected = np.zeros((rows, columns)), np.zeros((rows, columns))
    for row, column in product(range(rows), range(columns)):
        expected[row, column] = np.rint(weights[row, column] + down[row] @ errors @ across[column]).clip(-4, 4)
        errors[row, column] = weights[row, column] - expected[row, column]
    steps = np.ones(rows, np.float32)
    assert np.array_equal(round_with_feedback(weights, steps, 4, np.float32(down), np.float32(across)), expected)


def test_compensated_rounding_beats_rounding_to_nearest(source, evaluator, encoder):
    assert kl(evaluator, encoder.network([3] * 7)) < 0.6 * kl(evaluator, load_model(source, 3).network)


def test_dead_channels_rows_and_matrices_compile(opened):
    reference, model = opened
    weights = {key: matrix.copy() for key, matrix in reference.weights.items()}
    weights[0, "up"][:3] = weights[0, "wv"][:16] = weights[0, "down"][:, 5] = weights[0, "wq"][:] = 0
    norm = reference.norms[key := (0, "feed_forward_norm")]
    norms = reference.norms | {key: replace(norm, gains=norm.gains * (np.arange(64) > 1))}
    evaluator = Evaluator(replace(reference, weights=weights, norms=norms))
    assert kl(evaluator, prepare(evaluator.reference, model.network, TRAIN)[0].network([5] * 7)) < 1e-3


def test_a_lower_level_is_the_leading_digits_and_the_nearest_rounding(encoder):
    top = encoder.network([7, 6, 5, 4, 3, 2, 1])
    for planes in ([1] * 7, [6, 5, 4, 3, 2, 1, 1]):
        for low, high in zip(with_planes(top, planes).matrices, top.matrices, strict=True):
            dropped = high.planes - low.planes
            assert np.array_equal(to_digits(low.weights, low.planes), to_digits(high.weights, high.planes)[dropped:])
            assert np.array_equal(low.weights, np.rint(high.weights / 3**dropped))


@given(st.lists(st.integers(-1, 1), min_size=10, max_size=10))
def test_fives_unpack(trits):
    assert unpack_fives(pack_fives(np.array(trits, np.int8))).tolist() == trits


def test_no_allocation_beats_a_rung_of_its_size(encoder):
    matrices = encoder.matrices[2:5]
    order, sizes = PlaneOrder(matrices), [matrix.weights.size for matrix in matrices]

    def predicted(planes):
        return sum(matrix.predicted_kl(count) for matrix, count in zip(matrices, planes, strict=True))

    for added in range(order.top + 1):
        size = np.dot(order.planes(added), sizes)
        best = min(predicted(planes) for planes in product(range(1, 8), repeat=3) if np.dot(planes, sizes) <= size)
        assert order.predicted_kl[added] == pytest.approx(best)


@pytest.mark.parametrize("power", [1, 0.5])
def test_the_search_ends_on_a_passing_rung_near_the_lowest(encoder, power):
    order, tried = PlaneOrder(encoder.matrices), []

    def load(added):
        tried.append(added)
        return (order.predicted_kl[added] / 3e-4) ** power

    contract, lowest = msgspec.convert(CONTRACT, Contract), order.fewest_for(3e-4)
    assert lowest <= lowest_passing(order, order.top, contract, load) <= lowest + 1
    assert len(tried) <= 5
    assert lowest_passing(order, lowest - 3, contract, load) == lowest - 3


def test_the_forecast_leaves_room_and_ignores_slices_that_are_not_required():
    contract = msgspec.convert(CONTRACT, Contract)
    result = top_clauses(contract)[0].judge(Sample(losses=[0.008, 0.012] * 8, long=0), None)
    spare = Result(metric="m", estimate=5, bound=6, limit=1, required=False)
    few, many = (forecast_load(contract, [result, spare], {"words": count}) for count in (100, 10_000))
    assert 0.55 < many < 0.6 < 1 < few


def test_memory_is_counted_as_the_nodes_fill_it(encoder):
    planes = [1, 2, 3, 4, 5, 2, 3]
    network = encoder.network(planes)
    with connect(Connection("virtual:resident")) as engine:
        Decoder(network, engine).advance([1])
        used = engine._memory._used
    assert fullest_node(SHAPE, [planes], 1) * 256 == pytest.approx(used)
    assert used / 3 <= fullest_node(SHAPE, [planes], 3) * 256 < used / 2.8
    assert fullest_node(SHAPE, [planes, planes], 1) * 256 == pytest.approx(2 * used)
    trits = sum(matrix.trits(0, matrix.rows).size for matrix in network.matrices)
    assert mean_planes(SHAPE, planes) == trits / sum(matrix.weights.size for matrix in network.matrices)


def test_the_range_proof_is_tight_and_can_fail(encoder, monkeypatch):
    network = encoder.network([1] * 7)
    worst = max(CpuEngine().multiply([m], 364 * np.sign(m.weights).astype(int))[0].max() for m in network.matrices)
    results = prove_ranges(network, 256)
    assert results[0].bound == int(worst).bit_length()
    assert all(result.passed for result in results)
    assert [result.metric for result in prove_ranges(network, 1 << 31) if not result.passed] == [
        "bits in attention's mix"
    ]
    monkeypatch.setattr("trinet.wire.v2.MAX_WIDTH", 1)
    assert not prove_ranges(network, 256)[0].passed


def test_the_search_for_worst_inputs_finds_a_token_that_no_text_has(opened, evaluator):
    embedding = opened[0].embedding.copy()
    embedding[100:140] *= -1
    flawed = replace(opened[0], embedding=embedding)
    seeds = evaluator.read(flawed, TEST)
    worst = find_worst_input(lambda pieces: evaluator.read(flawed, pieces), seeds, 320, rounds=4)
    assert max(seed.tokens["kl"].max() for seed in seeds) == 0
    assert worst.kl > 0.1
    assert kl(evaluator, flawed, [Piece("", "", (*worst.tokens, 0))]) == pytest.approx(worst.kl)
