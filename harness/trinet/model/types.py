"""The one model type. It holds integers only, so a forward pass meets no float."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT, json_sha256
from trinet.core.trits import largest
from trinet.model.text.tokenizer import Tokenizer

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

    def matrices(self) -> dict[str, tuple[int, int]]:
        """Rows and columns of each matrix of a layer."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "wq": (queries, self.width),
            "wk": (keys, self.width),
            "wv": (keys, self.width),
            "wo": (self.width, queries),
            "gate": (self.feed_forward, self.width),
            "up": (self.feed_forward, self.width),
            "down": (self.width, self.feed_forward),
        }

    def checked(self) -> "Shape":
        """This shape, if the forward pass can run it."""
        for field, value in asdict(self).items():
            if type(value) is not int or not 1 <= value <= getattr(LIMITS, field):
                raise InputError(f"{field} is {value!r:.40}, outside 1..{getattr(LIMITS, field):,}")
        if self.heads * self.head_size > LIMITS.width:
            raise InputError(f"{self.heads} heads of {self.head_size} are wider than {LIMITS.width:,}")
        if self.heads % self.kv_heads:
            raise InputError(f"{self.heads} heads cannot share {self.kv_heads} key-value heads evenly")
        if self.head_size % 2:
            raise InputError(f"head_size is {self.head_size}, and RoPE needs an even one")
        return self

    def require_tokens(self, role: str, *tokens: int) -> None:
        for token in tokens:
            if not 0 <= token < self.vocabulary:
                raise InputError(f"the {role} {token} is outside the model's vocabulary of {self.vocabulary:,}")


LIMITS = Shape(
    layers=256, heads=256, kv_heads=256, width=20_480, feed_forward=20_480, head_size=512, vocabulary=1 << 20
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

    Neighbouring matrices with equal feeds get one input, in one call to the engine.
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
    feed: InputQuantiser

    def __post_init__(self) -> None:
        matrix = self.matrix
        if not 1 <= matrix.planes <= CONTRACT.plane_limit:
            raise ValueError(f"a matrix has 1 to {CONTRACT.plane_limit} planes")
        limit = largest(matrix.planes)
        if matrix.weights.min() < -limit or matrix.weights.max() > limit:
            row, column = np.argwhere((matrix.weights < -limit) | (matrix.weights > limit))[0]
            raise InputError(
                f"weight {matrix.weights[row, column]} is outside -{limit}..{limit}, "
                f"in {matrix.name} at row {row}, column {column}"
            )
        if matrix.columns % self.feed.rotation:
            raise ValueError(f"blocks of {self.feed.rotation} do not divide the columns of {matrix.name}")
        self.scales.require_bits(row_scale_bits(matrix.columns, limit, self.feed.limit))


@dataclass(frozen=True, eq=False)
class TokenRows:
    """The embedding or the head: a row of codes and a scale for each token. The host multiplies by these itself."""

    codes: NDArray[np.int16]
    scales: Scales

    def __post_init__(self) -> None:
        self.scales.require_bits(row_scale_bits(self.codes.shape[1], CONTRACT.operand_limit, CONTRACT.operand_limit))


@dataclass(frozen=True, eq=False)
class Layer:
    attention_norm: Norm
    feed_forward_norm: Norm
    linears: dict[str, Linear]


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

    @cached_property
    def sha256(self) -> str:
        """The commitment to the weights after quantisation. It does not depend on the file format that held them."""
        return json_sha256(_outline(self))


@dataclass(frozen=True, eq=False)
class Router:
    """Runs a cheaper network while the gap between its two best logits averages at least `margin`."""

    network: Network
    margin: int
    context: int
    outside: Outside


class Compiled(NamedTuple):
    """Where a compiled model came from."""

    folder: Path
    top_sha256: str
    """Of the top level's weights, whichever level is run."""


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    sha256: str
    """Of the file or files that the model was read from."""
    network: Network
    context: int
    load_tokenizer: Callable[[], Tokenizer]
    """Called only for work on text."""
    start_token: int = 0
    stop_tokens: tuple[int, ...] = (0,)
    chat_template: str | None = None
    router: Router | None = None
    compiled: Compiled | None = None
    rounded_to: int | None = None
    """The planes to which float matrices were rounded as they were read, with nothing to say what that cost."""

    @property
    def shape(self) -> Shape:
        return self.network.shape

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = self.load_tokenizer()
        # A model may pad its own vocabulary with rows that no text reaches.
        if tokenizer.size > self.shape.vocabulary:
            raise self._mismatch(tokenizer)
        return tokenizer

    def with_tokenizer(self, tokenizer: Tokenizer) -> "Model":
        if tokenizer.size != self.shape.vocabulary:
            raise self._mismatch(tokenizer)
        return replace(self, load_tokenizer=lambda: tokenizer)

    def _mismatch(self, tokenizer: Tokenizer) -> InputError:
        return InputError(f"the tokenizer has {tokenizer.size:,} tokens, and {self.name} has {self.shape.vocabulary:,}")

    @property
    def matrices(self) -> list[Matrix]:
        return self.network.matrices

    @cached_property
    def weights_sha256(self) -> str:
        """The network's commitment, which takes in the router where there is one."""
        return json_sha256([self.network.sha256, _outline(self.router)]) if self.router else self.network.sha256


def model_in_words(name: str, rounded_to: int | None) -> str:
    """For a verdict's line. A PASS says nothing of what rounding did to the text."""
    planes = f"{rounded_to} plane{'s' * (rounded_to != 1)}"
    return f"{name} (rounded to {planes}, with no certificate)" if rounded_to else name


def _outline(part: object) -> object:
    """`part` as JSON data, with each array stood in for by its type, its shape and the hash of its bytes."""
    if isinstance(part, np.ndarray):
        array = np.ascontiguousarray(part, part.dtype.newbyteorder("<"))
        return [array.dtype.name, array.shape, hashlib.sha256(array.data).hexdigest()]
    if isinstance(part, Matrix):
        return {"planes": part.planes, "weights": _outline(part.weights)}
    if is_dataclass(part):
        return {field.name: _outline(getattr(part, field.name)) for field in fields(part)}
    if isinstance(part, dict):
        return {key: _outline(value) for key, value in part.items()}
    if isinstance(part, list):
        return [_outline(item) for item in part]
    return part
