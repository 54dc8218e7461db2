"""Proves by ranges that no sum overflows, whatever the input.

Every operand is rounded into a known range just before it is used, so the bounds depend on the weights alone.
"""

import numpy as np

from trinet.compiler.contract.evidence import Result
from trinet.core.numeric_contract import CONTRACT
from trinet.core.trits import Integers, to_digits
from trinet.model.network import Network
from trinet.wire import v2


def accumulator_bits() -> dict[str, int]:
    return {
        "bits in a node's row": 8 * v2.MAX_WIDTH - 1,
        "bits in a scaled row": CONTRACT.product_bits,
        "bits in a scaled logit": CONTRACT.product_bits,
        "bits in a norm's squares": CONTRACT.product_bits,
        "bits in an attention score": CONTRACT.value_bits,
        "bits in attention's mix": CONTRACT.product_bits,
    }


def prove_ranges(network: Network, context: int) -> list[Result]:
    """For each kind of sum, the bits of its largest possible magnitude, against the bits that hold it."""
    linears = [linear for layer in network.layers for linear in layer.linears.values()]
    operand, shape = CONTRACT.operand_limit, network.shape
    plane = max(
        int(np.count_nonzero(to_digits(linear.matrix.weights, linear.matrix.planes), axis=-1).max())
        * linear.quantiser.limit
        for linear in linears
    )
    scaled = max(
        _scaled(linear.matrix.weights, linear.scales.multipliers, linear.quantiser.limit) for linear in linears
    )
    key_step = (2 << CONTRACT.attention_input_bits) // operand + 1
    layer_norms = (norm for layer in network.layers for norm in layer.norms.values())
    epsilon = max(norm.epsilon for norm in (network.final_norm, *layer_norms))
    peaks = {
        "bits in a node's row": plane,
        "bits in a scaled row": scaled,
        "bits in a scaled logit": _scaled(network.head.codes[:], network.head.scales.multipliers, operand),
        "bits in a norm's squares": (max(shape.width, shape.head_size) << 2 * CONTRACT.norm_input_bits) + epsilon,
        "bits in an attention score": shape.head_size * operand**2 * key_step,
        "bits in attention's mix": context * operand << CONTRACT.attention_weight_bits,
    }
    return [Result.exact(name, peaks[name].bit_length(), room) for name, room in accumulator_bits().items()]


def _scaled(weights: Integers, multipliers: Integers, activation: int) -> int:
    """In Python's integers, so that the proof itself cannot overflow."""
    rows = zip(np.abs(weights).sum(axis=1, dtype=np.int64).tolist(), multipliers.tolist(), strict=True)
    return int(max(total * abs(multiplier) for total, multiplier in rows)) * activation << CONTRACT.step_bits
