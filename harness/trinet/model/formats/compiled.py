"""The folder that `trinet compile` writes. docs/compile.md gives its layout.

A level is the one above it without some matrices' last digits, so each plane is stored once.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from trinet.core.errors import InputError
from trinet.core.hashing import json_sha256
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import Record, from_json, to_data
from trinet.core.trits import cut, from_digits, pack_fives, to_digits, unpack_fives
from trinet.model.architectures.block import HEAD_NORMS, KINDS, NORMS
from trinet.model.commitment import weights_sha256
from trinet.model.formats import COMPILED_MANIFEST
from trinet.model.formats.stored import require_shape
from trinet.model.network import (
    Gate,
    InputQuantiser,
    Layer,
    Linear,
    Network,
    Norm,
    Outside,
    Router,
    Scales,
    Shape,
    TokenRows,
)
from trinet.model.text.rules import Framing, first_framing
from trinet.model.text.tokenizer import IdTokenizer, JsonTokenizer, Tokenizer
from trinet.model.types import Compiled, Model

STRUCTURE, TOKENIZER = "structure.safetensors", "tokenizer.json"
GGUF_VOCABULARY = '{"type":"gguf",'
MOST_LEVELS = 8
LARGEST_MANIFEST = 32 << 20
LARGEST_EXPONENT = 256

Tensors = dict[str, NDArray[Any]]
Planes = Annotated[int, Meta(ge=1, le=CONTRACT.plane_limit)]
RowBits = Annotated[int, Meta(ge=1, le=CONTRACT.operand_limit.bit_length() + 1)]
Context = Annotated[int, Meta(ge=1, le=CONTRACT.position_limit)]


class Route(Record, frozen=True):
    level: Annotated[int, Meta(ge=0)]
    margin: Annotated[int, Meta(ge=0, le=1 << 32)]
    context: Context
    outside: Outside
    default: bool


class Manifest(Record, frozen=True, kw_only=True):
    format: Literal["trinet compiled model"] = "trinet compiled model"
    version: Literal[1, 2] = 2
    shape: Shape
    gate: Gate
    tied: bool
    context: Context
    start_token: int | None
    stop_tokens: tuple[int, ...]
    chat_template: str | None
    framing: Framing | None = None
    """Version 1 has none: its template knows the start token and the first stop token."""
    levels: Annotated[list[list[Planes]], Meta(min_length=1, max_length=MOST_LEVELS)]
    """The planes of each block matrix, in the order of a forward pass. The base comes first."""
    route: Route | None
    row_bits: dict[str, RowBits] = {}  # noqa: RUF012
    """The width of each table that is packed. Any other is int16."""
    biased: tuple[str, ...] = ()
    head_norms: bool = False
    windows: list[Context | None] | None = None

    def __post_init__(self) -> None:
        if any(len(planes) != self.shape.checked().layers * len(KINDS) for planes in self.levels):
            raise ValueError("a level needs a plane count for each matrix")
        if any(low > high for pair in pairwise(self.levels) for low, high in zip(*pair, strict=True)):
            raise ValueError("a level has fewer planes than the one below it")
        if self.windows is not None and len(self.windows) != self.shape.layers:
            raise ValueError("each layer needs a window, or null")
        if not set(self.biased) <= set(KINDS):
            raise ValueError("a biased matrix is of no known kind")
        if self.route and self.route.level >= len(self.levels) - 1:
            raise ValueError("the router's level is not below the top one")


def level_file(level: int) -> str:
    return f"level-{level}.safetensors"


def compiled_quantiser(columns: int) -> InputQuantiser:
    return InputQuantiser(CONTRACT.activation_limit, math.gcd(columns, CONTRACT.rotation_limit))


def with_planes(network: Network, planes: Sequence[int]) -> Network:
    """Each matrix cut to its leading digits, which in balanced ternary is rounding to nearest."""
    counts = iter(planes)
    layers = [
        replace(layer, linears={kind: _leading(linear, next(counts)) for kind, linear in layer.linears.items()})
        for layer in network.layers
    ]
    return replace(network, layers=layers)


def stored_bits(network: Network) -> float:
    """Of its planes, its embedding and its head."""
    planes = sum(matrix.planes * matrix.rows * matrix.columns for matrix in network.matrices)
    return planes * 8 / 5 + sum(_width(rows) * math.prod(rows.codes.shape) for rows in _token_rows(network).values())


def write_compiled(folder: Path, model: Model, levels: list[list[int]], route: Route | None) -> None:
    """`model` is the top level."""
    network, tokenizer = model.network, model.tokenizer
    token_rows, first, windows = _token_rows(network), network.layers[0], [layer.window for layer in network.layers]
    manifest = Manifest(
        shape=model.shape,
        gate=network.gate,
        tied="head" not in token_rows,
        context=model.context,
        start_token=model.start_token,
        stop_tokens=model.stop_tokens,
        chat_template=model.chat_template,
        framing=model.framing,
        levels=levels,
        route=route,
        row_bits={name: _width(rows) for name, rows in token_rows.items()},
        biased=tuple(kind for kind, linear in first.linears.items() if linear.bias is not None),
        head_norms=HEAD_NORMS["wq"] in first.norms,
        windows=windows if any(windows) else None,
    )
    files: list[Tensors] = [{} for _ in levels]
    files[0] |= {name: _bit_planes(rows) for name, rows in token_rows.items()}
    for index, matrix in enumerate(model.matrices):
        digits = to_digits(matrix.weights, matrix.planes)[::-1].reshape(matrix.planes, -1)
        for tensors, (start, stop) in zip(files, pairwise([0, *(planes[index] for planes in levels)]), strict=True):
            if start < stop:
                tensors[matrix.name] = pack_fives(cut(digits[start:stop], 5))[..., 0]
    for level, tensors in enumerate(files):
        (folder / level_file(level)).write_bytes(save(tensors))
    (folder / STRUCTURE).write_bytes(save(dict(_structure(network, token_rows))))
    (folder / TOKENIZER).write_bytes(tokenizer.definition.encode())
    (folder / COMPILED_MANIFEST).write_bytes(json.dumps(to_data(manifest), separators=(",", ":")).encode())


def read_compiled(folder: Path, name: str, level: int | str | None = None) -> Model:
    """`level` is a number, "routed", or None for the compiler's choice."""
    try:
        return _Reader(folder).model(name, level)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    except (InputError, ValueError, SafetensorError) as error:
        raise InputError(f"{folder}: {error}") from error


def _tokenizer(definition: str, size: int) -> Tokenizer:
    if definition.startswith(GGUF_VOCABULARY):
        from trinet.model.text.gguf_tokenizer import GgufTokenizer, GgufVocabulary

        return GgufTokenizer(from_json(definition, GgufVocabulary, TOKENIZER))
    return IdTokenizer(size) if definition == IdTokenizer.definition else JsonTokenizer(definition)


def _token_rows(network: Network) -> dict[str, TokenRows]:
    return {"embedding": network.embedding} | ({} if network.head is network.embedding else {"head": network.head})


def _width(rows: TokenRows) -> int:
    return int(np.abs(rows.codes[:]).max()).bit_length() + 1


def _bit_planes(rows: TokenRows) -> NDArray[np.uint8]:
    """A row for each bit of the codes in two's complement, the lowest first."""
    codes = rows.codes[:].ravel()
    return np.stack([np.packbits(codes >> bit & 1, bitorder="little") for bit in range(_width(rows))])


def _leading(linear: Linear, planes: int) -> Linear:
    matrix, divisor = linear.matrix, 3 ** (linear.matrix.planes - planes)
    if divisor == 1:
        return linear
    weights = (matrix.weights.astype(np.int16) + divisor // 2) // divisor
    scales = replace(linear.scales, multipliers=linear.scales.multipliers * divisor)
    return replace(linear, matrix=Matrix.of_codes(matrix.layer, matrix.kind, weights, planes), scales=scales)


def _structure(network: Network, token_rows: dict[str, TokenRows]) -> Iterator[tuple[str, NDArray[Any]]]:
    scales = {name: rows.scales for name, rows in token_rows.items()}
    norms = {"final_norm": network.final_norm}
    for index, layer in enumerate(network.layers):
        scales |= {linear.matrix.name: linear.scales for linear in layer.linears.values()}
        norms |= {f"{index}.{role}": norm for role, norm in layer.norms.items()}
        yield from (
            (f"{index}.{kind}.bias", each.bias) for kind, each in layer.linears.items() if each.bias is not None
        )
    yield "frequencies", network.frequencies
    for name, norm in norms.items():
        scales[name] = norm.weights
        yield f"{name}.epsilon", np.array([norm.epsilon], np.int64)
    for name, values in scales.items():
        yield name, np.append(values.multipliers, values.exponent).astype(np.int32)


class _Reader:
    """Hashes the very bytes that it parses."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hashes: dict[str, str] = {}
        if (folder / COMPILED_MANIFEST).stat().st_size > LARGEST_MANIFEST:
            raise InputError(f"{COMPILED_MANIFEST} is larger than the limit of {LARGEST_MANIFEST:,} bytes")
        self._manifest = from_json(self._read(COMPILED_MANIFEST), Manifest, COMPILED_MANIFEST)
        self._structure = self._tensors(STRUCTURE)
        self._levels = [self._tensors(level_file(level)) for level in range(len(self._manifest.levels))]
        self._tokenizer = self._read(TOKENIZER).decode()

    def model(self, name: str, level: int | str | None) -> Model:
        manifest, network, router = self._manifest, self._network(), None
        route, definition, origin = manifest.route, self._tokenizer, Compiled(self._folder, weights_sha256(network))
        if route and (level == "routed" or (level is None and route.default)):
            router = Router(
                with_planes(network, manifest.levels[route.level]), route.margin, route.context, route.outside
            )
        elif isinstance(level, int) and 0 <= level < len(manifest.levels):
            network = with_planes(network, manifest.levels[level])
        elif level is not None:
            raise InputError(f"its levels are 0 to {len(manifest.levels) - 1}{', and routed' * bool(route)}")
        return Model(
            name,
            json_sha256(self._hashes),
            network,
            manifest.context,
            partial(_tokenizer, definition, manifest.shape.vocabulary),
            manifest.start_token,
            manifest.stop_tokens,
            manifest.chat_template,
            manifest.framing or first_framing(manifest.start_token, manifest.stop_tokens),
            router,
            origin,
        )

    def _read(self, name: str) -> bytes:
        if not (path := self._folder / name).is_file():
            raise InputError(f"{name} is missing")
        content = path.read_bytes()
        self._hashes[name] = hashlib.sha256(content).hexdigest()
        return content

    def _tensors(self, name: str) -> Tensors:
        try:
            return dict(load(self._read(name)))
        except (SafetensorError, KeyError) as error:
            raise InputError(f"{name} is not a whole safetensors file of integers: {error}") from error

    def _network(self) -> Network:
        manifest, shape = self._manifest, self._manifest.shape
        sizes = dict.fromkeys(NORMS, shape.width)
        sizes |= dict.fromkeys(HEAD_NORMS.values() if manifest.head_norms else (), shape.head_size)
        layers = [
            Layer(
                {role: self._norm(f"{layer}.{role}", size) for role, size in sizes.items()},
                {kind: self._linear(layer, kind) for kind in KINDS},
                window,
            )
            for layer, window in enumerate(manifest.windows or [None] * shape.layers)
        ]
        embedding = self._token_rows("embedding")
        head = embedding if manifest.tied else self._token_rows("head")
        frequencies = _take(self._structure, "frequencies", np.int64, (shape.head_size // 2,), 1 << CONTRACT.phase_bits)
        final_norm = self._norm("final_norm", shape.width)
        if self._structure:
            raise InputError(f"the tensor {min(self._structure):.80} has no place in {COMPILED_MANIFEST}")
        return Network(shape, manifest.gate, frequencies, embedding, layers, final_norm, head)

    def _scales(self, name: str, count: int) -> Scales:
        values = _take(self._structure, name, np.int32, (count + 1,), 1 << CONTRACT.row_scale_bits).astype(np.int64)
        if abs(values[-1]) > LARGEST_EXPONENT:
            raise InputError(f"the exponent of {name} is beyond ±{LARGEST_EXPONENT}")
        return Scales(values[:-1], int(values[-1]))

    def _norm(self, name: str, channels: int) -> Norm:
        epsilon = _take(self._structure, f"{name}.epsilon", np.int64, (1,), 1 << CONTRACT.value_bits)[0]
        if epsilon < 0:
            raise InputError(f"the epsilon of {name} is negative")
        return Norm(self._scales(name, channels), int(epsilon))

    def _token_rows(self, name: str) -> TokenRows:
        shape = self._manifest.shape
        tensors, size = self._levels[0], shape.vocabulary * shape.width
        if bits := self._manifest.row_bits.get(name):
            planes = _take(tensors, name, np.uint8, (bits, -(-size // 8)), 255)
            codes = np.zeros(size, np.int16)
            for bit, plane in enumerate(planes):
                codes += np.unpackbits(plane, count=size, bitorder="little") * np.int16(
                    (-1) ** (bit == bits - 1) << bit
                )
            tensors[name] = codes.reshape(shape.vocabulary, shape.width)
        codes = _take(tensors, name, np.int16, (shape.vocabulary, shape.width), CONTRACT.operand_limit)
        return TokenRows(codes, self._scales(name, shape.vocabulary))

    def _linear(self, layer: int, kind: str) -> Linear:
        name, (rows, columns) = f"{layer}.{kind}", self._manifest.shape.matrices()[kind]
        counts = [planes[layer * len(KINDS) + KINDS.index(kind)] for planes in self._manifest.levels]
        packed = [
            _take(tensors, name, np.uint8, (stop - start, -(-rows * columns // 5)), 3**5 - 1)
            for tensors, (start, stop) in zip(self._levels, pairwise([0, *counts]), strict=True)
            if start < stop
        ]
        digits = unpack_fives(np.concatenate(packed))[::-1, : rows * columns]
        matrix = Matrix.of_codes(layer, kind, from_digits(digits).reshape(rows, columns), counts[-1])
        bias = None
        if kind in self._manifest.biased:
            bias = _take(self._structure, f"{name}.bias", np.int64, (rows,), (1 << CONTRACT.value_bits) - 1)
        return Linear(matrix, self._scales(name, rows), compiled_quantiser(columns), bias)


def _take(tensors: Tensors, name: str, dtype: type, shape: tuple[int, ...], limit: int) -> NDArray[Any]:
    if name not in tensors or tensors[name].dtype != dtype:
        raise InputError(f"the tensor {name} is missing, or is not {np.dtype(dtype).name}")
    values = tensors.pop(name)
    require_shape(name, values.shape, shape)
    if max(int(values.max()), -int(values.min())) > limit:
        raise InputError(f"the tensor {name} holds a value beyond ±{limit:,}")
    return values
