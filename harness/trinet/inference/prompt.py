"""A prompt as tokens, and as the activations that it sends to each matrix."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import ContextError, InputError
from trinet.core.matrix import Matrix
from trinet.core.trits import Integers
from trinet.engine.cpu import CpuEngine
from trinet.inference.decoder import Decoder
from trinet.inference.request import GivenPrompt, Message, conversation, messages_of
from trinet.model.text.chat_template import render_chat
from trinet.model.text.literal import literal_tokens
from trinet.model.types import Model

FIXED_DATE = date(2025, 1, 1)
"""What a template's clock says in `run` and `compile`, which record no date."""
LLAMA_CPP_DATES = {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}
SHORTEST_PROBE = 4096
_PLACEHOLDER = "7305918246"


def _refuse(problem: str) -> None:
    raise InputError(problem)


def prompt_tokens(
    model: Model,
    prompt: GivenPrompt,
    chat: bool = True,
    today: date | None = FIXED_DATE,
    on_left_out: Callable[[str], None] = _refuse,
) -> list[int]:
    """The prompt through the model's chat template, or else as plain text. Without `chat`, it may spell specials."""
    prompt, tokenizer = conversation(prompt), model.tokenizer
    if chat and model.chats:
        messages = _for_template(model, messages_of(prompt))
        write = partial(chat_text, model, today, [message.role for message in messages])
        contents = [message.content for message in messages]
        _refuse_by_its_start(model, contents, write)
        tokens = _round_chat(model, literal_tokens(tokenizer, contents, write))
        if not isinstance(prompt, str) and (number := _first_left_out(contents, write)):
            on_left_out(f"the chat template leaves out message {number}, whose role is {messages[number - 1].role}")
    elif isinstance(prompt, str):
        _refuse_by_its_start(model, [prompt], "".join)
        tokens = literal_tokens(tokenizer, [prompt], "".join) if chat else tokenizer.encode(prompt)
        tokens = [token for token in (model.start_token, *tokens, model.framing.end_token) if token is not None]
    else:
        lacking = f"{model.name} has none" if chat else "--raw leaves it out"
        raise InputError(f"messages and a system prompt need a chat template, and {lacking}")
    return checked_prompt(model, tokens)


def checked_prompt(model: Model, tokens: list[int]) -> list[int]:
    model.shape.require_tokens("start token", model.start_token)
    model.shape.require_tokens("stop token", *model.stop_tokens)
    model.shape.require_tokens("end token", model.framing.end_token)
    if not tokens:
        raise InputError("the prompt has no tokens, and the model takes no start token: give text, or --start-token")
    if len(tokens) > model.context:
        raise ContextError(
            f"the prompt is {len(tokens):,} tokens, and the model's context holds 1 to {model.context:,}"
        )
    return tokens


def reads_clock(model: Model) -> bool:
    """Whether the chat template names a way to learn the date."""
    names = ["strftime_now", *(LLAMA_CPP_DATES if model.framing.llama_cpp else [])]
    return model.chats and bool(re.search(rf"\b({'|'.join(names)})\b", model.chat_template or ""))


def chat_frame(model: Model) -> tuple[list[int], list[int]]:
    """The tokens that the chat template puts before a user's words, and between those and the reply."""
    before, *after = chat_text(model, FIXED_DATE, ["user"], [_PLACEHOLDER]).split(_PLACEHOLDER)
    frame = model.tokenizer.encode(before), model.tokenizer.encode("".join(after))
    if len(after) != 1 or not any(frame):
        raise InputError("the chat template does not frame a user's words, so set system.chat to false")
    # -1 is no token, and keeps the place of the user's words.
    whole = _round_chat(model, [*frame[0], -1, *frame[1]])
    return whole[: whole.index(-1)], whole[whole.index(-1) + 1 :]


def chat_text(
    model: Model, today: date | None, roles: Sequence[str], contents: Sequence[str], plain_jinja: bool = False
) -> str:
    assert model.chat_template
    names, variables = model.framing.names, dict[str, object]()
    model.shape.require_tokens("special token", *(token for token in names.values() if isinstance(token, int)))
    for name, token in names.items():
        variables[name] = token if isinstance(token, str) else model.tokenizer.spelling(token)
    variables["messages"] = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]
    if model.framing.llama_cpp:
        variables["enable_thinking"] = True
        for name, form in LLAMA_CPP_DATES.items() if today else ():
            # strftime would name the month in this process's language.
            variables[name] = today and today.strftime(form.replace("%b", today.ctime()[4:7]))
    else:
        variables |= {"tools": None, "documents": None}
    return render_chat(model.chat_template, variables, today, plain_jinja=plain_jinja)


def _refuse_by_its_start(model: Model, contents: list[str], write: Callable[[list[str]], str]) -> None:
    """A tokenizer takes hundreds of bytes for each token, so a text that is far past the context is not read whole."""
    size = max(8 * model.context, SHORTEST_PROBE)
    text = write(contents) if sum(map(len, contents)) > size else ""
    while size < len(text):
        if len(model.tokenizer.encode(text[:size])) > 2 * model.context + SHORTEST_PROBE // 8:
            raise ContextError(f"the prompt is far longer than the model's context of {model.context:,} tokens")
        size *= 2


def _first_left_out(contents: list[str], write: Callable[[list[str]], str]) -> int | None:
    """A statement names every message, so a template must not drop one in silence."""
    marks = [f"{_PLACEHOLDER}{index:04}" for index in range(len(contents))]
    written = set(re.findall(rf"{_PLACEHOLDER}\d{{4}}", write(marks)))
    return next((index + 1 for index, mark in enumerate(marks) if contents[index] and mark not in written), None)


def _for_template(model: Model, given: Sequence[Message]) -> Sequence[Message]:
    """To llama.cpp, and to a template that never names one, a developer is the system.

    llama.cpp also joins a system prompt that the template lacks to the next turn.
    """
    if not model.framing.llama_cpp and "developer" in (model.chat_template or ""):
        return given
    first, *rest = (Message("system", each.content) if each.role == "developer" else each for each in given)
    if not model.framing.llama_cpp:
        return [first, *rest]
    with suppress(InputError):
        if first.role != "system" or _PLACEHOLDER in chat_text(
            model, FIXED_DATE, ["system", "user"], [_PLACEHOLDER, ""]
        ):
            return [first, *rest]
    if not rest:
        raise InputError("the model's chat template has no place for a system prompt alone")
    return [Message(rest[0].role, f"{first.content}\n{rest[0].content}"), *rest[1:]]


def _round_chat(model: Model, tokens: list[int]) -> list[int]:
    """llama.cpp adds the start and end tokens where the template has not. transformers leaves that to the template."""
    start, end = (model.start_token, model.framing.end_token) if model.framing.llama_cpp else (None, None)
    if start is not None and tokens[:1] != [start]:
        tokens = [start, *tokens]
    return tokens if end is None or tokens[-1:] == [end] else [*tokens, end]


def prompt_activations(model: Model, tokens: Sequence[int]) -> dict[Matrix, Integers]:
    """What each block matrix is multiplied by for these tokens, position by column. The CPU does the pass."""
    recorder = _Recorder()
    Decoder(model.network, recorder).advance(tokens)
    return recorder.inputs


class _Recorder(CpuEngine):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Matrix, Integers] = {}

    def multiply(self, matrices: Sequence[Matrix], vectors: Integers) -> list[NDArray[np.int64]]:
        self.inputs.update(dict.fromkeys(matrices, vectors))
        return super().multiply(matrices, vectors)
