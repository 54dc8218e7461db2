"""Judges a log. It opens that file and nothing that the file names."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import astuple

from trinet.audit.commitments import require_commitments
from trinet.audit.expectations import Expectations
from trinet.audit.products import ProductCheck
from trinet.audit.replay import Replay
from trinet.audit.run_replay import RunReplay
from trinet.audit.tags import TagCheck
from trinet.audit.text_replay import TextReplay
from trinet.audit.verdict import Timeline, Verdict, none_stated
from trinet.core.errors import InputError
from trinet.core.task import Energy
from trinet.core.text import quoted, quoted_name
from trinet.engine.freivalds import SOUNDNESS_BITS
from trinet.log import records
from trinet.log.container import LogReader
from trinet.log.finding import Finding, require
from trinet.model.load import read_model
from trinet.model.types import Model
from trinet.wire.common import TAG_SIZE

MAX_NODES = 1024
"""In all of a log, resumptions included."""


def audit_log(
    path: str | os.PathLike[str],
    model: Model | None = None,
    expect: Expectations | None = None,
    *,
    keys: Mapping[int, bytes] | None = None,
    sample: int = 0,
    full: bool = False,
    strict: bool = False,
) -> Verdict:
    """A bad log is the verdict. A file that is no log, or a model or keys that are not its own, raise `InputError`.

    With `strict`, a log fails unless its signer, its challenge and its plan were stated.
    """
    auditor = Auditor(path, model or read_model(), expect or Expectations(), keys, ProductCheck(sample, full))
    return auditor.judge(strict)


class Auditor:
    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Model,
        expect: Expectations,
        keys: Mapping[int, bytes] | None = None,
        products: ProductCheck | None = None,
    ) -> None:
        self.reader, self._model, self._expect = LogReader(path), model, expect
        self._products, self._tags = products or ProductCheck(), None if keys is None else TagCheck(keys)
        self._timeline = Timeline()
        self.replay: Replay | None = None
        self.header: records.LogHeader | None = None
        self._end: records.End | None = None
        self._working = False

    def judge(self, strict: bool = False) -> Verdict:
        started, failure, entries = time.perf_counter(), None, iter(self.reader)
        try:
            self._follow(entries)
            if strict and (unstated := self._expect.unstated(self.replay)):
                raise Finding(f"the audit is strict, and {none_stated(unstated)}")
        except Finding as finding:
            failure = finding
            # A failure is evidence, so the verdict gives the root of all that was signed, unless that is cut short.
            with suppress(Finding, InputError, KeyboardInterrupt):
                for _ in entries:
                    pass
        return self._verdict(failure, time.perf_counter() - started)

    def _follow(self, entries: Iterator[bytes]) -> None:
        for index, raw in enumerate(entries):
            try:
                entry = records.decode(raw)
                require(entry.index == index, f"it is numbered {entry.index}: a record is missing, repeated or moved")
                require(entry.microseconds >= self._timeline.microseconds, "it is older than the record before it")
                self._timeline.add(entry.microseconds, "records")
                self._take(index, entry.record)
            except Finding as finding:
                finding.record = index if finding.record is None else finding.record
                raise
        if self.replay:
            self.replay.flush()
        self._products.recompute_sample()
        self._expect.require_root(self.reader.checkpoint and self.reader.checkpoint.root)
        require(not (self._passed and self.reader.unsigned_tail), "bytes follow the end of the log")

    @property
    def _passed(self) -> bool:
        return self._end is not None and self._end.verdict == "pass"

    def _take(self, index: int, record: records.Record) -> None:
        replay, timeline = self.replay, self._timeline
        if replay is None:
            return self.begin(record)
        require(self._end is None or isinstance(record, records.Resume), "it follows the end of the log")
        match record:
            case records.Node():
                require(not self._working, "a node joins late")
                require(len(replay.ledger.shares) < MAX_NODES, "too many nodes join")
                replay.ledger.join(record)
                if self._tags:
                    self._tags.require_key(record.node)
            case records.Chunks() | records.Sparse() | records.Blocks() | records.Passes():
                self._working = True
                replay.add_receipts(index, record)
                timeline.add(timeline.microseconds, "receipts", len(record.tags) // TAG_SIZE)
            case records.Results() | records.Position():
                self._working = True
                require(replay.ledger.nodes or not self._tags, "keys were given, and these results have no receipts")
                replay.add_results(index, record)
                timeline.add(timeline.microseconds, "results")
            case records.Escalate() if isinstance(replay, TextReplay):
                replay.escalate(record)
            case records.Trouble():
                self._note_trouble(replay, record)
            case records.End():
                self._conclude(replay, record)
            case records.Resume() if isinstance(replay, RunReplay) and not self._passed:
                replay.resume()
                self._end, self._working = None, False
                timeline.add(timeline.microseconds, "resumed")
            case _:
                raise Finding(f"a {type(record).__name__.lower()} record has no place here")

    def begin(self, header: records.Record) -> None:
        self._expect.require_signer(self.reader.signer)
        if not isinstance(header, records.LogHeader):
            raise Finding("the log does not start with a header")
        self.header = header
        self._expect.require_challenge(header.challenge)
        model = self._model.as_first_read() if isinstance(header.plan, records.Generate) else self._model
        require_commitments(header, model)
        context = header.challenge, model, self._products, self._tags
        try:
            plan = header.plan
            self.replay = RunReplay(plan, *context) if isinstance(plan, records.Run) else TextReplay(plan, *context)
        except InputError as error:
            raise Finding(f"its plan cannot be carried out: {quoted(str(error), 200)}") from None
        self._expect.require_work(self.replay, self._model)

    def _note_trouble(self, replay: Replay, trouble: records.Trouble) -> None:
        self._timeline.add(self._timeline.microseconds, trouble.consequence)
        if trouble.reason == "hole":
            self._timeline.add(self._timeline.microseconds, "holes")
        if trouble.consequence == "lost":
            replay.ledger.lose(trouble.node)
        if trouble.consequence == "rejected" or trouble.reason == "result":
            replay.flush()
            said = quoted(f"at {trouble.where}: {trouble.detail}", 200)
            place = re.search(r"\b([0-9]{1,3}\.[a-z]{2,4}) row ([0-9]{1,9})", trouble.where)
            detail = f"the operator rejected an answer ({quoted_name(trouble.reason)}), and says {said}"
            raise Finding(detail, None, *((place[1], int(place[2])) if place else ()))

    def _conclude(self, replay: Replay, end: records.End) -> None:
        replay.flush()
        require(end.verdict != "fail", f"the operator's own checks failed{_cause(end)}")
        if end.verdict == "pass":
            replay.require_whole(end)
            replay.ledger.require_settled()
        self._end = end

    def _verdict(self, failure: Finding | None, seconds: float) -> Verdict:
        checkpoint, signer, end = self.reader.checkpoint, self.reader.signer, self._end
        stopped = f"the operator left it unfinished{_cause(end)}" if end else "the log has no end record"
        return Verdict(
            verdict="fail" if failure else "pass" if self._passed else "incomplete",
            failure=failure,
            stopped=None if failure or self._passed else stopped,
            root=checkpoint.root.hex() if checkpoint else None,
            signer=str(signer) if checkpoint else None,
            checkpoint=self.reader.note,
            verifier_key=checkpoint.verifier_key(signer) if checkpoint and signer else None,
            challenge=self.header.challenge.hex() if self.header else None,
            model=self._model.name,
            soundness=self._products.soundness,
            coverage=self._coverage(),
            shown=list(self._shown(self.replay)) if self.replay and not failure else [],
            unchecked=list(self._unchecked()),
            unstated=self._expect.unstated(self.replay),
            nodes=self.replay.ledger.shares if self.replay else [],
            energy=Energy(*astuple(end.energy)) if end and end.energy else None,
            seconds=seconds,
            timeline=self._timeline,
            rounded_to=self._model.rounded_to,
        )

    def _coverage(self) -> dict[str, Any]:
        coverage: dict[str, Any] = {"records": self.reader.checkpoint.size if self.reader.checkpoint else 0}
        if replay := self.replay:
            # A text may end before its plan does.
            due = int(replay.checked.all.max()) if self._passed else replay.planned
            counts = replay.checked.by_matrix
            coverage |= replay.coverage() | {
                "rows": int(replay.checked.all.sum()),
                "rows_planned": replay.checked.all.size * due,
                "by_matrix": {name: [int(rows.sum()), rows.size * due] for name, rows in counts.items()},
                "weights_sha256": self._model.weights_sha256,
                "products": self._products.products,
                "recomputed": self._products.recomputed,
                "receipts_verified": self._tags.receipts if self._tags else 0,
                **{event: self._timeline.total(event) for event in ("receipts", "holes", "retried", "resumed")},
            }
        return coverage

    def _shown(self, replay: Replay) -> Iterator[str]:
        expect, products = self._expect, self._products
        yield "the records have the signed root, and none is missing, repeated or out of order"
        yield "the log commits to this model's weights, and to our numeric contract and tables"
        chance = f"a false-accept chance of at most 2^-{SOUNDNESS_BITS} for the whole log"
        yield f"{products.products:,} products pass Freivalds' check, with {chance}"
        if products.recomputed:
            yield f"{products.recomputed:,} of them were also recomputed"
        if isinstance(replay, TextReplay):
            yield "every norm, attention, gate and token, and the text, were derived again from checked results"
            if self._model.router:
                yield "so was the router's decision at every position"
        if self._tags:
            yield f"{self._tags.receipts:,} receipts verify under the nodes' keys"
        yield from expect.as_expected()
        if expect.challenge is not None and products.products and not expect.staleness(replay):
            yield "the work is no older than the challenge"

    def _unchecked(self) -> Iterator[str]:
        yield from self._expect.unchecked(self.replay)
        if self.header and self.header.model_sha256 != self._model.sha256:
            yield f"model file: the log names the sha256 {self.header.model_sha256}, and only weights were compared"
        if self._timeline.total("receipts") and not self._tags:
            yield "receipts: their tags need the nodes' keys"
        claims = "names, ports, times, retries and energy"
        yield f"hardware: no log shows that an FPGA did the work; {claims} are the operator's word"


def _cause(end: records.End) -> str:
    return f", and says {quoted(end.stopped, 200)}" if end.stopped else ""
