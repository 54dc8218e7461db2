"""Products as DOT6 jobs: six activation planes wait on the node, and each chunk of weights meets them all."""

from collections.abc import Iterator

import numpy as np

from trinet.engine.chunks import ChunkEngine, Jobs, Places
from trinet.engine.work import Work, height, stacked_trits
from trinet.errors import InputError
from trinet.link.burst import Burst
from trinet.link.bursts_v1 import BurstV1
from trinet.link.session import Session
from trinet.trits import Bytes, Trits, cut, pack_pairs
from trinet.wire import v1
from trinet.wire.common import Op
from trinet.witness import Witness


class Dot6Engine(ChunkEngine):
    protocol = "dot6"

    def __init__(self, session: Session, witness: Witness) -> None:
        super().__init__(session, witness)
        if not session.identity.has_dot6:
            raise InputError(f"the node on {session.link.name} has neither SETX nor DOT6; use --protocol mac32")

    def _plan(self, work: Work) -> Iterator[Burst]:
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
    ) -> Iterator[Burst]:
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
            yield from self._burst(
                work, jobs.only(w.any(axis=1) & np.any(x, axis=(0, 2))[chunk]) if work.skips_zeros else jobs
            )

    def _set_planes(self, mirror: Bytes) -> Burst:
        plane, chunk = np.indices(mirror.shape[:2], np.uint8).reshape(2, -1)
        payloads = np.column_stack([plane, chunk, mirror.reshape(-1, v1.CHUNK_BYTES)])
        return BurstV1(Op.SETX, self.session.nonces.take(len(payloads)), payloads, chunk.view(np.int8))
