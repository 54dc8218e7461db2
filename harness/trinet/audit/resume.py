"""Carries an unfinished run on in a new log, which starts with the old one's records. The old file is only read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from trinet.audit.auditor import Auditor
from trinet.audit.expectations import Expectations
from trinet.audit.run_replay import RunReplay
from trinet.core.errors import InputError
from trinet.log import records
from trinet.log.container import LogReader
from trinet.log.finding import Finding
from trinet.log.recorder import FilePath, Log, now
from trinet.log.signing import SigningKey
from trinet.model.types import Model


class ResumedLog(Log):
    """Audits the old log first, since this key is about to sign it. Run `plan` with `left` as its pieces."""

    def __init__(
        self,
        path: FilePath,
        old: FilePath,
        model: Model,
        key: SigningKey | None = None,
        expect: Expectations | None = None,
    ) -> None:
        auditor = Auditor(old, model, replace(expect or Expectations(), work="run"))
        verdict, header = auditor.judge(), _first_header(auditor)
        if header and not isinstance(header.plan, records.Run):
            raise InputError(f"{old} is the log of a text, so there is nothing to resume")
        if failure := verdict.failure or _unsigned_failure(auditor.reader):
            raise InputError(f"{old} fails its audit, so it cannot be resumed: {failure}")
        if verdict.verdict == "pass":
            raise InputError(f"{old} is the log of a finished run, so there is nothing to resume")
        if header is None:
            raise InputError(f"{old} was cut off before its plan was written; start the run again without --resume")
        if not header.throwaway and auditor.reader.signer != (key and key.public):
            signer = auditor.reader.signer
            raise InputError(
                f"{old} was signed with no throwaway: the signer is {signer}; give its key with --sign-key"
            )
        if is_blank := auditor.replay is None:
            # Nothing was signed, so only the plan is taken over, and all the work is left.
            try:
                auditor.begin(header)
            except Finding as finding:
                raise InputError(f"{old} cannot be resumed: {finding}") from None
        assert isinstance(auditor.replay, RunReplay)
        self.plan, self.left = auditor.replay.plan, auditor.replay.left()
        super().__init__(path, key, header if is_blank else None)
        if not is_blank:
            with self._removed_on_error():
                self._copy(old, verdict.checkpoint)

    def _copy(self, old: FilePath, audited: str | None) -> None:
        reader = LogReader(old)
        for entry in reader:
            self._writer.copy(entry, records.decode(entry).microseconds)
        if reader.note != audited:
            raise InputError(f"{old} changed while it was read; is its run still going?")
        self._writer.append(records.Resume(now()))
        self._writer.flush()


def _unsigned_records(reader: LogReader) -> Iterator[records.Record]:
    with suppress(Finding):
        yield from (records.decode(entry).record for entry in reader.unsigned)


def _first_header(auditor: Auditor) -> records.LogHeader | None:
    first = auditor.header or next(_unsigned_records(auditor.reader), None)
    return first if isinstance(first, records.LogHeader) else None


def _unsigned_failure(reader: LogReader) -> str | None:
    """No auditor counts what follows the last checkpoint, but a failure there was seen all the same."""
    for record in _unsigned_records(reader):
        match record:
            case records.Trouble(consequence="rejected") | records.End(verdict="fail"):
                return "a check failed just before it was cut off"
    return None
