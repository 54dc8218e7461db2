"""Models, nodes and lines for tests."""

import json
import os
import random
import resource
import select
import signal
import struct
import subprocess
import sys
import threading
import tty
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from trinet import Connection, Matrix, Plan, run
from trinet.link.base import LinkLostError, LocalLink
from trinet.link.in_process import VirtualLink
from trinet.link.udp import DatagramLink
from trinet.virtual.faults import Fault, FaultyNode
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import KINDS, NodeSpec

ROOT = Path(__file__).parent.parent
KEY = bytes.fromhex("8f3a61c2d94b07e5a1c8f07b3d92e645")
KEYS = {DEFAULT_NODE_ID + index: KEY for index in range(4)}
PROTOCOLS = ("mac32", "dot6", "resident")
RECORDINGS = ("mac32", "unkeyed", "batch", "framing")


def recording(name):
    """Exchanges recorded from the original node's RTL, as (note, request, response)."""
    lines = [json.loads(line) for line in (ROOT / "tests/vectors" / f"{name}.jsonl").read_text().splitlines()]
    return [(line["note"], bytes.fromhex(line["request"]), bytes.fromhex(line["response"])) for line in lines[1:]]


def tc02_bytes(width=100, feed_forward=400, layers=1, seed=0):
    rng, heads, head_size, vocabulary = np.random.default_rng(seed), 2, 16, 256
    parts = [b"TC02", struct.pack("<7i", layers, heads, 1, width, feed_forward, head_size, vocabulary)]
    parts.append(rng.normal(size=(vocabulary, width)).astype("<f4").tobytes())
    norm = np.ones(width, "<f4").tobytes()

    def matrix(rows, columns):
        return rng.integers(-1, 2, (rows, columns), np.int8).tobytes() + struct.pack("<f", 0.1)

    for _ in range(layers):
        parts += [norm, matrix(32, width), matrix(16, width), matrix(16, width), matrix(width, 32), norm]
        parts += [matrix(feed_forward, width), matrix(feed_forward, width), matrix(width, feed_forward)]
    return b"".join([*parts, norm])


def random_matrix(rows, columns, planes=1, seed=0, kind="wq"):
    limit = (3**planes - 1) // 2
    weights = np.random.default_rng(seed).integers(-limit, limit + 1, (rows, columns))
    return Matrix(0, kind, weights.astype(np.int8 if planes < 6 else np.int16), planes)


def random_vectors(count, columns, limit=364, seed=1):
    return np.random.default_rng(seed).integers(-limit, limit + 1, (count, columns))


def exact(matrix, vectors):
    return vectors.astype(np.int64) @ matrix.weights.astype(np.int64).T


def spec_of(node_id=DEFAULT_NODE_ID, capacity=NodeSpec.weight_words, **others):
    return replace(KINDS["resident" if capacity else "small"], node_id=node_id, weight_words=capacity, **others)


def keyed_node(fault=None, **options):
    node = FaultyNode(Fault.parse(fault), spec_of(**options)) if fault else VirtualNode(spec_of(**options))
    node.feed(b"\xaa\x55\x02" + os.urandom(4) + KEY + b"\0")
    return node


def ddr3_node(fault=None, capacity=1 << 18, dram_bits=16, **options):
    """Its memory is closed, as a board's is after a reset."""
    return keyed_node(fault, capacity=capacity, dram_bits=dram_bits, **options)


def run_on(port, model, protocol="mac32", plan=None, progress=lambda done, jobs: None, **options):
    port = VirtualLink(port) if isinstance(port, VirtualNode) else port
    plan = plan or Plan(["gate"], vectors=1, seed=1)
    return run(plan, Connection(port, options.pop("keys", KEYS), protocol=protocol, **options), model, progress)


@contextmanager
def pty_for(node, hang_up_after=None):
    """A real pty with this node behind it."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    stop = threading.Event()

    def serve():
        received = 0
        while not stop.is_set() and (hang_up_after is None or received < hang_up_after):
            if select.select([ours], [], [], 0.01)[0]:
                data = os.read(ours, 4096)
                received += len(data)
                os.write(ours, node.feed(data))
        os.close(ours)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield os.ttyname(theirs)
    finally:
        stop.set()
        thread.join()
        os.close(theirs)


def trinet(*arguments, **options):
    command = [sys.executable, "-m", "trinet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


@contextmanager
def served(*arguments):
    """`trinet node` in a process of its own. Gives the process, with the value for --port as `port`."""
    command = [sys.executable, "-m", "trinet", "node", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.port = process.stdout.readline().strip()
            assert process.port, "the node did not start"
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


class Tampered:
    """A node whose bytes pass through `to_node` and `to_host`, each given the data and its offset in the stream."""

    def __init__(self, node, to_node=None, to_host=None):
        self.node, self.to_node, self.to_host = node, to_node, to_host
        self.requests = self.answers = b""

    def feed(self, data):
        changed = self.to_node(data, len(self.requests)) if self.to_node else data
        answers = self.node.feed(changed)
        changed = self.to_host(answers, len(self.answers)) if self.to_host else answers
        self.requests, self.answers = self.requests + data, self.answers + answers
        return changed


def splice(at, lose=0, insert=b"", flip=0):
    """For `Tampered`: change the stream once, at this offset."""

    def change(data, offset):
        here = at - offset
        if flip:
            return data[:here] + bytes([data[here] ^ flip]) + data[here + 1 :] if 0 <= here < len(data) else data
        added = insert if 0 <= here < len(data) else b""
        return data[: max(0, here)] + added + data[max(0, here + lose) :]

    return change


class BadCable(LocalLink):
    """Random holes, flipped bits, stalls and unplugs in both directions: one for every `spacing` bytes or so."""

    name = answerer = "a bad cable"

    def __init__(self, node, spacing, seed):
        self.node, self.spacing, self.random = node, spacing, random.Random(seed)
        self.pending, self.unplugged, self.stalled = b"", False, False
        self.events = dict.fromkeys(("hole", "flip", "stall", "unplug"), 0)

    def _spoil(self, data):
        if not data or self.random.random() >= len(data) / self.spacing:
            return data
        event, at = self.random.choice(list(self.events)), self.random.randrange(len(data))
        self.events[event] += 1
        if event == "hole":
            return data[:at] + data[at + self.random.randint(1, 64) :]
        if event == "flip":
            return data[:at] + bytes([data[at] ^ 1 << self.random.randrange(8)]) + data[at + 1 :]
        self.stalled, self.unplugged = event == "stall", self.unplugged or event == "unplug"
        return data[:at] if event == "unplug" else data

    def write(self, data):
        if not self.unplugged:
            self.pending += self._spoil(self.node.feed(self._spoil(data)))
        if self.unplugged:
            raise LinkLostError("unplugged")

    def read(self, wanted, timeout):
        # A stall outlasts the timeout, and then its bytes come after all.
        stalled, self.stalled = self.stalled, False
        return b"" if stalled else super().read(wanted, timeout)

    def advance(self):
        data, self.pending = self.pending, b""
        return data

    @property
    def idle(self):
        return not self.pending

    def reopen(self):
        self.unplugged, self.pending = False, b""


class BadNetwork(DatagramLink):
    """Loses, duplicates and reorders this share of datagrams each, in both directions, on a clock of its own."""

    name = answerer = "a bad network"

    def __init__(self, node, share, seed=0):
        super().__init__()
        self.node, self.share, self.random = node, share, random.Random(seed)
        self.clock, self.to_node, self.to_host = 0.0, [], []

    def now(self):
        return self.clock

    def _carry(self, queue, datagram):
        if datagram and self.random.random() >= self.share:
            for _ in range(1 + (self.random.random() < self.share)):
                overtakes = self.random.randint(1, 3) if self.random.random() < self.share else 0
                queue.insert(max(0, len(queue) - overtakes), datagram)

    def _send(self, datagram):
        self._carry(self.to_node, datagram)

    def _receive(self, timeout):
        while self.to_node:
            self._carry(self.to_host, self.node.datagram(self.to_node.pop(0)))
        self.clock += 1e-4 if self.to_host else timeout + 1e-9
        return self.to_host.pop(0) if self.to_host else None


def files_of_at_most(size):
    """For `preexec_fn`: a disk that is full past this many bytes a file."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
