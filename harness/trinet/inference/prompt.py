"""A prompt as tokens, and as the activations that it sends to each matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.core.errors import InputError
from trinet.core.matrix import Matrix
from trinet.core.trits import Integers
from trinet.engine.cpu import CpuEngine
from trinet.inference.decoder import Decoder
from trinet.model.text.chat_template import render_chat
from trinet.model.types import Model

LONGEST_PROMPT = 1 << 20
_PLACEHOLDER = "7305918246"


def prompt_tokens(model: Model, prompt: str, chat: bool = True) -> list[int]:
    """The prompt as a user's turn of the model's chat template, or else as plain text after the start token."""
    if not isinstance(prompt, str):
        raise InputError("the prompt must be text")
    if len(prompt) > LONGEST_PROMPT:
        raise InputError(f"the prompt is longer than the limit of {LONGEST_PROMPT:,} characters")
    try:
        prompt.encode()
    except UnicodeEncodeError as error:
        raise InputError("the prompt is not UTF-8 text") from error
    model.shape.require_tokens("start token", model.start_token)
    model.shape.require_tokens("stop token", *model.stop_tokens)
    tokenizer = model.tokenizer
    if chat and model.chat_template:
        tokens = tokenizer.encode(_users_turn(model, prompt))
    else:
        tokens = [model.start_token, *tokenizer.encode(prompt)]
    if not 1 <= len(tokens) <= model.context:
        raise InputError(f"the prompt is {len(tokens):,} tokens, and the model's context holds 1 to {model.context:,}")
    return tokens


def chat_frame(model: Model) -> tuple[list[int], list[int]]:
    """The tokens that the chat template puts before a user's words, and between those and the reply."""
    before, *after = _users_turn(model, _PLACEHOLDER).split(_PLACEHOLDER)
    frame = model.tokenizer.encode(before), model.tokenizer.encode("".join(after))
    if len(after) != 1 or not any(frame):
        raise InputError("the chat template does not frame a user's words, so set system.chat to false")
    return frame


def _users_turn(model: Model, prompt: str) -> str:
    assert model.chat_template
    spelling = model.tokenizer.spelling
    start, end = spelling(model.start_token), "".join(map(spelling, model.stop_tokens[:1]))
    return render_chat(model.chat_template, prompt, start, end)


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
