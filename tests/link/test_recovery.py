import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import KEY, PROTOCOLS, BadCable, BadNetwork, Tampered, keyed_node, run_on, splice
from trinet import Plan
from trinet.link.in_process import VirtualLink
from trinet_sim.bridge import Bridge, TimedNode

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
PLAN = Plan(["wq", "down"], act="int8", vectors=2, seed=3)


def is_whole(report):
    return report.verdict == "pass" and report.tally.receipts == report.jobs and report.rows_exact == report.rows


def test_a_hole_is_shown_with_its_offset_and_the_bytes_around_it(tiny):
    node = Tampered(keyed_node(), to_host=splice(19 * 101 + 5, lose=16))
    report = run_on(VirtualLink(node), tiny)
    assert (report.verdict, report.tally.receipts, report.rows_exact) == ("incomplete", 100, 25)
    before, after = node.answers[19 * 101 - 24 : 19 * 101].hex(), node.answers[19 * 101 :][:5].hex()
    assert f"16 answer bytes never came; at offset 1,919 the stream reads {before} | {after}" in report.stopped
    assert "0.gate row 25, chunk 0" in report.stopped


def test_a_bad_tag_shows_the_message_that_should_have_been_signed(tiny):
    node = Tampered(keyed_node("flipped-tag@0"))
    (failure,) = run_on(VirtualLink(node), tiny).tally.failures
    request, answer = node.requests[48:72], node.answers[19:38]
    assert failure.detail.endswith((request[2:23] + answer[1:2] + answer[7:11]).hex())


def test_stray_bytes_are_a_broken_link_and_not_a_dishonest_node(tiny):
    report = run_on(VirtualLink(Tampered(keyed_node(), to_host=splice(19 * 50 + 4, insert=b"\0\0"))), tiny)
    assert (report.verdict, report.tally.receipts) == ("incomplete", 49)


@each_protocol
@given(st.booleans(), st.floats(0, 1), st.sampled_from([{"lose": 1}, {"lose": 59}, {"flip": 8}, {"insert": b"\xa5"}]))
def test_retries_get_past_any_one_fault(tiny, protocol, toward_node, where, damage):
    clean = run_on(keyed_node(), tiny, protocol, Plan(["wk", "wo"], seed=3))
    size = clean.tally.bytes_sent if toward_node else clean.tally.bytes_received
    change = {"to_node" if toward_node else "to_host": splice(int(where * (size - 1)), **damage)}
    report = run_on(
        VirtualLink(Tampered(keyed_node(), **change)), tiny, protocol, Plan(["wk", "wo"], seed=3), retries=4
    )
    assert is_whole(report)


@each_protocol
@pytest.mark.parametrize("fault", ["hole", "dropped", "duplicate", "flipped-tag", "foreign-nonce"])
def test_a_retry_is_counted_and_credits_nothing_twice(tiny, protocol, fault):
    report = run_on(keyed_node(f"{fault}@3"), tiny, protocol, PLAN, retries=1)
    assert is_whole(report)
    assert report.tally.retries == 1


def test_what_is_asked_again_has_fresh_nonces(tiny):
    node = Tampered(keyed_node("dropped@700"))
    assert is_whole(run_on(VirtualLink(node), tiny, retries=1))
    frames = [node.requests[at : at + 24] for at in range(0, len(node.requests), 24)]
    nonces = [frame[3:7] for frame in frames if any(frame)]
    assert len(set(nonces)) == len(nonces) > 1603


@each_protocol
def test_retries_run_out(tiny, protocol):
    report = run_on(keyed_node("dropped"), tiny, protocol, retries=3)
    assert (report.verdict, report.tally.retries, report.tally.receipts) == ("incomplete", 3, 0)


@each_protocol
def test_a_signed_wrong_answer_is_never_retried(tiny, protocol):
    report = run_on(keyed_node("wrong-answer@3"), tiny, protocol, retries=5)
    assert (report.verdict, report.tally.retries, report.tally.rejected) == ("fail", 0, {"result": 1})


@each_protocol
@pytest.mark.parametrize("disguise", ["a hole just before it", "a spoilt magic"])
def test_a_signed_wrong_answer_cannot_hide_behind_line_damage(tiny, protocol, disguise):
    node = keyed_node("wrong-answer@3")
    answer = node.answer

    def disguised(frame):
        job, raw = node.seen, answer(frame)
        if node.seen > job and (job, disguise) == (2, "a hole just before it"):
            return raw[:-3]
        return b"\0" + raw[1:] if node.seen > job and (job, disguise) == (3, "a spoilt magic") else raw

    node.answer = disguised
    report = run_on(node, tiny, protocol, retries=5)
    assert (report.verdict, report.tally.rejected["result"], report.tally.retries) == ("fail", 1, 0)


@each_protocol
def test_a_node_that_has_lost_its_key_is_said_to(tiny, protocol):
    report = run_on(keyed_node("reset@3"), tiny, protocol, retries=2)
    assert report.verdict == "incomplete"
    assert "has lost its key" in report.stopped


@each_protocol
def test_with_setkey_a_reset_is_survived(tiny, protocol):
    node = keyed_node("reset@3")
    assert is_whole(run_on(node, tiny, protocol, PLAN, retries=1, setkey=True))
    assert node.key == KEY


@each_protocol
@pytest.mark.parametrize("leftover", [b"AT\rAT\rAT\r\xaa", b"\xaa\x55\x01\x02", b"\xaa\x55\x11" + bytes(8) + b"\0\4"])
def test_a_parser_left_in_mid_frame_costs_no_retry(tiny, protocol, leftover):
    node = keyed_node()
    node.feed(leftover)
    assert is_whole(run_on(node, tiny, protocol))


def test_a_break_in_a_load_resends_only_what_was_not_acknowledged(bundled):
    plan = Plan(["gate"], [0], seed=1)
    clean = run_on(keyed_node(), bundled, "resident", plan)
    node = Tampered(keyed_node(), to_node=splice(40_000, lose=9))
    report = run_on(VirtualLink(node), bundled, "resident", plan, retries=1)
    assert is_whole(report)
    assert 0 < report.tally.bytes_sent - clean.tally.bytes_sent < 20_000


def test_a_lost_load_is_not_mistaken_for_a_lie(tiny):
    """The node goes on to sign products of weights with a gap in them. Its stamp shows the gap."""
    report = run_on(VirtualLink(Tampered(keyed_node(), to_node=splice(7000, flip=1))), tiny, "resident", retries=1)
    assert is_whole(report)
    assert report.tally.retries == 1


@each_protocol
def test_a_short_soak(bundled, protocol):
    cable = BadCable(keyed_node(), spacing=20_000, seed=1)
    plan = Plan(layers=[0], act="int8", vectors=40 if protocol == "resident" else 1, seed=1)
    report = run_on(cable, bundled, protocol, plan, retries=20)
    assert is_whole(report)
    assert min(cable.events.values()) > 3
    assert report.tally.retries > 30


def test_a_short_soak_on_a_bad_network(bundled):
    report = run_on(BadNetwork(keyed_node(), 0.05), bundled, "resident", Plan(layers=[0], act="int8", vectors=20))
    assert is_whole(report)
    assert report.tally.retries > 50


def test_a_lie_among_a_bad_networks_losses_is_caught(tiny):
    link = BadNetwork(keyed_node("wrong-answer"), 0.05)
    assert run_on(link, tiny, "resident", PLAN).verdict == "fail"


def test_a_network_that_carries_nothing_ends_the_run(tiny):
    link = BadNetwork(keyed_node(), 1)
    assert run_on(link, tiny, "resident").verdict == "incomplete"
    assert link.clock < 10


@pytest.mark.parametrize(("timeout", "verdict"), [(None, "pass"), (3, "incomplete")])
def test_a_node_that_was_slow_to_greet_is_given_longer(tiny, timeout, verdict):
    """At 1,200 baud, this LOAD is five seconds of silence."""
    link = Bridge(TimedNode(keyed_node()), baud=1200)
    assert run_on(link, tiny, "resident", Plan(["wq"], vectors=1), timeout=timeout).verdict == verdict


@each_protocol
def test_another_node_that_holds_the_key_is_never_retried(tiny, protocol):
    report = run_on(keyed_node("other-id@3"), tiny, protocol, retries=5)
    assert (report.verdict, report.tally.retries, report.tally.rejected) == ("fail", 0, {"node_id": 1})


def test_an_old_answer_to_other_operands_is_not_held_against_the_node(tiny):
    """Its nonce is stale, so it says nothing of what the node makes of this request."""
    node = keyed_node("wrong-answer@3")
    lie = node.lie
    node.lie = lambda frame, errors: lie(frame[:1] + b"old!" + frame[5:], errors)
    assert is_whole(run_on(node, tiny, retries=1))


def test_an_answer_that_ends_just_where_the_stream_does_is_credited(tiny):
    node = Tampered(keyed_node(), to_host=splice(19 * 11, lose=10**9))
    assert run_on(VirtualLink(node), tiny).tally.receipts == 10


@pytest.mark.parametrize("lie", [False, True])
def test_a_run_stops_if_the_node_was_not_prepared_as_asked(tiny, lie):
    """Otherwise every DOT6 that follows would be held against it."""
    node = keyed_node()
    answer = node.answer

    def first_setx_goes_wrong(frame):
        if frame[0] != 3 or frame[5:7] != b"\0\0":
            return answer(frame)
        return node._signed(frame, b"\x63", frame[:15]) if lie else answer(frame)[:-8] + bytes(8)

    node.answer = first_setx_goes_wrong
    report = run_on(node, tiny, "dot6", Plan(["gate"], vectors=1, seed=1))
    assert (report.tally.rejected, report.tally.receipts) == ({"result" if lie else "tag": 1}, 0)


def test_a_run_gives_up_on_a_node_none_of_whose_tags_verify(bundled):
    report = run_on(keyed_node("wrong-key"), bundled)
    assert (report.verdict, report.tally.receipts) == ("fail", 0)
    assert 1000 <= report.tally.rejected["tag"] < 3100


def test_only_loss_is_routine_on_a_network(tiny):
    link = BadNetwork(keyed_node(), 0)
    report = run_on(link, tiny, "resident", keys={0x5452494E: bytes(range(16))})
    assert (report.verdict, report.tally.retries) == ("fail", 0)


def test_a_lie_in_the_greeting_is_never_retried(tiny):
    node = keyed_node()
    node.answer = lambda frame: node._signed(frame, b"\x63", frame)
    report = run_on(node, tiny, retries=5)
    assert (report.verdict, report.tally.retries, report.tally.rejected) == ("fail", 0, {"result": 1})


def test_a_second_answer_to_the_greeting_is_noticed(tiny):
    node = Tampered(keyed_node(), to_host=lambda data, offset: data if offset else data * 2)
    assert run_on(VirtualLink(node), tiny).tally.rejected == {"nonce": 1}


@each_protocol
def test_a_node_that_resets_at_every_job_is_given_up_on(tiny, protocol):
    report = run_on(keyed_node("reset"), tiny, protocol, retries=2, setkey=True)
    assert (report.verdict == "pass", report.tally.retries <= 3) == (False, True)


class Stalling(VirtualLink):
    """Goes silent once, as the first job is answered. Then everything comes after all, unless the node has died."""

    def __init__(self, node, dies=False):
        super().__init__(node)
        self.stalled, self.dies = False, dies

    def write(self, data):
        if not (self.stalled and self.dies):
            super().write(data)

    def read(self, wanted, timeout):
        if self.node.seen and not self.stalled:
            self.stalled = True
            return b""
        return super().read(wanted, timeout)


@each_protocol
def test_a_signed_wrong_answer_cannot_hide_by_coming_late(tiny, protocol):
    report = run_on(Stalling(keyed_node("wrong-answer@0")), tiny, protocol, retries=3)
    assert (report.verdict, report.tally.rejected, report.tally.receipts) == ("fail", {"result": 1}, 0)


def test_nor_can_it_on_a_network(tiny):
    class Late(BadNetwork):
        def _receive(self, timeout):
            reply = super()._receive(timeout)
            if self.node.seen and not hasattr(self, "delayed"):
                self.delayed, self.clock = self.to_host.insert(0, reply), self.clock + timeout + 1e-9
                return None
            return reply

    report = run_on(Late(keyed_node("wrong-answer@0"), 0), tiny, "resident")
    assert (report.verdict, report.tally.rejected) == ("fail", {"result": 1})


@each_protocol
def test_late_answers_are_not_called_a_replay(tiny, protocol):
    report = run_on(Stalling(keyed_node("wrong-answer@99999"), dies=True), tiny, protocol, retries=1)
    assert (report.verdict, report.tally.rejected) == ("incomplete", {"hole": 1})
