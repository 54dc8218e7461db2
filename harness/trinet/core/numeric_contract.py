"""The numeric contract as data: the code takes its widths from here, and every run records it.

docs/numeric-contract.md explains each field.
"""

from dataclasses import dataclass

from trinet.core.hashing import json_sha256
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

    def encoded(self) -> dict[str, int | str]:
        """What version 1 commits to. A new field that changes any bit of any logit needs a new version."""
        return {key: getattr(self, key) for key in VERSION_1_KEYS.split()}

    @property
    def sha256(self) -> str:
        return json_sha256(self.encoded())


VERSION_1_KEYS = """
    version rounding sampler operand_limit accumulator_capacity activation_floor activation_limit plane_limit
    position_limit fraction_bits value_bits product_bits code_input_bits step_bits row_scale_bits rotation_limit
    norm_input_bits norm_reciprocal_bits norm_weight_bits gate_bits attention_input_bits attention_factor_bits
    attention_weight_bits attention_output_bits logit_fraction_bits table_step_bits table_range exp_bits phase_bits
    angle_bits cosine_bits
"""
CONTRACT = NumericContract()
