"""Which chunk of which row each version 1 job multiplies, and which jobs a host may skip."""

from typing import NamedTuple

import numpy as np

from trinet.audit.finding import Finding
from trinet.audit.records import Chunks, Sparse
from trinet.engine.work import Stack, chunks_a_row, height, stacked_trits
from trinet.trits import Integers, Trits, cut, to_digits
from trinet.wire import v1
from trinet.wire.common import TAG_SIZE, Op

JOBS_AT_ONCE = 1 << 15


class ChunkJobs(NamedTuple):
    """One job a row."""

    rows: Integers
    chunks: Integers
    planes: Integers
    """The activation planes, counted through all vectors' digits: one for MAC32, and six for DOT6."""
    weights: Trits
    activations: Trits
    """Jobs by planes by trits."""


def receipted_jobs(index: int, receipts: Chunks | Sparse, stack: Stack, vectors: Integers, digits: int) -> ChunkJobs:
    """The job behind each receipt. Raises `Finding` if one that has no chunk of zeros was skipped."""
    count, first = len(receipts.tags) // TAG_SIZE, receipts.first_job
    if isinstance(receipts, Chunks):
        return _jobs(receipts.op, np.arange(first, first + count), stack, vectors, digits)
    parts, due = [], 0
    for start in range(first, first + receipts.jobs, JOBS_AT_ONCE):
        jobs = _jobs(
            receipts.op, np.arange(start, min(start + JOBS_AT_ONCE, first + receipts.jobs)), stack, vectors, digits
        )
        sent = jobs.weights.any(axis=1) & jobs.activations.any(axis=(1, 2))
        parts.append([field[sent] for field in jobs])
        if (due := due + int(sent.sum())) > count:
            break
    if due != count:
        raise Finding("its receipts are not one for each job that has no chunk of zeros", index)
    return ChunkJobs(*map(np.concatenate, zip(*parts, strict=True)))


def _jobs(op: int, numbers: Integers, stack: Stack, vectors: Integers, digits: int) -> ChunkJobs:
    total, chunks = height(stack), chunks_a_row(stack)
    if op == Op.MAC32:
        vector, row, digit, chunk = np.unravel_index(numbers, (len(vectors), total, digits, chunks))
        planes = (vector * digits + digit)[:, None]
    else:
        group, rest = np.divmod(numbers, total * chunks)
        tile, rest = np.divmod(rest, total * v1.PLANE_WORDS)
        row, word = np.divmod(rest, np.minimum(chunks - tile * v1.PLANE_WORDS, v1.PLANE_WORDS))
        chunk, planes = tile * v1.PLANE_WORDS + word, group[:, None] * v1.PLANES + np.arange(v1.PLANES)
    return ChunkJobs(row, chunk, planes, _weights(stack, row, chunk), _activations(vectors, digits, planes, chunk))


def _weights(stack: Stack, rows: Integers, chunks: Integers) -> Trits:
    first = int(rows.min())
    return cut(stacked_trits(stack, first, int(rows.max()) + 1), v1.CHUNK)[rows - first, chunks]


def _activations(vectors: Integers, digits: int, planes: Integers, chunks: Integers) -> Trits:
    """Jobs by planes by trits. Planes past the last vector's are zero."""
    first, stop = int(planes.min()) // digits, int(planes.max()) // digits + 1
    used = np.zeros((stop - first, vectors.shape[1]), np.int16)
    used[: len(vectors) - first] = vectors[first:stop]
    table = cut(to_digits(used, digits).swapaxes(0, 1).reshape(-1, used.shape[1]), v1.CHUNK)
    return table[planes - first * digits, chunks[:, None]]
