"""The audit of a generated text: the forward pass again, many positions at once, on results that are checked first."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinet.audit.first_edition import CAVEAT, FirstGeneration
from trinet.audit.ledger import Ledger
from trinet.audit.products import ProductCheck
from trinet.audit.replay import Replay
from trinet.audit.tags import TagCheck, receipted_jobs
from trinet.audit.text_claim import RepeatedGeneration, TextClaim
from trinet.core.matrix import Matrix
from trinet.core.trits import ACTIVATION_DIGITS, Integers
from trinet.engine.base import Engine
from trinet.inference.decoder import Decoder, Logits
from trinet.inference.router import RoutedDecoder
from trinet.log.finding import Finding, require
from trinet.log.recorder import text_plan
from trinet.log.records import (
    End,
    Escalate,
    Generate,
    Output,
    Position,
    ReceiptRecord,
    Results,
    Sparse,
    Text,
    unpack_results,
)
from trinet.model.types import Model

BATCH_POSITIONS = 256
BATCH_BYTES = 1 << 27
FRESH_BITS = 40


class TextReplay(TextClaim, Replay, Engine):
    def __init__(
        self, plan: Generate | Text, challenge: bytes, model: Model, products: ProductCheck, tags: TagCheck | None
    ) -> None:
        self._routed = RoutedDecoder(model, Decoder(model.network, self))
        Replay.__init__(self, self._decoder.network.matrices, products, tags)
        request, is_first = plan.request, isinstance(plan, Generate)
        generation = (FirstGeneration if is_first else RepeatedGeneration).of(model, request, challenge=challenge)
        TextClaim.__init__(self, generation, request, is_first)
        # Such as a date that is missing, in whose place today's would be taken.
        require(is_first or text_plan(self.generation) == plan, "its plan is not the one that its request gives")
        self.caveats = [CAVEAT] if is_first and model.tokenizer.specials else self.caveats
        self.ledger = Ledger(self.matrices, ACTIVATION_DIGITS, by_vector=True)
        self.planned = len(self.generation.prompt_tokens) + plan.max_tokens - 1
        self._order = {matrix: at for at, matrix in enumerate(self.matrices)}
        self._batch: dict[int, Position] = {}
        """Positions that wait to be checked, by their records' indices."""
        self._receipts: defaultdict[str, list[tuple[int, ReceiptRecord]]] = defaultdict(list)
        self._held_bytes = self._positions = self._receipted_positions = 0
        self._surprise_bits = 0.0

    @property
    def _decoder(self) -> Decoder:
        return self._routed.decoder

    def add_receipts(self, index: int, receipts: ReceiptRecord) -> None:
        require(receipts.span.first_vector == self._positions, "these receipts are not for the next position")
        self.ledger.add(receipts)
        self._receipted_positions = max(self._receipted_positions, receipts.span.vectors.stop)
        if self._tags or isinstance(receipts, Sparse):
            self._receipts[receipts.span.parts[0].matrix].append((index, receipts))
            self._held_bytes += len(receipts.tags)

    def add_results(self, index: int, record: Results | Position) -> None:
        if not isinstance(record, Position) or len(record.results) != len(self.matrices):
            raise Finding("it does not hold one position's results for every matrix")
        self._positions += 1
        if self.ledger.nodes:
            self.ledger.receipted.require(self._positions, "receipt")
        self._batch[index] = record
        self._held_bytes += sum(map(len, record.results))
        is_full = len(self._batch) >= BATCH_POSITIONS or self._held_bytes >= BATCH_BYTES
        # Receipts are checked with their vectors, so a batch never ends inside a span.
        if is_full and self._positions >= self._receipted_positions:
            self.flush()

    def flush(self) -> None:
        if not self._batch:
            return
        generation, first = self.generation, self._decoder.position
        sequence = [*generation.prompt_tokens, *generation.tokens]
        for index, record in self._batch.items():
            if record.token >= generation.model.shape.vocabulary:
                raise Finding(f"the token {record.token} is outside the vocabulary", index)
        hidden = self._routed.advance([record.token for record in self._batch.values()])
        left_at = self._routed.left_at if self._routed.outside else None
        logits = self._decoder.logit_rows(hidden[max(len(sequence) - 1 - first, 0) :])
        for position, (index, record) in enumerate(self._batch.items(), first):
            if generation.ended_by:
                raise Finding(f"the text goes on after it ended by its {generation.ended_by}", index)
            if position == len(sequence):
                raise Finding(f"the low level goes on, though position {left_at} is outside its envelope", index)
            if record.token != (due := sequence[position]):
                raise Finding(f"position {position} has the token {record.token}, where {due} is due", index)
            if position == len(sequence) - 1 and (left_at is None or position < left_at):
                sequence.append(self._choose(next(logits)))
        self.checked.all[:] = self._decoder.position
        self._batch, self._held_bytes = {}, 0

    def escalate(self, record: Escalate) -> None:
        self.flush()
        if self._routed.outside != "escalate" or self._routed.left_at != record.position:
            raise Finding(f"the router does not escalate at position {record.position}")
        self._require_no_spare_receipts()
        self.ledger.require_settled()
        self._routed.escalate()
        self.matrices = self._decoder.network.matrices
        self._order = {matrix: at for at, matrix in enumerate(self.matrices)}
        self._positions = self._receipted_positions = 0
        self.ledger.begin(self.matrices)

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        products = []
        for matrix in matrices:
            results = self._results(matrix)
            self._products.check(matrix, vectors, results, self._decoder.position, list(self._batch))
            products.append(results.astype(np.int64))
            for index, receipts in self._receipts.pop(matrix.name, []):
                self._check_receipts(index, receipts, matrices, vectors)
        return products

    def require_whole(self, end: End) -> None:
        done = self.generation
        self._require_no_spare_receipts()
        if self._routed.outside == "abstain":
            done.abstain()
        if done.ended_by is None:
            raise Finding(f"the text stops after {len(done.tokens):,} tokens, with no stop token")
        derived = Output(done.tokens, done.text, done.ended_by, done.logits_sha256)
        require(end.output == derived, "the stated text, tokens or logits are not those that the results give")

    def staleness(self) -> str | None:
        if not self.seeded:
            return "greedy generation gives the same text for every challenge"
        if self._surprise_bits < FRESH_BITS:
            return f"another challenge gives this text with a chance of about 2^-{self._surprise_bits:.0f}"
        return None

    def coverage(self) -> dict[str, Any]:
        return self.text_coverage(self._decoder.position, self._routed.left_at)

    def _require_no_spare_receipts(self) -> None:
        require(self._receipted_positions <= self._positions, "there are receipts for a position that is missing")

    def _results(self, matrix: Matrix) -> Integers:
        at = self._order[matrix]
        packed = [record.results[at] for record in self._batch.values()]
        if set(map(len, packed)) == {2 * matrix.rows}:
            return np.frombuffer(b"".join(packed), "<i2").reshape(len(packed), -1)
        rows = []
        for index, results in zip(self._batch, packed, strict=True):
            try:
                rows.append(unpack_results(results, matrix.rows))
            except Finding as finding:
                raise Finding(f"{matrix.name}: {finding}", index, matrix.name) from None
        return np.stack(rows)

    def _check_receipts(
        self, index: int, receipts: ReceiptRecord, matrices: Sequence[Matrix], vectors: Integers
    ) -> None:
        span = receipts.span
        if not {part.matrix for part in span.parts} <= {matrix.name for matrix in matrices}:
            raise Finding("its matrices do not share an input", index)
        start = span.first_vector - self._decoder.position
        # Only an unfinished log has receipts past its last position.
        if start + span.count <= len(vectors):
            operands = self.ledger.stack(span), vectors[start:][: span.count], ACTIVATION_DIGITS
            if self._tags:
                self._tags.check(index, receipts, *operands)
            elif isinstance(receipts, Sparse):
                receipted_jobs(index, receipts, *operands)

    def _choose(self, logits: Logits) -> int:
        token = self.generation.step(logits).token
        if self.seeded:
            # An estimate, which only words the verdict's note on freshness.
            tokens, weights = self.generation.sampler.candidates(logits)
            self._surprise_bits += math.log2(weights.sum() / weights[tokens.searchsorted(token)])
        return token
