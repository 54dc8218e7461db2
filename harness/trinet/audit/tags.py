"""Checks receipts' tags over messages rebuilt from the auditor's own weights, vectors and right answers."""

from collections.abc import Mapping

import numpy as np

from trinet.audit.chunk_jobs import ChunkJobs, receipted_jobs
from trinet.audit.finding import Finding, require
from trinet.audit.records import Blocks, Chunks, Receipts, Sparse
from trinet.engine.pages import row_words, vector_writes
from trinet.engine.work import Stack, locate_row, row_name, stacked_trits
from trinet.errors import InputError
from trinet.keys import node_name
from trinet.trits import Integers, pack_pairs, to_digits
from trinet.wire import v1, v2
from trinet.wire.common import MAGIC, Answers, Op, Status, sign_all

Signed = tuple[list[bytes], Integers]
"""Each receipt's message, and its first row of the stack."""


class TagCheck:
    def __init__(self, keys: Mapping[int, bytes]) -> None:
        self._keys = keys
        self.receipts = 0

    def require_key(self, node: int) -> None:
        if node not in self._keys:
            raise InputError(f"node {node_name(node)} took part, and the key file has no key for it")

    def check(self, index: int, receipts: Receipts, stack: Stack, vectors: Integers, digits: int) -> None:
        """`vectors` are those of the receipts' span. The ledger has checked that the jobs lie within it."""
        node = receipts.span.node
        if isinstance(receipts, Blocks):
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


def _chunk_messages(receipts: Chunks | Sparse, jobs: ChunkJobs, planes: int) -> Signed:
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


def _block_messages(receipts: Blocks, stack: Stack, vector: Integers, key: bytes) -> Signed:
    node, epoch = receipts.span.node, int.from_bytes(receipts.epoch, "little")
    words, width = row_words(stack), v2.width_for(int(np.abs(vector.astype(np.int64)).sum()))
    writes = vector_writes(to_digits(vector, v2.DIGITS), receipts.write_words)
    first_nonce, starts = int.from_bytes(receipts.first_nonce, "little"), range(0, receipts.rows, receipts.block_rows)
    fits = len(writes) <= first_nonce <= 2**64 - len(starts) and receipts.address + receipts.rows * words <= 2**32
    require(fits, "its nonces or addresses do not fit a request")

    def tagged(header: v2.Header, data: bytes = b"") -> bytes:
        return v2.request(header, data, node, epoch, key)[len(MAGIC) : v2.REQUEST_OVERHEAD]

    weights_stamp, vector_stamp = v2.STAMPS.unpack(receipts.stamps)
    for nonce, (address, data) in enumerate(writes, first_nonce - len(writes)):
        vector_stamp = v2.stamped(vector_stamp, tagged(v2.Header(Op.VECTOR, nonce, len(data), address), data))
    stamps, messages = v2.STAMPS.pack(weights_stamp, vector_stamp), []
    trits = stacked_trits(stack, receipts.first_row, receipts.first_row + receipts.rows)
    right = np.einsum("rc,c->r", trits, vector.astype(np.int32))
    for nonce, start in enumerate(starts, first_nonce):
        block = right[start : start + receipts.block_rows]
        header = v2.Header(Op.MULTIPLY, nonce, 0, receipts.address + start * words, words, len(block), width)
        body = v2.pack_results(block, width)
        messages.append(v2.answer_message(node, epoch, tagged(header), stamps, Status.OK, body))
    return messages, receipts.first_row + np.array(starts)
