"""Carries an unfinished run on in a new log, which starts with the old one's records. The old file is only read."""

from dataclasses import replace

from trinet.audit import records
from trinet.audit.auditor import Auditor
from trinet.audit.container import LogReader
from trinet.audit.expectations import Expectations
from trinet.audit.recorder import FilePath, SweepLog, now
from trinet.audit.run_replay import RunReplay
from trinet.audit.signing import SigningKey
from trinet.errors import InputError
from trinet.model.types import Model


class ResumedLog(SweepLog):
    """Audits the old log first, since this key is about to sign it. Run `plan` with `left` as its pieces."""

    def __init__(
        self,
        path: FilePath,
        old: FilePath,
        model: Model,
        key: SigningKey | None = None,
        expect: Expectations | None = None,
    ) -> None:
        expect = replace(expect or Expectations(), public_key=key.public if key else None)
        auditor = Auditor(old, model, expect)
        verdict = auditor.judge()
        if verdict.verdict == "fail":
            raise InputError(f"{old} fails its audit, so it cannot be resumed: {verdict.failure}")
        if verdict.verdict == "pass" or not isinstance(auditor.replay, RunReplay):
            raise InputError(f"{old} is not the log of an unfinished run, so there is nothing to resume")
        if key is None and not (auditor.header and auditor.header.throwaway):
            raise InputError(f"{old} was signed with a key of your own; give that key again, with --sign-key")
        self.plan, self.left = auditor.replay.plan, auditor.replay.left()
        super().__init__(path, key)
        try:
            reader = LogReader(old)
            for entry in reader:
                self._writer.copy(entry, records.decode(entry).microseconds)
            if reader.note != verdict.checkpoint:
                raise InputError(f"{old} changed while it was read; is its run still going?")
            self._writer.append(records.Resume(now()))
        except BaseException as error:
            self.__exit__(None, InputError(str(error)), None)
            raise
