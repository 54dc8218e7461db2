"""The GGUF container: its metadata and where its tensors lie.

The `gguf` package's reader cannot open a file with I2_S tensors, and trusts the counts in a header.
"""

import math
import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType

from trinet.core.errors import InputError
from trinet.core.schema import setting
from trinet.core.trits import Bytes

I2_S = 36
I2_S_GROUP = 128
MOST_ENTRIES = 1 << 16
LONGEST_ARRAY = 1 << 22
SCALARS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    """Slowest axis first, as in NumPy."""
    type: int
    data: Bytes


class GgufContainer:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._offset = 0
        _, version, tensor_count, key_count = self._unpack("4sIQQ")
        if version not in (2, 3):
            raise InputError(f"GGUF version {version} is not supported, only little-endian versions 2 and 3")
        self.metadata = {self._string(): self._value(*self._unpack("I")) for _ in _counted(key_count, MOST_ENTRIES)}
        entries = [self._tensor_entry() for _ in _counted(tensor_count, MOST_ENTRIES)]
        if (alignment := setting(self.metadata, "general.alignment", int, 32)) < 1:
            raise InputError(f"general.alignment is {alignment}")
        start = end = self._offset + -self._offset % alignment
        self.tensors: dict[str, Tensor] = {}
        for offset, name, shape, kind in sorted(entries):
            # Shared bytes would let a small file stand for a model of any size.
            if start + offset < end or name in self.tensors:
                raise InputError(f"the tensor {name} overlaps or repeats another")
            size = _size(name, shape, kind)
            if (end := start + offset + size) > len(self.data):
                raise InputError(f"truncated: the tensor {name} ends past the file's {len(self.data):,} bytes")
            self.tensors[name] = Tensor(shape, kind, np.frombuffer(self.data, np.uint8, size, start + offset))

    def _take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self.data):
            raise InputError("truncated inside its header")
        return self.data[start : self._offset]

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._take(struct.calcsize(f"<{layout}")))

    def _string(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind != GGUFValueType.ARRAY:
            return self._values(kind, 1)[0]
        return self._values(*self._unpack("IQ"))

    def _values(self, kind: Any, count: int) -> list[Any]:
        items = _counted(count, LONGEST_ARRAY)
        if kind == GGUFValueType.STRING:
            return [self._string() for _ in items]
        if kind not in SCALARS:
            raise InputError(f"its metadata holds a value of type {kind}, which is not supported there")
        return list(self._unpack(f"{count}{SCALARS[kind]}"))

    def _tensor_entry(self) -> tuple[int, str, tuple[int, ...], int]:
        name = self._string()
        (axes,) = self._unpack("I")
        if not 1 <= axes <= 4:
            raise InputError(f"the tensor {name:.80} has {axes} axes")
        *dimensions, kind, offset = self._unpack(f"{axes}QIQ")
        return offset, name, tuple(reversed(dimensions)), kind


def _counted(count: int, limit: int) -> range:
    if count > limit:
        raise InputError(f"its header counts {count:,} items, where the limit is {limit:,}")
    return range(count)


def _size(name: str, shape: tuple[int, ...], kind: int) -> int:
    weights = math.prod(shape)
    if kind == I2_S:
        if weights % I2_S_GROUP:
            raise InputError(f"the tensor {name} is not whole groups of {I2_S_GROUP}")
        return weights // 4 + 4
    if kind not in GGML_QUANT_SIZES:
        raise InputError(f"the tensor {name} has the unknown type {kind}")
    block, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType(kind)]
    if shape[-1] % block:
        raise InputError(f"the rows of the tensor {name} are not whole blocks of {block}")
    return int(weights // block * block_bytes)
