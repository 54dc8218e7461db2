"""What MAC32 and DOT6 share: a row is the sum of its chunks' dot products."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from trinet.evidence import ChunkEvidence
from trinet.link.burst import Burst
from trinet.link.bursts_v1 import BurstV1, Probes
from trinet.link.nonces import Nonces
from trinet.trits import Bytes, Integers, Trits
from trinet.wire.common import Answers, Op

SMALLEST_BURST = 64
LARGEST_BURST = 2048


class Places(NamedTuple):
    """Where each result of a burst belongs. The fields broadcast to jobs by results."""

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


class ChunkJobs(BurstV1):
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

    def evidence(self, answers: Answers, count: int) -> ChunkEvidence:
        jobs = int(self._numbers[count - 1]) + 1 - self._first_job if self._work.skips_zeros else None
        nonces, tags = answers.nonce[:count].tobytes(), answers.tag[:count].tobytes()
        return ChunkEvidence(self.op, self._first_job, nonces, tags, jobs)


class ChunkEngine(NodeEngine):
    sums_rows = False

    def count_jobs(self, stack: Stack, vectors: int, digits: int) -> int:
        return chunk_jobs(CHUNK_OPS[self.protocol], stack, vectors * digits)

    def _resume(self) -> None:
        self._burst_size = SMALLEST_BURST

    def _split(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Bursts start small and grow, so that a noisy line wastes little and a clean one costs little."""
        while start < stop:
            end = min(stop, start + self._burst_size)
            self._burst_size = min(2 * self._burst_size, LARGEST_BURST)
            yield start, end
            start = end

    def _burst(self, work: Work, jobs: Jobs) -> Iterator[Burst]:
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

    def _finish(self, work: Work) -> None:
        if skipped := work.jobs - work.settled:
            evidence = ChunkEvidence(CHUNK_OPS[self.protocol], work.settled, b"", b"", skipped)
            work.settled = work.jobs
            self.witness.settled(work, evidence)

    def _probe(self) -> Burst:
        return Probes(self.session.nonces, 1)
