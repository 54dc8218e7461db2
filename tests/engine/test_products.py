from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import KEYS, PROTOCOLS, exact, keyed_node, random_matrix, random_vectors
from trinet import CheckError, Connection, CpuEngine, InputError, LinkError, Matrix, connect
from trinet.engine.chunks import Mac32Engine
from trinet.link.in_process import VirtualLink
from trinet.virtual.faults import Fault

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def engine_on(node, protocol=None):
    return connect(Connection(VirtualLink(node), KEYS, protocol=protocol))


@each_protocol
@settings(max_examples=25)
@given(
    shapes=st.lists(st.tuples(st.integers(1, 30), st.integers(1, 6)), min_size=1, max_size=3),
    columns=st.integers(1, 70) | st.sampled_from([864, 865, 1750]),
    batch=st.integers(1, 3),
)
def test_any_shape_gives_the_exact_product(protocol, shapes, columns, batch):
    matrices = [random_matrix(rows, columns, planes, seed) for seed, (rows, planes) in enumerate(shapes)]
    vectors = random_vectors(batch, columns)
    with engine_on(keyed_node(capacity=2048), protocol) as engine:
        for matrix, product in zip(matrices, engine.multiply(matrices, vectors), strict=True):
            assert (product == exact(matrix, vectors)).all()


@each_protocol
@pytest.mark.parametrize(("columns", "value"), [(1, 127), (1, 128), (217, 151), (256, 128), (20_480, 364)])
def test_the_largest_sums_at_the_edge_of_each_width(protocol, columns, value):
    matrix = Matrix(0, "wq", np.array([[1] * columns, [-1] * columns], np.int8))
    with engine_on(keyed_node(), protocol) as engine:
        (product,) = engine.multiply([matrix], np.full((1, columns), value))
    assert product.tolist() == [[columns * value, -columns * value]]


@pytest.fixture(params=["cpu", "node", "fleet"])
def any_engine(request):
    links = [VirtualLink(keyed_node(node_id=node_id)) for node_id in list(KEYS)[: 1 + (request.param == "fleet")]]
    with nullcontext(CpuEngine()) if request.param == "cpu" else connect(Connection(links, KEYS)) as engine:
        yield engine


def test_operands_that_make_no_product_are_refused_and_the_engine_goes_on(any_engine):
    one, huge = random_matrix(2, 1), np.array([[2**64 - 1]], np.uint64)
    bad_vectors = [[365]], [[0.5]], [[np.nan]], np.zeros((0, 1), int), [[1, 1]], [1], 1, [[1], [1, 1]], None, "a", huge
    for vectors in bad_vectors:
        with pytest.raises(InputError, match="vector"):
            any_engine.multiply([one], vectors)
    for weights in [[2]], np.array([[-128]], np.int8), [[1.0]], np.zeros((1, 0), int), np.zeros((0, 1), int), [1], None:
        with pytest.raises(InputError, match="within ±1,"):
            any_engine.multiply([Matrix(0, "wq", weights)], [[1]])
    for matrices in [], one, None, [one.weights], [Matrix(0, "wq", [[1]], 0)], [one, random_matrix(1, 2)]:
        with pytest.raises(InputError):
            any_engine.multiply(matrices, [[1]])
    for vectors in [[100, 7]], np.array([[100, 7]], np.uint8), np.array([[100, 7]], ">i2"):
        assert any_engine.multiply([Matrix(0, "wq", [[1, -1], [0, 1]])], vectors)[0].tolist() == [[93, 7]]


def test_a_matrix_owns_weights_that_came_as_a_read_only_view(any_engine):
    base = np.ones((2, 40), np.int8)
    (view := base[:]).flags.writeable = False
    matrix = Matrix(0, "wq", view)
    for _ in range(2):
        assert any_engine.multiply([matrix], [[1] * 40])[0].tolist() == [[40, 40]]
        base[:] = -1
    assert matrix.weights.min() == 1


@each_protocol
@pytest.mark.parametrize("fault", ["wrong-answer", "wrong-key", "other-id"])
def test_a_node_that_fails_once_gives_no_product_then_or_later(protocol, fault):
    with engine_on(keyed_node(f"{fault}@0"), protocol) as engine:
        for _ in range(2):
            with pytest.raises(CheckError):
                engine.multiply([random_matrix(4, 40)], random_vectors(1, 40))


@pytest.mark.parametrize(("capacity", "protocol"), [(0, "dot6"), (2048, "resident")])
def test_the_fastest_protocol_is_chosen(capacity, protocol):
    with engine_on(keyed_node(capacity=capacity)) as engine:
        assert engine.protocol == protocol


def test_an_old_node_cannot_be_asked_for_resident_weights():
    with pytest.raises(InputError, match="only protocol"), engine_on(keyed_node(capacity=0), "resident") as engine:
        engine.multiply([random_matrix(1, 1)], random_vectors(1, 1))


def test_a_product_with_a_receipt_missing_is_not_given(monkeypatch):
    monkeypatch.setattr(Mac32Engine, "_jobs_a_row", lambda engine, work: 13)
    with engine_on(keyed_node(), "mac32") as engine, pytest.raises(CheckError, match="lacks one of its receipts"):
        engine.multiply([random_matrix(4, 40)], random_vectors(1, 40))


def test_a_lie_is_what_is_reported_even_after_a_break():
    node = keyed_node("dropped@0")
    with engine_on(node, "mac32") as engine:
        with pytest.raises(LinkError):
            engine.multiply([random_matrix(4, 40)], random_vectors(1, 40))
        node.fault = Fault("wrong-answer")
        with pytest.raises(CheckError, match="signed a wrong answer"):
            engine.multiply([random_matrix(4, 40)], random_vectors(1, 40))


def test_a_matrix_keeps_the_weights_that_it_was_given():
    weights = np.ones((1, 2), np.int8)
    matrix, weights[:] = Matrix(0, "wq", weights), 0
    assert matrix.weights.tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="read-only"):
        matrix.weights[0, 0] = 0
