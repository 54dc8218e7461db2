"""A small chat model, and a server for it in this process."""

import http.client
import json
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import openai

from tiny_models import Tiny
from trinet import Connection, CpuEngine, SigningKey, connect
from trinet.core.task import Task
from trinet.server.app import Api
from trinet.server.gate import Gate
from trinet.server.listening import base_url, bind, web_server
from trinet.server.scheduler import Scheduler

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}<s>assistant\n"
SERVER_KEY = SigningKey()
PATIENCE = 15
"""Seconds. A reply that never comes must fail a test, and not hang it."""


def write_chat_model(folder, context=512):
    Tiny("bitnet", tied=False).write_folder(folder, max_position_embeddings=context)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def said(*turns):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def serving(model, engine=None, keys=(), parallel=8, queue=64):
    """`engine` may be a `Connection`."""
    if isinstance(engine, Connection):
        with connect(engine, task := Task()) as opened, _serving(model, opened, task, keys, parallel, queue) as server:
            yield server
    else:
        with _serving(model, engine or CpuEngine(), Task(), keys, parallel, queue) as server:
            yield server


@contextmanager
def _serving(model, engine, task, keys, parallel, queue):
    warnings = []
    scheduler = Scheduler(model, engine, task, parallel, warnings.append)
    scheduler.start()
    with bind(("127.0.0.1", 0), bool(keys)) as listener:
        url, port = base_url(listener), listener.getsockname()[1]
        server = web_server(api := Api(scheduler, SERVER_KEY, Gate(keys), {model.name}, queue))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()

        def send(path, body=None, headers=None):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, data, headers or {})
            return connection

        def call(*request):
            with (connection := send(*request)).getresponse() as response:
                text = response.read().decode()
            connection.close()
            return response.status, json.loads(text) if text.startswith("{") else text

        try:
            with openai.OpenAI(
                base_url=url, api_key=next(iter(keys), "none"), max_retries=0, timeout=PATIENCE
            ) as client:
                yield SimpleNamespace(
                    client=client,
                    web=server,
                    send=send,
                    call=call,
                    scheduler=scheduler,
                    warnings=warnings,
                    api=api,
                    url=url,
                )
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
            scheduler.stop()
