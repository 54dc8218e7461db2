"""Four nodes against one, each paced like a board behind its bridge; and the host's own time for a token."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from link_times import KEYS, one_token
from trinet import Connection, connect, load_model
from trinet.link.udp import DatagramLink
from trinet.link.usb_bridge import DEFAULT_BAUD
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID

TRINET = [sys.executable, "-m", "trinet"]
RUN = ["run", "--protocol", "resident", "--act", "int8", "--vectors", "60"]
GENERATE = ["generate", "def fib(n):", "--tokens", "16"]


def seconds_on(count: int, keys: Path) -> tuple[float, float]:
    """A run with its load, and then a generation whose weights a first one has put in place."""
    with ExitStack() as stack:
        ports = []
        for index in range(count):
            options = ["--node-id", f"{DEFAULT_NODE_ID + index:x}", "--keys", keys, "--pace", str(DEFAULT_BAUD)]
            node = stack.enter_context(subprocess.Popen([*TRINET, "node", *options], stdout=subprocess.PIPE, text=True))
            stack.callback(node.kill)
            ports += ["--port", node.stdout.readline().strip()]
        run, _, generation = (
            json.loads(subprocess.check_output([*TRINET, *command, *ports, "--keys", keys, "--json"]))["seconds"]
            for command in (RUN, [*GENERATE[:3], "1"], GENERATE)
        )
    return run, generation


class TimedVirtualNetwork(DatagramLink):
    """Keeps count of the software node's time, so that it can be left out."""

    name = answerer = "virtual"

    def __init__(self) -> None:
        super().__init__()
        self.node, self.replies, self.node_seconds = VirtualNode(), [], 0.0
        self.node.feed(b"\xaa\x55\x02\0\0\0\0" + KEYS[DEFAULT_NODE_ID] + b"\0")

    def _send(self, datagram: bytes) -> None:
        started = time.thread_time()
        self.replies.append(self.node.datagram(datagram))
        self.node_seconds += time.thread_time() - started

    def _receive(self, timeout: float) -> bytes | None:
        return self.replies.pop(0) if self.replies else None


def host_seconds_a_token() -> float:
    link, model, times = TimedVirtualNetwork(), load_model(), []
    with connect(Connection(link, KEYS)) as engine:
        for _ in range(50):
            started = time.thread_time() - link.node_seconds
            one_token(engine, model)
            times.append(time.thread_time() - link.node_seconds - started)
    return statistics.median(times)


def main() -> None:
    print(f"the host's own time for a token's products over UDP, sockets aside: {1000 * host_seconds_a_token():.1f} ms")
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder, "bench.keys")
        ids = [f"--node-id={DEFAULT_NODE_ID + index:x}" for index in range(4)]
        subprocess.run([*TRINET, "keygen", keys, *ids], check=True, stdout=subprocess.DEVNULL)
        one, four = seconds_on(1, keys), seconds_on(4, keys)
    for name, alone, together in zip(("run", "generate"), one, four, strict=True):
        print(
            f"{name}: {alone:.1f} s on one paced node, {together:.1f} s on four: {alone / together:.2f} times as fast"
        )


if __name__ == "__main__":
    main()
