"""Ed25519 keys, in the PEM files that OpenSSL reads: PKCS #8 for the private key, SPKI for the public one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from trinet.core.errors import InputError
from trinet.core.text import is_typed_key
from trinet.session.keys import write_secret

MAX_FILE_SIZE = 1 << 14


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        key = _load(path, pem.load_pem_public_key)
        if not isinstance(key, Ed25519PublicKey):
            raise InputError(f"{path} is not an Ed25519 public key in PEM, as the .pub file of `trinet keygen` is")
        return cls(key.public_bytes_raw())

    def __str__(self) -> str:
        return self.raw.hex()

    def pem(self) -> bytes:
        key = Ed25519PublicKey.from_public_bytes(self.raw)
        return key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)

    def verifies(self, signature: bytes, message: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except (InvalidSignature, ValueError):
            return False
        return True


class SigningKey:
    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        """A fresh key, unless one is given."""
        self._key = key or Ed25519PrivateKey.generate()
        self.public = PublicKey(self._key.public_key().public_bytes_raw())

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        key = _load(path, lambda text: pem.load_pem_private_key(text, password=None))
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(f"{path} is not an unencrypted Ed25519 private key; `trinet keygen --signing` makes one")
        return cls(key)

    def write(self, path: Path) -> Path:
        """Create `path`, for its owner alone, and the public key's file beside it. Gives the second path."""
        public_path = path.with_name(path.name + ".pub")
        write_secret(path, self._key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
        try:
            write_secret(public_path, self.public.pem())
        except InputError:
            path.unlink()
            raise
        public_path.chmod(0o644)
        return public_path

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def _load(path: str | os.PathLike[str], parse: Callable[[bytes], object]) -> object:
    """The key in a file, or None. The parser's own message is dropped, since it may quote the key."""
    if is_typed_key(path):
        raise InputError("give the path of a key's file that exists, not the key")
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return parse(file.read(MAX_FILE_SIZE).encode())
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f"the key file {path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
