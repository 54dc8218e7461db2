"""Renders a model's chat template, which is a stranger's program.

Jinja's sandbox keeps it from Python's objects but not from looping or filling memory, so it runs in its own process.
"""

import json
import subprocess
import sys
from pathlib import Path

from trinet.core.errors import InputError

TIME_LIMIT = 10
WORKER = Path(__file__).with_name("chat_template_worker.py")


def render_chat(template: str, prompt: str, start: str, end: str, time_limit: float = TIME_LIMIT) -> str:
    """One user's turn, up to where the reply begins. `start` and `end` spell the start and stop tokens."""
    variables = {
        "messages": [{"role": "user", "content": prompt}],
        "add_generation_prompt": True,
        "bos_token": start,
        "eos_token": end,
        "tools": None,
        "documents": None,
    }
    request = json.dumps({"template": template, "variables": variables}).encode()
    try:
        worker = subprocess.run([sys.executable, "-P", WORKER], input=request, capture_output=True, timeout=time_limit)
    except subprocess.TimeoutExpired as error:
        raise InputError(f"the model's chat template ran for over {time_limit} s; --raw leaves it out") from error
    if worker.returncode:
        cause = worker.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"the model's chat template failed ({cause:.200}); --raw leaves it out")
    return worker.stdout.decode()
