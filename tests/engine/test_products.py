import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import KEYS, PROTOCOLS, exact, keyed_node, random_matrix, random_vectors
from trinet import CheckError, Connection, CpuEngine, InputError, LinkError, Matrix, connect
from trinet.engine.mac32 import Mac32Engine
from trinet.virtual.faults import Fault
from trinet.virtual.link import VirtualLink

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


@pytest.mark.parametrize("vectors", [np.array([[365]]), np.array([[0.5]]), np.zeros((0, 1), int), np.array([[1, 1]])])
def test_vectors_that_cannot_be_multiplied_are_refused(vectors):
    with engine_on(keyed_node()) as on_node:
        for engine in on_node, CpuEngine():
            with pytest.raises(ValueError, match="vector"):
                engine.multiply([random_matrix(1, 1)], vectors)


@pytest.mark.parametrize("weights", [np.array([[2]], np.int8), np.array([[-128]], np.int8), np.array([[1.0]])])
def test_weights_that_do_not_fit_their_planes_are_refused_and_not_blamed_on_the_node(weights):
    with engine_on(keyed_node()) as on_node:
        for engine in on_node, CpuEngine():
            with pytest.raises(ValueError, match="within ±1,"):
                engine.multiply([Matrix(0, "wq", weights)], random_vectors(1, 1))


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
    with engine_on(keyed_node(capacity=0), "resident") as engine, pytest.raises(InputError, match="only protocol"):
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
