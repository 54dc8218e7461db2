"""Everything that decides a model's logits. It is integers only, so a forward pass meets no float."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.packing import Packed, pack
from trinet.core.trits import largest
from trinet.model.architectures.block import PROJECTIONS

Gate = Literal["silu", "relu2"]
Outside = Literal["escalate", "abstain"]


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    width: int
    feed_forward: int
    head_size: int
    vocabulary: int

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def key_width(self) -> int:
        return self.kv_heads * self.head_size

    def matrices(self) -> dict[str, tuple[int, int]]:
        """Rows and columns of each matrix of a layer."""
        return {kind: (getattr(self, each.rows), getattr(self, each.columns)) for kind, each in PROJECTIONS.items()}

    def checked(self) -> "Shape":
        """This shape, if the forward pass can run it."""
        for field, value in asdict(self).items():
            if type(value) is not int or not 1 <= value <= getattr(LIMITS, field):
                raise InputError(f"{field} is {value!r:.40}, outside 1..{getattr(LIMITS, field):,}")
        if self.query_width > LIMITS.width:
            raise InputError(f"{self.heads} heads of {self.head_size} are wider than {LIMITS.width:,}")
        if self.heads % self.kv_heads:
            raise InputError(f"{self.heads} heads cannot share {self.kv_heads} key-value heads evenly")
        if self.head_size % 2:
            raise InputError(f"head_size is {self.head_size}, and RoPE needs an even one")
        return self

    def require_tokens(self, role: str, *tokens: int | None) -> None:
        for token in tokens:
            if token is not None and not 0 <= token < self.vocabulary:
                raise InputError(f"the {role} {token} is outside the model's vocabulary of {self.vocabulary:,}")


LIMITS = Shape(
    layers=256, heads=256, kv_heads=256, width=20_480, feed_forward=32_768, head_size=512, vocabulary=1 << 20
)


@dataclass(frozen=True, eq=False)
class Scales:
    """The real numbers `multipliers * 2**exponent`."""

    multipliers: NDArray[np.int64]
    exponent: int

    def require_bits(self, bits: int) -> None:
        if np.abs(self.multipliers).max() > 1 << bits:
            raise ValueError(f"these multipliers must fit {bits} bits")


def row_scale_bits(columns: int, weight_limit: int, activation_limit: int) -> int:
    """The bits that a product leaves for a row's scale, after the largest possible sum and a token's step."""
    spare = CONTRACT.product_bits - CONTRACT.step_bits - (columns * weight_limit * activation_limit).bit_length()
    return min(spare, CONTRACT.row_scale_bits)


@dataclass(frozen=True, eq=False)
class Norm:
    """RMSNorm over n channels, as `x * weights / sqrt(sum(x**2) + epsilon)`: both fields have n folded in."""

    weights: Scales
    epsilon: int

    def __post_init__(self) -> None:
        self.weights.require_bits(CONTRACT.norm_weight_bits)


@dataclass(frozen=True)
class InputQuantiser:
    """How activations become a matrix's input: a norm, a Hadamard rotation in blocks, then rounding to ±`limit`.

    Neighbouring matrices with equal quantisers get one input, in one call to the engine.
    """

    limit: int
    rotation: int = 1
    norm: Norm | None = None

    def __post_init__(self) -> None:
        if not CONTRACT.activation_floor <= self.limit <= CONTRACT.activation_limit:
            raise ValueError(f"an activation limit is {CONTRACT.activation_floor} to {CONTRACT.activation_limit}")
        if self.rotation < 1 or CONTRACT.rotation_limit % self.rotation:
            raise ValueError(f"a rotation's block is a power of two up to {CONTRACT.rotation_limit}")


@dataclass(frozen=True, eq=False)
class Linear:
    """A block matrix, with one scale a row."""

    matrix: Matrix
    scales: Scales
    quantiser: InputQuantiser
    bias: NDArray[np.int64] | None = None
    """An activation that is added to each row's output."""

    def __post_init__(self) -> None:
        matrix = self.matrix
        if not 1 <= matrix.planes <= CONTRACT.plane_limit:
            raise ValueError(f"a matrix has 1 to {CONTRACT.plane_limit} planes")
        limit = largest(matrix.planes)
        if not matrix.fits:
            row, column = np.argwhere((matrix.weights < -limit) | (matrix.weights > limit))[0]
            raise InputError(
                f"weight {matrix.weights[row, column]} is outside -{limit}..{limit}, "
                f"in {matrix.name} at row {row}, column {column}"
            )
        if matrix.columns % self.quantiser.rotation:
            raise ValueError(f"blocks of {self.quantiser.rotation} do not divide the columns of {matrix.name}")
        self.scales.require_bits(row_scale_bits(matrix.columns, limit, self.quantiser.limit))
        if self.bias is not None and np.abs(self.bias).max() >> CONTRACT.value_bits:
            raise InputError(f"a bias of {matrix.name} is beyond 2^{CONTRACT.value_bits - CONTRACT.fraction_bits}")


@dataclass(frozen=True, eq=False)
class TokenRows:
    """The embedding or the head: a row of codes and a scale for each token. The host multiplies by these itself."""

    codes: NDArray[np.int16] | Packed
    scales: Scales

    def __post_init__(self) -> None:
        self.scales.require_bits(row_scale_bits(self.codes.shape[1], CONTRACT.operand_limit, CONTRACT.operand_limit))

    @cached_property
    def packed(self) -> Packed:
        return self.codes if isinstance(self.codes, Packed) else pack(self.codes)


@dataclass(frozen=True, eq=False)
class Layer:
    norms: dict[str, Norm]
    """By role: one for each sublayer, and in some architectures both of `HEAD_NORMS`."""
    linears: dict[str, Linear]
    window: int | None = None
    """The most positions that a query sees, its own among them."""


@dataclass(frozen=True, eq=False)
class Network:
    """Everything that decides the logits."""

    shape: Shape
    gate: Gate
    frequencies: NDArray[np.int64]
    """RoPE's turns per position for each pair of channels, with `phase_bits` fraction bits."""
    embedding: TokenRows
    layers: list[Layer]
    final_norm: Norm
    head: TokenRows

    @property
    def matrices(self) -> list[Matrix]:
        """Every block matrix, in the order of a forward pass."""
        return [linear.matrix for layer in self.layers for linear in layer.linears.values()]


@dataclass(frozen=True, eq=False)
class Router:
    """Runs a cheaper network while the gap between its two best logits averages at least `margin`."""

    network: Network
    margin: int
    context: int
    outside: Outside
