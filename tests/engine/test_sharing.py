"""Threads, other hosts and many calls: none may give a wrong product, blame an honest node, or make memory grow."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from logs import nodes
from support import KEYS, PROTOCOLS, BadNetwork, Tampered, exact, keyed_node, random_matrix, random_vectors
from trinet import CheckError, Connection, CpuEngine, LinkError, connect
from trinet.link.in_process import VirtualLink
from trinet.session import v2_groups
from trinet.wire.common import Op


def is_right(engine, matrix, seed=1):
    vectors = random_vectors(2, matrix.columns, seed=seed)
    return np.array_equal(engine.multiply([matrix], vectors)[0], exact(matrix, vectors))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("count", [1, 2])
def test_four_threads_share_an_engine(protocol, count):
    matrices = [random_matrix(40, 200, seed=seed) for seed in range(4)]
    with connect(Connection(nodes(*[None] * count), KEYS, protocol=protocol)) as engine, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda call: is_right(engine, matrices[call % 4], call), range(40)))


def test_a_fleet_gives_no_product_once_any_node_has_failed():
    with connect(Connection(nodes("wrong-answer@0", None), KEYS)) as engine:
        for rows in 10, 1:
            with pytest.raises(CheckError, match="node 0x5452494E"):
                is_right(engine, random_matrix(rows, 10))


@pytest.mark.parametrize("count", [0, 1, 2], ids=["cpu", "node", "fleet"])
def test_memory_does_not_grow_with_new_matrices(count):
    with connect(Connection(nodes(*[None] * count), KEYS)) if count else nullcontext(CpuEngine()) as engine:
        tracemalloc.start()
        sizes = []
        for seed in range(30):
            assert is_right(engine, random_matrix(200, 400, seed=seed))
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[-1] < sizes[4] + 200_000


def test_weights_that_are_gone_make_room_for_those_in_use():
    gone, kept, new = (random_matrix(100, 400, seed=seed) for seed in range(3))
    with connect(Connection(VirtualLink(keyed_node(capacity=4096)), KEYS)) as engine:
        assert is_right(engine, gone) and is_right(engine, kept)
        del gone
        sent = []
        for _ in range(3):
            assert is_right(engine, new) and is_right(engine, kept)
            sent.append(engine.task.tally.bytes_sent)
    assert sent[2] - sent[1] < 4000


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("at", range(200, 9000, 1100))
def test_an_engine_is_sound_after_ctrl_c(count, at):
    links, matrix = nodes(*[None] * count), random_matrix(200, 400)

    def interrupt(data, offset):
        if offset >= at and not hasattr(links[0], "interrupted"):
            links[0].interrupted = True
            raise KeyboardInterrupt
        return data

    links[0].node = Tampered(links[0].node, to_node=interrupt)
    with connect(Connection(links, KEYS)) as engine:
        with pytest.raises(KeyboardInterrupt):
            is_right(engine, matrix)
        assert is_right(engine, matrix)


class Stalls(BadNetwork):
    """Loses one datagram on request, and lets `meanwhile` happen between the next greeting and what follows it."""

    meanwhile, loses, greeted = None, False, False

    def _send(self, datagram):
        if self.greeted and self.meanwhile:
            self.meanwhile()
        self.greeted = datagram[2] == Op.INFO
        if not self.loses:
            super()._send(datagram)
        self.loses = False


@pytest.mark.parametrize("retries", [0, 3])
@pytest.mark.parametrize("jumps", [(2, 1), (1, 2)], ids=["behind our nonces", "ahead of them"])
def test_another_host_loads_other_weights_while_this_one_stalls(monkeypatch, jumps, retries):
    link, ours, theirs = Stalls(keyed_node(), 0), random_matrix(50, 100), random_matrix(50, 100, seed=9)

    def another_host():
        link.meanwhile = None
        monkeypatch.setattr(v2_groups.secrets, "randbits", lambda bits: jumps[1] << 20)
        with connect(Connection(BadNetwork(link.node, 0), KEYS)) as other:
            assert is_right(other, theirs)

    with connect(Connection(link, KEYS, retries=retries)) as engine:
        assert is_right(engine, ours)
        monkeypatch.setattr(v2_groups.secrets, "randbits", lambda bits: jumps[0] << 20)
        link.loses, link.meanwhile = True, another_host
        assert is_right(engine, ours)
    assert link.meanwhile is None and not engine.task.tally.rejected


def test_two_hosts_do_not_take_a_node_from_each_other_for_ever():
    link, takeovers = Stalls(keyed_node(), 0), []

    def another_host():
        takeovers.append(1)
        assert len(takeovers) < 50
        with connect(Connection(BadNetwork(link.node, 0), KEYS)) as other:
            assert is_right(other, random_matrix(50, 100, seed=len(takeovers)))

    link.meanwhile = another_host
    with connect(Connection(link, KEYS, timeout=9999)) as engine, pytest.raises(LinkError, match="another host keeps"):
        is_right(engine, random_matrix(50, 100))


def test_a_lossy_network_costs_no_second_look_at_the_whole_memory():
    node, digests, matrix = keyed_node(), [], random_matrix(2000, 400)
    answer = node.answer
    node.answer = lambda frame: digests.append(frame[0] == Op.DIGEST) or answer(frame)
    with connect(Connection(BadNetwork(node, 0.05), KEYS)) as engine:
        assert is_right(engine, matrix)
    assert engine.task.tally.retries > 20 and sum(digests) < 40
