"""Runs a job's phases, with other threads taking pieces if they are awake.

A phase takes microseconds, which is too short to wake a thread for, so helpers spin. The caller never waits for one to
arrive, only for a piece that one has taken, so a busy machine costs little.
"""

import atexit
import threading
from contextlib import suppress

import numpy as np

from trinet.core.jit import address, entry, int64, kernel, view
from trinet.core.threads import usable_threads
from trinet.core.trits import Int64s
from trinet.kernels.fixed_point import rescale
from trinet.kernels.instructions import atomic_add, atomic_load, atomic_store
from trinet.kernels.steps import count_pieces, do_piece
from trinet.kernels.tables import JOB, PHASES, STEP

LINGER_SPINS = 1 << 20
"""About half a millisecond, which bridges the gap between two tokens."""
SHARED_WEIGHTS = 1 << 24
"""Less work than this is not worth waking a thread for."""
# The board's words, in bytes. Those that are spun on have cache lines of their own.
LEFT, JOB_AT, PHASE, PIECES, DONE, BUSY, BOARD_BYTES = 0, 8, 16, 24, 128, 256, 384


@kernel
def _take_pieces(board: int) -> bool:
    """Do pieces until none is left, and say whether there were any."""
    done = 0
    while atomic_load(board + LEFT) > 0:
        left = atomic_add(board + LEFT, -1)
        if left <= 0:
            break
        job, phase = view(atomic_load(board + JOB_AT), 1, JOB)[0], atomic_load(board + PHASE)
        do_piece(job, view(job.steps, 1, STEP)[phase // PHASES], phase % PHASES, atomic_load(board + PIECES) - left)
        done += 1
    if done:
        atomic_add(board + DONE, done)
    return done > 0


@entry("void(int64, int64, int64, int64)")
def _work(board: int, job_at: int, first: int, stop: int) -> None:
    """Lead a job from phase `first` up to `stop`, or with no job, help. One entry for both halves the compiling."""
    idle = 0
    while not job_at and idle < LINGER_SPINS:
        idle = 0 if _take_pieces(board) or atomic_load(board + BUSY) else idle + 1
    for phase in range(first, stop):
        job = view(job_at, 1, JOB)[0]
        if job.needed_bits:
            break
        pieces = count_pieces(job, view(job.steps, 1, STEP)[phase // PHASES], phase % PHASES)
        if pieces == 1:
            do_piece(job, view(job.steps, 1, STEP)[phase // PHASES], phase % PHASES, int64(0))
        elif pieces:
            words = view(board, BOARD_BYTES // 8, np.int64)
            words[JOB_AT // 8], words[PHASE // 8], words[PIECES // 8], words[DONE // 8] = job_at, phase, pieces, 0
            atomic_store(board + LEFT, pieces)
            _take_pieces(board)
            while atomic_load(board + DONE) < pieces:
                pass


@entry("int64(int64[::1], int64)")
def rescale_all(values: Int64s, exponent: int) -> int:
    return rescale(values, exponent)


class _Crew:
    def __init__(self) -> None:
        self.turn, self.board = threading.Lock(), np.zeros(BOARD_BYTES // 8, np.int64)
        self.at, self._calls, self._helpers = address(self.board), threading.Semaphore(0), list[threading.Thread]()
        self._asleep, self._ending = list[None](), False
        atexit.register(self._end)

    def wake(self, helpers: int) -> None:
        with suppress(RuntimeError):  # With no memory for a thread, the work is only slower.
            while len(self._helpers) < helpers:
                (helper := threading.Thread(target=self._help, daemon=True)).start()
                self._helpers.append(helper)
        while self._asleep:
            self._asleep.pop()
            self._calls.release()

    def _help(self) -> None:
        while not self._ending:
            _work(self.at, 0, 0, 0)
            self._asleep.append(None)
            self._calls.acquire()

    def _end(self) -> None:
        """Compiled code must not still be running when Python frees it."""
        self._ending = True
        self._calls.release(len(self._helpers) + 1)
        for helper in self._helpers:
            helper.join(0.2)


_CREW = _Crew()


def run(job: int, first: int, stop: int, weights: int) -> None:
    """Do these phases of the job at this address, which multiply by about so many weights."""
    if weights < SHARED_WEIGHTS or (threads := usable_threads()) == 1 or not _CREW.turn.acquire(blocking=False):
        alone = np.zeros(BOARD_BYTES // 8, np.int64)
        return _work(address(alone), job, first, stop)
    try:
        _CREW.board[BUSY // 8] = 1
        _CREW.wake(threads - 1)
        _work(_CREW.at, job, first, stop)
    finally:
        _CREW.board[BUSY // 8] = 0
        _CREW.turn.release()
