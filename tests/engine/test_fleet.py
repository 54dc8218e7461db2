import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import KEYS, PROTOCOLS, BadNetwork, Tampered, exact, keyed_node, random_matrix, random_vectors, run_on
from trinet import CheckError, Connection, InputError, LinkError, Plan, connect
from trinet.engine.fleet import shard
from trinet.link.in_process import VirtualLink
from trinet.wire.common import DEFAULT_NODE_ID

PLAN = Plan(act="int8", vectors=2, seed=1)
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def fleet(count=4, faults=None, dies_after=None, **options):
    links = []
    for index in range(count):
        node = keyed_node((faults or {}).get(index), node_id=DEFAULT_NODE_ID + index, **options)
        limit = (dies_after or {}).get(index, 10**9)
        links.append(VirtualLink(Tampered(node, to_host=lambda data, at, limit=limit: data[: max(0, limit - at)])))
    return links


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=5), st.integers(1, 9))
def test_shards_cover_every_row_once(shapes, nodes):
    matrices = [random_matrix(*shape) for shape in shapes]
    parts = [part for _, share in shard(matrices, range(nodes)) for part in share]
    rows = [(index, part.first_row + row) for index, part in parts for row in range(part.rows)]
    assert rows == [(index, row) for index, matrix in enumerate(matrices) for row in range(matrix.rows)]


@each_protocol
def test_four_nodes_share_a_run(tiny, protocol):
    report = run_on(fleet(), tiny, protocol, PLAN)
    assert (report.verdict, report.rows_exact) == ("pass", 1992 + 136)
    assert sum(node.receipts for node in report.nodes) == report.jobs
    assert min(node.receipts for node in report.nodes) > report.jobs / 12


def test_serial_and_network_nodes_mix(tiny):
    links = [*fleet(1), BadNetwork(keyed_node(node_id=DEFAULT_NODE_ID + 1), 0.05)]
    assert run_on(links, tiny, "resident", PLAN).verdict == "pass"


def test_a_model_too_large_for_one_node_is_resident_across_several(bundled):
    def second_pass(links):
        with connect(Connection(links, KEYS)) as engine:
            for _ in range(2):
                before = engine.task.tally.bytes_sent
                for matrix in bundled.matrices[:7]:
                    vectors = random_vectors(1, matrix.columns)
                    assert (engine.multiply([matrix], vectors)[0] == exact(matrix, vectors)).all()
            return engine.task.tally.bytes_sent - before

    assert second_pass(fleet(1, capacity=14_336)) > 8 * second_pass(fleet(4, capacity=14_336))


@each_protocol
@pytest.mark.parametrize("dies_after", [{1: 900}, {0: 100, 3: 1200}])
def test_a_dead_nodes_work_moves_to_the_others(tiny, protocol, dies_after):
    report = run_on(fleet(dies_after=dies_after), tiny, protocol, PLAN)
    assert (report.verdict, report.rows_exact, report.tally.receipts) == ("pass", report.rows, report.jobs)
    assert [index for index, node in enumerate(report.nodes) if node.dropped] == list(dies_after)


def test_with_every_node_dead_the_run_is_incomplete(tiny):
    report = run_on(fleet(2, dies_after={0: 900, 1: 900}), tiny, "resident", PLAN)
    assert report.verdict == "incomplete"
    assert "no node is left" in report.stopped


@each_protocol
def test_a_liar_is_named_and_dropped_and_the_run_does_not_pass(tiny, protocol):
    report = run_on(fleet(faults={2: "wrong-answer@3"}), tiny, protocol, PLAN, retries=3)
    assert (report.verdict, report.rows_exact) == ("fail", report.rows)
    assert "signed a wrong answer" in report.nodes[2].dropped
    assert report.tally.failures[0].where.startswith("node 0x54524950")


def test_two_ports_with_one_id_are_refused(tiny):
    with pytest.raises(InputError, match="both answer as node 0x5452494E"):
        run_on(fleet(1) + fleet(1), tiny)


def test_products_stay_exact_as_nodes_die_until_none_is_left():
    matrices, vectors = [random_matrix(90, 50, 2), random_matrix(7, 50, seed=2)], random_vectors(2, 50)
    served = 0
    with connect(Connection(fleet(3, dies_after={0: 700, 1: 3000, 2: 9000}), KEYS)) as engine, pytest.raises(LinkError):
        while True:
            for matrix, product in zip(matrices, engine.multiply(matrices, vectors), strict=True):
                assert (product == exact(matrix, vectors)).all()
            served += 1
    assert served > 6


def test_a_liar_stops_a_product_and_is_named():
    links = fleet(2, faults={1: "wrong-answer"})
    with connect(Connection(links, KEYS)) as engine, pytest.raises(CheckError, match="node 0x5452494F"):
        engine.multiply([random_matrix(10, 10)], random_vectors(1, 10))
