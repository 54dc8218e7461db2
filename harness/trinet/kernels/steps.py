"""The phases of a step of the forward pass, each cut into pieces that any thread may do."""

import numpy as np

from trinet.core.jit import Record, int64, kernel, view
from trinet.core.packing import TILE_COLUMNS, TILE_ROWS
from trinet.core.trits import Int64s
from trinet.kernels.attention import attend, remember
from trinet.kernels.fixed_point import VALUE_BITS, copy, peak, rescale
from trinet.kernels.instructions import bit_length
from trinet.kernels.layers import gated, normalise, quantise
from trinet.kernels.product import BYTES_HEAD, multiply_block, to_bytes
from trinet.kernels.tables import MATRIX, TOKEN, Phase, Then
from trinet.kernels.tiles import AS_BYTES, BYTE_LANES, WORD_BYTES

PIECES, SMALLEST_PIECE, LARGEST_PIECE = 16, 80_000, 1 << 21
CACHED_TOKENS = 64
"""The codes of this many stay in a core's cache while the weights go by."""


@kernel
def _row(at: int, index: int, stride: int, size: int) -> Int64s:
    return view(at + 8 * index * stride, size, np.int64)


@kernel
def _takes_bytes(job: Record, step: Record) -> bool:
    return BYTE_LANES > 0 and job.bytes != 0 and step.limit <= 127


@kernel
def _round(job: Record, step: Record, index: int) -> int:
    token, size, needed = view(job.tokens, job.count, TOKEN)[index], step.columns, 0
    values = np.empty(size, np.int64)
    copy(_row(job.hidden, index, job.width, size) if step.norm else _row(job.mixed, index, job.widest, size), values)
    carried = 0 if step.norm else token.carried
    for norm in (step.norm, step.sub_norm):
        if norm:
            needed, carried = max(needed, normalise(values, norm, carried)), 0
    codes = view(job.codes + 2 * index * job.widest, size, np.int16)
    token.step, exponent = quantise(values, np.empty(size, np.int64), step.limit, step.rotation, codes)
    token.exponent = exponent + carried
    if _takes_bytes(job, step):
        to_bytes(job.codes + 2 * index * job.widest, size, job.bytes + index * (BYTES_HEAD + job.widest))
    return needed


@kernel
def _all_rows(step: Record) -> int:
    matrices = view(step.matrices, step.count, MATRIX)
    return matrices[-1].place + matrices[-1].rows - matrices[0].place


@kernel
def _piece_rows(step: Record) -> int:
    """A piece starts with nothing prefetched, so they are few."""
    weights = min(max(_all_rows(step) * step.columns // PIECES, SMALLEST_PIECE), LARGEST_PIECE)
    return -(-weights // (TILE_ROWS * step.columns)) * TILE_ROWS


@kernel
def _multiply(job: Record, step: Record, piece: int) -> None:
    groups, size, matrices = (
        -(-step.columns // TILE_COLUMNS),
        _piece_rows(step),
        view(step.matrices, step.count, MATRIX),
    )
    start = matrices[0].place + piece * size
    for first in range(0, job.count, CACHED_TOKENS):
        count = min(CACHED_TOKENS, job.count - first)
        for matrix in matrices:
            bits, codes, stride = matrix.bits, job.codes, 2 * job.widest
            if bits == 2 and _takes_bytes(job, step):
                bits, codes, stride = AS_BYTES, job.bytes, BYTES_HEAD + job.widest
            for place in range(max(start, matrix.place), min(start + size, matrix.place + matrix.rows), TILE_ROWS):
                tiles = matrix.tiles + (place - matrix.place) // TILE_ROWS * groups * matrix.bits * WORD_BYTES
                sums = job.sums + 8 * (first * job.sums_width + place)
                multiply_block(tiles, bits, groups, codes + first * stride, stride, count, sums, 8 * job.sums_width)


@kernel
def _output(job: Record, index: int, place: int, rows: int) -> Int64s:
    return _row(job.sums + 8 * place, index, job.sums_width, rows)


@kernel
def _after(rows: int) -> int:
    return -(-rows // TILE_ROWS) * TILE_ROWS


@kernel
def _finish(job: Record, step: Record, index: int) -> int:
    token, needed = view(job.tokens, job.count, TOKEN)[index], 0
    for matrix in view(step.matrices, step.count, MATRIX):
        values, multipliers = _output(job, index, matrix.place, matrix.rows), view(matrix.multipliers, 1, np.int64)
        scale, bias = token.step, view(matrix.bias, 1, np.int64)
        for row in range(len(values)):
            values[row] *= multipliers[row] * scale
        needed = max(needed, rescale(values, token.exponent + matrix.exponent))
        for row in range(len(values) if matrix.bias else 0):
            values[row] += bias[row]
        needed = max(needed, bit_length(peak(values)))
        for start in range(0, len(values) if matrix.head_norm else 0, job.head_size):
            needed = max(needed, normalise(values[start : start + job.head_size], matrix.head_norm, int64(0)))
    if step.then == Then.ATTEND:
        keys, size = _after(job.heads * job.head_size), job.kv_heads * job.head_size
        values = _output(job, index, keys + _after(size), size)
        remember(job, token, step.layer, _output(job, index, keys, size), values)
        token.carried = 0
    elif step.then == Then.GATE:
        size = job.feed_forward
        gate, up = _output(job, index, int64(0), size), _output(job, index, _after(size), size)
        token.carried = gated(gate, up, job.sigmoid, _row(job.mixed, index, job.widest, size))
    elif step.then == Then.ADD:
        hidden, added = _row(job.hidden, index, job.width, job.width), _output(job, index, int64(0), job.width)
        for channel in range(len(hidden)):
            hidden[channel] += added[channel]
        needed = max(needed, bit_length(peak(hidden)))
    return needed


@kernel
def _attend(job: Record, step: Record, piece: int) -> int:
    head, index, size = piece // job.count, piece % job.count, job.heads // job.kv_heads * job.head_size
    queries, into = _output(job, index, head * size, size), _row(job.mixed + 8 * head * size, index, job.widest, size)
    return attend(job, view(job.tokens, job.count, TOKEN)[index], step.layer, step.window, head, queries, into)


@kernel
def count_pieces(job: Record, step: Record, phase: int) -> int:
    if phase == Phase.MULTIPLY:
        return -(-_all_rows(step) // _piece_rows(step))
    if phase == Phase.ATTEND:
        return int(job.count * job.kv_heads if step.then == Then.ATTEND else 0)
    return int(job.count)


@kernel
def do_piece(job: Record, step: Record, phase: int, piece: int) -> None:
    needed = 0
    if phase == Phase.ROUND:
        needed = _round(job, step, piece)
    elif phase == Phase.MULTIPLY:
        _multiply(job, step, piece)
    elif phase == Phase.FINISH:
        needed = _finish(job, step, piece)
    else:
        needed = _attend(job, step, piece)
    if needed > VALUE_BITS:
        job.needed_bits = needed
