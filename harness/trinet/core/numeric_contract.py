"""The numeric contract as data: the code takes its widths from here, and every run records it.

docs/numeric-contract.md explains each field.
"""

import hashlib
import json
from dataclasses import asdict, dataclass

from trinet.core.matrix import MOST_PLANES
from trinet.core.trits import ACTIVATION_DIGITS, largest


@dataclass(frozen=True)
class NumericContract:
    version: int = 1
    rounding: str = "nearest, halves up"
    sampler: str = "sha256-counter"

    operand_limit: int = 2**11 - 1
    accumulator_capacity: int = 2**24
    activation_floor: int = 127
    activation_limit: int = largest(ACTIVATION_DIGITS)
    plane_limit: int = MOST_PLANES
    position_limit: int = 2**17

    fraction_bits: int = 24
    value_bits: int = 60
    product_bits: int = 62
    code_input_bits: int = 24
    step_bits: int = 15
    row_scale_bits: int = 24
    rotation_limit: int = 64

    norm_input_bits: int = 22
    norm_reciprocal_bits: int = 44
    norm_weight_bits: int = 17
    gate_bits: int = 20
    attention_input_bits: int = 36
    attention_factor_bits: int = 32
    attention_weight_bits: int = 21
    attention_output_bits: int = 30
    logit_fraction_bits: int = 16

    table_step_bits: int = 10
    table_range: int = 22
    exp_bits: int = 30
    phase_bits: int = 44
    angle_bits: int = 16
    cosine_bits: int = 22

    @property
    def sha256(self) -> str:
        return json_sha256(asdict(self))


CONTRACT = NumericContract()


def json_sha256(value: object) -> str:
    """The hash of `value` as JSON with sorted keys and no spaces."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
