"""Prompts and texts as release 0.1.0 made them. Its logs are audited by these rules, so they must never change."""

from collections.abc import Iterator
from dataclasses import replace

from trinet.inference.generation import Generation
from trinet.inference.prompt import chat_text, checked_prompt
from trinet.model.text.rules import first_framing
from trinet.model.text.tokenizer import JsonTokenizer
from trinet.model.types import Model

CAVEAT = "text rules: these are release 0.1.0's, in which a prompt can spell special tokens and a turn can run on"


def first_prompt_tokens(model: Model, prompt: str, chat: bool = True) -> list[int]:
    """`model` is as first read."""
    tokenizer = model.tokenizer
    if not (chat and model.chat_template):
        return checked_prompt(model, [model.start_token or 0, *tokenizer.encode(prompt)])
    model = replace(
        model, framing=first_framing(model.start_token, model.stop_tokens), load_tokenizer=lambda: tokenizer
    )
    return checked_prompt(model, tokenizer.encode(chat_text(model, None, ["user"], [prompt], plain_jinja=True)))


class FirstGeneration(Generation):
    def _prompt_tokens(self) -> list[int]:
        assert isinstance(self.request.prompt, str)
        return first_prompt_tokens(self.model, self.request.prompt, self.request.chat)

    @property
    def text(self) -> str:
        tokenizer = self.model.tokenizer
        return "".join(self._decoded(tokenizer)) if isinstance(tokenizer, JsonTokenizer) else super().text

    def _decoded(self, tokenizer: JsonTokenizer) -> Iterator[str]:
        before, pending = self.prompt_tokens[-4:], list[int]()
        for count, token in enumerate(self.tokens, 1):
            pending.append(token)
            known, whole, alone = (tokenizer.library.decode(ids, False) for ids in (before, before + pending, pending))
            piece = whole[len(known) :] if whole.startswith(known) else alone
            if count == len(self.tokens) or not piece.endswith("\N{REPLACEMENT CHARACTER}"):
                yield piece
                before, pending = pending if piece else before + pending, []
