"""Version 1: fixed frames of 32 trits, as docs/protocol-v1.md specifies."""

import numpy as np
from numpy.typing import NDArray

from trinet.wire.common import MAGIC, Answers, Op

ANSWER_MAGIC = 0xA5
CHUNK = 32
CHUNK_BYTES = 8
PAYLOAD_SIZE = 16
REQUEST_SIZE = 24
ANSWER_SIZE = 19
PLANES = 6
PLANE_WORDS = 27
STORE_WORDS = 256
SIGNED_PAYLOAD: dict[int, int] = {Op.SETX: 10, Op.DOT6: 10}
"""Payload bytes under the tag, where that is not all of them."""
PROBE_MARK = 0xFF
"""The last payload byte of a request that only tests the line. No job has it, since jobs never use trit code 3."""

Bytes = NDArray[np.uint8]


def answer_layout(op: int) -> np.dtype[np.void]:
    results = PLANES if op == Op.DOT6 else 1
    return np.dtype(
        [("magic", "u1"), ("body", "u1", (results,)), ("status", "u1"), ("nonce", "<u4"), ("id", "<u4"), ("tag", "<u8")]
    )


def requests(op: int, nonces: NDArray[np.uint32], payloads: Bytes) -> Bytes:
    """One request a row."""
    # A DOT6 answer is as long as its request, and the original node drops bytes unless a filler gives it slack.
    frames = np.zeros((len(nonces), REQUEST_SIZE + (op == Op.DOT6)), np.uint8)
    frames[:, :3] = (*MAGIC, op)
    frames[:, 3:7] = _bytes_of(nonces)
    frames[:, 7 : 7 + payloads.shape[1]] = payloads
    return frames


def read_answers(op: int, raw: bytes) -> Answers:
    fields = np.frombuffer(raw, answer_layout(op))
    framed = fields["magic"] == ANSWER_MAGIC
    return Answers(framed, fields["status"], fields["nonce"], fields["id"], fields["tag"], fields["body"].ravel())


def messages(
    op: int, payloads: Bytes, answers: Answers, stored: Bytes | None = None, as_mac32: bool = False
) -> list[bytes]:
    """What each answer's tag must cover. `stored` is the six memory words behind each DOT6.

    A node answers `as_mac32` any operation that it does not have.
    """
    count = len(payloads)
    parts = [
        np.full((count, 1), op, np.uint8),
        _bytes_of(answers.nonce),
        payloads if as_mac32 else payloads[:, : SIGNED_PAYLOAD.get(op, PAYLOAD_SIZE)],
        *(() if stored is None else (stored,)),
        answers.body.reshape(count, -1),
        _bytes_of(answers.node_id),
    ]
    joined = np.concatenate(parts, axis=1)
    return list(joined.view(f"V{joined.shape[1]}").ravel().tolist())


def _bytes_of(words: NDArray[np.uint32] | NDArray[np.uint64]) -> Bytes:
    return words.astype("<u4").view(np.uint8).reshape(-1, 4)
