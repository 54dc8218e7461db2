"""The API, as OpenAI's own client and a plain HTTP one see it."""

import json
import os
import signal
import subprocess
import sys

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families

from serving import SERVER_KEY, said, serving
from trinet import CpuEngine, Expectations, Generation, PublicKey, audit_statement
from trinet.cli.main import main
from trinet.server import app

CHAT, KEY, OTHER_KEY = "/v1/chat/completions", "k" * 16, "o" * 16
HELLO = {"messages": said("hello"), "max_tokens": 5}


@pytest.fixture(scope="module")
def server(chatty):
    with serving(chatty) as running:
        yield running


def alone(model, *request, **options):
    text = Generation(model, *request, **options)
    return "".join(text.stream(CpuEngine()))


def test_a_chat_whole_and_streamed_is_the_text_that_generate_gives(server, chatty, tmp_path):
    messages = [{"role": "system", "content": "naïve"}, *said("def", "mean", "日本語")]
    options = {"temperature": 0.9, "top_p": 0.9, "seed": 3, "stop": ["zzz"]}
    ask = {
        "model": server.client.models.list().data[0].id,
        "messages": messages,
        "extra_body": {"top_k": 50},
        **options,
    }
    whole = server.client.chat.completions.create(**ask, max_completion_tokens=12)
    chunks = list(
        server.client.chat.completions.create(**ask, max_tokens=12, stream=True, stream_options={"include_usage": True})
    )
    due = alone(chatty, messages, 12, top_k=50, **options)
    assert whole.choices[0].message.content == "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == due
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 12)
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason, chunks[-1].usage) == (
        "assistant",
        "length",
        whole.usage,
    )
    ChatCompletion.model_validate(whole.to_dict())
    for saved in (
        whole.to_json(),
        whole.model_dump_json(),
        "\n".join(ChatCompletionChunk.model_validate(c.to_dict()).to_json() for c in chunks),
    ):
        (path := tmp_path / "reply.json").write_text(saved, "utf-8")
        assert audit_statement(path, chatty, Expectations(SERVER_KEY.public, prompt=messages)).verdict == "pass"


def test_a_completion_is_plain_text_and_may_bring_a_challenge(server, chatty, tmp_path):
    body = {"prompt": ["<s>def"], "challenge": "AB" * 16}
    reply = server.client.completions.create(model="chatty", prompt="<s>def", extra_body={"challenge": "ab" * 16})
    assert reply.choices[0].text == alone(chatty, "<s>def", 16, temperature=1, chat=False, challenge=b"\xab" * 16)
    (path := tmp_path / "events").write_text(server.call("/v1/completions", body | {"stream": True})[1], "utf-8")
    (key := tmp_path / "key.pub").write_text(server.call("/v1/public-key")[1])
    for challenge, verdict in (b"\xab" * 16, "pass"), (b"\xac" * 16, "fail"):
        found = audit_statement(path, chatty, Expectations(PublicKey.read(key), challenge=challenge))
        assert (found.verdict, found.coverage.get("text", reply.choices[0].text)) == (verdict, reply.choices[0].text)


def test_a_stop_string_ends_a_reply_and_the_context_ends_one_with_no_limit(server, chatty):
    text = alone(chatty, "hello", 9)
    stop = next(letter for letter in text[2:] if letter.isalpha())
    choice = server.call(CHAT, HELLO | {"temperature": 0, "max_tokens": 9, "stop": stop})[1]["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text.partition(stop)[0], "stop")
    reply = server.call(CHAT, {"messages": said("a " * 240), "temperature": 0})[1]
    assert reply["statement"]["claim"]["max_tokens"] == 513 - reply["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    "harmless",
    [
        {"n": 1, "frequency_penalty": 0.0, "logit_bias": {}, "logprobs": False, "tools": [], "stop": None, "user": "u"},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "hello"}], "refusal": None}], "top_k": -1},
        {"response_format": {"type": "text"}, "metadata": {"a": "b"}, "max_completion_tokens": 5, "seed": -1},
        {"functions": [], "function_call": "none", "reasoning_effort": "none", "prompt_cache_retention": "24h"},
        {"verbosity": "medium", "stop": "", "prompt_cache_options": {"mode": "implicit"}},
    ],
)
def test_what_asks_for_nothing_changes_nothing(server, chatty, harmless):
    reply = server.call(CHAT, HELLO | {"temperature": 0} | harmless)[1]
    assert reply["choices"][0]["message"]["content"] == alone(chatty, "hello", 5)


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        *(
            (HELLO | {name: value}, 400, "unsupported_parameter")
            for name, value in [
                ("n", 2),
                ("presence_penalty", 0.1),
                ("logit_bias", {"5": 1}),
                ("logprobs", 0),
                ("echo", True),
                ("min_p", 0.1),
                ("tools", [{}]),
                ("response_format", {"type": "json_object"}),
                ("prompt", "x"),
                ("reasoning_effort", "low"),
            ]
        ),
        *(
            (HELLO | change, 400, "invalid_request")
            for change in [
                {"messages": None},
                {"messages": []},
                {"messages": [{"role": "user"}]},
                {"messages": [{"role": "user", "content": "a", "name": "b"}]},
                {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
                {"max_tokens": 0},
                {"temperature": -1},
                {"top_p": 2},
                {"seed": 1.5},
                {"seed": -(2**70)},
                {"stop": [""]},
                {"challenge": "abc"},
                {"stream": "yes"},
                {"max_completion_tokens": 6},
                {"messages": said("\ud800")},
                {"top_k": 10**40},
            ]
        ),
        *(
            (body, 400, "invalid_request")
            for body in (b"", b"[]", b"{", b"\xff", b"[" * 99_999, b'{"temperature": 1e999}')
        ),
        (HELLO | {"model": "gpt-4"}, 404, "model_not_found"),
        (HELLO | {"max_tokens": 600}, 400, "context_length_exceeded"),
        ({"messages": said("a " * 600)}, 400, "context_length_exceeded"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_request_is_refused_in_openais_shape(server, body, status, code):
    found, reply = server.call(CHAT, body)
    assert (found, reply["error"]["code"], set(reply["error"])) == (status, code, {"message", "type", "param", "code"})


def test_a_reply_is_ascii_so_that_no_shell_can_spoil_its_signature(server):
    with (connection := server.send(CHAT, HELLO | {"messages": said("café")})).getresponse() as response:
        assert b"caf\\u00e9" in response.read()
    connection.close()


def test_routes_and_limits_of_a_body(server, monkeypatch):
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("other")
    assert server.client.models.retrieve("chatty").id == "chatty"
    assert [server.call(path)[0] for path in ("/v1/embeddings", CHAT, "/v1/models/")] == [404, 405, 404]
    assert server.call(CHAT, b"", {"Content-Length": str(app.LARGEST_BODY + 1)})[0] == 413
    monkeypatch.setattr(app, "LARGEST_BODY", 10)
    assert server.call(CHAT, iter([b" " * 11]))[0] == 413
    monkeypatch.setattr(app, "BODY_SECONDS", 0.05)
    assert server.call(CHAT, b"{", {"Content-Length": "9"})[0] == 408


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "example.com:80"},
    ],
    ids=str,
)
def test_a_web_page_cannot_call_it(server, headers):
    assert [server.call(path, body, headers)[0] for path, body in ((CHAT, HELLO), ("/health", None))] == [403, 403]
    assert all(server.call("/health", None, {"Host": host})[0] == 200 for host in ("localhost:1", "[::1]", "[::1]:1"))


def test_with_keys_only_the_status_is_open(chatty):
    with serving(chatty, keys=[KEY, OTHER_KEY]) as server:
        for given in {}, {"Authorization": f"Bearer {KEY}x"}, {"Authorization": f"Basic {KEY}"}:
            assert [
                server.call(*request, given)[0] for request in ((CHAT, HELLO), ("/metrics", None), ("/v1/models", None))
            ] == [401] * 3
            assert server.call("/health", None, given) == (200, {"status": "ok"})
        keyed = {"Authorization": f"bearer {OTHER_KEY}", "Host": "example.com"}
        assert server.call(CHAT, HELLO | {"temperature": 0}, keyed)[0] == 200
        assert "no node or board" in server.call("/health", None, keyed)[1]["answerer"]
        families = text_string_to_metric_families(server.call("/metrics", None, keyed)[1])
        samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
        assert (samples["trinet_requests_total", "ok"], samples["trinet_new_tokens_total",]) == (1, 5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--listen", "0.0.0.0:0"], "give API keys"),
        (["--listen", "127.0.0.1:0", "--context", "513"], "holds 512"),
        (["--api-keys", "short"], "16 or more"),
        (["--api-keys", "empty"], "needs a key"),
    ],
)
def test_it_does_not_start_unsafely(chat_path, tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRINET_API_KEY", raising=False)
    (tmp_path / "short").write_text("secret\n")
    (tmp_path / "empty").write_text("# none\n")
    assert main(["serve", "--model", str(chat_path), *options]) == 2
    message = capsys.readouterr().err
    assert (cause in message, "secret" in message) == (True, False)


def test_the_command_prints_its_url_and_no_prompt_and_stops_cleanly(chat_path, tmp_path):
    (keys := tmp_path / "keys").write_text(f"# ours\n\n {KEY} \n", "utf-8-sig", newline="\r\n")
    command = [
        sys.executable,
        "-m",
        "trinet",
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--model",
        chat_path,
        "--api-keys",
        keys,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            with openai.OpenAI(base_url=url, api_key=KEY) as client:
                ask = {"model": str(chat_path), "messages": said("private words"), "extra_query": {"q": "private"}}
                assert json.dumps(client.chat.completions.create(**ask, max_tokens=2).statement)
                with pytest.raises(openai.BadRequestError):
                    client.chat.completions.create(**ask, n=2)
        finally:
            os.kill(process.pid, signal.SIGTERM)
        rest, messages = process.communicate(timeout=30)
    assert (url.endswith("/v1"), rest, process.returncode) == (True, "", 0)
    assert "software model" in messages
    assert "private" not in messages
