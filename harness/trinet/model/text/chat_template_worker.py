"""The process in which a chat template runs: JSON on standard input, text on standard output."""

import json
import sys
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

MEMORY_LIMIT = 1 << 30
LONGEST_OUTPUT = 2 << 20


def refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def main() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    request = json.load(sys.stdin)
    # The settings that transformers renders with. Its clock is left out, so that a prompt gives the same tokens daily.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    del sandbox.filters["random"], sandbox.globals["lipsum"]
    text = sandbox.from_string(request["template"]).render(request["variables"], raise_exception=refuse)
    if len(text) > LONGEST_OUTPUT:
        refuse(f"its output is longer than {LONGEST_OUTPUT:,} characters")
    sys.stdout.buffer.write(text.encode())


if __name__ == "__main__":
    main()
