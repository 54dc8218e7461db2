import json

import pytest

from support import KEY, KEYS, PROTOCOLS, Tampered, keyed_node, run_on, splice
from trinet import InputError
from trinet.link.in_process import VirtualLink
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import NodeSpec

SETKEY_AT = 24 + 65 * 24
ACKNOWLEDGEMENT_AT = 65 * 19


def set_key(node, model, protocol="mac32", **options):
    report = run_on(VirtualLink(node), model, protocol, setkey=True, **options)
    assert KEY.hex() not in json.dumps(report.as_json()) + repr(report)
    return report


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_unkeyed_node_gets_its_key(tiny, protocol):
    node = VirtualNode()
    assert set_key(node, tiny, protocol).verdict == "pass"
    assert node.key == KEY


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_without_setkey_an_unkeyed_node_fails_and_gets_no_key(tiny, protocol):
    node = Tampered(VirtualNode())
    report = run_on(VirtualLink(node), tiny, protocol)
    assert (report.verdict, report.tally.rejected) == ("fail", {"status": 1})
    assert "--setkey" in report.stopped
    assert KEY not in node.requests


def test_a_node_that_has_a_key_is_never_sent_one(tiny):
    node, other = Tampered(keyed_node()), bytes(range(1, 17))
    report = set_key(node, tiny, keys={DEFAULT_NODE_ID: other})
    assert (report.verdict, report.tally.rejected) == ("fail", {"tag": 1})
    assert other not in node.requests


@pytest.mark.parametrize("damage", [{"to_node": splice(500, flip=4)}, {"to_host": splice(700, lose=3)}])
def test_the_key_is_not_sent_over_a_line_that_damaged_a_probe(tiny, damage):
    node = Tampered(VirtualNode(), **damage)
    report = set_key(node, tiny)
    assert report.verdict == "incomplete"
    assert "the key was not sent" in report.stopped
    assert KEY not in node.requests


@pytest.mark.parametrize("retries", [0, 2])
def test_a_damaged_setkey_is_noticed(tiny, retries):
    report = set_key(Tampered(VirtualNode(), to_node=splice(SETKEY_AT + 10, flip=1)), tiny, retries=retries)
    assert (report.verdict, report.tally.receipts) == ("fail", 0)
    assert retries or "reset it" in report.stopped


def test_a_lost_acknowledgement_is_survived_with_a_retry_and_the_key_is_sent_once(tiny):
    node = Tampered(VirtualNode(), to_host=splice(ACKNOWLEDGEMENT_AT, lose=19))
    report = set_key(node, tiny, retries=1)
    assert (report.verdict, report.tally.retries, node.requests.count(KEY)) == ("pass", 1, 1)


def test_the_key_is_chosen_by_the_id_that_answers(tiny):
    node, its_key = VirtualNode(NodeSpec(node_id=0xBEEF)), bytes(range(1, 17))
    assert set_key(node, tiny, keys=KEYS | {0xBEEF: its_key}).node_id == "0x0000BEEF"
    assert node.key == its_key
    with pytest.raises(InputError, match="node 0x0000BEEF answers"):
        set_key(node, tiny)


@pytest.mark.parametrize(("key", "cause"), [(bytes(16), "all-zero"), (b"short", "16 bytes")])
def test_a_weak_key_is_refused(tiny, key, cause):
    with pytest.raises(InputError, match=cause):
        set_key(VirtualNode(), tiny, keys={DEFAULT_NODE_ID: key})


@pytest.mark.parametrize("port", ["socket://192.0.2.1:1", "rfc2217://board.invalid:1", "spy:///dev/null"])
def test_a_key_is_not_sent_where_others_could_read_it(tiny, monkeypatch, port):
    monkeypatch.setattr("trinet.runner.connection.SerialLink", lambda *_, **__: pytest.fail("the port was opened"))
    with pytest.raises(InputError, match="travels in clear"):
        run_on(port, tiny, setkey=True)


def test_a_node_that_forgets_the_key_at_once_is_sent_it_once(tiny):
    inner = VirtualNode()
    node = Tampered(inner, to_host=lambda data, _: inner.reset() or data)
    report = set_key(node, tiny)
    assert (report.tally.rejected, node.requests.count(KEY), "--setkey" in report.stopped) == ({"status": 1}, 1, False)
