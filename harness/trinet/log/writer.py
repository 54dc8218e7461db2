"""Appends records to a new log. A thread hashes, signs and writes, so that a link never waits for a disk."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Condition, Thread

from trinet.core.errors import InputError, why_stopped
from trinet.log.checkpoint import Checkpoint, origin_of
from trinet.log.container import CHECKPOINT, ENTRY, FAILED, MAGIC, MAX_FRAME, frame_head
from trinet.log.merkle import Tree
from trinet.log.records import Entry, Record, encode
from trinet.log.signing import SigningKey

SEAL_SECONDS = 0.25
SEAL_BYTES = 1 << 20
BACKLOG_BYTES = 4 << 20
STALLED_SECONDS = 120
"""A disk that takes nothing for this long has failed."""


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
        self._closing = self._urgent = False
        self._sealed_bytes = self._last_checkpoint_at = 0
        self._error: OSError | None = None
        self._thread = Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def append(self, record: Record) -> None:
        """Any thread may call this. Raises `InputError` once a write has failed."""
        with self._changed:
            self._wait_for(self._has_room)
            self._enqueue(self._entry(record))

    def copy(self, entry: bytes, microseconds: int) -> None:
        """Append another log's entry as it is, and carry the clock on from its time."""
        with self._changed:
            self._wait_for(self._has_room)
            self._enqueue(entry)
            self._started = time.monotonic_ns() // 1000 - microseconds

    def flush(self) -> None:
        """Wait until all that has been appended is in the file, and signed."""
        with self._changed:
            size, self._urgent = self._taken + len(self._waiting), True
            self._changed.notify_all()
            self._wait_for(
                lambda: self._error is not None or (self.checkpoint is not None and self.checkpoint.size >= size)
            )
            self._raise_if_failed()

    def close(self, last: Record, patience: float = STALLED_SECONDS) -> None:
        """Whatever is appended after `last` is dropped: a fleet's threads may outlive an interrupt."""
        with self._changed:
            # A write that has failed is reported below.
            with suppress(InputError):
                self._enqueue(self._entry(last))
            self._closing = True
            self._changed.notify_all()
        self._thread.join(patience)
        if self._thread.is_alive():
            self._error = self._error or _stalled()
        self._raise_if_failed()

    def mark_failed(self) -> None:
        """For a log that cannot take another record: leave it so that it can never be resumed to a pass."""
        # Overwriting the last checkpoint's head needs no room on the disk.
        for offset in self._sealed_bytes, self._last_checkpoint_at:
            with suppress(OSError), self.path.open("r+b", buffering=0) as file:
                file.seek(offset)
                if file.write(mark := frame_head(FAILED, 0)) == len(mark):
                    os.fsync(file.fileno())
                    return
        with suppress(OSError):
            self.path.unlink()

    def _entry(self, record: Record) -> bytes:
        microseconds = time.monotonic_ns() // 1000 - self._started
        return encode(Entry(self._taken + len(self._waiting), microseconds, record))

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        if not self._changed.wait_for(condition, STALLED_SECONDS):
            self._error = _stalled()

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
                        self._changed.wait_for(
                            lambda: self._closing or self._urgent or self._waiting_bytes >= SEAL_BYTES, SEAL_SECONDS
                        )
                        entries, closing, self._urgent = self._waiting, self._closing, False
                        self._waiting, self._waiting_bytes, self._taken = [], 0, self._taken + len(entries)
                        self._changed.notify_all()
                    if entries:
                        self._seal(entries)
                os.fsync(self._file.fileno())
        except Exception as error:
            with self._changed:
                self._error = error if isinstance(error, OSError) else OSError(errno.EIO, why_stopped(error))
                self._changed.notify_all()

    def _seal(self, entries: list[bytes]) -> None:
        self._origin = self._origin or origin_of(entries[0])
        frames = []
        for entry in entries:
            self._tree.append(entry)
            frames += [frame_head(ENTRY, len(entry)), entry]
        checkpoint = Checkpoint(self._origin, self._tree.size, self._tree.root)
        note = checkpoint.sign(self._key).encode()
        self._write(b"".join([*frames, head := frame_head(CHECKPOINT, len(note)), note]))
        with self._changed:
            self.checkpoint, self._sealed_bytes = checkpoint, self._file.tell()
            self._last_checkpoint_at = self._sealed_bytes - len(note) - len(head)
            self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]


def _stalled() -> OSError:
    return OSError(errno.ETIMEDOUT, "the disk has stopped taking it")
