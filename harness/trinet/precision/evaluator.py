"""Runs comparisons with the reference, on this machine's threads or on Dask."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from typing import Any

from trinet.errors import InputError, LinkError, TrinetError
from trinet.inference.parallel import map_in_order
from trinet.model.types import Network
from trinet.precision.corpus import Piece
from trinet.precision.progress import Step, unseen
from trinet.precision.readings import Comparer, Reading, arithmetic
from trinet.precision.reference import Reference, Singles

Tasks = Sequence[tuple[Piece, Singles]]
Workers = Callable[[Comparer, Tasks], Generator[Reading, None, None]]

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 60


def on_threads(comparer: Comparer, tasks: Tasks) -> Generator[Reading, None, None]:
    return map_in_order(comparer.compare, tasks, parallel=True)


class Evaluator:
    """The reference's side of each piece is worked out once, here, so that every worker compares with the same."""

    def __init__(self, reference: Reference, workers: Workers = on_threads) -> None:
        self.reference = reference
        self.tokens_compared = 0
        self._workers = workers
        self._states: dict[tuple[int, ...], Singles] = {}
        self._comparer: Comparer | None = None

    def read(
        self,
        candidate: Network | Reference,
        pieces: Sequence[Piece],
        progress: Step = unseen,
    ) -> list[Reading]:
        new = list(dict.fromkeys(piece.tokens[:-1] for piece in pieces if piece.tokens[:-1] not in self._states))
        self._states.update(zip(new, map_in_order(self.reference.states, new, parallel=True), strict=True))
        if not self._comparer or self._comparer.candidate is not candidate:
            self._comparer = Comparer(candidate, self.reference.head, arithmetic())
        readings: list[Reading] = []
        tasks = [(piece, self._states[piece.tokens[:-1]]) for piece in pieces]
        with closing(self._workers(self._comparer, tasks)) as results:
            for reading in results:
                readings.append(reading)
                self.tokens_compared += len(reading.tokens)
                progress(len(readings), len(pieces))
        return readings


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

    def __call__(self, comparer: Comparer, tasks: Tasks) -> Generator[Reading, None, None]:
        try:
            if not self._sent or self._sent[0] is not comparer:
                self._sent = (
                    comparer,
                    self._client.scatter(comparer, broadcast=True, hash=False, timeout=PATIENCE_SECONDS),
                )
            futures = [self._client.submit(Comparer.compare, self._sent[1], task, pure=False) for task in tasks]
            for future in futures:
                yield future.result()
        except TrinetError:
            raise
        except (Exception, CancelledError) as error:  # Dask passes on whatever a worker or its network raised.
            cause = str(error).strip().partition("\n")[0]
            raise LinkError(f"the Dask cluster did not finish: {type(error).__name__}: {cause}") from error
