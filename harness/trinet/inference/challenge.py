"""The fresh value that binds a run, and what is drawn from it."""

import hashlib
import secrets

CHALLENGE_BYTES = 32


def new_challenge() -> bytes:
    return secrets.token_bytes(CHALLENGE_BYTES)


def derive(challenge: bytes, purpose: str, index: int, size: int) -> bytes:
    """`size` bytes that the challenge alone decides, unrelated to those of any other purpose or index."""
    return hashlib.shake_256(f"trinet {purpose} {index}\n".encode() + challenge).digest(size)
