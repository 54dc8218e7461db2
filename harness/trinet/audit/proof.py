"""One record with its inclusion proof, which can be handed over and checked without the log."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta

from trinet.audit.expectations import Expectations
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import Record, from_json
from trinet.log.checkpoint import Checkpoint
from trinet.log.container import MAX_FRAME, LogReader
from trinet.log.finding import require
from trinet.log.merkle import includes, inclusion_path
from trinet.log.records import Count, Entry, Hash, decode
from trinet.log.signing import PublicKey

MAX_FILE_SIZE = 2 * MAX_FRAME


class Proof(Record, frozen=True):
    format: Literal["trinet proof 1"]
    public_key: Hash
    checkpoint: str
    index: Count
    path: Annotated[list[Hash], Meta(max_length=64)]
    entry: bytes

    @classmethod
    def make(cls, log: str | os.PathLike[str], index: int) -> Self:
        reader = LogReader(log)
        size = sum(1 for _ in reader)
        if reader.note is None or not 0 <= index < size:
            raise InputError(f"{log} has {size:,} signed records, numbered from 0, and no record {index}")
        entry, path = inclusion_path(LogReader(log), index, size)
        return cls("trinet proof 1", str(reader.signer), reader.note, index, [node.hex() for node in path], entry)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        return from_json(read_text(Path(path), MAX_FILE_SIZE), cls, f"{path} is not an inclusion proof of version 1")

    def as_text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self).decode()) + "\n"

    def check(self, expect: Expectations) -> tuple[Checkpoint, Entry]:
        """Raises `Finding` unless the record is under the signed root. This says nothing of its arithmetic."""
        key = PublicKey(bytes.fromhex(self.public_key))
        expect.require_signer(key)
        checkpoint = Checkpoint.open(self.checkpoint, key)
        expect.require_root(checkpoint.root)
        path = list(map(bytes.fromhex, self.path))
        require(includes(checkpoint.root, checkpoint.size, self.index, self.entry, path), "the path misses the root")
        return checkpoint, decode(self.entry)
