"""Tasks that write themselves to a log: a run's, and a generation's."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

from msgspec.structs import asdict, astuple, replace

from trinet.core.challenge import new_challenge
from trinet.core.errors import InputError, why_stopped
from trinet.core.matrix import Matrix
from trinet.core.numeric_contract import CONTRACT
from trinet.core.receipts import BlockReceipts, ChunkReceipts, Operands, Product, Receipts
from trinet.core.tally import Failure
from trinet.core.task import Consequence, Energy, Peer, Ruling, Task
from trinet.core.trits import Integers
from trinet.inference.generation import Generation
from trinet.inference.tables import tables
from trinet.log import records
from trinet.log.records import label, narrowed
from trinet.log.signing import SigningKey
from trinet.log.writer import STALLED_SECONDS, LogWriter
from trinet.model.types import Model
from trinet.verify.plan import Plan

FilePath = str | os.PathLike[str]
INTERRUPTED_SECONDS = 0.6


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def header_for(model: Model, challenge: bytes, plan: records.Run | records.Text, throwaway: bool) -> records.LogHeader:
    hashes = model.sha256, model.weights_sha256, model.planes
    return records.LogHeader(
        now(), challenge, label(model.name), *hashes, CONTRACT.sha256, tables().sha256, plan, throwaway
    )


def text_plan(generation: Generation) -> records.Text:
    model, request = generation.model, generation.request
    prompt = request.prompt if isinstance(request.prompt, str) else [records.Turn(*astuple(m)) for m in request.prompt]
    asked: dict[str, Any] = asdict(request) | {"prompt": prompt, "seed": str(request.seed)}
    return records.Text(
        **asked,
        start_token=model.start_token,
        stop_tokens=list(model.stop_tokens),
        tokenizer_sha256=model.tokenizer.sha256,
        chat_template_sha256=generation.chat_template_sha256,
        framing_sha256=model.framing.sha256,
    )


class Log(Task):
    """A context manager: however the block ends, the log says so and is signed. With no key, a throwaway one signs."""

    keeps_receipts = True
    _position = 0
    """In a text, that of the pass in hand, from which its vectors are numbered."""

    def __init__(self, path: FilePath, key: SigningKey | None, header: records.LogHeader | None = None) -> None:
        super().__init__()
        key = key or SigningKey()
        self.signer, self._writer = key.public, LogWriter(path, key)
        self.write_error: InputError | None = None
        """Why the log of work that failed a check is not whole. For any other work, that is raised."""
        self._end: records.End | None = None
        self._has_news = self._failure_is_signed = False
        self._enrolled: set[Peer] = set()
        if header:
            with self._removed_on_error():
                self._writer.append(header)
                self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.on_end(self.verdict(error), why_stopped(error))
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

    def on_node(self, peer: Peer) -> None:
        if peer not in self._enrolled:
            self._enrolled.add(peer)
            self._writer.append(records.Node(peer.node_id or 0, label(peer.port), label(peer.answerer)))

    def on_trouble(self, node_id: int | None, failure: Failure, consequence: Consequence) -> None:
        is_first_failure = failure is self.failure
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

    def on_end(self, verdict: Ruling, stopped: str | None, energy: Energy | None = None) -> None:
        claims = None
        if energy:
            supply, problem = label(energy.supply), energy.problem and label(energy.problem)
            claims = records.Power(supply, energy.idle_watts, energy.load_watts, energy.joules, energy.samples, problem)
        self._end = records.End(verdict, stopped and label(stopped), self._output(), claims)

    def _output(self) -> records.Output | None:
        return None

    def _ending(self) -> records.End:
        output = self._output()
        end = self._end or records.End(self.verdict(None, whole=bool(output)), None, output, None)
        return replace(end, verdict="fail") if self.failure else end

    def _note(self, record: records.Record) -> None:
        self._has_news = True
        self._writer.append(record)

    def on_receipts(self, receipts: Receipts) -> None:
        fields = {name: value for name, value in receipts._asdict().items() if value is not None}
        span = self._span(fields.pop("operands"))
        if isinstance(receipts, ChunkReceipts):
            self._note((records.Chunks if receipts.jobs is None else records.Sparse)(span, **fields))
        else:
            fields |= {name: fields[name].to_bytes(8, "little") for name in ("epoch", "first_nonce")}
            self._note((records.Blocks if isinstance(receipts, BlockReceipts) else records.Passes)(span, **fields))

    def on_results(self, operands: Operands, results: Integers) -> None:
        self._note(records.Results(self._span(operands), narrowed(results).tobytes()))

    def _span(self, operands: Operands) -> records.Span:
        parts = tuple(records.Part(matrix.name, matrix.first_row, matrix.rows) for matrix in operands.matrices)
        return records.Span(operands.node_id, parts, self._position + operands.vectors.start, len(operands.vectors))


class RunLog(Log):
    def __init__(self, path: FilePath, plan: Plan, model: Model, key: SigningKey | None = None) -> None:
        chosen = plan.select(model)
        kinds, layers = (list(dict.fromkeys(getattr(matrix, name) for matrix in chosen)) for name in ("kind", "layer"))
        stated = records.Run(kinds, layers, plan.act, plan.vectors, str(plan.seed), list(plan.tokens))
        super().__init__(path, key, header_for(model, plan.challenge or new_challenge(), stated, throwaway=key is None))


class GenerationLog(Log):
    """Makes itself the generation's task. Conformance probes stay out: the auditor checks every real product."""

    def __init__(self, path: FilePath, generation: Generation, key: SigningKey | None = None) -> None:
        model, plan = generation.model, text_plan(generation)
        self._generation, self._results = generation, list[Integers]()
        super().__init__(path, key, header_for(model, generation.challenge, plan, throwaway=key is None))
        generation.task = self

    def on_product(self, matrices: Sequence[Matrix], product: Product) -> None:
        self._results += map(narrowed, product.results)
        for receipts in product.receipts:
            self.on_receipts(receipts)

    def on_pass(self, tokens: Sequence[int]) -> None:
        for at, token in enumerate(tokens):
            self._note(records.Position(token, [results[at].tobytes() for results in self._results]))
        self._position, self._results = self._position + len(tokens), []

    def on_escalation(self, position: int) -> None:
        self._note(records.Escalate(position))
        self._position = 0

    def _output(self) -> records.Output | None:
        done = self._generation
        return records.Output(done.tokens, done.text, done.ended_by, done.logits_sha256) if done.ended_by else None
