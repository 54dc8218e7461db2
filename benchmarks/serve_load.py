"""`trinet serve` under load: `PYTHONPATH=tests python benchmarks/serve_load.py [BITNET.gguf]`.

A crowd of clients meets software nodes of which one dies and one lies. With a large model from `gguf_models.py`, it
also times eight clients against one, a chat's tenth turn against its first, and the audit of a statement.
"""

import http.client
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import trinet
from serving import said
from support import KEY, keyed_node
from tiny_models import Tiny
from trinet.model.network import Shape
from trinet.wire.common import DEFAULT_NODE_ID

SMALL = Shape(layers=1, heads=2, kv_heads=1, width=64, feed_forward=128, head_size=32, vocabulary=320)


@contextmanager
def served(*options):
    command = [sys.executable, "-m", "trinet", "serve", "--listen", "127.0.0.1:0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process.pid
        finally:
            process.terminate()


def post(url, path, body):
    """Gives the open connection."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request("GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body)
    return closing(connection)


def events(url, body):
    """Each chunk of a streamed chat, or its one error."""
    with post(url, "/v1/chat/completions", body | {"stream": True}) as connection:
        for line in connection.getresponse():
            if line.strip() not in (b"", b"data: [DONE]"):
                yield json.loads(line.removeprefix(b"data: "))


def words(chunks):
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks if "choices" in chunk)


class SocketNode:
    """A software node behind a loopback socket."""

    def __init__(self, node_id):
        self.node, self.is_dead = keyed_node(node_id=node_id), False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"socket://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError), self.listener, self.listener.accept()[0] as line:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := line.recv(1 << 16)) and not self.is_dead:
                line.sendall(self.node.feed(data))


def crowd(requests, clients):
    """How the requests ended, the nodes' last states, and the server's memory after each fifth of them."""
    nodes, memory = [SocketNode(DEFAULT_NODE_ID + at) for at in range(3)], []
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = Tiny("bitnet", tied=False, shape=SMALL).write_folder(home / "model")
        (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
        (home / "keys").write_text("".join(f"{DEFAULT_NODE_ID + at:08x} {KEY.hex()}\n" for at in range(3)))
        model, ports = trinet.load_model(folder), [f"--port={node.url}" for node in nodes]
        url, pid = stack.enter_context(served("--model", folder, "--keys", home / "keys", "--timeout", 20, *ports))

        def one(number):
            choose = random.Random(number)
            nodes[0].is_dead |= number == requests // 3
            if number == 2 * requests // 3:
                nodes[1].node.resident.write_weights(0, bytes(1024))
            if (number + 1) % (requests // 5) == 0:
                memory.append(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024)
            body = {"messages": said(str(number % 97)), "max_tokens": choose.randint(1, 5), "seed": number}
            if (kind := choose.random()) < 0.1:
                bad = choose.choice([b"{", b"[1]", b"\xff" * 999, body | {"n": 3}, body | {"max_tokens": 10**6}])
                with post(url, "/v1/chat/completions", bad) as connection:
                    return "refused" if connection.getresponse().status == 400 else "NOT REFUSED"
            if kind < 0.2:
                with post(url, "/v1/chat/completions", body | {"max_tokens": 100, "stream": kind < 0.15}):
                    time.sleep(choose.random() / 10)
                return "left"
            chunks, alone = (
                list(events(url, body)),
                trinet.Generation(model, body["messages"], body["max_tokens"], temperature=1, seed=number),
            )
            due = "".join(alone.stream(trinet.CpuEngine()))
            if "error" in chunks[-1]:
                return chunks[-1]["error"]["code"] if due.startswith(words(chunks)) else "WRONG"
            return (
                "right"
                if (words(chunks), chunks[-1]["statement"]["logits_sha256"]) == (due, alone.logits_sha256)
                else "WRONG"
            )

        with ThreadPoolExecutor(clients) as pool:
            outcomes = Counter(pool.map(one, range(requests)))
        with post(url, "/health", None) as connection:
            return outcomes, [node["state"] for node in json.load(connection.getresponse())["nodes"]], memory


def large_model(path):
    with served("--model", path, "--port", "cpu") as (url, _), tempfile.TemporaryDirectory() as home:

        def reply(number, tokens=48):
            return list(events(url, {"messages": said(f"Question {number}?"), "max_tokens": tokens, "seed": number}))

        def timed(work, *arguments):
            started = time.perf_counter()
            return work(*arguments), time.perf_counter() - started

        alone, one = timed(lambda: [words(reply(number)) for number in range(8)])
        with ThreadPoolExecutor(8) as pool:
            together, eight = timed(lambda: list(map(words, pool.map(reply, range(8)))))
        assert together == alone
        print(f"one client {8 * 48 / one:.1f} tokens/s, eight {8 * 48 / eight:.1f}: {one / eight:.2f} times")
        turns, starts = [], []
        for turn in range(10):
            turns.append(f"Tell me more about subject number {turn}.")
            first, seconds = timed(next, chunks := events(url, {"messages": said(*turns), "max_tokens": 2}))
            turns.append(words([first, *chunks]))
            starts.append(seconds)
        print(f"a chat's first turn starts in {starts[0]:.2f} s, and its tenth in {starts[-1]:.2f} s")
        statement = reply(0, 256)[-1]["statement"]
        (saved := Path(home, "statement.json")).write_text(json.dumps(statement, separators=(",", ":")))
        size = saved.stat().st_size - len(json.dumps([statement["claim"][key] for key in ("prompt", "text")]))
        audit = [sys.executable, "-m", "trinet", "audit", saved, "--model", path]
        _, seconds = timed(subprocess.check_output, audit)
        print(f"a statement of {len(statement['claim']['tokens'])} tokens: {size:,} bytes, audited in {seconds:.1f} s")


if __name__ == "__main__":
    for model_path in sys.argv[1:]:
        large_model(model_path)
    print(*crowd(2000, 32), sep="\n")
