"""Products on the DDR3 node: whole rows, several vectors a pass, and results of as few bits as they need."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import (
    KEYS,
    ROOT,
    BadCable,
    BadNetwork,
    ddr3_node,
    exact,
    keyed_node,
    random_matrix,
    random_vectors,
    run_on,
)
from trinet import CheckError, Connection, InputError, Matrix, Plan, connect
from trinet.core.matrix import PackedMatrix
from trinet.engine import row_pages
from trinet.engine.block_sizes import tapered_blocks
from trinet.engine.freivalds import Freivalds
from trinet.link.in_process import VirtualLink, VirtualNetwork
from trinet.virtual import sums
from trinet.virtual.node import VirtualNode
from trinet.wire import v2, v3
from trinet.wire.common import DEFAULT_NODE_ID, MAGIC, Op
from trinet.wire.node import KINDS


def engine_on(*nodes, link=VirtualLink, **options):
    return connect(Connection([link(node) for node in nodes], KEYS, **options))


def over_udp(node):
    return VirtualNetwork(node.datagram)


def multiplies_of(node):
    """Fills with the header and the shape of each MULTIPLY that the node gets."""
    seen, answer = [], node.resident.answer

    def noting(frame, *others):
        if frame[0] == Op.MULTIPLY:
            seen.append((v2.Header.unpack(frame), v3.BlockShape(*v3.SHAPE.unpack(frame[v2.TAGGED_HEADER_SIZE :]))))
        return answer(frame, *others)

    node.resident.answer = noting
    return seen


@settings(max_examples=40)
@given(
    shapes=st.lists(st.tuples(st.integers(1, 300), st.integers(1, 7)), min_size=1, max_size=3),
    columns=st.integers(1, 170) | st.sampled_from([864, 1750]),
    limits=st.lists(st.sampled_from([0, 1, 20, 364]), min_size=1, max_size=3),
    batch=st.integers(1, 5),
    dram_bits=st.sampled_from([16, 32]),
    capacity=st.sampled_from([2048, 1 << 16]),
    link=st.sampled_from([VirtualLink, over_udp]),
    packed=st.booleans(),
)
def test_any_shapes_give_the_exact_product(shapes, columns, limits, batch, dram_bits, capacity, link, packed):
    """A larger limit after a smaller one overflows the bits that were expected, and the small capacity pages."""
    plain = [random_matrix(rows, columns, planes, seed) for seed, (rows, planes) in enumerate(shapes)]
    matrices = [PackedMatrix(matrix) if packed else matrix for matrix in plain]
    with engine_on(ddr3_node(None, capacity, dram_bits), link=link) as engine:
        for seed, limit in enumerate(limits):
            vectors = random_vectors(batch, columns, limit, seed)
            for matrix, product in zip(plain, engine.multiply(matrices, vectors), strict=True):
                assert np.array_equal(product, exact(matrix, vectors))
        assert engine.task.tally.retries == 0


def test_the_largest_sums_of_the_widest_row():
    columns = KINDS["ddr3"].vector_words * v2.WORD_TRITS
    matrix = Matrix(0, "wq", np.array([[1093] * columns, [-1093] * columns], np.int16), 7)
    with connect(Connection("virtual:ddr3")) as engine:
        (product,) = engine.multiply([matrix], np.array([[364] * columns, [-364] * columns]))
        with pytest.raises(InputError, match="wider than the node's 81,920 columns"):
            engine.multiply([random_matrix(1, columns + 1)], random_vectors(1, columns + 1))
    assert (product == np.array([[1, -1], [-1, 1]]) * 1093 * 364 * columns).all()


def test_planes_are_joined_on_the_node_and_two_vectors_share_a_pass():
    seen = multiplies_of(node := ddr3_node())
    with engine_on(node, link=over_udp) as engine:
        engine.multiply([random_matrix(40, 100, planes=5)], random_vectors(5, 100))
    assert [shape for _, shape in seen] == [(40, 5, 2), (40, 5, 2), (40, 5, 1)]


def test_results_get_the_bits_that_they_need_and_fill_datagrams():
    seen, matrix = multiplies_of(node := ddr3_node()), random_matrix(6000, 640)
    with engine_on(node, link=over_udp) as engine:
        for seed in 1, 2:
            seen.clear()
            (product,) = engine.multiply([matrix], random_vectors(1, 640, 127, seed))
    (bits,) = {header.width for header, _ in seen}
    assert bits - v3.bits_for(int(abs(product).max())) in (0, 1)
    assert max(shape.rows for _, shape in seen) * bits > 0.8 * 8 * v3.MOST_RESULT_BYTES


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_result_of_either_sign_sets_the_next_width_and_zeros_change_nothing(sign):
    seen, matrix = multiplies_of(node := ddr3_node()), Matrix(0, "wq", np.array([[sign, 0] * 50, [0] * 100]))
    with engine_on(node) as engine:
        for value in 100, 0, 100:
            engine.multiply([matrix], np.full((1, 100), value))
    assert [header.width for header, _ in seen] == [15, 1, 14]


def test_a_false_overflow_beside_right_results_is_a_wrong_answer():
    with engine_on(ddr3_node("false-overflow@1")) as engine, pytest.raises(CheckError, match="says wrongly"):
        engine.multiply([random_matrix(400, 100)], random_vectors(1, 100))


def test_a_rejected_answer_adds_nothing_and_its_flag_stops_no_other(tiny):
    report = run_on(ddr3_node("false-overflow@0"), tiny, "resident", Plan(["gate"], act="int8", vectors=1))
    assert (report.verdict, report.tally.receipts, 0 < report.rows_exact < 400) == ("fail", report.jobs - 1, True)


def overflowing():
    """Only row 700 lines up with the last vector, so it alone outgrows what the first one led the host to expect."""
    matrix = random_matrix(1000, 2000)
    return matrix, random_vectors(1, 2000), 364 * matrix.weights[700:701].astype(int)


@pytest.mark.parametrize("link", [VirtualLink, over_udp])
def test_an_overflow_is_asked_for_again_and_counts_as_no_receipt(link):
    (matrix, usual, outlier), seen = overflowing(), multiplies_of(node := ddr3_node())
    with engine_on(node, link=link) as engine:
        engine.multiply([matrix], usual)
        before, setups, seen[:] = engine.task.tally.receipts, engine.task.tally.setup_receipts, []
        assert np.array_equal(engine.multiply([matrix], outlier)[0], exact(matrix, outlier))
        tally = engine.task.tally
    assert len({header.width for header, _ in seen}) == 2
    assert (tally.receipts - before < len(seen), tally.retries, tally.rejected) == (True, 0, {})
    vector_writes = 2 * 3
    assert tally.receipts - before + tally.setup_receipts - setups == len(seen) + vector_writes


def test_a_node_that_hides_an_overflow_has_signed_a_wrong_answer():
    matrix, usual, outlier = overflowing()
    with engine_on(ddr3_node("hidden-overflow")) as engine:
        engine.multiply([matrix], usual)
        with pytest.raises(CheckError, match="says wrongly whether one overflowed"):
            engine.multiply([matrix], outlier)


def test_a_wrong_result_beside_an_overflow_is_not_excused_by_it():
    matrix, usual, outlier = overflowing()
    lie = (node := ddr3_node("wrong-answer")).lie

    def overflows(frame):
        return node.resident._multiply(v2.Header.unpack(frame), frame[v2.TAGGED_HEADER_SIZE :])[-1]

    node.lie = lambda frame, errors: lie(frame, errors if overflows(frame) else [0])
    with engine_on(node) as engine:
        engine.multiply([matrix], usual)
        with pytest.raises(CheckError, match="signed a wrong answer"):
            engine.multiply([matrix], outlier)


def test_a_failure_is_narrowed_to_its_rows():
    matrices, vectors = [random_matrix(5, 100, 2), random_matrix(9, 100, 3, kind="wk")], random_vectors(1, 100)
    due = exact(matrices[1], vectors)[0]
    with engine_on(ddr3_node("cancelling-errors@1")) as engine, pytest.raises(CheckError) as caught:
        engine.multiply(matrices, vectors)
    assert f"0.wk row 0 is {due[0] + 1}, where {due[0]} is right; 0.wk row 1 is {due[1] - 1}" in str(caught.value)


def test_freivalds_sees_only_whole_pages_of_signed_results_and_is_dropped_after_a_failure(tiny, monkeypatch):
    seen, accepts = [], Freivalds.accepts
    monkeypatch.setattr(Freivalds, "accepts", lambda *given: seen.append((given[0], accepts(*given))) or seen[-1][1])
    plan, node = Plan(["gate"], vectors=20), ddr3_node("wrong-answer@9")
    assert run_on(node, tiny, "resident", plan).verdict == "fail"
    assert (len({check for check, _ in seen}), [accepted for _, accepted in seen]) == (1, [True, False])
    seen.clear()
    assert (run_on(ddr3_node(), tiny, "resident", Plan(["wq"], vectors=20)).verdict, seen) == ("pass", [])
    lie = (node := ddr3_node("wrong-answer@9")).lie
    node.lie = lambda frame, errors: lie(frame, errors)[:-8] + bytes(8)
    assert run_on(node, tiny, "resident", plan, retries=1).verdict == "pass"
    assert {accepted for _, accepted in seen} == {True}


def test_weights_that_were_packed_wrongly_for_the_node_fail(tiny, monkeypatch):
    as_fives = row_pages.as_fives
    monkeypatch.setattr(row_pages, "as_fives", lambda part, words: bytes(4) + as_fives(part, words)[4:])
    assert run_on(ddr3_node(), tiny, "resident", Plan(["gate"], act="int8", vectors=1, seed=1)).verdict == "fail"


def test_a_second_run_skips_the_bring_up_and_the_load(bundled):
    node, plan = ddr3_node(), Plan(layers=[0], vectors=1)
    first, second = (run_on(node, bundled, "resident", plan) for _ in range(2))
    assert (first.verdict, second.verdict) == ("pass", "pass")
    assert first.tally.bytes_sent > 216_064 > 20 * second.tally.bytes_sent
    assert ("passed the test" in first.nodes[0].memory, second.nodes[0].memory) == (True, None)


@pytest.mark.parametrize("link", [lambda node: BadCable(node, 20_000, 1), lambda node: BadNetwork(node, 0.05)])
def test_a_bring_up_a_load_and_a_run_survive_a_bad_link(bundled, link):
    report = run_on(link(ddr3_node()), bundled, "resident", Plan(layers=[0], act="int8", vectors=9), retries=20)
    assert (report.verdict, report.tally.receipts, report.tally.retries > 10) == ("pass", report.jobs, True)


def test_a_node_that_was_reset_is_started_and_loaded_again():
    link, matrix, vectors = VirtualLink(ddr3_node()), random_matrix(50, 100), random_vectors(1, 100)
    with connect(Connection(link, KEYS, setkey=True, retries=1)) as engine:
        engine.multiply([matrix], vectors)
        link.node.reset()
        assert np.array_equal(engine.multiply([matrix], vectors)[0], exact(matrix, vectors))


def test_nodes_of_both_versions_make_one_fleet(tiny):
    nodes = ddr3_node(), keyed_node(node_id=DEFAULT_NODE_ID + 1), ddr3_node(dram_bits=32, node_id=DEFAULT_NODE_ID + 2)
    matrix, vectors = random_matrix(300, 100, planes=3), random_vectors(3, 100)
    with engine_on(*nodes) as fleet:
        assert np.array_equal(fleet.multiply([matrix], vectors)[0], exact(matrix, vectors))
    report = run_on([VirtualLink(node) for node in nodes], tiny, "resident", Plan(vectors=3))
    assert (report.verdict, all(node.receipts for node in report.nodes)) == ("pass", True)


@given(st.integers(1, 20_000), st.integers(1, 1024), st.integers(1, 700), st.integers(1, 80))
def test_blocks_cover_every_row_once_and_fit(rows, most, bursts, bits):
    sizes = tapered_blocks(rows, most, bursts, bits)
    assert (sum(sizes), min(sizes) > 0, max(sizes) <= most) == (rows, True, True)


@given(st.integers(1, v3.MOST_BITS), st.data())
def test_results_are_packed_as_one_little_endian_integer(bits, data):
    half = 1 << bits - 1
    blocks = data.draw(st.lists(st.lists(st.integers(-half - 1, half), min_size=1, max_size=9), min_size=1, max_size=3))
    bodies, flags = [], [any(not -half <= value < half for value in block) for block in blocks]
    for block, flag in zip(blocks, flags, strict=True):
        whole = sum(value % (2 * half) << bits * at for at, value in enumerate(block))
        bodies.append(whole.to_bytes(-(-bits * len(block) // 8), "little") + bytes([flag]))
        assert v3.pack_results(np.array(block), bits) == bodies[-1]
    results, rests = v3.unpack_results(b"".join(bodies), [len(block) for block in blocks], bits)
    assert results.tolist() == [(value + half) % (2 * half) - half for block in blocks for value in block]
    assert list(map(bool, rests)) == flags


def test_the_software_nodes_two_multipliers_agree_on_every_byte(monkeypatch):
    rows = np.random.default_rng(0).permuted(np.tile(np.arange(256, dtype=np.uint8), (7, 3)), axis=1)
    vectors = np.vstack([random_vectors(1, 3840), np.full(3840, 364)]).astype(np.int16)
    trits = np.array([0, 1, -1])[rows[..., None] // 3 ** np.arange(5) % 3].reshape(7, -1)
    for weights_before_kernel in 1 << 30, 0:
        monkeypatch.setattr(sums, "WEIGHTS_BEFORE_KERNEL", weights_before_kernel)
        assert np.array_equal(sums.Multiplier().sums(rows, vectors), trits @ vectors.T)


def test_the_worked_example_is_what_a_node_answers():
    example = (ROOT / "docs/protocol-v3.md").read_text().partition("## Worked example")[2]
    exchanges = re.findall(rf"({MAGIC.hex()}[^A-Z]*?)answer([\s\da-f]*)\n", example)
    node = VirtualNode(KINDS["ddr3"])
    node.sign_as(DEFAULT_NODE_ID, bytes(range(16)))
    node.resident.epoch = 1
    for request, answer in exchanges:
        assert node.feed(bytes.fromhex(request.replace("data", ""))) == bytes.fromhex(answer)
    assert len(exchanges) == 5
