"""Shares the size of a channel between queries and keys, which leaves every score as it is.

Attention rounds a whole head with one step. Qwen's keys have a few channels in the hundreds, whose step would drown
the others.
"""

import numpy as np

from trinet.model.network import Shape
from trinet.model.quantise import Floats

USUAL_SIZE = 2


def balancing_factors(shape: Shape, queries: Floats, keys: Floats) -> dict[str, Floats]:
    """Powers of two for the channels of `wq` and `wk`, from their biases, or from the gains of their heads' norms."""
    groups, half = len(keys) // shape.head_size, shape.head_size // 2
    # RoPE mixes the two channels of a pair, and a group's queries share a key.
    pairs = [np.abs(sizes.astype(np.float64)).reshape(groups, -1, half) for sizes in (queries, keys)]
    query_bits, key_bits = (np.frexp(sizes.max(axis=1, keepdims=True, initial=USUAL_SIZE))[1] for sizes in pairs)
    factors = np.ldexp(1.0, np.trunc((key_bits - query_bits) / 2).astype(int))
    return {
        "wq": np.broadcast_to(factors, pairs[0].shape).ravel(),
        "wk": np.broadcast_to(1 / factors, pairs[1].shape).ravel(),
    }
