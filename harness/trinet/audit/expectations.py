"""What the auditor knows from outside the log: its own model, and whatever it was promised."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from trinet.audit.first_edition import first_prompt_tokens
from trinet.audit.replay import Claim
from trinet.audit.run_replay import RunReplay
from trinet.core.errors import InputError
from trinet.core.schema import to_data
from trinet.inference.prompt import prompt_tokens
from trinet.inference.request import GivenPrompt, Prompt, conversation
from trinet.log.finding import Finding, require
from trinet.log.signing import PublicKey
from trinet.model.types import Model

UNGUESSABLE_BYTES = 16
RUN_KEYS = ("matrices", "layers", "act", "vectors")
OPTIONAL = ("top_k", "top_p", "stop", "date")
"""These are worth a word only in a text that uses them."""


@dataclass(frozen=True)
class Expectations:
    """A log that differs from one of these fails. One that is left out is listed as unchecked."""

    public_key: PublicKey | None = None
    root: bytes | None = None
    challenge: bytes | None = None
    prompt: GivenPrompt | None = None
    plan: Mapping[str, Any] = field(default_factory=dict)
    """Any of `matrices`, `layers`, `act`, `vectors`, `tokens`, `temperature`, `top_k`, `top_p`, `stop`, `seed`, `chat`
    and `date`."""
    work: Literal["run", "generate", "score"] | None = None
    """By default, a prompt asks for a text unless the plan has one of a run's own keys."""

    def require_signer(self, signer: PublicKey | None) -> None:
        require(self.public_key in (None, signer), f"the signer is {signer}, not {self.public_key}")

    def require_root(self, root: bytes | None) -> None:
        require(self.root in (None, root), f"the root is {root.hex() if root else 'missing'}, not the expected one")

    def require_challenge(self, challenge: bytes) -> None:
        require(self.challenge in (None, challenge), f"the challenge is {challenge.hex()}, not the expected one")

    def require_work(self, claim: Claim, model: Model) -> None:
        if self.challenge is not None and claim.seeded and not (claim.binds_logits and "seed" in self.plan):
            risk = (
                "the signer may have chosen it; if you did, state it" if claim.binds_logits else "the work may be old"
            )
            require(claim.seed_from_challenge, f"the seed does not come from the challenge, so {risk}")
        asks_for_text = self.prompt is not None and self.plan.keys().isdisjoint(RUN_KEYS)
        if (work := self.work or ("generate" if asks_for_text else claim.work)) != claim.work:
            hint = "no text was generated; for a run on a prompt, state its --matrices too"
            raise Finding(
                f"this is the {claim.source} of `{claim.work}`, not of `{work}`{f': {hint}' * (work == 'generate')}"
            )
        stated = dict(self.plan)
        if self.prompt is not None:
            prompt, logged = conversation(self.prompt), claim.facts.get("prompt")
            stated["prompt"] = _run_tokens(model, prompt, logged) if isinstance(claim, RunReplay) else prompt
        if "layers" in stated and stated["layers"] is None:
            stated["layers"] = range(model.shape.layers)
        facts: dict[str, Any] = ({} if isinstance(claim, RunReplay) else {"chat": False}) | claim.facts
        for name, value in stated.items():
            require(name in facts, f"the expected plan has {name}, and this work has none")
            require(
                _same(name, value, facts[name]),
                f"the {claim.source} has {name} {_shown(facts[name])}, not {_shown(value)}",
            )

    def unstated(self, claim: Claim | None) -> list[str]:
        """What the operator was free to choose. A plan is whole if what it leaves out is the command's default."""
        missing = [
            name for name, value in (("signer", self.public_key), ("challenge", self.challenge)) if value is None
        ]
        if self.prompt is None and not self.plan:
            return [*missing, "plan"]
        if claim and any(not _same(name, claim.usual.get(name), claim.facts[name]) for name in self._free(claim)):
            return [*missing, "whole plan"]
        return missing

    def _free(self, claim: Claim) -> list[str]:
        settled = {*self.plan, *["prompt"] * (self.prompt is not None)}
        settled |= {"seed"} if claim.seed_from_challenge or not claim.seeded else set()
        return [name for name in claim.facts if name not in settled]

    def as_expected(self) -> Iterator[str]:
        stated = {"public key": self.public_key, "root": self.root, "challenge": self.challenge, "prompt": self.prompt}
        if names := [name for name, value in stated.items() if value is not None] + list(self.plan):
            yield f"as expected: {', '.join(names)}"

    def unchecked_signature(self, source: str = "log") -> Iterator[str]:
        if self.public_key is None:
            yield f"public key: none was stated, so anyone may have signed this {source}"
        if self.root is None and source == "log":
            yield "root: none was stated, so this may not be the log that was published"

    def unchecked(self, claim: Claim | None, source: str = "log") -> Iterator[str]:
        yield from self.unchecked_signature(source)
        if self.challenge is None:
            yield "challenge: none was stated, so the work may be old"
        if claim is None:
            return
        yield from claim.caveats
        if "prompt" in claim.facts and self.prompt is None:
            yield "prompt: none was stated, so it is the operator's choice"
        unused = [name for name in OPTIONAL if claim.facts.get(name) == claim.usual.get(name)]
        if free := [name for name in self._free(claim) if name not in ("prompt", *unused)]:
            yield f"plan: the operator chose {', '.join(free)}"
        if staleness := self.staleness(claim):
            yield f"freshness: {staleness}"

    def staleness(self, claim: Claim) -> str | None:
        if self.challenge is not None and len(self.challenge) < UNGUESSABLE_BYTES:
            return f"a challenge of under {UNGUESSABLE_BYTES} bytes could have been guessed"
        return claim.staleness()


def _run_tokens(model: Model, prompt: Prompt, logged: object) -> list[int]:
    """A run logs its tokens, and not the release whose rules made them."""
    with suppress(InputError):
        if isinstance(prompt, str) and (first := first_prompt_tokens(model.as_first_read(), prompt)) == logged:
            return first
    return prompt_tokens(model, prompt)


def _same(name: str, stated: Any, found: Any) -> bool:
    if name in ("matrices", "layers", "stop"):
        return set([stated] if isinstance(stated, str) else stated) == set(found)
    # A template that never reads the clock gives the same text on any date.
    return found is None or str(stated) == str(found) if name == "date" else bool(stated == found)


def _shown(value: object) -> str:
    value = to_data(value) if isinstance(value, tuple | date) else value
    return repr(value[:80] + "..." * (len(value) > 80)) if isinstance(value, str) else f"{value!r:.200}"
