"""A request for text, as an auditor compares it and reports it. A log and a statement share this."""

from typing import Any

from msgspec.structs import asdict

from trinet.audit.replay import Claim
from trinet.core.challenge import derived_seed
from trinet.core.schema import to_data
from trinet.inference.generation import SEED_PURPOSE, Generation
from trinet.inference.prompt import prompt_tokens
from trinet.inference.request import TextRequest, messages_of


class RepeatedGeneration(Generation):
    """A text whose template left out a message is still audited, with a caveat."""

    def _prompt_tokens(self) -> list[int]:
        self.left_out, request = list[str](), self.request
        return prompt_tokens(self.model, request.prompt, request.chat, request.date, self.left_out.append)


class TextClaim(Claim):
    work = "generate"

    def __init__(self, generation: Generation, request: TextRequest, may_spell_specials: bool = False) -> None:
        self.generation, model = generation, generation.model
        self.facts, self.usual = _by_option(request), _by_option(TextRequest(""))
        said = "" if may_spell_specials else messages_of(request.prompt)[0].content
        if not (model.chats or any(special in said for special in model.tokenizer.specials)):
            # Leaving out a template that is not there changes nothing.
            del self.facts["chat"]
        self.caveats = [f"prompt: {problem}" for problem in getattr(generation, "left_out", ())]
        self.seeded = request.temperature > 0
        self.seed_from_challenge = request.seed == derived_seed(generation.challenge, SEED_PURPOSE)

    def text_coverage(self, positions: int, left_at: int | None) -> dict[str, Any]:
        done = self.generation
        figures = {"positions": positions, "new_tokens": done.tokens, "ended_by": done.ended_by}
        figures |= {"left_envelope_at": left_at} if done.model.router else {}
        facts = {"work": self.work, **to_data(self.facts)}
        return {**facts, **figures, "text": done.text, "logits_sha256": done.logits_sha256}


def _by_option(request: TextRequest) -> dict[str, Any]:
    return {"tokens" if name == "max_tokens" else name: value for name, value in asdict(request).items()}
