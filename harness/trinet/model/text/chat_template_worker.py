"""The process in which chat templates run. Each line of input is a job as JSON, and each line of output its answer."""

import faulthandler
import json
import signal
import sys
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MEMORY_LIMIT = 1 << 30
LONGEST_OUTPUT = 2 << 20


class GenerationTag(Extension):
    """Marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Templates pass these by position too. Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@lru_cache(4)
def compiled(template: str, plain_jinja: bool) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # Nothing random, so that an auditor gets the same text.
    del sandbox.filters["random"], sandbox.globals["lipsum"]
    if not plain_jinja:
        sandbox.add_extension(GenerationTag)
        sandbox.filters["tojson"] = to_json
    return sandbox.from_string(template)


def render(job: dict[str, Any]) -> str:
    clock = {"strftime_now": lambda form: datetime.fromisoformat(job["today"]).strftime(form)} if job["today"] else {}
    text = compiled(job["template"], job["plain_jinja"]).render(job["variables"], raise_exception=refuse, **clock)
    if len(text) > LONGEST_OUTPUT:
        refuse(f"its output is longer than {LONGEST_OUTPUT:,} characters")
    text.encode()  # Half of a surrogate pair is no text.
    return text


def main() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for job in map(json.loads, sys.stdin.buffer):
        # The host keeps the time, but it may be killed while a template loops.
        faulthandler.dump_traceback_later(job["time_limit"] + 1, exit=True)
        try:
            reply: dict[str, object] = {"text": render(job)}
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error!s:.200}".split()).removesuffix(":")
            reply = {"error": f"failed ({cause})", "fatal": isinstance(error, MemoryError)}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
