"""Shared passes, kept conversations, and what happens when a client or a node does not hold up."""

import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import openai
import pytest

from serving import PATIENCE, said, serving, wait_until
from support import KEYS, keyed_node
from trinet import CheckError, Connection, CpuEngine, Generation, InputError, LinkError
from trinet.core.task import Task
from trinet.inference.decoder import Decoder
from trinet.link.base import LinkLostError
from trinet.link.in_process import VirtualLink
from trinet.model.network import Router
from trinet.server import conversations, listening, scheduler
from trinet.wire.common import DEFAULT_NODE_ID

CHAT = "/v1/chat/completions"


class Held(CpuEngine):
    """Gives products only while `go` is set."""

    def __init__(self):
        super().__init__()
        self.go = threading.Event()
        self.go.set()

    def multiply(self, matrices, vectors):
        assert self.go.wait(60)
        return super().multiply(matrices, vectors)


def ask(server, *turns, tokens=6, **others):
    status, reply = server.call(CHAT, {"messages": said(*turns), "max_tokens": tokens, "seed": 1} | others)
    return (reply["choices"][0]["message"]["content"], reply["statement"]["logits_sha256"]) if status == 200 else status


def alone(model, *turns, tokens=6):
    text = Generation(model, said(*turns), tokens, temperature=1, seed=1)
    return "".join(text.stream(CpuEngine())), text.logits_sha256


@pytest.fixture(params=[None, "escalate", "abstain"])
def any_model(request, chatty):
    """With a router, the low level answers the first 30 positions, with another RoPE."""
    low = replace(chatty.network, frequencies=chatty.network.frequencies // 2)
    return replace(chatty, router=request.param and Router(low, 0, 30, request.param))


@contextmanager
def scheduling(model, engine, parallel=8):
    (running := scheduler.Scheduler(model, engine, Task(), parallel, print)).start()
    try:
        yield running
    finally:
        running.stop()


def job_of(model, prompt, tokens):
    """A job, and a function that waits for its next event."""
    events = queue.SimpleQueue()
    job = scheduler.Job(Generation(model, prompt, tokens, chat=False), b"", events.put)
    return job, lambda: events.get(timeout=PATIENCE)


def test_an_engine_that_is_wrong_never_starts_serving(chatty):
    class Wrong(CpuEngine):
        def multiply(self, matrices, vectors):
            raise CheckError("wrong")

    with pytest.raises(CheckError), scheduling(chatty, Wrong()):
        pass


def test_an_idle_scheduler_wakes_at_once_for_a_job_and_to_stop(chatty, monkeypatch):
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 1000)
    with scheduling(chatty, CpuEngine()) as running:
        wait_until(lambda: running._news._cond._waiters)
        running.submit((waited := job_of(chatty, "a", 3))[0])
        assert "".join(pieces := list(iter(waited[1], None))) == waited[0].text.text and all(pieces)
        wait_until(lambda: running._news._cond._waiters)
        assert (running.counts["passes"], running.counts["new_tokens"]) == (3, 3)
    assert not running._thread.is_alive()


def test_a_healthy_scheduler_that_is_idle_sends_nothing(chatty, monkeypatch):
    waits = []
    with scheduling(chatty, CpuEngine()) as running:
        monkeypatch.setattr(running._news, "wait", waits.append)
        running._news.set()
        wait_until(lambda: len(waits) > 2)
    assert not running.counts["passes"]


def test_a_long_prompt_takes_a_small_share_of_each_pass_only_while_others_wait_for_tokens(chatty, monkeypatch):
    real, passes = Decoder.advance_together, []
    monkeypatch.setattr(scheduler, "SHARED_PROMPT_BATCH", 8)
    with scheduling(chatty, CpuEngine(), parallel=2) as running:
        jobs = [job_of(chatty, "a" * length, tokens) for length, tokens in ((20, 3), (40, 1), (5, 1))]
        first, second, third = (len(job.text.prompt_tokens) for job, _ in jobs)

        def advance(self, sequences):
            passes.append([len(tokens) for _, tokens in sequences])
            for job, _ in jobs[1:] * (len(passes) == 1):
                running.submit(job)
            return real(self, sequences)

        monkeypatch.setattr(Decoder, "advance_together", advance)
        running.submit(jobs[0][0])
        for _, next_event in jobs:
            assert "" not in iter(next_event, None)
    shared = passes[1][1]
    assert (shared <= 8, passes) == (True, [[first], [1, shared], [1, shared], [second - 2 * shared, third]])


@pytest.mark.parametrize(
    ("errors", "has_another_node", "ended"),
    [
        ([CheckError("lie")], True, [CheckError, CheckError, None]),
        ([CheckError("lie")], False, [CheckError] * 3),
        ([InputError("one text's"), CheckError("lie")], False, [CheckError] * 3),
        ([LinkError("cut"), LinkError("cut")], True, [LinkError] * 3),
    ],
    ids=str,
)
def test_a_failed_pass_ends_its_own_texts_and_all_once_no_node_is_left(
    chatty, monkeypatch, errors, has_another_node, ended
):
    """Two texts are on one level, and the third on another."""
    real, left, warnings, other = scheduler.advance_texts, list(errors), [], replace(chatty.network)

    def advance(texts, size):
        if left:
            raise left.pop(0)
        return real(texts, size)

    monkeypatch.setattr(scheduler, "advance_texts", advance)
    (engine := CpuEngine()).retire_failed = lambda task: has_another_node
    running = scheduler.Scheduler(chatty, engine, Task(), 8, warnings.append)
    jobs = [job_of(model, "a", 1) for model in (chatty, chatty, replace(chatty, network=other))]
    for job, _ in jobs:
        running.submit(job)
    monkeypatch.setattr(threading, "excepthook", warnings.append)
    running.start()
    ends = [next(event for event in iter(next_event, 0) if not isinstance(event, str)) for _, next_event in jobs]
    running.stop()
    assert [end and type(end) for end in ends] == ended
    assert (len(warnings), running.counts["failed_checks"]) == (1, CheckError in ended)


def test_a_reply_that_comes_back_stripped_still_finds_its_cache(chatty):
    kept, text = conversations.Conversations(), Generation(chatty, said("a"), 3)
    list(text.stream(CpuEngine()))
    kept.keep(b"", text, {})
    assert kept.take(b"", Generation(chatty, said("a", f" {text.text}\n", "b")))[0] is text.routed


@pytest.mark.parametrize("limit", ["MOST_CONVERSATIONS", "MOST_BYTES"])
def test_the_oldest_conversation_goes_first_and_each_is_taken_once(chatty, monkeypatch, limit):
    kept, texts = conversations.Conversations(), [Generation(chatty, prompt, 1, chat=False) for prompt in "abc"]
    for text in texts:
        list(text.stream(CpuEngine()))
    two = 2 * conversations.Kept(texts[0].routed, {}, 0).size if limit == "MOST_BYTES" else 2
    monkeypatch.setattr(conversations, limit, two)
    for text in texts:
        kept.keep(b"", text, {})
    again = [Generation(chatty, text.request.prompt + text.text, 1, chat=False) for text in texts]
    assert [kept.take(b"", text)[0] for text in 2 * again] == [None, texts[1].routed, texts[2].routed] + 3 * [None]
    monkeypatch.setattr(conversations, "MOST_BYTES", 1)
    kept.keep(b"", texts[0], {})
    assert kept.take(b"", again[0])[0] is texts[0].routed


def test_requests_share_passes_and_each_gets_the_bits_that_it_would_alone(any_model):
    prompts = ["a " * count for count in (1, 60, 3, 4, 2, 130, 1, 5)]
    with serving(any_model, engine := Held(), parallel=6) as server, ThreadPoolExecutor(8) as pool:
        engine.go.clear()
        replies = [pool.submit(ask, server, prompt, tokens=20) for prompt in prompts]
        wait_until(lambda: len(server.scheduler.waiting) + len(server.scheduler.running) == 8)
        engine.go.set()
        assert [reply.result() for reply in replies] == [alone(any_model, prompt, tokens=20) for prompt in prompts]
        assert server.scheduler.counts["passes"] < 80


def test_earlier_turns_are_not_computed_again(any_model):
    with serving(any_model) as server:
        turns, counts = [], server.scheduler.counts
        for turn in range(6):
            turns.append(f"say {turn}")
            for edit in "", " again":
                before = counts["prompt_tokens"]
                reply = ask(server, *turns[:-1], turns[-1] + edit, tokens=3)
                assert reply == alone(any_model, *turns[:-1], turns[-1] + edit, tokens=3)
                assert any_model.router or counts["prompt_tokens"] - before < 45
            turns[-1:] = [turns[-1] + edit, reply[0]]
        assert counts["reused_tokens"] > 300 or any_model.router.outside == "abstain"


def test_only_the_whole_of_a_conversation_in_the_same_scope_finds_its_cache(chatty, monkeypatch):
    with serving(chatty, keys=["a" * 16, "b" * 16]) as server:

        def reused(key, path, **body):
            before = server.scheduler.counts["reused_tokens"]
            reply = server.call(
                path, {"max_tokens": 4, "temperature": 0} | body, {"Authorization": f"Bearer {key * 16}"}
            )[1]
            return server.scheduler.counts["reused_tokens"] - before, reply["statement"]["claim"]["text"]

        _, text = reused("a", CHAT, messages=said("my secret is 1234"))
        whole = said("my secret is 1234", text, "more")
        assert not reused("a", CHAT, messages=said("my secret is 1234"))[0]
        assert not reused("a", CHAT, messages=said("my secret is 1234", text + "x", "more"))[0]
        assert not reused("b", CHAT, messages=whole)[0]
        assert not reused("a", CHAT, messages=whole, user="someone")[0]
        assert reused("a", CHAT, messages=whole)[0]
        _, text = reused("a", "/v1/completions", prompt="my secret is 1234")
        assert not reused("a", "/v1/completions", prompt="my secret is 123")[0]
        assert reused("a", "/v1/completions", prompt=f"my secret is 1234{text} and")[0]
        monkeypatch.setattr(conversations, "MOST_BYTES", 1)
        reused("a", CHAT, messages=said("other"))
        assert not reused("a", CHAT, messages=whole)[0]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place(chatty, stream):
    with serving(chatty, engine := Held(), parallel=1, queue=1) as server:
        engine.go.clear()
        running, waiting = (
            server.send(CHAT, {"messages": said("a"), "stream": stream, "temperature": 0}) for _ in range(2)
        )
        wait_until(lambda: server.scheduler.waiting and server.scheduler.running)
        assert ask(server, "b") == 429
        running.close()
        waiting.close()
        wait_until(lambda: server.api._room == 2)
        engine.go.set()
        assert ask(server, "b") == alone(chatty, "b")
        assert server.scheduler.counts["new_tokens"] <= 7


def test_replies_in_flight_get_an_error_in_openais_shape_when_the_server_stops(chatty, monkeypatch):
    monkeypatch.setattr(listening, "GRACE_SECONDS", 0.05)
    step = Generation.step
    with serving(chatty, engine := Held()) as server, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Generation, "step", lambda *given: (given[0].text and engine.go.clear(), step(*given))[1])
        stream = server.client.chat.completions.create(model="chatty", messages=said("a"), seed=1, stream=True)
        whole = pool.submit(server.call, CHAT, {"messages": said("b")})
        wait_until(lambda: len(server.scheduler.waiting) + len(server.scheduler.running) == 2)
        server.web.should_exit = True
        with pytest.raises(openai.APIError, match="is stopping"):
            list(stream)
        assert (whole.result()[0], whole.result()[1]["error"]["code"]) == (503, "stopping")
        engine.go.set()


@pytest.mark.parametrize(("error", "status"), [(InputError("too large"), 400), (ValueError("private"), 500)])
def test_one_texts_own_trouble_ends_no_other(chatty, monkeypatch, error, status):
    real, (poison,) = Decoder.advance_together, chatty.tokenizer.encode("~")

    def advance(self, sequences):
        states = real(self, sequences)
        if any(poison in tokens for _, tokens in sequences):
            raise error
        return states

    due = alone(chatty, "a")
    monkeypatch.setattr(Decoder, "advance_together", advance)
    with serving(chatty, engine := Held()) as server, ThreadPoolExecutor(2) as pool:
        engine.go.clear()
        good = pool.submit(ask, server, "a")
        wait_until(lambda: server.scheduler.running)
        bad = pool.submit(ask, server, "~")
        wait_until(lambda: server.scheduler.waiting)
        engine.go.set()
        assert (good.result(), bad.result()) == (due, status)
        assert "private" not in str(server.warnings)


class Cable(VirtualLink):
    is_cut = False

    def write(self, data):
        if self.is_cut:
            raise LinkLostError("unplugged")
        super().write(data)

    def reopen(self):
        pass

    def lie(self):
        """From now on, the node's weights are not the model's."""
        memory = self.node.resident
        memory.write_weights(0, bytes(4096))


def fleet(count):
    links = [Cable(keyed_node(node_id=DEFAULT_NODE_ID + at)) for at in range(count)]
    return links, Connection(links, {DEFAULT_NODE_ID + at: KEYS[DEFAULT_NODE_ID] for at in range(count)}, retries=1)


def states(server):
    status, health = server.call("/health")
    return status, health["status"], [node["state"] for node in health["nodes"]]


def test_a_lie_ends_the_reply_before_its_token_and_takes_the_node_out(chatty, monkeypatch):
    links, connection = fleet(3)
    with serving(chatty, connection) as server:
        step, pieces = Generation.step, []

        def lie_after_three(self, logits):
            if len(self.tokens) == 2:
                links[1].lie()
            return step(self, logits)

        with monkeypatch.context() as patch, pytest.raises(openai.APIError, match="failed a check"):
            patch.setattr(Generation, "step", lie_after_three)
            for chunk in server.client.chat.completions.create(model="chatty", messages=said("a"), seed=1, stream=True):
                pieces.append(chunk.choices[0].delta.content)
        assert pieces and alone(chatty, "a", tokens=3)[0].startswith("".join(pieces))
        assert states(server) == (200, "degraded", ["ok", "failed", "ok"])
        assert 'state="failed"} 0.0' in server.call("/metrics")[1]
        assert ask(server, "a") == alone(chatty, "a")
        links[0].is_cut = True
        assert ask(server, "b") == alone(chatty, "b")
        assert states(server) == (200, "degraded", ["unreachable", "failed", "ok"])
        links[2].lie()
        assert [ask(server, "c"), ask(server, "c")] == [502, 503]
        assert states(server) == (503, "failed", ["unreachable", "failed", "failed"])
        assert len(server.warnings) == 2
        assert server.scheduler.task.verdict(None) == "fail"


def test_a_lone_node_that_was_unplugged_comes_back(chatty, monkeypatch):
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0.02)
    (link,), connection = fleet(1)
    with serving(chatty, connection) as server:
        link.is_cut = True
        assert (ask(server, "a"), states(server)) == (503, (503, "unreachable", ["unreachable"]))
        link.is_cut = False
        wait_until(lambda: states(server) == (200, "ok", ["ok"]))
        assert ask(server, "a") == alone(chatty, "a")
        assert json.dumps(server.warnings).count("unplugged") == 1
