"""Runs comparisons with the reference, on this machine's threads or on Dask."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from typing import Any

from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.readings import Comparer, Reading, Task, arithmetic
from trinet.compiler.progress import Step, unseen
from trinet.compiler.reference.float_pass import Reference, Singles, batches
from trinet.core.errors import InputError, LinkError, TrinetError
from trinet.core.threads import map_in_order
from trinet.model.network import Network

Workers = Callable[[Comparer, Sequence[Task]], Generator[list[Reading], None, None]]

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 60


def on_threads(comparer: Comparer, tasks: Sequence[Task]) -> Generator[list[Reading], None, None]:
    return map_in_order(comparer.compare, tasks)


class Evaluator:
    """The reference's side of each piece is worked out once, here, so that every worker compares with the same."""

    def __init__(self, reference: Reference, workers: Workers = on_threads, temperature: float = 0) -> None:
        self.reference = reference
        self.tokens_compared = 0
        self._workers, self._temperature = workers, temperature
        self._states: dict[Piece, Singles] = {}
        self._comparer: Comparer | None = None

    def read(self, candidate: Network | Reference, pieces: Sequence[Piece], progress: Step = unseen) -> list[Reading]:
        new = [piece for piece in dict.fromkeys(pieces) if piece not in self._states]
        readings, done, total = list[Reading](), 0, len(new) + len(pieces)
        with closing(map_in_order(self._reference_states, _batches(new))) as results:
            for states in results:
                self._states |= states
                progress(done := done + len(states), total)
        if not self._comparer or self._comparer.candidate is not candidate:
            self._comparer = Comparer(candidate, self.reference.head, self._temperature, arithmetic())
        tasks = [[(piece, self._states[piece]) for piece in batch] for batch in _batches(pieces)]
        with closing(self._workers(self._comparer, tasks)) as compared:
            for batch in compared:
                readings += batch
                progress(done + len(readings), total)
        self.tokens_compared += sum(len(reading.judged) for reading in readings)
        return readings

    def _reference_states(self, pieces: Sequence[Piece]) -> dict[Piece, Singles]:
        states = self.reference.states_of([piece.tokens[:-1] for piece in pieces])
        return {piece: rows[piece.first :].copy() for piece, rows in zip(pieces, states, strict=True)}


def _batches(pieces: Sequence[Piece]) -> list[list[Piece]]:
    return list(batches(pieces, lambda piece: len(piece.tokens) - 1))


@contextmanager
def open_workers(scheduler: str | None) -> Iterator[Workers]:
    if scheduler is None:
        yield on_threads
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install distributed") from error
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield _Cluster(client)


class _Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._sent: tuple[Comparer, Any] | None = None

    def __call__(self, comparer: Comparer, tasks: Sequence[Task]) -> Generator[list[Reading], None, None]:
        try:
            if not self._sent or self._sent[0] is not comparer:
                self._sent = (
                    comparer,
                    self._client.scatter(comparer, broadcast=True, hash=False, timeout=PATIENCE_SECONDS),
                )
            futures = [self._client.submit(Comparer.compare, self._sent[1], task, pure=False) for task in tasks]
            for future in futures:
                yield self._result(future)
        except TrinetError:
            raise
        except (Exception, CancelledError) as error:  # Dask passes on whatever a worker or its network raised.
            cause = str(error).strip().partition("\n")[0]
            raise LinkError(f"the Dask cluster did not finish: {type(error).__name__}: {cause}") from error

    def _result(self, future: Any) -> list[Reading]:
        """A task may take any time, but a cluster that has lost all its workers would hold it for ever."""
        while True:
            try:
                return list(future.result(PATIENCE_SECONDS))
            except TimeoutError:
                if future.done() or not self._client.nthreads():
                    raise
