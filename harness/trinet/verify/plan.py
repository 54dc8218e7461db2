"""What a run multiplies: which matrices, and by which vectors."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from trinet.core.challenge import checked_challenge, derived_seed
from trinet.core.errors import InputError, require_whole
from trinet.core.matrix import Matrix
from trinet.core.trits import ACTIVATION_DIGITS, Integers
from trinet.engine.workload import Assignment, Workload
from trinet.model.architectures.block import KINDS
from trinet.model.types import Model

ACTIVATIONS = {"ternary": 1, "int8": ACTIVATION_DIGITS, "conformance": ACTIVATION_DIGITS}
"""The balanced-ternary digits of each kind of activation."""
MAX_VECTORS = 1_000_000
SEED_PURPOSE = "vector seed"


@dataclass(frozen=True)
class Plan:
    matrices: Sequence[str] = KINDS
    layers: Sequence[int] | None = None
    act: str = "ternary"
    vectors: int = 2
    seed: int = field(default_factory=lambda: secrets.randbits(48))
    tokens: Sequence[int] = ()
    """If given, the vectors are these tokens' real activations, one a token, and `act` and `vectors` say so."""
    challenge: bytes | None = None
    """If given, it decides the seed."""

    def __post_init__(self) -> None:
        if self.challenge is not None:
            object.__setattr__(self, "seed", derived_seed(checked_challenge(self.challenge), SEED_PURPOSE))
        if isinstance(self.matrices, str) or not isinstance(self.matrices, Collection):
            raise InputError('matrices must be a list of names, such as ["wq"]')
        if self.layers is not None and not isinstance(self.layers, Collection):
            raise InputError("layers must be a list of numbers, or None for all")
        if unknown := [kind for kind in self.matrices if kind not in KINDS]:
            raise InputError(f"unknown matrix {unknown[0]!r}; use all, or some of {','.join(KINDS)}")
        if self.tokens:
            object.__setattr__(self, "act", "prompt")
            object.__setattr__(self, "vectors", len(self.tokens))
        elif self.act not in ACTIVATIONS:
            raise InputError(f"unknown activation {self.act!r}; use one of {', '.join(ACTIVATIONS)}")
        require_whole("the number of vectors", self.vectors, 1, MAX_VECTORS)
        if not isinstance(self.seed, int | np.integer):
            raise InputError("the seed must be a whole number")

    @property
    def digits(self) -> int:
        return ACTIVATION_DIGITS if self.tokens else ACTIVATIONS[self.act]

    def select(self, model: Model) -> list[Matrix]:
        layers = range(model.shape.layers) if self.layers is None else self.layers
        if absent := [layer for layer in layers if layer not in range(model.shape.layers)]:
            raise InputError(f"{model.name} has layers 0..{model.shape.layers - 1}, and no layer {absent[0]!r}")
        chosen = [matrix for matrix in model.matrices if matrix.layer in layers and matrix.kind in self.matrices]
        if not chosen:
            raise InputError("no matrix is selected, and a run that checks nothing cannot pass")
        return chosen

    def workload(self, model: Model) -> Workload:
        assignments = [Assignment(matrix, range(self.vectors)) for matrix in self.select(model)]
        source, whole = self._vector_source(model), {matrix.name: matrix for matrix, _ in assignments}
        # A node may get only some of a matrix's rows, and the vectors must not depend on which.
        return Workload(assignments, self.digits, lambda part, batch: source(whole[part.name], batch))

    def _vector_source(self, model: Model) -> Callable[[Matrix, range], Integers]:
        if not self.tokens:
            return self.test_vectors
        from trinet.inference.prompt import prompt_activations

        activations = prompt_activations(model, self.tokens)
        return lambda matrix, batch: activations[matrix][batch.start : batch.stop]

    def test_vectors(self, matrix: Matrix, batch: range) -> Integers:
        """From SHAKE-256, so that a seed gives the same vectors on every machine and in every release."""
        if self.act == "conformance":
            from trinet.inference.conformance import conformance_vectors

            return conformance_vectors(matrix, str(self.seed).encode(), batch)
        streams = (hashlib.shake_256(f"trinet vector {self.seed} {matrix.name} {index}".encode()) for index in batch)
        random = np.frombuffer(b"".join(stream.digest(matrix.columns) for stream in streams), np.uint8)
        values = (random % 3).view(np.int8) - np.int8(1) if self.act == "ternary" else random.view(np.int8)
        return values.reshape(len(batch), -1)
