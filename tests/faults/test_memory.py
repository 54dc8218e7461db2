"""A node whose DDR3 fails is not used and not blamed. After a wrong answer, the host looks at the node's memory."""

import json
import re

import pytest

from support import KEYS, ddr3_node, keyed_node, pty_for, run_on
from trinet import Plan
from trinet.cli.main import main
from trinet.link.in_process import VirtualLink
from trinet.session.bring_up import MemoryFailure, bring_up
from trinet.virtual import dram
from trinet.wire import v3
from trinet.wire.common import DEFAULT_NODE_ID, Op


@pytest.fixture
def on(key_file, capsys):
    def command(node, *arguments):
        with pty_for(node) as port:
            status = main([*map(str, arguments), "--port", port, "--keys", str(key_file)])
        return status, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize("dram_bits", [16, 32])
def test_each_lane_is_set_to_the_middle_of_its_own_eye(on, dram_bits):
    node, lanes = ddr3_node(dram_bits=dram_bits), range(dram_bits // 8)
    assert "DDR3: closed" in on(node, "info")[1]
    assert on(node, "info", "--test-memory")[0] == 0
    places = [dram.TAPS_A_BIT * node.resident._slips[lane] + node.resident._taps[lane] for lane in lanes]
    assert places == [dram.FIRST_EYE + dram.SKEW * lane + dram.EYE_TAPS // 2 for lane in lanes]
    (found,) = json.loads(on(node, "info", "--json")[1])["nodes"]
    assert [(lane["taps"], lane["margin_ps"]) for lane in found["dram"]["lanes"]] == [(11, 390)] * len(lanes)


def test_a_node_with_no_dram_has_none_to_test(on):
    status, output = on(keyed_node(), "info", "--test-memory")
    assert (status, "has no DRAM to test" in output) == (2, True)


@pytest.mark.parametrize("work", [("run", "--protocol", "resident"), ("generate", "a")])
@pytest.mark.parametrize(
    ("fault", "taps", "cause"),
    [
        ("dead-lane", 11, "lane 1 of its DDR3 is dead"),
        ("weak-cell", 11, "failed the test in 1 of 2 spans, from word 131,072, on DQ 5"),
        (None, 3, "lane 0 of its DDR3 reads right at only 3 taps"),
    ],
)
def test_a_memory_that_fails_is_left_closed(on, tiny_path, monkeypatch, work, fault, taps, cause):
    monkeypatch.setattr(dram, "EYE_TAPS", taps)
    status, output = on(node := ddr3_node(fault), *work, "--model", tiny_path)
    assert (status, cause in output, "wrong answer" in output, node.resident.capacity) == (3, True, False, 0)


def failure_of(burst_words, words, wrong_bits):
    """Of a bring-up whose checks find `wrong_bits(request, taps)`."""
    steps, states, taps = bring_up(burst_words), None, 0
    try:
        while True:
            requests, states = steps.send(states), []
            for request in requests:
                if request.op == Op.SETUP:
                    taps = [write.register for write in v3.read_setup(request.data)].count(v3.Register.TAP_STEP)
                states.append(v3.MemoryState(words, wrong_bits(request, taps), 0))
    except StopIteration:
        return "none"
    except MemoryFailure as failure:
        return str(failure)


@pytest.mark.parametrize(
    ("burst_words", "words", "wrong_bits", "failure"),
    [
        (2, 64, lambda request, taps: taps > 3, "none"),
        (4, 0, lambda request, taps: 0, "0 words of DRAM in 2 lanes"),
        (1, 64, lambda request, taps: 0, "in 0 lanes"),
        (16, 64, lambda request, taps: 0, "in 8 lanes"),
        (4, 64, lambda request, taps: 0x1400 if taps == 7 else 0xFF00, "the best loses DQ 10, 12$"),
        (4, 3 << 17, lambda request, taps: request.address >> 16, "2 of 3 spans, from word 131,072, on DQ 1, 2;"),
    ],
)
def test_a_failure_names_its_cause(burst_words, words, wrong_bits, failure):
    assert re.search(failure, failure_of(burst_words, words, wrong_bits))


def test_a_fleet_does_not_start_with_a_dead_lane(tiny):
    links = [VirtualLink(ddr3_node()), VirtualLink(ddr3_node("dead-lane", node_id=DEFAULT_NODE_ID + 1))]
    report = run_on(links, tiny, "resident", keys=KEYS)
    assert (report.verdict, report.tally.receipts) == ("incomplete", 0)


@pytest.mark.parametrize("make", [keyed_node, ddr3_node])
@pytest.mark.parametrize(
    ("fault", "finding"),
    [("flipped-memory@1", "does not hold the weights that were loaded"), ("wrong-answer@1", "still holds the weights")],
)
def test_a_wrong_answer_fails_and_the_report_says_whether_the_weights_are_there(
    on, tiny, tiny_path, make, fault, finding
):
    report = run_on(make(fault), tiny, "resident", Plan(["gate"], act="int8", vectors=2, seed=1))
    assert (report.verdict, finding in report.nodes[0].memory) == ("fail", True)
    status, output = on(make(fault), "generate", "a", "--model", tiny_path)
    assert (status, finding in output) == (1, True)
