"""Renders a model's chat template, which is a stranger's program.

Jinja's sandbox keeps it from Python's objects but not from looping or filling memory, so it runs in its own process.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from trinet.core.errors import InputError

TIME_LIMIT = 10
WORKER = Path(__file__).with_name("chat_template_worker.py")


class Sandbox:
    """One worker, kept between renders. Threads take turns, and a worker that passes a limit is replaced."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None

    def ask(self, job: Mapping[str, Any], time_limit: float) -> dict[str, Any]:
        line = json.dumps({**job, "time_limit": time_limit}).encode() + b"\n"
        with self._lock:
            reply: dict[str, Any] = {"fatal": True}
            try:
                reply = _exchange(self._living_worker(), line, time_limit)
            finally:
                if reply.get("fatal"):
                    self.close()
        return reply

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(OSError), worker:
                worker.kill()

    def _living_worker(self) -> subprocess.Popen[bytes]:
        if not self._worker or self._worker.poll() is not None:
            self.close()
            pipe, command = subprocess.PIPE, [sys.executable, "-P", str(WORKER)]
            self._worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        return self._worker


SANDBOX = Sandbox()
atexit.register(SANDBOX.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=SANDBOX.forget)


def render_chat(
    template: str,
    variables: Mapping[str, object],
    today: date | None = None,
    *,
    plain_jinja: bool = False,
    time_limit: float = TIME_LIMIT,
) -> str:
    """The text up to where the reply begins. `plain_jinja` leaves out what transformers adds to the language."""
    variables = {**variables, "add_generation_prompt": True}
    job = {"template": template, "variables": variables, "today": today and str(today), "plain_jinja": plain_jinja}
    if "error" in (reply := SANDBOX.ask(job, time_limit)):
        raise InputError(f"the model's chat template {reply['error']}; --raw leaves it out")
    return str(reply["text"])


def _exchange(worker: subprocess.Popen[bytes], line: bytes, time_limit: float) -> dict[str, Any]:
    assert worker.stdin and worker.stdout
    started, timer = time.monotonic(), threading.Timer(time_limit, worker.kill)
    timer.daemon = True
    try:
        timer.start()
        worker.stdin.write(line)
        worker.stdin.flush()
        return dict(json.loads(worker.stdout.readline()))
    except (OSError, ValueError):
        late = time.monotonic() - started >= time_limit
        return {"error": f"ran for over {time_limit} s" if late else "ended its process", "fatal": True}
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
