"""Everything that a request for text decides. With a model, it decides the text."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from trinet.core.errors import InputError
from trinet.core.schema import Kind, Record, from_data, to_data
from trinet.core.text import LONGEST_PROMPT

DEFAULT_TOKENS = 64
MOST_MESSAGES = 4096
MOST_STOPS, LONGEST_STOP = 16, 256

Role = Literal["system", "developer", "user", "assistant", "tool"]


class Message(Record, frozen=True):
    role: Role
    content: str


Prompt = str | tuple[Message, ...]
"""A string is one user's turn, or plain text for a model with no chat template."""
GivenPrompt = str | Sequence[Message | Mapping[str, str]]


class TextRequest(Record, frozen=True):
    prompt: Prompt
    max_tokens: int = DEFAULT_TOKENS
    temperature: float = 0.0
    top_k: int = 0
    """0 keeps every token."""
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    seed: int | None = None
    """None takes it from the challenge."""
    chat: bool = True
    """False leaves out the chat template, and reads the special tokens that the prompt spells."""
    date: datetime.date | None = None
    """For a template that reads the clock. None is today."""

    def checked(self) -> "TextRequest":
        """In its one form, if its types and sizes are right. The sampler checks its own ranges."""
        request = _as(TextRequest, msgspec.structs.replace(self, prompt=conversation(self.prompt)), "the request")
        if len(request.stop) > MOST_STOPS or not all(0 < len(stop) <= LONGEST_STOP for stop in request.stop):
            raise InputError(f"there may be {MOST_STOPS} stop strings, each of 1 to {LONGEST_STOP} characters")
        _require_utf8("a stop string", "".join(request.stop))
        return request


def conversation(prompt: GivenPrompt, system: str | None = None) -> Prompt:
    """The prompt in its one form, in which a user's lone message is a string."""
    turns = [Message("user", prompt)] if isinstance(prompt, str) else prompt
    if not isinstance(turns, list | tuple) or not 1 <= len(turns) <= MOST_MESSAGES:
        raise InputError(f"the prompt must be text, or a list of 1 to {MOST_MESSAGES:,} messages")
    messages = _as(tuple[Message, ...], turns, "the messages")
    if system is not None:
        if messages[0].role == "system":
            raise InputError("the messages have a system prompt already")
        messages = _as(Message, Message("system", system), "the system prompt"), *messages
    if sum(len(message.content) for message in messages) > LONGEST_PROMPT:
        raise InputError(f"the prompt is longer than the limit of {LONGEST_PROMPT:,} characters")
    _require_utf8("the prompt", "".join(message.content for message in messages))
    return messages[0].content if [message.role for message in messages] == ["user"] else messages


def messages_of(prompt: Prompt) -> tuple[Message, ...]:
    return (Message("user", prompt),) if isinstance(prompt, str) else prompt


def _as(kind: type[Kind], value: object, name: str) -> Kind:
    """A record that Python code made has not had its types checked."""
    try:
        return from_data(to_data(value), kind, f"{name} cannot be used")
    except UnicodeEncodeError as error:
        raise InputError(f"{name} cannot be used: not UTF-8 text") from error
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name} cannot be used: a value is not text, a number or a list") from error


def _require_utf8(name: str, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} is not UTF-8 text") from error
