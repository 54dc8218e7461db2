import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trinet.core.errors import CheckError, InputError
from trinet.core.matrix import Matrix
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import FLOAT32, FLOAT64, INT64, TORCH, WeightMultiplier


def with_mantissa(bits):
    """A matmul that rounds its operands, as accelerators do."""

    def rounded(values):
        fractions, exponents = np.frexp(values)
        return np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - bits)

    return replace(FLOAT32, routine=lambda left, right: rounded(left) @ rounded(right))


@given(
    st.sampled_from([INT64, FLOAT32, FLOAT64, with_mantissa(11)]),
    st.sampled_from([1, 127, 364, 2047, 2048, 2**21, 2**35]),
    st.sampled_from([1, 121, 1093, 2047]),
    st.integers(1, 3000),
    st.sampled_from([-1, 1]),
)
def test_products_are_exact_at_the_worst_magnitudes(matmul, left_bound, right_bound, terms, sign):
    random = np.random.default_rng(terms)
    left = sign * (left_bound - random.integers(0, 2, (2, terms)))
    right = right_bound - random.integers(0, 2, (terms, 3))
    exact = left.astype(object) @ right.astype(object)
    assert matmul.product(left, matmul.operand(right)).tolist() == exact.tolist()


def test_no_routine_sees_a_wide_operand_or_a_sum_past_its_capacity():
    seen = []

    def watched(left, right):
        seen.append((max(np.abs(left).max(), np.abs(right).max()), (np.abs(left).astype(int) @ np.abs(right)).max()))
        return left @ right

    matmul = replace(FLOAT32, routine=watched)
    for bound in (1, 364, 2047):
        matmul.product(np.full((1, 5000), -(2**22)), matmul.operand(np.full((5000, 1), bound)))
    assert (np.max(seen, axis=0) <= [2047, 2**24]).all()


def test_bounds_are_asserted():
    with pytest.raises(ValueError, match="operand of 2,048"):
        FLOAT32.operand(np.array([[-2048]]))
    with pytest.raises(ValueError, match="62 bits"):
        FLOAT32.product(np.array([[2**52]]), FLOAT32.operand(np.array([[2047]])))
    with pytest.raises(ValueError, match="must hold"):
        replace(FLOAT32, capacity=2**23)
    with pytest.raises(InputError, match="±364"):
        CpuEngine().multiply([Matrix(0, "wq", np.ones((1, 1), np.int8))], np.array([[365]]))


@pytest.mark.parametrize(
    "matmul",
    [with_mantissa(10), replace(FLOAT32, routine=lambda left, right: np.rint(left @ right / 2) * 2)],
    ids=["short operands", "short accumulator"],
)
def test_a_matmul_that_is_not_exact_is_refused(matmul):
    with pytest.raises(CheckError, match="not exact"):
        CpuEngine(matmul)


def test_weights_past_the_budget_give_the_same_product():
    random = np.random.default_rng(0)
    weights, vectors = random.integers(-121, 122, (700, 1000), np.int8), random.integers(-364, 365, (2, 1000))
    assert np.array_equal(
        WeightMultiplier(FLOAT32, budget=0).multiply(vectors, Matrix(0, "wq", weights, 5)), vectors @ weights.T
    )


def test_missing_pytorch_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install torch"):
        CpuEngine(TORCH)
