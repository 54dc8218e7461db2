"""The body of a completion request. A parameter that could change the text is carried out or refused, never ignored."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from trinet.core.errors import ContextError, InputError
from trinet.core.schema import Kind, Record, from_data, from_json
from trinet.inference.generation import Generation
from trinet.inference.request import Message, Prompt, Role
from trinet.model.types import Model
from trinet.server.errors import Refusal

COMPLETION_TOKENS = 16
Count = Annotated[int, Meta(ge=1)]


class _TextPart(Record, frozen=True):
    type: Literal["text"]
    text: str
    prompt_cache_breakpoint: Any = None


class _GivenMessage(Record, frozen=True):
    role: Role
    content: str | list[_TextPart]


class _StreamOptions(Record, frozen=True):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


SUPPORTED: dict[str, Any] = {
    "model": str,
    "max_tokens": Count,
    "max_completion_tokens": Count,
    "temperature": float,
    "top_p": float,
    "top_k": Annotated[int, Meta(ge=-1)],
    "stop": str | list[str],
    "seed": int,
    "challenge": Annotated[str, Meta(pattern=r"\A([0-9a-fA-F]{2}){1,64}\Z")],
    "stream": bool,
    "stream_options": _StreamOptions,
    "user": str,
    "prompt_cache_key": str,
}
NO_EFFECT: dict[str, list[object]] = {
    "n": [1],
    "best_of": [1],
    "echo": [False],
    "suffix": [""],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "functions": [[]],
    "function_call": ["none", "auto"],
    "reasoning_effort": ["none"],
    "verbosity": ["medium"],
}
"""Parameters that are not supported, and the values at which they ask for nothing."""
NOT_ABOUT_THE_TEXT = (
    *("metadata", "store", "service_tier", "safety_identifier"),
    *("parallel_tool_calls", "prompt_cache_retention", "prompt_cache_options"),
)


class Asked(NamedTuple):
    text: Generation
    stream: bool
    streams_usage: bool
    client: tuple[str, str]
    """What the client says that it is, which further divides the caches."""


def read_request(body: bytes, chat: bool, model: Model, names: Collection[str]) -> Asked:
    """`names` are those by which the model may be asked for."""
    stated = from_json(body.removeprefix(b"\xef\xbb\xbf"), dict[str, Any], "the body is not a JSON object")
    stated = {name: value for name, value in stated.items() if value is not None}
    prompt, given = _prompt(stated.pop("messages" if chat else "prompt", None), chat), {}
    for name, value in stated.items():
        if name in SUPPORTED:
            given[name] = _typed(name, value, SUPPORTED[name])
        # In a completion, a `logprobs` of 0 asks for the chosen tokens' own.
        elif name not in NOT_ABOUT_THE_TEXT and (
            value not in NO_EFFECT.get(name, ()) or (name == "logprobs" and value is not False)
        ):
            raise Refusal(400, "unsupported_parameter", f"{name:.80} is not supported, and is not ignored", name[:80])
    if given.get("model", model.name) not in names:
        raise Refusal(404, "model_not_found", f"this server has only the model {model.name}", "model")
    if len(limits := {given[name] for name in ("max_tokens", "max_completion_tokens") if name in given}) > 1:
        raise Refusal(400, "invalid_request", "max_tokens and max_completion_tokens differ", "max_tokens")
    seed = given.get("seed")
    try:
        text = Generation(
            model,
            prompt,
            next(iter(limits), None if chat else COMPLETION_TOKENS),
            temperature=given.get("temperature", 1),
            top_k=max(given.get("top_k", 0), 0),
            top_p=given.get("top_p", 1),
            stop=given.get("stop") or (),
            seed=seed + 2**64 if seed and seed < 0 else seed,
            chat=chat,
            challenge=bytes.fromhex(given["challenge"]) if "challenge" in given else None,
        )
    except ContextError as error:
        raise Refusal(400, "context_length_exceeded", str(error), "messages" if chat else "prompt") from error
    usage = given.get("stream_options", _StreamOptions()).include_usage
    return Asked(
        text, given.get("stream", False), bool(usage), (given.get("user", ""), given.get("prompt_cache_key", ""))
    )


def _prompt(value: object, chat: bool) -> Prompt:
    if not chat:
        return _typed("prompt", value[0] if isinstance(value, list) and len(value) == 1 else value, str)
    # A client may send an earlier reply back whole, with its empty fields.
    turns = [
        ({"content": ""} if turn.get("role") == "assistant" else {})
        | {key: field for key, field in turn.items() if field not in (None, [])}
        for turn in _typed("messages", value, list[dict[str, Any]])
    ]
    return tuple(
        Message(
            turn.role, turn.content if isinstance(turn.content, str) else "\n".join(part.text for part in turn.content)
        )
        for turn in _typed("messages", turns, list[_GivenMessage])
    )


def _typed(name: str, value: object, kind: type[Kind]) -> Kind:
    try:
        return from_data(value, kind, name)
    except InputError as error:
        raise Refusal(400, "invalid_request", str(error), name) from error
