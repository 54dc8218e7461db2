"""Witnesses that turn a run or a generation into a log."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from trinet.core.challenge import new_challenge
from trinet.core.errors import CheckError, InputError, why_stopped
from trinet.core.matrix import Matrix, immutable
from trinet.core.numeric_contract import CONTRACT
from trinet.core.task import Failure
from trinet.core.trits import Integers
from trinet.engine.base import Engine
from trinet.engine.witness import Witness
from trinet.engine.work import Work
from trinet.inference.generation import Generation
from trinet.inference.tables import tables
from trinet.log import records
from trinet.log.records import label, narrowed
from trinet.log.signing import SigningKey
from trinet.log.writer import STALLED_SECONDS, LogWriter
from trinet.model.types import Model
from trinet.runner.power import Energy
from trinet.session.evidence import ChunkEvidence, Consequence, Evidence
from trinet.verify.plan import Plan

FilePath = str | os.PathLike[str]
INTERRUPTED_SECONDS = 0.6


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def header_for(model: Model, challenge: bytes, plan: records.Run | records.Generate, throwaway: bool) -> records.Header:
    planes = max(matrix.planes for matrix in model.matrices)
    hashes = model.sha256, model.weights_sha256
    return records.Header(
        now(), challenge, label(model.name), *hashes, planes, CONTRACT.sha256, tables().sha256, plan, throwaway
    )


class Log(Witness):
    """A context manager: however the block ends, the log says so and is signed. With no key, a throwaway one signs."""

    keeps_receipts = True

    def __init__(self, path: FilePath, key: SigningKey | None, header: records.Header | None = None) -> None:
        key = key or SigningKey()
        self.signer, self._writer = key.public, LogWriter(path, key)
        self.write_error: InputError | None = None
        """Why the log of work that failed a check is not whole. For any other work, that is raised."""
        self._end: records.End | None = None
        self._has_news = self._failure_is_signed = False
        if header:
            with self._removed_on_error():
                self._writer.append(header)
                self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.concluded("fail" if isinstance(error, CheckError) else "incomplete", why_stopped(error))
        end = self._ending()
        try:
            self._writer.close(end, INTERRUPTED_SECONDS if isinstance(error, KeyboardInterrupt) else STALLED_SECONDS)
        except (InputError, KeyboardInterrupt) as trouble:
            if end.verdict == "fail" and not self._failure_is_signed:
                self._writer.mark_failed()
            if isinstance(trouble, KeyboardInterrupt) or (end.verdict != "fail" and error is None):
                raise
            self.write_error = trouble
        finally:
            # A mistyped port should not use up the log's name.
            if isinstance(error, InputError) and not self._has_news:
                self._writer.path.unlink(missing_ok=True)

    @contextmanager
    def _removed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.__exit__(None, InputError(str(error)), None)
            raise

    def as_json(self) -> dict[str, Any]:
        """What to publish, once the block has ended."""
        assert self._writer.checkpoint
        _, size, root = self._writer.checkpoint
        return {"path": str(self._writer.path), "records": size, "root": root.hex(), "signer": str(self.signer)}

    def joined(self, node_id: int, port: str, answerer: str) -> None:
        self._writer.append(records.Node(node_id, label(port), label(answerer)))

    def troubled(self, node_id: int | None, failure: Failure, consequence: Consequence) -> None:
        is_first_failure = consequence == "rejected" and self.failure is None
        super().troubled(node_id, failure, consequence)
        try:
            self._note(
                records.Trouble(node_id, consequence, failure.reason, label(failure.where), label(failure.detail))
            )
            if is_first_failure:
                # At once, so that not even a kill leaves a log that could be resumed.
                self._writer.flush()
                self._failure_is_signed = True
        except InputError:
            if is_first_failure:
                self._writer.mark_failed()
            raise

    def concluded(self, verdict: str, stopped: str | None, energy: Energy | None = None) -> None:
        claims = energy and records.Power(*(label(item) if isinstance(item, str) else item for item in astuple(energy)))  # type: ignore[arg-type]
        self._end = records.End(verdict, stopped and label(stopped), self._output(), claims)  # type: ignore[arg-type]

    def _output(self) -> records.Output | None:
        return None

    def _ending(self) -> records.End:
        output = self._output()
        end = self._end or records.End("pass" if output else "incomplete", None, output, None)
        return replace(end, verdict="fail") if self.failure else end

    def _note(self, record: records.Record) -> None:
        self._has_news = True
        self._writer.append(record)

    def _note_receipts(self, work: Work, first_vector: int, evidence: Evidence) -> records.Span:
        assert work.node_id is not None
        parts = tuple(records.Part(matrix.name, matrix.first_row, matrix.rows) for matrix in work.stack)
        span = records.Span(work.node_id, parts, first_vector, len(work.vectors))
        if isinstance(evidence, ChunkEvidence):
            kind: Any = records.Chunks if evidence.jobs is None else records.Sparse
            self._note(kind(span, *(field for field in evidence if field is not None)))
        else:
            epoch, nonce = (value.to_bytes(8, "little") for value in (evidence.epoch, evidence.first_nonce))
            self._note(records.Blocks(span, *evidence[:4], epoch, nonce, *evidence[6:]))
        return span


class RunLogBase(Log):
    """What a new run's log and a resumed one's share."""

    def settled(self, work: Work, evidence: Evidence) -> None:
        span = self._note_receipts(work, work.first_vector, evidence)
        if work.finished and work.complete()[0].all():
            self._note(records.Product(span, narrowed(work.products()[0]).tobytes()))


class RunLog(RunLogBase):
    def __init__(self, path: FilePath, plan: Plan, model: Model, key: SigningKey | None = None) -> None:
        chosen = plan.select(model)
        kinds, layers = (list(dict.fromkeys(getattr(matrix, name) for matrix in chosen)) for name in ("kind", "layer"))
        work = records.Run(kinds, layers, plan.act, plan.vectors, str(plan.seed), list(plan.tokens))
        header = header_for(model, plan.challenge or new_challenge(), work, throwaway=key is None)
        super().__init__(path, key, header)


class GenerationLog(Log):
    """Makes itself the generation's witness. Conformance probes stay out: the auditor checks every real product."""

    def __init__(self, path: FilePath, generation: Generation, key: SigningKey | None = None) -> None:
        model, sampler = generation.model, generation.sampler
        work = records.Generate(
            generation.prompt,
            generation.max_tokens,
            sampler.temperature,
            str(sampler.seed),
            model.start_token,
            list(model.stop_tokens),
            model.tokenizer.sha256,
            generation.chat_template_sha256,
        )
        header = header_for(model, generation.challenge, work, throwaway=key is None)
        super().__init__(path, key, header)
        self._generation, self._matrices, self._position = generation, model.first_network.matrices, 0
        generation.witness = self

    def watch(self, engine: Engine) -> Engine:
        self._watched = _Watched(engine)
        return self._watched

    def settled(self, work: Work, evidence: Evidence) -> None:
        if work.vectors is self._watched.vectors:
            self._note_receipts(work, self._position, evidence)

    def advanced(self, tokens: Sequence[int]) -> None:
        products = [self._watched.products.pop(matrix) for matrix in self._matrices]
        for at, token in enumerate(tokens):
            self._note(records.Position(token, [product[at].tobytes() for product in products]))
        self._position += len(tokens)

    def escalated(self, position: int) -> None:
        self._note(records.Escalate(position))
        self._matrices, self._position = self._generation.model.matrices, 0

    def _output(self) -> records.Output | None:
        done = self._generation
        return records.Output(done.tokens, done.text, done.ended_by, done.logits_sha256) if done.ended_by else None


class _Watched(Engine):
    def __init__(self, engine: Engine) -> None:
        self._engine, self.answerer, self.tally = engine, engine.answerer, engine.tally
        self.vectors: Integers | None = None
        self.products: dict[Matrix, Integers] = {}

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        self.vectors = vectors = immutable(vectors)
        products = self._engine.multiply(matrices, vectors)
        self.products.update(zip(matrices, map(narrowed, products), strict=True))
        return products
