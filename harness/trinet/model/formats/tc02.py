"""The TC02 format, described in docs/models.md."""

import hashlib
import math
import os
import struct
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.model.architectures.block import SUBLAYERS
from trinet.model.network import InputQuantiser, Layer, Network, Shape
from trinet.model.quantise import ternary_linear, to_norm, to_token_rows
from trinet.model.rope import rope_frequencies
from trinet.model.text.tokenizer import ByteTokenizer, IdTokenizer
from trinet.model.types import Model

MAGIC = b"TC02"
HEADER = struct.Struct("<4s7i")
EPSILON = 1e-6
ROPE_BASE = 10_000
ACTIVATION_LIMIT = 127


def read_tc02(path: Path, name: str) -> Model:
    """Read, not mapped: the weights must stay those that were hashed, even if the file is then written again."""
    with path.open("rb") as file:
        return _read(file, name)


def _read(file: BinaryIO, name: str) -> Model:
    header = file.read(HEADER.size)
    shape, digest = _checked_shape(header, os.fstat(file.fileno()).st_size), hashlib.sha256(header)

    def take(dtype: str, *dimensions: int) -> NDArray[Any]:
        size = math.prod(dimensions) * np.dtype(dtype).itemsize
        if len(data := file.read(size)) < size:
            raise InputError("truncated while it was being read")
        digest.update(data)
        array = np.frombuffer(data, dtype).reshape(dimensions)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"a number that is not finite, in the floats that end at byte {file.tell():,}")
        return array

    quantisers = {
        columns: InputQuantiser(ACTIVATION_LIMIT, norm=to_norm(np.ones(columns), EPSILON))
        for _, columns in shape.matrices().values()
    }
    embedding = to_token_rows(take("<f4", shape.vocabulary, shape.width))
    layers = []
    for index in range(shape.layers):
        layers.append(layer := Layer({}, {}))
        for sublayer in SUBLAYERS:
            layer.norms[sublayer.norm] = to_norm(take("<f4", shape.width), EPSILON)
            for kind in (*sublayer.readers, sublayer.writer):
                trits, gain = take("i1", *shape.matrices()[kind]), take("<f4", 1)
                layer.linears[kind] = ternary_linear(index, kind, trits, gain, quantisers[trits.shape[1]])
    final_norm = to_norm(take("<f4", shape.width), EPSILON)
    frequencies = rope_frequencies(ROPE_BASE, shape.head_size)
    network = Network(shape, "silu", frequencies, embedding, layers, final_norm, head=embedding)
    tokenizer = ByteTokenizer if shape.vocabulary == ByteTokenizer.size else partial(IdTokenizer, shape.vocabulary)
    return Model(name, digest.hexdigest(), network, CONTRACT.position_limit, tokenizer)


def _checked_shape(header: bytes, size: int) -> Shape:
    if len(header) < HEADER.size:
        raise InputError("truncated inside its header")
    shape = Shape(*HEADER.unpack(header)[1:]).checked()
    layer_size = 8 * shape.width + sum(rows * columns + 4 for rows, columns in shape.matrices().values())
    expected = HEADER.size + 4 * shape.width * (shape.vocabulary + 1) + shape.layers * layer_size
    if size != expected:
        problem = "truncated" if size < expected else "too long"
        raise InputError(f"{problem}: {size:,} bytes, where its header describes {expected:,}")
    return shape
