"""A network as the tables that the kernels run. The order of its steps comes from the architecture's sublayers."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from trinet.core.jit import address
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.packing import TILE_COLUMNS, TILE_ROWS, padded
from trinet.inference.tables import tables
from trinet.kernels.tables import JOB, MATRIX, STEP, Then
from trinet.model.architectures.block import ATTENTION, HEAD_NORMS, SUBLAYERS
from trinet.model.network import Layer, Network, Norm, Scales


class Call(NamedTuple):
    """One step's product, as an engine is asked for it."""

    matrices: list[Matrix]
    places: list[int]
    columns: int


class Program:
    """The last step is the head. The tables hold addresses, so this keeps everything that they point to."""

    def __init__(self, network: Network) -> None:
        shape, head, self._kept = network.shape, network.head, list[NDArray[Any]]()
        self.calls, self._tables = list[Call](), list[NDArray[np.void]]()
        steps = [step for index, layer in enumerate(network.layers) for step in self._steps(index, layer)]
        logit_scales = Scales(
            head.scales.multipliers, head.scales.exponent + CONTRACT.logit_fraction_bits - CONTRACT.fraction_bits
        )
        words = self._keep(head.packed.words), head.packed.bits
        logits = np.array([(*words, shape.vocabulary, 0, *self._scales(logit_scales), 0, 0)], MATRIX)
        rounding = self._norm(network.final_norm), 0, CONTRACT.operand_limit, 1, shape.width
        steps.append((0, *rounding, self._keep(logits), 1, Then.NOTHING.value, 0))
        self.stacks = [call.matrices for call in self.calls]
        self.weights = sum(matrix.rows * matrix.columns for matrix in network.matrices)
        self.widest = padded(max(shape.width, shape.query_width, shape.feed_forward), TILE_COLUMNS)
        ends = (call.places[-1] + call.matrices[-1].rows for call in self.calls)
        self.sums_width = padded(max(ends, default=1), TILE_ROWS)
        sizes = {name: getattr(shape, name) for name in ("width", "heads", "kv_heads", "head_size", "feed_forward")}
        self.job = np.zeros(1, JOB)
        """With all that is the same for every pass."""
        for name, value in (sizes | self._attention(network) | {"steps": self._keep(np.array(steps, STEP))}).items():
            self.job[name] = value

    @cached_property
    def packed(self) -> "Program":
        """With the block matrices packed too, which only the CPU's own products need."""
        for call, table in zip(self.calls, self._tables, strict=True):
            table["tiles"] = [self._keep(matrix.packed.words) for matrix in call.matrices]
            table["bits"] = [matrix.packed.bits for matrix in call.matrices]
        return self

    def _attention(self, network: Network) -> dict[str, int]:
        size = network.shape.head_size
        return {
            "widest": self.widest,
            "padded_head": padded(size, TILE_COLUMNS),
            "inverse_root": math.isqrt((1 << 2 * CONTRACT.attention_factor_bits) // size),
            "frequencies": self._keep(network.frequencies, np.int64),
            "exp": self._keep(tables().exp, np.int32),
            "cosine": self._keep(tables().cosine, np.int32),
            "sigmoid": self._keep(tables().sigmoid if network.gate == "silu" else None, np.int32),
        }

    def _steps(self, index: int, layer: Layer) -> Iterator[tuple[int, ...]]:
        for sublayer in SUBLAYERS:
            mix, norm = Then.ATTEND if sublayer is ATTENTION else Then.GATE, self._norm(layer.norms[sublayer.norm])
            yield from self._reading(index, layer, norm, sublayer.readers, mix)
            yield from self._reading(index, layer, 0, [sublayer.writer], Then.ADD)

    def _reading(
        self, index: int, layer: Layer, norm: int, kinds: Sequence[str], then: Then
    ) -> Iterator[tuple[int, ...]]:
        """A step for each run of these matrices that round their input alike."""
        place = 0
        for quantiser, sharing in groupby((layer.linears[kind] for kind in kinds), lambda linear: linear.quantiser):
            linears, rows = list(sharing), []
            for linear in linears:
                head_norm = layer.norms.get(HEAD_NORMS.get(linear.matrix.kind, ""))
                extras = self._keep(linear.bias, np.int64), self._norm(head_norm)
                rows.append((0, 0, linear.matrix.rows, place, *self._scales(linear.scales), *extras))
                place += padded(linear.matrix.rows, TILE_ROWS)
            self._tables.append(table := np.array(rows, MATRIX))
            last = linears[-1].matrix
            self.calls.append(Call([linear.matrix for linear in linears], table["place"].tolist(), last.columns))
            rounding = norm, self._norm(quantiser.norm), quantiser.limit, quantiser.rotation, last.columns
            after = then if last.kind == kinds[-1] else Then.NOTHING
            yield index, *rounding, address(table), len(table), after.value, layer.window or CONTRACT.position_limit

    def _norm(self, norm: Norm | None) -> int:
        return self._keep(np.append([norm.epsilon, norm.weights.exponent], norm.weights.multipliers)) if norm else 0

    def _scales(self, scales: Scales) -> tuple[int, int]:
        return self._keep(scales.multipliers, np.int64), scales.exponent

    def _keep(self, array: NDArray[Any] | None, dtype: type | None = None) -> int:
        if array is None:
            return 0
        self._kept.append(kept := np.ascontiguousarray(array, dtype))
        return address(kept)


_PROGRAMS: WeakKeyDictionary[Network, Program] = WeakKeyDictionary()


def program_of(network: Network) -> Program:
    return _PROGRAMS.get(network) or _PROGRAMS.setdefault(network, Program(network))
