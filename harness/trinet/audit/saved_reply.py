"""Finds the statement in a file: alone, in a server's reply, or in the chunks of a streamed one."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import from_data
from trinet.core.text import quoted
from trinet.log.finding import Finding, require
from trinet.log.statement import FINISH_REASONS, Generated, Statement

LARGEST_FILE = 64 << 20
OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*([\[{:]|data:|HTTP/)|\xff\xfe|\xfe\xff")
NOT_CHECKED = ("id", "object", "created", "model", "system_fingerprint")


class _Choice(Struct):
    index: int = 0
    text: str | None = None
    message: dict[str, Any] | None = None
    delta: dict[str, Any] | None = None
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Chunk(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None
    statement: Statement | None = None


def holds_statement(path: Path) -> bool:
    """Whether the file starts as JSON or a stream of events does, and not as a log."""
    try:
        with path.open("rb") as file:
            return bool(OPENING.match(file.read(4096)))
    except OSError:
        return False


class SavedReply:
    def __init__(self, path: Path) -> None:
        values, problem = _values(read_text(path, LARGEST_FILE), path), f"{path} holds no statement of version 1"
        self._chunks: list[_Chunk] = []
        self._values = values
        if len(values) == 1 and isinstance(values[0], dict) and "format" in values[0]:
            self.statement = from_data(values[0], Statement, problem)
            return
        for error in (value["error"] for value in values if isinstance(value, dict) and value.get("error")):
            raise InputError(f"{path} holds the server's error, and no statement: {quoted(str(error), 300)}")
        self._chunks = from_data(values, list[_Chunk], problem)
        if len(found := [chunk.statement for chunk in self._chunks if chunk.statement]) != 1:
            raise InputError(f"{path} holds {len(found)} statements; save one whole reply, to its last chunk")
        self.statement = found[0]

    @property
    def is_reply(self) -> bool:
        return bool(self._chunks)

    def require_agreement(self, prompt_tokens: int) -> None:
        """A client reads the reply and not the statement, so a true statement must not cover for another reply."""
        claim, choices = self.statement.claim, [choice for chunk in self._chunks for choice in chunk.choices]
        if not isinstance(claim, Generated):
            raise Finding("the reply carries the statement of a score")
        is_single = all([choice.index for choice in chunk.choices] in ([], [0]) for chunk in self._chunks)
        require(is_single, "the reply has more than one choice")
        parts = [part for choice in choices for part in (choice.message, choice.delta) if part]
        covered = (
            (self._values, (*NOT_CHECKED, *_Chunk.__struct_fields__)),
            ([choice for value in self._values for choice in value["choices"]], _Choice.__struct_fields__),
            (parts, ("role", "content")),
        )
        others = [
            value for items, names in covered for item in items for key, value in item.items() if key not in names
        ]
        others += [part.get("role") for part in parts if part.get("role") != "assistant"]
        require(all(value in (None, []) for value in others), "the reply holds more than text, which is not signed")
        require(len(self._chunks) == 1 or not any(choice.message for choice in choices), "a whole reply comes in parts")
        forms = {
            name for choice in choices for name in ("text", "message", "delta") if getattr(choice, name) is not None
        }
        pieces = [choice.text or "" for choice in choices] + [part.get("content") or "" for part in parts]
        is_same = len(forms) == 1 and all(isinstance(piece, str) for piece in pieces) and "".join(pieces) == claim.text
        require(is_same, "the reply's text is not the text in its statement")
        # A client may stop reading at the first.
        reasons = [*[None] * (len(choices) - 1), FINISH_REASONS[claim.ended_by]]
        is_last = [choice.finish_reason for choice in choices] == reasons
        require(is_last, "the reply's finish_reason is not how and where the text ended")
        due = _Usage(prompt_tokens, len(claim.tokens), prompt_tokens + len(claim.tokens))
        require(all(chunk.usage in (None, due) for chunk in self._chunks), "the reply's usage miscounts its tokens")


def _values(text: str, path: Path) -> list[Any]:
    """One JSON value, an array or a run of them, or the data of server-sent events."""
    if text.lstrip().startswith(("data:", ":", "HTTP/")):
        text = _event_data(text, path)
    decoder, space, values, at = json.JSONDecoder(object_pairs_hook=_without_repeats), re.compile(r"\s*"), [], 0
    try:
        while (at := space.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is neither a trinet log nor JSON: {error}") from error
    return values


def _event_data(text: str, path: Path) -> str:
    """Refuses any line that a client would skip, since a server could hide a word from it there."""
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith(":")]
    for line in lines:
        if not line.startswith("data:"):
            raise InputError(f"{path} has the line {quoted(line)}; save only the body, with each `data:` unindented")
    data = [line.removeprefix("data:").strip() for line in lines]
    if any(item.startswith("[DONE]") for item in data[:-1]):
        raise InputError(f"{path} goes on after [DONE], where a client stops reading; save one reply")
    return "\n".join(item for item in data if item != "[DONE]")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice, so it could be read two ways")
    return mapping
