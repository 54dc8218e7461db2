"""A tree's size and root as a C2SP checkpoint, in a C2SP signed note."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import NamedTuple, Self

from trinet.log.finding import Finding, require
from trinet.log.merkle import leaf_hash
from trinet.log.signing import PublicKey, SigningKey

ED25519 = b"\x01"
DASH = "\N{EM DASH}"
# The classes before each "=" leave the spare bits zero, so that a value has one spelling.
_NOTE = re.compile(
    r"(?P<text>(?P<origin>trinet/[0-9a-f]{32})\n(?P<size>[1-9][0-9]{0,18})\n"
    r"(?P<root>[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=)\n)\n"
    rf"(?P<signatures>(?:{DASH} [^\s+]+ [A-Za-z0-9+/=]+\n)+)"
)
_SIGNATURE = r"([A-Za-z0-9+/]{90}[AEIMQUYcgkosw048]=)"


def origin_of(first_entry: bytes) -> str:
    """Each log has its own, so that one key can sign many logs without seeming to contradict itself."""
    return f"trinet/{leaf_hash(first_entry)[:16].hex()}"


class Checkpoint(NamedTuple):
    origin: str
    """Also the name of the key."""
    size: int
    root: bytes

    def sign(self, key: SigningKey) -> str:
        text = f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        signature = _key_id(self.origin, key.public) + key.sign(text.encode())
        return f"{text}\n{DASH} {self.origin} {b64encode(signature).decode()}\n"

    @classmethod
    def open(cls, note: str, key: PublicKey) -> Self:
        """Raises `Finding` unless `key` signed the note. Other signatures, such as witnesses', are ignored."""
        if not (parts := _NOTE.fullmatch(note)):
            raise Finding("a checkpoint is malformed")
        origin = parts["origin"]
        signatures = map(b64decode, re.findall(f"{DASH} {origin} {_SIGNATURE}\n", parts["signatures"]))
        ours = [signature[4:] for signature in signatures if signature[:4] == _key_id(origin, key)]
        require(ours and key.verifies(ours[0], parts["text"].encode()), "a checkpoint's signature does not verify")
        return cls(origin, int(parts["size"]), b64decode(parts["root"]))

    def verifier_key(self, key: PublicKey) -> str:
        """The key as other readers of signed notes take it."""
        return f"{self.origin}+{_key_id(self.origin, key).hex()}+{b64encode(ED25519 + key.raw).decode()}"


def _key_id(name: str, key: PublicKey) -> bytes:
    return sha256(name.encode() + b"\n" + ED25519 + key.raw).digest()[:4]
