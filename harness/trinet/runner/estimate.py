"""What a model would take on a node, from the sizes of both. The host is taken to be infinitely fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

from trinet.core.matrix import Matrix
from trinet.core.trits import ACTIVATION_DIGITS, largest
from trinet.engine.block_sizes import BURST_CLOCKS
from trinet.engine.node import NodeEngine
from trinet.engine.resident import ResidentEngine, block_room
from trinet.engine.row_pages import padded_words
from trinet.link.base import DEFAULT_WINDOW, Link
from trinet.link.usb_bridge import DEFAULT_BAUD
from trinet.model.architectures.block import SUBLAYERS
from trinet.model.types import Model
from trinet.wire import v1, v2, v3
from trinet.wire.node import NodeSpec

REQUEST_CLOCKS = 400
DIGEST_CLOCKS_A_WORD = {2: 5.1, 3: 2.55}
"""By version."""
TEST_PASSES = 5
TYPICAL_CODE, TYPICAL_PEAK = 74, 5
"""The root mean square of uniform int8; and the room that results get, in their standard deviations."""
BUILT_IN_HZ = {"virtual": 400_000_000, "verilator": 500_000, "icarus": 20_000}
"""Roughly the clock of a board that would be as fast as each is on a desktop."""
_STEPS = {kind: kinds for layer in SUBLAYERS for kinds in (layer.readers, (layer.writer,)) for kind in kinds}


class Line(NamedTuple):
    name: str
    byte_seconds: float
    frame_bytes: int = 0
    """What a request or an answer gains on the line."""
    round_trip: float = 0
    block_bytes: int = block_room(DEFAULT_WINDOW * v1.ANSWER_SIZE)


ETHERNET = Line("100 Mbit/s Ethernet", 8 / 100e6, 66, block_bytes=v3.MOST_RESULT_BYTES)


def uart(baud: int) -> Line:
    return Line(f"{baud:,} baud", 10 / baud, round_trip=2.2e-3)


class NodeSizes(NamedTuple):
    version: int
    weight_words: int
    vector_words: int
    burst_words: int
    vectors: int
    clock_hz: int

    @classmethod
    def of(cls, spec: NodeSpec) -> Self:
        return cls(spec.limits[0], spec.weight_words, spec.vector_words, spec.burst_words, spec.vectors, spec.clock_hz)


@dataclass(frozen=True)
class Estimate:
    nodes_needed: int | None
    """To keep the whole model resident. None if no number would do."""
    test_seconds: float
    """Of a DRAM, once after each reset."""
    load_seconds: float
    found_seconds: float
    """To find that the weights are there."""
    token_seconds: float
    """With a load for each token, if the nodes are too few."""
    prompt_token_seconds: float


def weights_of(matrices: Sequence[Matrix]) -> int:
    """In trits."""
    return sum(matrix.rows * matrix.columns * matrix.planes for matrix in matrices)


def estimate(model: Model, node: NodeSizes, line: Line, nodes: int | None = None) -> Estimate:
    """On so many nodes that each have a line of their own, or by default on as many as hold the model."""
    stacks = [tuple(group) for _, group in groupby(model.matrices, lambda one: (one.layer, _STEPS[one.kind]))]
    widths = [padded_words(stack, node.burst_words) for stack in stacks]
    words = sum(width * weights_of(stack) // stack[0].columns for width, stack in zip(widths, stacks, strict=True))
    needed = -(-words // node.weight_words)
    share = 1 / (nodes or needed)
    load = share * words * v2.WORD_BYTES * _with_frames(v2.MAX_DATA, v2.REQUEST_OVERHEAD, line) / v2.MAX_DATA
    paged = load * max(0, 1 - node.weight_words / (share * words))
    test = TEST_PASSES * node.weight_words / node.burst_words * BURST_CLOCKS / node.clock_hz
    found = min(share * words, node.weight_words) * DIGEST_CLOCKS_A_WORD[node.version] / node.clock_hz
    steps = [_step_seconds(stack, width, share, node, line) for stack, width in zip(stacks, widths, strict=True)]
    token, prompt = map(sum, zip(*steps, strict=True))
    fits = max(widths) <= node.vector_words
    return Estimate(needed if fits else None, test * (node.version == v3.VERSION), load, found, token + paged, prompt)


def estimate_on(model: Model, nodes: Sequence[NodeEngine]) -> Estimate:
    """For nodes that have been greeted, as if all were like the first. A board is taken to run at 100 MHz."""
    first, (line, clock_hz) = nodes[0], _pace_of(nodes[0].session.link)
    if not isinstance(first, ResidentEngine):
        jobs = sum(first.count_jobs((matrix,), 1, ACTIVATION_DIGITS) for matrix in model.matrices)
        token = jobs * v1.REQUEST_SIZE * line.byte_seconds / len(nodes)
        return Estimate(None, 0, 0, 0, token, token)
    info = first.info
    sizes = NodeSizes(info.version, first.capacity, info.vector_words, info.burst_words, info.most_vectors, clock_hz)
    return estimate(model, sizes, line, len(nodes))


def _pace_of(link: Link) -> tuple[Line, int]:
    if hertz := BUILT_IN_HZ.get(link.name):
        clocks = 8 if link.datagrams else 40 if link.name == "virtual" else 20
        return (ETHERNET if link.datagrams else Line(link.name, 0))._replace(byte_seconds=clocks / hertz), hertz
    return ETHERNET if link.datagrams else uart(link.baud or DEFAULT_BAUD), NodeSpec.clock_hz


def _with_frames(size: float, overhead: int, line: Line, frames: float = 1) -> float:
    return (size + frames * (overhead + line.frame_bytes)) * line.byte_seconds


def _step_seconds(
    stack: Sequence[Matrix], words: int, share: float, node: NodeSizes, line: Line
) -> tuple[float, float]:
    """For one vector alone, and for each of many."""
    columns, planes = stack[0].columns, max(matrix.planes for matrix in stack)
    rows, plane_rows = share * sum(matrix.rows for matrix in stack), share * weights_of(stack) / columns
    if node.version == v3.VERSION:
        spread = TYPICAL_CODE * columns**0.5 * max(largest(planes) / 3, 1)
        size = rows * v3.bits_for(int(TYPICAL_PEAK * spread)) / 8
        # Over Ethernet, short blocks at one end hide most of what the faster of memory and line would add.
        blocks, clocks, tapered = size / line.block_bytes + 1, BURST_CLOCKS / node.burst_words, bool(line.frame_bytes)
    else:
        size, clocks, tapered = plane_rows * v2.width_for(64 * columns), 1, False
        blocks = -(-plane_rows // min(line.block_bytes // 2, v2.MAX_ROWS))
    vector = -(-columns // v2.WORD_TRITS) * v2.VECTOR_WORD_BYTES
    writes = -(-vector // v2.MAX_DATA)
    out = _with_frames(vector, v2.REQUEST_OVERHEAD, line, writes + 1)
    back = _with_frames(size, v2.ANSWER_OVERHEAD, line, blocks)
    reading = (plane_rows * words * clocks + blocks * REQUEST_CLOCKS) / node.clock_hz
    writing = (2 * vector + writes * REQUEST_CLOCKS) / node.clock_hz
    exposed = min(reading, back) / blocks / (2 if tapered else 1) + writing / writes / 2
    alone = line.round_trip + out + max(reading, back) + exposed
    return alone, max(reading / node.vectors + writing, back, out) + (out + exposed) / 8
