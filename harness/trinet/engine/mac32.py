"""Products as MAC32 jobs: one for each chunk of each row and activation digit."""

from collections.abc import Iterator

import numpy as np

from trinet.engine.chunks import ChunkEngine, Jobs, Places
from trinet.engine.work import Work, chunks_a_row, height, stacked_trits
from trinet.link.burst import Burst
from trinet.trits import cut, pack_pairs
from trinet.wire import v1


class Mac32Engine(ChunkEngine):
    protocol = "mac32"

    def _plan(self, work: Work) -> Iterator[Burst]:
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
                yield from self._burst(work, jobs.only(np.all(packed, axis=1)) if work.skips_zeros else jobs)
            skipped = 0
