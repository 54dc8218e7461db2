"""Products on protocol version 1, where a row is the sum of its chunks' dot products."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.receipts import ChunkReceipts, Receipts
from trinet.core.trits import Bytes, Integers, Trits, cut, pack_pairs
from trinet.engine.node import NodeEngine
from trinet.engine.work import (
    CHUNK_OPS,
    Stack,
    Work,
    chunk_jobs,
    chunks_a_row,
    height,
    nonzero_chunks,
    row_name,
    stacked_trits,
)
from trinet.session.groups import RequestGroup
from trinet.session.session import Session
from trinet.session.v1_groups import Nonces, Probes, V1Group
from trinet.wire import v1
from trinet.wire.common import Answers, Op

SMALLEST_GROUP = 64
LARGEST_GROUP = 2048


class Places(NamedTuple):
    """Where each result of a group belongs. The fields broadcast to jobs by results."""

    plane: Integers
    """The activation plane, counted through all vectors' digits."""
    row: Integers
    chunk: Integers


class Jobs(NamedTuple):
    """Some of a work's jobs, one a row."""

    numbers: Integers
    """Their places among all of the work's jobs."""
    payloads: Bytes
    expected: Trits
    places: Places
    stored: Bytes | None = None

    def only(self, kept: NDArray[np.bool_]) -> "Jobs":
        places = Places(*(field[kept] for field in np.broadcast_arrays(*self.places)))
        stored = None if self.stored is None else self.stored[kept]
        return Jobs(self.numbers[kept], self.payloads[kept], self.expected[kept], places, stored)


class ChunkJobs(V1Group):
    is_work = is_progress = True

    def __init__(self, op: int, nonces: Nonces, work: Work, jobs: Jobs) -> None:
        super().__init__(op, nonces.take(len(jobs.numbers)), jobs.payloads, jobs.expected, jobs.stored)
        self._work, self._places, self._numbers = work, jobs.places, jobs.numbers

    def where(self, index: int) -> str:
        plane, row, chunk = (int(field[index, 0]) for field in np.broadcast_arrays(*self._places))
        vector, digit = divmod(plane, self._work.digits.shape[1])
        name = row_name(self._work.stack, row)
        return f"{name}, chunk {chunk}, vector {self._work.first_vector + vector}, digit {digit}"

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:
        work, count, used = self._work, len(accepted), self._places.plane.shape[-1]
        vector, digit = np.divmod(self._places.plane, work.digits.shape[1])
        cells = (vector * work.sums.shape[1] + self._places.row)[:count]
        terms = (self.results(answers)[:, :used] * 3**digit)[:count]
        if not accepted.all():
            cells, terms = cells[accepted], terms[accepted]
        np.add.at(work.sums.ravel(), cells.ravel(), terms.ravel())
        np.add.at(work.counted.ravel(), cells.ravel(), np.int32(1))
        self._first_job = work.settled
        if count:
            work.settled = int(self._numbers[count - 1]) + 1

    def receipts(self, answers: Answers, count: int) -> ChunkReceipts:
        jobs = int(self._numbers[count - 1]) + 1 - self._first_job if self._work.skips_zeros else None
        nonces, tags = answers.nonce[:count].tobytes(), answers.tag[:count].tobytes()
        return ChunkReceipts(self._work.operands, self.op, self._first_job, nonces, tags, jobs)


class ChunkEngine(NodeEngine):
    sums_rows = False

    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int:
        return chunk_jobs(CHUNK_OPS[self.protocol], stack, vectors * digits)

    def _prepare(self) -> Iterable[RequestGroup]:
        self._group_size = SMALLEST_GROUP
        return ()

    def _split(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Groups start small and grow, so that a noisy line wastes little and a clean one costs little."""
        while start < stop:
            end = min(stop, start + self._group_size)
            self._group_size = min(2 * self._group_size, LARGEST_GROUP)
            yield start, end
            start = end

    def _group(self, work: Work, jobs: Jobs) -> Iterator[RequestGroup]:
        if len(jobs.numbers):
            yield ChunkJobs(CHUNK_OPS[self.protocol], self.session.nonces, work, jobs)

    def _jobs_a_row(self, work: Work) -> int | Integers:
        digits = int(work.digits.shape[1])
        if not work.skips_zeros:
            return chunks_a_row(work.stack) * digits
        # A DOT6 is sent for all six digits of a chunk, or for none.
        live = nonzero_chunks(work.digits)
        results = live.sum(axis=1) if CHUNK_OPS[self.protocol] == Op.MAC32 else digits * live.any(axis=1)
        return np.asarray(results @ nonzero_chunks(stacked_trits(work.stack, 0, height(work.stack))).T)

    def _closing_receipts(self, work: Work) -> list[Receipts]:
        skipped = work.jobs - work.settled
        return [ChunkReceipts(work.operands, CHUNK_OPS[self.protocol], work.settled, b"", b"", skipped)] * (skipped > 0)

    def _idle_request(self) -> RequestGroup:
        return Probes(self.session.nonces, 1)


class Mac32Engine(ChunkEngine):
    protocol = "mac32"

    def _plan(self, work: Work) -> Iterator[RequestGroup]:
        """Jobs go by vector, row, digit and chunk."""
        digits, chunks = work.digits.shape[1], chunks_a_row(work.stack)
        a_row = digits * chunks
        first_vector, skipped = divmod(work.settled, height(work.stack) * a_row)
        for vector in range(first_vector, len(work.vectors)):
            x = cut(work.digits[vector], v1.CHUNK)
            packed_x = pack_pairs(x).view(np.uint64)[..., 0]
            for start, stop in self._split(skipped, height(work.stack) * a_row):
                first_row = start // a_row
                w = cut(stacked_trits(work.stack, first_row, -(-stop // a_row)), v1.CHUNK)
                operands = np.empty((len(w), digits, chunks, 2), np.uint64)
                operands[..., 0], operands[..., 1] = pack_pairs(w).view(np.uint64)[:, None, :, 0], packed_x
                wanted = slice(start - first_row * a_row, stop - first_row * a_row)
                packed = operands.reshape(-1, 2)[wanted]
                # From the trits, not the packed bytes. A sum of 32 trits fits int8.
                expected = np.einsum("rct,dct->rdc", w, x).ravel()[wanted]
                numbers = np.arange(start, stop)
                row, rest = np.divmod(numbers[:, None], a_row)
                digit, chunk = np.divmod(rest, chunks)
                places = Places(vector * digits + digit, row, chunk)
                jobs = Jobs(numbers + vector * height(work.stack) * a_row, packed.view(np.uint8), expected, places)
                yield from self._group(work, jobs.only(np.all(packed, axis=1)) if work.skips_zeros else jobs)
            skipped = 0


class Dot6Engine(ChunkEngine):
    protocol = "dot6"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        if not session.identity.has_dot6:
            raise InputError(f"the node on {session.link.name} has neither SETX nor DOT6; use --protocol mac32")

    def _plan(self, work: Work) -> Iterator[RequestGroup]:
        """Jobs go by group of six planes, tile of the 27 chunks that the node holds, row and chunk."""
        planes = work.digits.reshape(-1, work.digits.shape[-1])
        first_job = 0
        for first_plane in range(0, len(planes), v1.PLANES):
            x = cut(planes[first_plane : first_plane + v1.PLANES], v1.CHUNK)
            for first_chunk in range(0, x.shape[1], v1.PLANE_WORDS):
                tile = x[:, first_chunk : first_chunk + v1.PLANE_WORDS]
                jobs = height(work.stack) * tile.shape[1]
                if work.settled < first_job + jobs and (tile.any() or not work.skips_zeros):
                    yield from self._plan_tile(work, tile, first_plane, first_chunk, first_job)
                first_job += jobs

    def _plan_tile(
        self, work: Work, tile: Trits, first_plane: int, first_chunk: int, first_job: int
    ) -> Iterator[RequestGroup]:
        used, chunks, _ = tile.shape
        # DOT6 signs all six words, masked or not, so all six are written for the mirror to be known.
        x = np.zeros((v1.PLANES, chunks, v1.CHUNK), np.int8)
        x[:used] = tile
        mirror = pack_pairs(x)
        yield self._set_planes(mirror)
        stored = mirror.swapaxes(0, 1).reshape(chunks, -1)
        for start, stop in self._split(max(0, work.settled - first_job), height(work.stack) * chunks):
            row, chunk = np.divmod(np.arange(start, stop), chunks)
            rows = cut(stacked_trits(work.stack, int(row[0]), int(row[-1]) + 1), v1.CHUNK)
            w = rows[row - row[0], first_chunk + chunk]
            payloads = np.column_stack([pack_pairs(w), chunk, np.full(len(w), 2**used - 1)]).astype(np.uint8)
            expected = np.einsum("jt,pjt->jp", w, x[:, chunk])
            places = Places(first_plane + np.arange(used), row[:, None], first_chunk + chunk[:, None])
            jobs = Jobs(first_job + np.arange(start, stop), payloads, expected, places, stored[chunk])
            yield from self._group(
                work, jobs.only(w.any(axis=1) & np.any(x, axis=(0, 2))[chunk]) if work.skips_zeros else jobs
            )

    def _set_planes(self, mirror: Bytes) -> RequestGroup:
        plane, chunk = np.indices(mirror.shape[:2], np.uint8).reshape(2, -1)
        payloads = np.column_stack([plane, chunk, mirror.reshape(-1, v1.CHUNK_BYTES)])
        return V1Group(Op.SETX, self.session.nonces.take(len(payloads)), payloads, chunk.view(np.int8))
