"""The TC02 format, described in docs/models.md."""

import hashlib
import math
import struct
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.errors import InputError
from trinet.matrix import Matrix
from trinet.model.types import Layer, Model, Shape

MAGIC = b"TC02"
HEADER = struct.Struct("<4s7i")
LIMITS = Shape(
    layers=256, heads=256, kv_heads=256, width=20_480, feed_forward=20_480, head_size=512, vocabulary=1 << 20
)


def read_tc02(path: Path, name: str) -> Model:
    shape = _read_shape(path)
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    offset = HEADER.size

    def take(dtype: str, *dimensions: int) -> NDArray[Any]:
        nonlocal offset
        array = np.frombuffer(data, dtype, math.prod(dimensions), offset).reshape(dimensions)
        offset += array.nbytes
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{path}: a number that is not finite, in the floats that end at byte {offset:,}")
        return array

    embedding = take("<f4", shape.vocabulary, shape.width)
    layers = []
    for index in range(shape.layers):
        norms, matrices, gains = [], {}, {}
        for kind, dimensions in shape.matrices().items():
            if kind in ("wq", "gate"):
                norms.append(take("<f4", shape.width))
            matrices[kind] = _ternary(path, Matrix(index, kind, take("i1", *dimensions)))
            gains[kind] = float(take("<f4", 1)[0])
        layers.append(Layer(norms[0], norms[1], matrices, gains))
    return Model(name, hashlib.sha256(data).hexdigest(), shape, embedding, layers, take("<f4", shape.width))


def _read_shape(path: Path) -> Shape:
    with path.open("rb") as file:
        header = file.read(HEADER.size)
    if not header.startswith(MAGIC):
        raise InputError(f"{path}: not a TC02 model (it starts with {header[:4]!r})")
    if len(header) < HEADER.size:
        raise InputError(f"{path}: truncated inside its header")
    shape = Shape(*HEADER.unpack(header)[1:])
    for field, value in asdict(shape).items():
        if not 1 <= value <= getattr(LIMITS, field):
            raise InputError(f"{path}: {field} is {value:,}, outside 1..{getattr(LIMITS, field):,}")
    layer_size = 8 * shape.width + sum(rows * columns + 4 for rows, columns in shape.matrices().values())
    expected = HEADER.size + 4 * shape.width * (shape.vocabulary + 1) + shape.layers * layer_size
    if (size := path.stat().st_size) != expected:
        problem = "truncated" if size < expected else "too long"
        raise InputError(f"{path}: {problem}: {size:,} bytes, where its header describes {expected:,}")
    return shape


def _ternary(path: Path, matrix: Matrix) -> Matrix:
    weights = matrix.weights
    if weights.min() < -1 or weights.max() > 1:
        row, column = np.argwhere((weights < -1) | (weights > 1))[0]
        raise InputError(
            f"{path}: weight {weights[row, column]} is outside -1..1, in {matrix.name} at row {row}, column {column}"
        )
    return matrix
