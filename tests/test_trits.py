import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trinet.core.trits import cut, from_digits, pack_fives, pack_pairs, to_digits

trit_lists = st.lists(st.integers(-1, 1), min_size=1, max_size=100)


def test_every_activation_survives_six_digits():
    values = np.arange(-364, 365)
    digits = to_digits(values, 6)
    assert set(np.unique(digits)) == {-1, 0, 1}
    assert (3 ** np.arange(6) @ digits == values).all()
    assert (from_digits(digits) == values).all()


def test_the_most_negative_int8_does_not_wrap():
    assert from_digits(to_digits(np.array([-128, 127], np.int8), 6)).tolist() == [-128, 127]


@pytest.mark.parametrize("value", [365, -365, 65536])
def test_a_value_that_does_not_fit_is_refused(value):
    with pytest.raises(ValueError, match="364"):
        to_digits(np.array([value]), 6)


@given(trit_lists)
def test_pairs_unpack_by_the_rule_of_the_protocol(trits):
    packed = pack_pairs(cut(np.array(trits, np.int8), 32)).tobytes()
    unpacked = [(0, 1, -1, 0)[packed[i // 4] >> 2 * (i % 4) & 3] for i in range(4 * len(packed))]
    assert unpacked == trits + [0] * (-len(trits) % 32)


@given(trit_lists)
def test_fives_unpack_by_the_rule_of_the_protocol(trits):
    packed = pack_fives(cut(np.array(trits, np.int8), 20)).tobytes()
    unpacked = [(0, 1, -1)[packed[i // 5] // 3 ** (i % 5) % 3] for i in range(5 * len(packed))]
    assert unpacked == trits + [0] * (-len(trits) % 20)
