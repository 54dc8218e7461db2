"""Key files: one `name hex` pair a line. No message here quotes a line, since any part of one may be a key."""

import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

from trinet.core.errors import InputError
from trinet.core.task import node_name
from trinet.core.text import is_typed_key
from trinet.wire.common import DEFAULT_NODE_ID, KEY_SIZE, ZERO_KEY

NAMES = ("node0", "node1", "node2")
MAX_FILE_SIZE = 1 << 20


def parse_node_id(name: str) -> int:
    if found := re.fullmatch(r"node([0-9]{1,6})", name, re.IGNORECASE):
        return DEFAULT_NODE_ID + int(found[1])
    if re.fullmatch(r"(0x)?[0-9a-f]{1,8}", name, re.IGNORECASE):
        return int(name, 16)
    raise ValueError("a node is named node0, node1 and so on, or by an id of up to 8 hex digits")


def check_key(key: bytes) -> bytes:
    if not isinstance(key, bytes | bytearray):
        raise ValueError(f"a key is {KEY_SIZE} bytes, and this one is a {type(key).__name__}")
    if len(key) != KEY_SIZE:
        raise ValueError(f"a key is {KEY_SIZE} bytes, and this one is {len(key)}")
    if key == ZERO_KEY:
        raise ValueError("an all-zero key is what a node without a key signs with, so it proves nothing")
    return bytes(key)


def read_keys(path: str | os.PathLike[str]) -> dict[int, bytes]:
    """Each node id's key."""
    if is_typed_key(path):
        raise InputError("--keys takes the path of a key file that exists, not a key; `trinet keygen FILE` writes one")
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f"the key file {path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_FILE_SIZE:
        raise InputError(f"the key file {path} is larger than {MAX_FILE_SIZE:,} characters")
    keys: dict[int, bytes] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if fields := line.partition("#")[0].split():
            try:
                node_id, key = _parse_pair(fields)
                if keys.setdefault(node_id, key) != key:
                    raise ValueError(f"node {node_name(node_id)} already has another key")
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    if not keys:
        raise InputError(f"the key file {path} holds no key")
    return keys


def write_keys(path: Path, names: Iterable[str]) -> None:
    """Write a fresh key for each name, to a new file that only its owner can read."""
    write_secret(path, "".join(f"{name} {secrets.token_hex(KEY_SIZE)}\n" for name in names).encode())


def write_secret(path: Path, content: bytes) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise InputError(f"{path} exists, and a key file is never overwritten") from None
    except OSError as error:
        raise InputError(f"cannot create {path}: {error.strerror}") from error
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        path.unlink()
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _parse_pair(fields: list[str]) -> tuple[int, bytes]:
    if len(fields) != 2:
        raise ValueError(f"expected two fields, a node's name and its key, but found {len(fields)}")
    node_id, digits = parse_node_id(fields[0]), fields[1].lower().removeprefix("0x")
    if not re.fullmatch("[0-9a-f]*", digits):
        raise ValueError("the key has a character that is not a hex digit")
    if len(digits) != 2 * KEY_SIZE:
        raise ValueError(f"a key is {2 * KEY_SIZE} hex digits, and this one has {len(digits)}")
    return node_id, check_key(bytes.fromhex(digits))
