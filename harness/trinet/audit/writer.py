"""Appends records to a new log. A thread hashes, signs and writes, so that a link never waits for a disk."""

import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Condition, Thread

from trinet.audit.checkpoint import Checkpoint, origin_of
from trinet.audit.container import CHECKPOINT, ENTRY, MAGIC, MAX_FRAME, frame_head
from trinet.audit.merkle import Tree
from trinet.audit.records import Entry, Record, encode
from trinet.audit.signing import SigningKey
from trinet.errors import InputError

SEAL_SECONDS = 0.25
SEAL_BYTES = 1 << 20
BACKLOG_BYTES = 4 << 20


class LogWriter:
    """Every write ends in a checkpoint, so a crash loses only what was still waiting."""

    def __init__(self, path: str | os.PathLike[str], key: SigningKey) -> None:
        self.path, self._key = Path(path), key
        try:
            self._file = self.path.open("xb", buffering=0)
        except FileExistsError:
            raise InputError(f"{path} exists, and a log is never overwritten") from None
        except OSError as error:
            raise InputError(f"cannot create the log {path}: {error.strerror}") from error
        self.checkpoint: Checkpoint | None = None
        """The latest that is in the file."""
        self._tree, self._origin = Tree(), ""
        self._changed = Condition()
        self._waiting: list[bytes] = []
        self._waiting_bytes = self._taken = 0
        self._started = time.monotonic_ns() // 1000
        self._closing = False
        self._error: OSError | None = None
        self._thread = Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def append(self, record: Record) -> None:
        """Any thread may call this. Raises `InputError` once a write has failed."""
        with self._changed:
            self._changed.wait_for(self._has_room)
            microseconds = time.monotonic_ns() // 1000 - self._started
            self._enqueue(encode(Entry(self._taken + len(self._waiting), microseconds, record)))

    def copy(self, entry: bytes, microseconds: int) -> None:
        """Append another log's entry as it is, and carry the clock on from its time."""
        with self._changed:
            self._changed.wait_for(self._has_room)
            self._enqueue(entry)
            self._started = time.monotonic_ns() // 1000 - microseconds

    def close(self, last: Record) -> None:
        """Whatever is appended after `last` is dropped: a fleet's threads may outlive an interrupt."""
        with self._changed:
            # A write that has failed is reported below.
            with suppress(InputError):
                self.append(last)
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._raise_if_failed()

    def _has_room(self) -> bool:
        return self._waiting_bytes < BACKLOG_BYTES or self._closing or self._error is not None

    def _enqueue(self, entry: bytes) -> None:
        self._raise_if_failed()
        if self._closing:
            return
        if len(entry) > MAX_FRAME:
            raise InputError(f"a record of {len(entry):,} bytes is past the log's limit of {MAX_FRAME:,}")
        self._waiting.append(entry)
        self._waiting_bytes += len(entry)
        if self._waiting_bytes >= SEAL_BYTES:
            self._changed.notify_all()

    def _raise_if_failed(self) -> None:
        if self._error:
            raise InputError(f"cannot write the log {self.path}: {self._error.strerror}") from self._error

    def _write_until_closed(self) -> None:
        try:
            with self._file:
                self._write(MAGIC + self._key.public.raw)
                closing = False
                while not closing:
                    with self._changed:
                        self._changed.wait_for(lambda: self._closing or self._waiting_bytes >= SEAL_BYTES, SEAL_SECONDS)
                        entries, closing = self._waiting, self._closing
                        self._waiting, self._waiting_bytes, self._taken = [], 0, self._taken + len(entries)
                        self._changed.notify_all()
                    if entries:
                        self._seal(entries)
                os.fsync(self._file.fileno())
        except OSError as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _seal(self, entries: list[bytes]) -> None:
        self._origin = self._origin or origin_of(entries[0])
        frames = []
        for entry in entries:
            self._tree.append(entry)
            frames += [frame_head(ENTRY, len(entry)), entry]
        checkpoint = Checkpoint(self._origin, self._tree.size, self._tree.root)
        note = checkpoint.sign(self._key).encode()
        self._write(b"".join([*frames, frame_head(CHECKPOINT, len(note)), note]))
        self.checkpoint = checkpoint

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
