import os

import numpy as np
import pytest

from support import KEY, KEYS, Tampered, exact, keyed_node, random_matrix, random_vectors, run_on
from trinet import CheckError, Connection, Plan, connect
from trinet.core.matrix import Matrix
from trinet.engine import pages
from trinet.engine.freivalds import Freivalds
from trinet.link.in_process import VirtualLink
from trinet.wire import v2
from trinet.wire.common import DEFAULT_NODE_ID, Op

PLAN = Plan(layers=[0], vectors=1, seed=1)
LAYER_BYTES = 216_064


def bytes_sent(node, model, plan=PLAN, **options):
    report = run_on(node, model, "resident", plan, **options)
    assert report.verdict == "pass"
    return report.tally.bytes_sent


def test_a_second_run_skips_the_load(bundled):
    node = keyed_node()
    assert bytes_sent(node, bundled) > LAYER_BYTES > 20 * bytes_sent(node, bundled)


def test_other_weights_are_noticed(bundled):
    node = keyed_node()
    bytes_sent(node, bundled)
    assert bytes_sent(node, bundled, Plan(layers=[1], vectors=1)) > LAYER_BYTES


def test_a_flipped_memory_bit_is_noticed_and_only_its_span_is_loaded_again(bundled):
    node = keyed_node()
    bytes_sent(node, bundled)
    warm = bytes_sent(node, bundled)
    node.resident.write_weights(20_000, (node.resident.weights[20_000] ^ 16).tobytes())
    assert 0 < bytes_sent(node, bundled) - warm < 17_000


@pytest.mark.parametrize("intruder", ["a power cycle", "another host"])
def test_weights_that_change_under_an_open_connection_are_loaded_again(tiny, intruder):
    link, matrix, vectors = VirtualLink(keyed_node()), random_matrix(50, 100), random_vectors(1, 100)
    with connect(Connection(link, KEYS, setkey=True, retries=1)) as engine:
        engine.multiply([matrix], vectors)
        if intruder == "a power cycle":
            link.node = type(link.node)()
        else:
            bytes_sent(link.node, tiny)
        assert (engine.multiply([matrix], vectors)[0] == exact(matrix, vectors)).all()
        assert engine.task.tally.retries == 1


def test_a_model_larger_than_the_node_is_paged(bundled):
    assert bytes_sent(keyed_node(capacity=4096), bundled, Plan(layers=[0], act="int8", vectors=3)) < 1.2 * LAYER_BYTES


def test_a_failure_is_narrowed_to_its_rows():
    matrix, vectors = random_matrix(400, 100), random_vectors(8, 100)
    due = exact(matrix, vectors)[6]
    node = keyed_node("cancelling-errors@38")
    with connect(Connection(VirtualLink(node), KEYS)) as engine, pytest.raises(CheckError) as caught:
        engine.multiply([matrix], vectors)
    rows = f"row 148 is {due[148] + 1}, where {due[148]} is right; 0.wq row 149 is {due[149] - 1}, where {due[149]}"
    assert rows in str(caught.value)


def test_freivalds_is_used_where_it_is_cheaper_and_redrawn_after_a_failure(tiny, monkeypatch):
    drawn = []
    monkeypatch.setattr(pages, "Freivalds", lambda *arguments: drawn.append(1) or Freivalds(*arguments))
    bytes_sent(keyed_node(), tiny, Plan(["wq"], vectors=100))
    bytes_sent(keyed_node(), tiny, Plan(["gate"], vectors=1))
    assert not drawn
    bytes_sent(keyed_node(), tiny, Plan(["gate"], vectors=100))
    assert len(drawn) == 1
    assert run_on(keyed_node("wrong-answer@9"), tiny, "resident", Plan(["gate"], vectors=100)).verdict == "fail"
    assert len(drawn) == 3


@pytest.mark.parametrize("error", [1, -1, 1_048_573, 2**16, 2**31 - 1, 2**32, 2**48, 2**61 - 1, -(2**63) + 2**40])
@pytest.mark.parametrize("limit", [1, 127, 364])
def test_freivalds_has_no_modulus_to_hide_behind(error, limit):
    matrix, vectors = random_matrix(64, 20_480), random_vectors(2, 20_480, limit)
    check, results = Freivalds(matrix, 364), exact(matrix, vectors)
    assert check.accepts(vectors, results)
    results[1, 40] += error
    assert not check.accepts(vectors, results)
    results[1, 41] -= error
    assert not check.accepts(vectors, results)


def test_freivalds_draws_its_secrets_from_the_operating_system(monkeypatch):
    """With secrets that are all alike, errors that cancel get through: so the check rests on `os.urandom` alone."""
    matrix, vectors = random_matrix(8, 8), random_vectors(1, 8)
    monkeypatch.setattr(os, "urandom", lambda size: b"\1" * size)
    assert Freivalds(matrix, 364).accepts(vectors, exact(matrix, vectors) + np.array([1, -1] + [0] * 6))


def tagged(node, op, nonce, data=b"", key=KEY, **fields):
    return v2.request(v2.Header(op, nonce, len(data), **fields), data, node.node_id, node.resident.epoch, key)


def test_a_damaged_foreign_or_replayed_request_changes_nothing():
    node = keyed_node()
    load, elsewhere = tagged(node, Op.LOAD, 5, b"\1\2\3\4"), keyed_node(node_id=DEFAULT_NODE_ID + 1)
    elsewhere.resident.epoch = node.resident.epoch
    for at in range(3, len(load)):
        assert node.feed(load[:at] + bytes([load[at] ^ 1]) + load[at + 1 :] + bytes(1056)) == b""
    assert node.feed(tagged(node, Op.LOAD, 5, b"\1\2\3\4", key=bytes(16))) == elsewhere.feed(load) == b""
    assert not node.resident.weights.any()
    assert node.feed(load)
    assert node.feed(tagged(node, Op.LOAD, 6, b"\5\5\5\5"))
    assert node.feed(load) == b""
    node.reset()
    node.feed(b"\xaa\x55\x02" + bytes(4) + KEY + b"\0")
    assert node.feed(load) == b""
    assert node.resident.weights[0].tolist() == [5] * 4


def test_no_message_of_version_2_could_be_one_of_version_1_or_of_another_kind(tiny, monkeypatch):
    messages, sign = set(), v2.sign
    for module in "trinet.wire.v2", "trinet.virtual.resident":
        monkeypatch.setattr(f"{module}.sign", lambda message, key: messages.add(message) or sign(message, key))
    bytes_sent(VirtualLink(Tampered(keyed_node())), tiny)
    assert {message[:2] for message in messages} == {b"\3Q", b"\3A", b"\3I", b"\3D"}
    assert min(map(len, messages)) > 20


def test_freivalds_refuses_sizes_at_which_its_sums_could_wrap():
    Freivalds(ones := Matrix(0, "wq", np.ones((2, 2), np.int8)), 2**45 - 1)
    with pytest.raises(ValueError, match="64 bits"):
        Freivalds(ones, 2**45)
    with pytest.raises(ValueError, match="outside ±364"):
        Freivalds(ones, 364).accepts(np.array([[-365, 0]]), np.array([[-365, -365]]))


def test_freivalds_is_exact_up_to_the_largest_result_and_past_what_float64_holds():
    weights, vectors = np.full((3000, 2000), 1093, np.int16), random_vectors(3, 2000) // 4 + 273
    vectors[0] = 364
    assert Freivalds(Matrix(0, "wq", weights, 7), 364).accepts(vectors[0], np.full(3000, 1093 * 364 * 2000))
    weights[:, 0] = 0
    check, results = (
        Freivalds(Matrix(0, "wq", weights, 7), 364),
        np.repeat(1093 * vectors[:, 1:].sum(axis=1, keepdims=True), 3000, axis=1),
    )
    assert check.accepts(vectors, results)
    results[2, 9] -= 1
    assert not check.accepts(vectors, results)


def test_freivalds_sees_only_whole_pages_of_signed_results(tiny, monkeypatch):
    seen, accepts = [], Freivalds.accepts
    monkeypatch.setattr(Freivalds, "accepts", lambda *arguments: seen.append(accepts(*arguments)) or seen[-1])
    node = keyed_node("wrong-answer@8")
    lie = node.lie
    node.lie = lambda frame, errors: lie(frame, errors)[:-8] + bytes(8)
    report = run_on(node, tiny, "resident", Plan(["gate"], vectors=10), retries=1)
    assert (report.verdict, seen) == ("pass", [True] * 9)


@pytest.mark.parametrize("sign", [1, -1])
def test_freivalds_bounds_both_signs(sign, monkeypatch):
    # Secrets of 2^15 let an error of 2^49 wrap to nothing.
    monkeypatch.setattr(os, "urandom", lambda size: b"\0\x80" * (size // 2))
    check, vector = Freivalds(Matrix(0, "wq", sign * np.array([[13, 0], [0, -1]]), 3), 364), np.array([364, 0])
    assert check.accepts(vector, np.array([sign * 13 * 364, 0]))
    assert not check.accepts(vector, np.array([sign * 13 * 364, sign << 49]))
    with pytest.raises(ValueError, match="outside"):
        check.accepts(np.array([sign * 365, 0]), np.zeros(2, int))
