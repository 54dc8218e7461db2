"""The fresh value that binds a run, and what is drawn from it."""

import hashlib
import secrets

from trinet.core.errors import InputError

CHALLENGE_BYTES = 32
LONGEST_CHALLENGE = 64
# JSON readers that hold numbers as doubles keep a seed of this size whole.
DERIVED_SEED_BYTES = 6


def new_challenge() -> bytes:
    return secrets.token_bytes(CHALLENGE_BYTES)


def checked_challenge(challenge: bytes) -> bytes:
    if not isinstance(challenge, bytes) or not 1 <= len(challenge) <= LONGEST_CHALLENGE:
        raise InputError(f"a challenge is 1 to {LONGEST_CHALLENGE} bytes")
    return challenge


def derive(challenge: bytes, purpose: str, index: int, size: int) -> bytes:
    """`size` bytes that the challenge alone decides, unrelated to those of any other purpose or index."""
    return hashlib.shake_256(f"trinet {purpose} {index}\n".encode() + challenge).digest(size)


def derived_seed(challenge: bytes, purpose: str) -> int:
    return int.from_bytes(derive(challenge, purpose, 0, DERIVED_SEED_BYTES), "big")
