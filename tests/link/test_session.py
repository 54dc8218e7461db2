"""Single rules of a session, which whole runs would meet only by chance."""

from enum import EnumType
from unittest.mock import Mock

import pytest

from support import KEY, KEYS, PROTOCOLS, Tampered, keyed_node, random_matrix, random_vectors, run_on, splice
from trinet import CheckError, Connection, LinkError, Plan, connect, run
from trinet.core.task import Task
from trinet.engine.chunks import ChunkJobs
from trinet.engine.work import Work
from trinet.link.base import Limits, LinkLostError
from trinet.link.in_process import VirtualLink
from trinet.session.v1_groups import Nonces, Probes
from trinet.session.v2_groups import Requester
from trinet.session.window import Window
from trinet.virtual.node import VirtualNode
from trinet.wire import v2
from trinet.wire.common import DEFAULT_NODE_ID, Op

SMALL = Plan(["wq"], vectors=1, seed=1)


class Watched(VirtualLink):
    """Each read takes `seconds`, and the write numbered `unplug_at` finds the port gone."""

    def __init__(self, node, seconds=0, unplug_at=None):
        super().__init__(node)
        self.seconds, self.unplug_at = seconds, unplug_at
        self.clock, self.timeouts, self.writes, self.reopened = 0, [], [], 0

    def now(self):
        return self.clock

    def write(self, data):
        self.writes.append(data)
        if len(self.writes) == self.unplug_at:
            raise LinkLostError("unplugged")
        super().write(data)

    def read(self, wanted, timeout):
        self.clock += self.seconds
        self.timeouts.append(timeout)
        return super().read(wanted, timeout)

    def reopen(self):
        self.reopened += 1


class Listener(Task):
    def __init__(self):
        super().__init__()
        self.heard = []

    def on_node(self, peer):
        self.heard.append("joined")

    def on_trouble(self, node_id, failure, consequence):
        self.heard.append(consequence)


@pytest.mark.parametrize(("stated", "greeting", "used"), [(7, 0.25, 7), (None, 0.25, 25), (None, 0.01, 3)])
def test_the_timeout_is_the_stated_one_or_follows_the_first_greeting(tiny, stated, greeting, used):
    link = Watched(keyed_node("dropped@70"), greeting)

    def speed_up(done, jobs):
        link.seconds = 0

    assert run_on(link, tiny, plan=SMALL, progress=speed_up, timeout=stated, retries=1).verdict == "pass"
    assert (link.timeouts[0], set(link.timeouts[1:])) == (stated or 3, {used})


def test_a_port_is_reopened_only_if_it_was_lost(tiny):
    for link, reopened in (Watched(keyed_node("hole@70"), unplug_at=2), 1), (Watched(keyed_node("hole@70")), 0):
        assert (run_on(link, tiny, plan=SMALL, retries=1).verdict, link.reopened) == ("pass", reopened)


@pytest.mark.parametrize(
    ("answers", "noise", "retries", "reopened"), [(0, b"", 0, 0), (70, b"", 1, 1), (70, b"", 3, 3), (70, b"?", 2, 0)]
)
def test_a_port_that_falls_silent_is_reopened_once_for_each_retry(tiny, answers, noise, retries, reopened):
    def reopen():
        link.reopened += 1
        assert link.reopened < 9

    link = Watched(Tampered(keyed_node(), to_host=lambda data, offset: data if offset < 19 * answers else noise))
    link.reopen = reopen
    report = run_on(link, tiny, plan=SMALL, retries=retries)
    assert (report.verdict, report.tally.retries, link.reopened) == ("incomplete", retries, reopened)


def test_nothing_is_written_to_a_link_that_was_cancelled():
    (link := Watched(keyed_node())).cancelled = True
    with pytest.raises(KeyboardInterrupt), connect(Connection(link, KEYS)):
        pass
    assert not link.writes


def test_a_node_that_is_reset_between_two_questions_of_a_greeting_is_lost_and_not_blamed(tiny):
    feed = (node := keyed_node(capacity=0, protocols=("mac32",))).feed
    node.feed = lambda data: (feed(data), node.reset())[0]
    assert run_on(node, tiny, None, SMALL).tally.rejected == {"hole": 1}


def test_results_earn_back_a_retry_and_a_reset(tiny):
    node = VirtualNode()

    def reset_twice(done, jobs):
        if len(resets) < 2 and done > 200 * (len(resets) + 1):
            resets.append(node.reset())

    resets = []
    report = run_on(node, tiny, plan=Plan(["wq"], vectors=8), progress=reset_twice, retries=1, setkey=True)
    assert (report.verdict, report.tally.retries) == ("pass", 2)


@pytest.mark.parametrize("damage", [splice(19 * 11, flip=1), splice(19 * 11, lose=19)], ids=["magic", "a whole answer"])
def test_nothing_is_credited_after_the_framing_is_in_doubt(tiny, damage):
    report = run_on(VirtualLink(Tampered(keyed_node(), to_host=damage)), tiny, plan=SMALL)
    assert (report.verdict, report.tally.receipts, report.tally.rejected) == ("incomplete", 10, {"hole": 1})


def test_nor_after_a_bad_tag_if_the_stream_then_stops_short(tiny):
    def damage(data, offset):
        """After the greeting, the last byte so far is always held back."""
        held.extend(splice(19 * 12 - 1, flip=1)(data, offset))
        ready, held[:] = (held[:-1], held[-1:]) if offset else (held[:], b"")
        return bytes(ready)

    held = bytearray()
    report = run_on(VirtualLink(Tampered(keyed_node(), to_host=damage)), tiny, plan=SMALL)
    assert (report.verdict, report.tally.receipts) == ("incomplete", 10)


def test_the_first_bad_answer_to_a_request_that_prepares_the_node_ends_the_run(tiny):
    node = keyed_node()
    answer = node.answer
    node.answer = lambda frame: answer(frame)[:-8] + bytes(8) if frame[0] == 3 else answer(frame)
    assert run_on(node, tiny, "dot6", SMALL).tally.rejected == {"tag": 1}


def test_no_more_is_in_flight_than_the_node_says_that_it_can_hold(tiny, monkeypatch):
    assert run_on(link := Watched(keyed_node(request_buffer=1100)), tiny, "resident").verdict == "pass"
    assert 1000 < max(map(len, link.writes)) <= 1100


def test_another_node_cannot_take_over_after_a_break(tiny):
    link = Watched(keyed_node(), unplug_at=3)
    link.reopen = lambda: setattr(link, "node", keyed_node(node_id=DEFAULT_NODE_ID + 1))
    assert run_on(link, tiny, plan=SMALL, retries=3).tally.rejected == {"node_id": 1}


def test_a_damaged_claim_to_have_no_key_gets_no_key(tiny):
    node = Tampered(VirtualNode(), to_host=splice(18, flip=1))
    assert run_on(VirtualLink(node), tiny, setkey=True).tally.rejected == {"tag": 1}
    assert KEY not in node.requests


def test_a_wrong_key_is_a_failed_check_and_not_a_broken_link():
    with pytest.raises(CheckError), connect(Connection(VirtualLink(keyed_node()), {DEFAULT_NODE_ID: KEY[::-1]})):
        pass


def test_an_engine_that_has_met_a_lie_gives_no_more_products():
    matrices, vectors = [random_matrix(4, 4)], random_vectors(1, 4)
    with connect(Connection(link := Watched(keyed_node("wrong-answer@0")), KEYS)) as engine:
        for _ in range(2):
            link.writes.clear()
            with pytest.raises(CheckError, match="signed a wrong answer"):
                engine.multiply(matrices, vectors)
    assert not link.writes


@pytest.mark.parametrize(("error", "forgets"), [(KeyboardInterrupt(), True), (LinkLostError("unplugged"), False)])
def test_work_that_is_cut_off_at_an_unknown_point_leaves_no_map_of_the_nodes_memory(monkeypatch, error, forgets):
    matrices, vectors = [random_matrix(4, 4)], random_vectors(1, 4)
    with connect(Connection(link := Watched(keyed_node()), KEYS)) as engine:
        (due,), memory = engine.multiply(matrices, vectors), engine._memory
        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, LinkError)):
            patch.setattr(link, "write", Mock(side_effect=error))
            engine.multiply(matrices, vectors)
        assert (engine.multiply(matrices, vectors)[0] == due).all()
        assert (engine._memory is not memory) == forgets


def test_ctrl_c_behind_a_lie_is_not_held_up_and_keeps_the_failure(monkeypatch):
    with connect(Connection(link := Watched(keyed_node("wrong-answer@0")), KEYS)) as engine:
        monkeypatch.setattr(engine, "_accepted", lambda judged: judged.flaws.any() and interrupt())
        monkeypatch.setattr(engine, "examine_memory", link.writes.clear)
        interrupt = Mock(side_effect=KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            engine.multiply([random_matrix(4, 4)], random_vectors(1, 4))
        assert link.writes and engine.task.verdict(None) == "fail"


def test_only_our_own_requests_explain_a_later_greeting():
    with connect(Connection(VirtualLink(keyed_node()), KEYS)) as engine:
        requester = Requester(engine.session.identity.signer, first := engine.info)
    load = requester.request(Op.LOAD, 0, bytes(4))
    stamp, _ = v2.STAMPS.unpack(load.stamps)
    done = first._replace(last_nonce=load.header.nonce, weights_stamp=stamp)
    lost = done._replace(weights_stamp=first.weights_stamp)
    assert all(map(requester.explains, [first, done, lost]))
    requester.confirm(load.header.nonce)
    others = [done._replace(epoch=first.epoch ^ 1), *(done._replace(last_nonce=done.last_nonce + by) for by in (1, -1))]
    assert requester.explains(done) and not any(map(requester.explains, [lost, *others]))


def test_an_answer_in_a_later_group_is_looked_for_in_its_own_place():
    window, nonces, node = Window(Limits(999, 999, 99)), Nonces(), keyed_node()
    for count in 2, 3, 4:
        window.add(Probes(nonces, count))
    answers = node.feed(window.take_requests())
    for count in range(1, 10):
        window.received[:] = answers[: 19 * count]
        assert not window.latest_is_misplaced()


def test_bad_tags_end_a_run_at_the_limit(tiny, monkeypatch):
    monkeypatch.setattr("trinet.session.state.MAX_UNSIGNED_REJECTIONS", 0)
    report = run_on(keyed_node("flipped-tag"), tiny, plan=SMALL)
    assert report.tally.rejected == {"tag": 1}


@pytest.mark.parametrize(
    ("fault", "retries", "heard"),
    [
        ("hole@3", 1, ["retried"]),
        ("hole@3", 0, ["lost"]),
        ("wrong-answer@3", 0, ["rejected"]),
        ("wrong-answer", 0, ["rejected"] * 100),
    ],
)
def test_a_witness_hears_of_the_node_once_and_of_its_first_hundred_troubles(tiny, fault, retries, heard):
    connection = Connection(VirtualLink(keyed_node(fault)), KEYS, protocol="mac32", retries=retries)
    run(SMALL, connection, tiny, witness=(listener := Listener()))
    assert listener.heard == ["joined", *heard]


def test_a_lie_behind_a_break_outranks_the_break():
    node = Tampered(keyed_node("wrong-answer@2"), to_host=splice(19 * 2, lose=3))
    with connect(Connection(VirtualLink(node), KEYS, protocol="mac32")) as engine, pytest.raises(CheckError):
        engine.multiply([random_matrix(4, 4)], random_vectors(1, 4))


def test_a_product_that_lacks_one_receipt_is_not_given(monkeypatch):
    credit = ChunkJobs.credit
    matrices, vectors = [random_matrix(2, 4, planes=2)] * 2, random_vectors(1, 4)
    with connect(Connection(VirtualLink(keyed_node()), KEYS, protocol="mac32")) as engine:
        engine.multiply(matrices, vectors)
        assert (engine.task.tally.receipts, engine.task.tally.setup_receipts) == (48, 0)
        assert engine.peer.weights_multiplied == 2 * 2 * 4 * 2
        monkeypatch.setattr(ChunkJobs, "credit", lambda group, answers, ok: credit(group, answers, ok.cumsum() > 1))
        with pytest.raises(CheckError, match="lacks one of its receipts"):
            engine.multiply(matrices, vectors)


def test_a_row_is_complete_only_with_the_receipts_of_all_of_its_planes():
    work = Work([random_matrix(2, 4, planes=2)], random_vectors(1, 4))
    work.jobs_a_row, work.counted[:] = 1, [1, 1, 1, 0]
    assert work.complete()[0].tolist() == [[True, False]]


def test_a_port_that_is_lost_while_the_key_is_set_is_a_broken_link_and_is_reopened(tiny):
    link = Watched(VirtualNode(), unplug_at=2)
    assert (run_on(link, tiny, plan=SMALL, setkey=True, retries=1).verdict, link.reopened) == ("pass", 1)
    unacknowledged = Tampered(VirtualNode(), to_host=splice(65 * 19, lose=19))
    assert run_on(VirtualLink(unacknowledged), tiny, setkey=True).tally.rejected == {"hole": 1}


@pytest.mark.parametrize("fault", [None, "wrong-answer", "flipped-tag@0", "bad-status@0", "hole@0", "duplicate@0"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_numpy_is_handed_no_enum_where_it_could_drop_a_ctrl_c(tiny, monkeypatch, protocol, fault):
    def note(cls, name):
        probed.append((cls, name))
        raise AttributeError(name)

    probed, node = [], keyed_node(fault)
    monkeypatch.setattr(EnumType, "__getattr__", note, raising=False)
    assert (run_on(node, tiny, protocol, SMALL).verdict == "pass") == (fault is None)
    assert [entry for entry in probed if entry[1].startswith("__array")] == []
