"""The model of the USB bridge. Times here are simulated, so they do not depend on the machine."""

import pytest

from support import KEYS, keyed_node, random_matrix, random_vectors, run_on
from trinet import Connection, Plan, connect
from trinet.diagnose.linktest import LineTest
from trinet.wire.node import KINDS
from trinet_sim.bridge import Bridge, TimedNode
from trinet_sim.port import simulated_node

BYTES_A_SECOND = 24e6 / 21 / 10


def stalls(now):
    return now % 0.1 > 0.08


def test_a_lone_request_takes_its_bytes_and_two_milliseconds():
    result = LineTest(Bridge(TimedNode(keyed_node())), KEYS, 1).measure(1, 10)
    assert 0 < result.latency_ms - (2 + 1000 * (24 + 19) / BYTES_A_SECOND) < 0.25


@pytest.mark.parametrize(("window", "clean"), [(24, True), (26, True), (30, False), (64, False)])
def test_stalls_lose_bytes_only_where_the_window_overfills_the_buffer(window, clean):
    bridge = Bridge(TimedNode(keyed_node()), stalled=stalls)
    result = LineTest(bridge, KEYS, 0.1).measure(window, 2000)
    assert (result.clean, bridge.lost == 0, result.holes == 0) == (clean, clean, clean)


def test_without_stalls_a_large_window_loses_nothing():
    assert LineTest(Bridge(TimedNode(keyed_node())), KEYS, 0.1).measure(64, 2000).clean


@pytest.mark.parametrize("window", [30, 64, 128])
def test_flow_control_loses_nothing_under_the_same_stalls(tiny, window):
    bridge = Bridge(TimedNode(keyed_node()), rtscts=True, stalled=stalls)
    assert run_on(bridge, tiny, window=window, rtscts=True).verdict == "pass"
    assert bridge.lost == 0


@pytest.mark.parametrize("wired", [True, False])
def test_the_gateware_obeys_flow_control(tiny, wired):
    node = simulated_node("verilator", KINDS["small"])
    bridge = Bridge(node.simulator, rtscts=wired, stalled=lambda now: 0.1 < now % 0.2 < 0.19)
    report = run_on(bridge, tiny, "dot6", window=128, rtscts=True, setkey=True, timeout=0.2)
    node.close()
    assert (report.verdict, bridge.lost == 0) == ("pass" if wired else "incomplete", wired)


def test_mac32_reaches_99_percent_of_the_wire(bundled):
    bridge = Bridge(TimedNode(keyed_node()))
    report = run_on(bridge, bundled, plan=Plan(layers=[0], vectors=1))
    assert report.verdict == "pass"
    assert 0.99 < report.jobs * 24 / BYTES_A_SECOND / bridge.now() < 1


def test_paging_loads_the_weights_once_for_a_whole_batch():
    matrix, sent = random_matrix(600, 320), []
    for count in 1, 10:
        with connect(Connection(Bridge(TimedNode(keyed_node(capacity=4096))), KEYS)) as engine:
            engine.multiply([matrix], random_vectors(count, 320))
            sent.append(engine.task.tally.bytes_sent)
    assert sent[1] < 1.5 * sent[0]
