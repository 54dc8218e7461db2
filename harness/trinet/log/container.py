"""The file around the records: a preamble, then frames that each hold an entry or a checkpoint."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from trinet.core.errors import InputError
from trinet.log.checkpoint import Checkpoint, origin_of
from trinet.log.finding import Finding, require
from trinet.log.merkle import Tree
from trinet.log.signing import PublicKey

MAGIC = b"trinet log 1\n"
PUBLIC_KEY_SIZE = 32
ENTRY, CHECKPOINT = b"E", b"C"
FAILED = b"F"
"""Stands for a failed check that the disk had no room to record."""
MAX_FRAME = 64 << 20
MAX_UNSIGNED = MAX_FRAME + (16 << 20)
"""The most bytes between two checkpoints, which is what a reader must hold."""
_HEAD = struct.Struct("<cII")


def frame_head(kind: bytes, size: int) -> bytes:
    """The check value tells a damaged size from a file that was cut short."""
    return _HEAD.pack(kind, size, zlib.crc32(kind + size.to_bytes(4, "little")))


class LogReader:
    """Reads a log once. An entry comes out only after a checkpoint has vouched for it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self.signer: PublicKey | None = None
        self.checkpoint: Checkpoint | None = None
        """The latest that has been verified."""
        self.note: str | None = None
        self.unsigned_tail = False
        """Whether anything follows the last checkpoint, as it may after a crash."""
        self.unsigned: list[bytes] = []
        """The whole entries that no checkpoint has vouched for yet."""

    def __iter__(self) -> Iterator[bytes]:
        tree, origin = Tree(), ""
        unsigned = self.unsigned
        try:
            for kind, content in self._frames():
                if kind == FAILED:
                    break
                if kind == ENTRY:
                    origin = origin or origin_of(content)
                    tree.append(content)
                    unsigned.append(content)
                    continue
                assert self.signer
                note = content.decode(errors="replace")
                checkpoint = Checkpoint.open(note, self.signer)
                require(checkpoint == (origin, tree.size, tree.root), "they do not have the root that was signed")
                self.checkpoint, self.note = checkpoint, note
                yield from unsigned
                unsigned.clear()
            else:
                return
        except Finding as finding:
            first = tree.size - len(unsigned)
            raise Finding(f"the file is damaged in records {first} to {tree.size}: {finding}", first) from None
        except OSError as error:
            raise InputError(f"cannot read the log {self._path}: {error.strerror}") from error
        raise Finding("the operator's own checks failed, and the log had no room for the details", tree.size)

    def _frames(self) -> Iterator[tuple[bytes, bytes]]:
        with Path(self._path).open("rb") as file:
            if not MAGIC.startswith(file.read(len(MAGIC))):
                raise InputError(f"{self._path} is not a trinet log of version 1, or was copied as text")
            if len(key := file.read(PUBLIC_KEY_SIZE)) < PUBLIC_KEY_SIZE:
                return
            self.signer, held = PublicKey(key), 0
            while head := file.read(_HEAD.size):
                self.unsigned_tail = True
                # A power cut can leave zeros where the last write should be.
                if len(head) < _HEAD.size or not any(head):
                    return
                kind, size, _ = _HEAD.unpack(head)
                require(
                    kind in (ENTRY, CHECKPOINT, FAILED) and head == frame_head(kind, size), "a frame's head is wrong"
                )
                held += _HEAD.size + size
                require(size <= MAX_FRAME and held <= MAX_UNSIGNED, "a frame is past the limits of the format")
                if len(content := file.read(size)) < size:
                    return
                yield kind, content
                if kind == CHECKPOINT:
                    self.unsigned_tail, held = False, 0
