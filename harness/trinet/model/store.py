"""Keeps a large model in the cache, packed, so that its second start only maps one file.

The file is a pickle and its arrays. It is trusted as the user's installed code is, and a checksum finds damage.
"""

import mmap
import pickle
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

from xxhash import xxh3_128

from trinet.core.cache import cache_folder, source_sha256
from trinet.core.hashing import json_sha256
from trinet.core.packing import padded

Made = TypeVar("Made")

MOST_BYTES = 16 << 30
"""Of all the models together. The longest unused go first."""
ABANDONED_SECONDS = 600
SUFFIX = ".trinet-packed"
"""The folder may hold the user's own files too, and only those with this in their names are ever removed."""
ALIGNMENT = 64
TRAILER = struct.Struct("<Q16s")
"""Where the index starts, and the checksum of all before this."""


def kept(files: Sequence[Path], options: object, make: Callable[[], Made]) -> Made:
    """What `make` gives for these files and options, from the cache if none of them has changed."""
    path = cache_folder("models") / (json_sha256([[str(file.resolve()) for file in files], repr(options)]) + SUFFIX)
    with suppress(OSError, ValueError, struct.error):
        return _read(path, _stamp(files))  # type: ignore[no-any-return]
    stamp, made = _stamp(files), make()
    # A cache that cannot be written only makes the next start slower.
    with suppress(OSError):
        if stamp == _stamp(files):
            _write(path, stamp, made)
    return made


def _stamp(files: Sequence[Path]) -> str:
    """No program can set a file's ctime back, so any write or replacement changes this."""
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in map(Path.stat, files)]
    return json_sha256([states, source_sha256(["core", "model"])])


def _read(path: Path, stamp: str) -> Any:
    with path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    index, checksum = TRAILER.unpack(data[-TRAILER.size :])
    if data[: len(stamp)] != stamp.encode() or xxh3_128(data[: -TRAILER.size]).digest() != checksum:
        raise ValueError("stale or damaged")
    with suppress(OSError):
        path.touch()
    spans, pickled = pickle.loads(data[index : -TRAILER.size])
    return pickle.loads(pickled, buffers=[data[start:stop] for start, stop in spans])


def _write(path: Path, stamp: str, made: object) -> None:
    buffers, spans, checksum = list[pickle.PickleBuffer](), [], xxh3_128()
    pickled = pickle.dumps(made, protocol=5, buffer_callback=buffers.append)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    _make_room(path.parent, sum(buffer.raw().nbytes for buffer in buffers))
    with NamedTemporaryFile(dir=path.parent, prefix=path.name, suffix=".part", delete=False) as file:

        def write(data: bytes | memoryview) -> tuple[int, int]:
            for part in bytes(padded(file.tell(), ALIGNMENT) - file.tell()), data:
                checksum.update(part)
                file.write(part)
            return file.tell() - len(data), file.tell()

        try:
            write(stamp.encode())
            spans = [write(buffer.raw()) for buffer in buffers]
            file.write(TRAILER.pack(write(pickle.dumps((spans, pickled)))[0], checksum.digest()))
            file.close()
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def _make_room(folder: Path, needed: int) -> None:
    ours = ((file.stat(), file) for file in folder.glob(f"*{SUFFIX}*"))
    for state, file in sorted(ours, key=lambda pair: -pair[0].st_mtime):
        needed += state.st_size
        if needed > MOST_BYTES or (file.suffix == ".part" and time.time() - state.st_mtime > ABANDONED_SECONDS):
            file.unlink()
