"""The audit of a run. It holds one count a row and one assignment of work a node, however long the log is."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trinet.audit.ledger import Ledger
from trinet.audit.products import ProductCheck
from trinet.audit.replay import Replay
from trinet.audit.tags import TagCheck
from trinet.core.challenge import derived_seed
from trinet.core.trits import Integers
from trinet.engine.workload import Assignment, Workload
from trinet.log.finding import Finding, require
from trinet.log.records import End, Position, ReceiptRecord, Results, Run, Span, Sparse, unpack_results
from trinet.model.types import Model
from trinet.verify.plan import SEED_PURPOSE, Plan

FIXED_CONFORMANCE_VECTORS = 2


class RunReplay(Replay):
    work = "run"

    def __init__(self, run: Run, challenge: bytes, model: Model, products: ProductCheck, tags: TagCheck | None) -> None:
        require(len(run.tokens) <= model.context, "the prompt is longer than the model's context")
        self.plan = plan = Plan(run.matrices, run.layers, run.act, run.vectors, int(run.seed), run.tokens)
        model.shape.require_tokens("token", *run.tokens)
        super().__init__(plan.select(model), products, tags)
        require((run.act, run.vectors) == (plan.act, plan.vectors), "its plan's act and vectors are not its prompt's")
        require(len(run.matrices) * len(run.layers) == len(self.matrices), "its plan names a matrix or a layer twice")
        self._model, usual = model, Plan()
        self.usual = {
            "matrices": usual.matrices,
            "layers": range(model.shape.layers),
            "act": usual.act,
            "vectors": usual.vectors,
        }
        self.ledger, self.planned = Ledger(self.matrices, plan.digits, by_vector=False), plan.vectors
        self.facts = {"matrices": run.matrices, "layers": run.layers, "seed": plan.seed}
        self.facts |= {"prompt": run.tokens} if run.tokens else {"act": plan.act, "vectors": plan.vectors}
        self.seeded = not run.tokens and (plan.act != "conformance" or plan.vectors > FIXED_CONFORMANCE_VECTORS)
        self.seed_from_challenge = plan.seed == derived_seed(challenge, SEED_PURPOSE)
        self._awaited: dict[int, Span] = {}
        """Each node's work that has all its receipts, and whose results must come next."""
        self._vectors: dict[int, tuple[Span, Integers]] = {}

    def add_receipts(self, index: int, receipts: ReceiptRecord) -> None:
        span = receipts.span
        require(not isinstance(receipts, Sparse), "a run skips no job")
        require(len(span.parts) == 1 and span.vectors.stop <= self.planned, "this work is not in the plan")
        require(span.node not in self._awaited, "the results of the work before this are missing")
        if self.ledger.add(receipts):
            self._awaited[span.node] = span
        if self._tags:
            self._tags.check(index, receipts, self.ledger.stack(span), self._vectors_of(span), self.plan.digits)

    def add_results(self, index: int, record: Results | Position) -> None:
        if not isinstance(record, Results) or self._awaited.pop(record.span.node, None) != record.span:
            raise Finding("these results do not follow their receipts: a record is missing, repeated or out of order")
        span, (matrix,) = record.span, self.ledger.stack(record.span)
        results = unpack_results(record.results, span.count * matrix.rows).reshape(span.count, -1)
        self._products.check(matrix, self._vectors_of(span), results, span.first_vector, [index] * span.count)
        self.checked.of(span.parts[0])[:] += span.count

    def resume(self) -> None:
        """ReceiptRecord whose results never came count for nothing."""
        self.ledger.restart()
        self.ledger.receipted.all[:] = self.checked.all
        self._awaited.clear()

    def left(self) -> list[Assignment]:
        assignments = []
        for matrix in self.matrices:
            counts = self.checked.by_matrix[matrix.name]
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(counts)) + 1).tolist(), matrix.rows]):
                if counts[start] < self.planned:
                    assignments.append(Assignment(matrix.part(start, stop), range(counts[start], self.planned)))
        return assignments

    def require_whole(self, end: End) -> None:
        self.checked.require(self.planned, "result")
        require(end.output is None, "a run has no text")

    def staleness(self) -> str | None:
        return None if self.seeded else "these vectors are the same for every challenge"

    def coverage(self) -> dict[str, Any]:
        return {"work": self.work, **self.facts, "act": self.plan.act, "vectors": self.planned}

    @cached_property
    def _workload(self) -> Workload:
        """A prompt's vectors cost a forward pass, which waits until the log has met every expectation."""
        return self.plan.workload(self._model)

    def _vectors_of(self, span: Span) -> Integers:
        if span.node not in self._vectors or self._vectors[span.node][0] != span:
            self._vectors[span.node] = span, self._workload.activations(self.ledger.stack(span)[0], span.vectors)
        return self._vectors[span.node][1]
