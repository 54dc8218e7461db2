"""Checks receipts against the auditor's own weights and vectors: which jobs need one, and what each tag covers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trinet.core.errors import InputError
from trinet.core.task import node_name
from trinet.core.trits import Integers, Trits, cut, pack_pairs, to_digits
from trinet.engine.pages import row_words, vector_writes
from trinet.engine.row_pages import exact_product, padded_words, rows_of
from trinet.engine.work import Stack, chunks_a_row, height, locate_row, row_name, stacked_trits
from trinet.log.finding import Finding, require
from trinet.log.records import Blocks, Chunks, Passes, ReceiptRecord, Sparse
from trinet.wire import v1, v2, v3
from trinet.wire.common import MAGIC, TAG_SIZE, Answers, Op, Status, sign_all

JOBS_AT_ONCE = 1 << 15


class LoggedChunks(NamedTuple):
    """One job a row."""

    rows: Integers
    chunks: Integers
    planes: Integers
    """The activation planes, counted through all vectors' digits: one for MAC32, and six for DOT6."""
    weights: Trits
    activations: Trits
    """Jobs by planes by trits."""


def receipted_jobs(index: int, receipts: Chunks | Sparse, stack: Stack, vectors: Integers, digits: int) -> LoggedChunks:
    """The job behind each receipt. Raises `Finding` if one that has no chunk of zeros was skipped."""
    count, first = len(receipts.tags) // TAG_SIZE, receipts.first_job
    if isinstance(receipts, Chunks):
        return _jobs(receipts.op, np.arange(first, first + count), stack, vectors, digits)
    parts, due = [], 0
    for start in range(first, first + receipts.jobs, JOBS_AT_ONCE):
        jobs = _jobs(
            receipts.op, np.arange(start, min(start + JOBS_AT_ONCE, first + receipts.jobs)), stack, vectors, digits
        )
        sent = jobs.weights.any(axis=1) & jobs.activations.any(axis=(1, 2))
        parts.append([field[sent] for field in jobs])
        if (due := due + int(sent.sum())) > count:
            break
    if due != count:
        raise Finding("its receipts are not one for each job that has no chunk of zeros", index)
    return LoggedChunks(*map(np.concatenate, zip(*parts, strict=True)))


def _jobs(op: int, numbers: Integers, stack: Stack, vectors: Integers, digits: int) -> LoggedChunks:
    total, chunks = height(stack), chunks_a_row(stack)
    if op == Op.MAC32:
        vector, row, digit, chunk = np.unravel_index(numbers, (len(vectors), total, digits, chunks))
        planes = (vector * digits + digit)[:, None]
    else:
        group, rest = np.divmod(numbers, total * chunks)
        tile, rest = np.divmod(rest, total * v1.PLANE_WORDS)
        row, word = np.divmod(rest, np.minimum(chunks - tile * v1.PLANE_WORDS, v1.PLANE_WORDS))
        chunk, planes = tile * v1.PLANE_WORDS + word, group[:, None] * v1.PLANES + np.arange(v1.PLANES)
    return LoggedChunks(row, chunk, planes, _weights(stack, row, chunk), _activations(vectors, digits, planes, chunk))


def _weights(stack: Stack, rows: Integers, chunks: Integers) -> Trits:
    first = int(rows.min())
    return cut(stacked_trits(stack, first, int(rows.max()) + 1), v1.CHUNK)[rows - first, chunks]


def _activations(vectors: Integers, digits: int, planes: Integers, chunks: Integers) -> Trits:
    """Jobs by planes by trits. Planes past the last vector's are zero."""
    first, stop = int(planes.min()) // digits, int(planes.max()) // digits + 1
    used = np.zeros((stop - first, vectors.shape[1]), np.int16)
    used[: len(vectors) - first] = vectors[first:stop]
    table = cut(to_digits(used, digits).swapaxes(0, 1).reshape(-1, used.shape[1]), v1.CHUNK)
    return table[planes - first * digits, chunks[:, None]]


Signed = tuple[list[bytes], Integers]
"""Each receipt's message, and its first row of the stack."""


class TagCheck:
    def __init__(self, keys: Mapping[int, bytes]) -> None:
        self._keys = keys
        self.receipts = 0

    def require_key(self, node: int) -> None:
        if node not in self._keys:
            raise InputError(f"node {node_name(node)} took part, and the key file has no key for it")

    def check(self, index: int, receipts: ReceiptRecord, stack: Stack, vectors: Integers, digits: int) -> None:
        """`vectors` are those of the receipts' span. The ledger has checked that the jobs lie within it."""
        node = receipts.span.node
        if isinstance(receipts, Passes):
            own = vectors[receipts.vector : receipts.vector + receipts.vectors]
            messages, rows = _pass_messages(receipts, stack, own, self._keys[node])
        elif isinstance(receipts, Blocks):
            messages, rows = _block_messages(receipts, stack, vectors[receipts.vector], self._keys[node])
        else:
            jobs = receipted_jobs(index, receipts, stack, vectors, digits)
            messages, rows = _chunk_messages(receipts, jobs, len(vectors) * digits)
        if (wrong := sign_all(messages, self._keys[node]) != np.frombuffer(receipts.tags, "<u8")).any():
            at = int(rows[wrong.argmax()])
            matrix, row, _ = locate_row(stack, at)
            detail = f"the receipt for {row_name(stack, at)} does not verify under the key of node {node_name(node)}"
            raise Finding(detail, index, matrix.name, row)
        self.receipts += len(messages)


def _chunk_messages(receipts: Chunks | Sparse, jobs: LoggedChunks, planes: int) -> Signed:
    """`planes` is how many the span's vectors have."""
    nonces, w, x = np.frombuffer(receipts.nonces, "<u4"), jobs.weights, jobs.activations
    if not len(nonces):
        return [], jobs.rows
    if Op(receipts.op) == Op.MAC32:
        payloads, stored = np.column_stack([pack_pairs(w), pack_pairs(x[:, 0])]), None
    else:
        masks = (1 << (jobs.planes < planes).sum(axis=1)) - 1
        payloads = np.column_stack([pack_pairs(w), jobs.chunks % v1.PLANE_WORDS, masks]).astype(np.uint8)
        stored = pack_pairs(x).reshape(len(nonces), -1)
    right = np.einsum("jt,jpt->jp", w, x).view(np.uint8)
    # A message holds neither the framing, the status nor the tag.
    unused = np.zeros(0, np.uint8)
    nodes = np.full(len(nonces), receipts.span.node, np.uint32)
    answers = Answers(unused.view(np.bool_), unused, nonces, nodes, unused.view(np.uint64), right)
    return v1.messages(receipts.op, payloads, answers, stored), jobs.rows


class _Multiply(NamedTuple):
    """A request as it must have been, but for its nonce, and the body of its right answer."""

    header: v2.Header
    data: bytes
    body: bytes


def _block_messages(receipts: Blocks, stack: Stack, vector: Integers, key: bytes) -> Signed:
    words, width = row_words(stack), v2.width_for(int(np.abs(vector.astype(np.int64)).sum()))
    trits = stacked_trits(stack, receipts.first_row, receipts.first_row + receipts.rows)
    right, starts = np.einsum("rc,c->r", trits, vector.astype(np.int32)), range(0, receipts.rows, receipts.block_rows)
    requests = []
    for start in starts:
        block = right[start : start + receipts.block_rows]
        header = v2.Header(Op.MULTIPLY, 0, 0, receipts.address + start * words, words, len(block), width)
        requests.append(_Multiply(header, b"", v2.pack_results(block, width)))
    messages = _messages(receipts, vector[None], words, requests, receipts.address + receipts.rows * words, key)
    return messages, receipts.first_row + np.array(starts)


def _pass_messages(receipts: Passes, stack: Stack, vectors: Integers, key: bytes) -> Signed:
    words, row, address = padded_words(stack, receipts.burst_words), receipts.first_row, receipts.address
    right = exact_product(rows_of(stack, row, row + sum(receipts.blocks)), vectors)
    requests, starts = [], []
    for rows in receipts.blocks:
        planes, *others = {part.planes for part in rows_of(stack, row, row + rows)}
        body, right = v3.pack_results(right[:rows], receipts.bits), right[rows:]
        require(not others, "a block has rows with different numbers of planes")
        require(not body[-1], "a result overflows its bits, so its answer gave none")
        header = v2.Header(Op.MULTIPLY, 0, v3.SHAPE.size, address, words, 0, receipts.bits)
        requests.append(_Multiply(header, v3.SHAPE.pack(rows, planes, len(vectors)), body))
        starts.append(height(rows_of(stack, 0, row)))
        row, address = row + rows, address + rows * planes * words
    return _messages(receipts, vectors, words, requests, address, key), np.array(starts)


def _messages(
    receipts: Blocks | Passes, vectors: Integers, words: int, requests: list[_Multiply], end: int, key: bytes
) -> list[bytes]:
    """`end` is the address after the last row."""
    node, epoch = receipts.span.node, int.from_bytes(receipts.epoch, "little")
    writes, first_nonce = (
        vector_writes(vectors, words, receipts.write_words),
        int.from_bytes(receipts.first_nonce, "little"),
    )
    fits = len(writes) <= first_nonce <= 2**64 - len(requests) and end <= 2**32
    require(fits, "its nonces or addresses do not fit a request")

    def tagged(header: v2.Header, data: bytes) -> bytes:
        return v2.request(header, data, node, epoch, key)[len(MAGIC) : v2.REQUEST_OVERHEAD]

    weights_stamp, vector_stamp = v2.STAMPS.unpack(receipts.stamps)
    for nonce, (address, data) in enumerate(writes, first_nonce - len(writes)):
        vector_stamp = v2.stamped(vector_stamp, tagged(v2.Header(Op.VECTOR, nonce, len(data), address), data))
    stamps = v2.STAMPS.pack(weights_stamp, vector_stamp)
    return [
        v2.answer_message(node, epoch, tagged(header._replace(nonce=nonce), data), stamps, Status.OK, body)
        for nonce, (header, data, body) in enumerate(requests, first_nonce)
    ]
