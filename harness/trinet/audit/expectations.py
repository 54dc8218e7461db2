"""What the auditor knows from outside the log: its own model, and whatever it was promised."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from trinet.audit.first_edition import first_prompt_tokens
from trinet.audit.replay import Replay
from trinet.audit.run_replay import RunReplay
from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import to_data
from trinet.inference.generation import template_sha256
from trinet.inference.prompt import prompt_tokens
from trinet.inference.request import GivenPrompt, Prompt, conversation
from trinet.inference.tables import tables
from trinet.log.finding import Finding, require
from trinet.log.records import LogHeader, Run, Text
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
    work: Literal["run", "generate"] | None = None
    """By default, a prompt asks for a text unless the plan has one of a run's own keys."""

    def require_signer(self, signer: PublicKey | None) -> None:
        require(self.public_key in (None, signer), f"the signer is {signer}, not {self.public_key}")

    def require_root(self, root: bytes | None) -> None:
        require(self.root in (None, root), f"the root is {root.hex() if root else 'missing'}, not the expected one")

    def require_challenge(self, challenge: bytes) -> None:
        require(self.challenge in (None, challenge), f"the challenge is {challenge.hex()}, not the expected one")

    def require_work(self, replay: Replay, model: Model) -> None:
        if self.challenge is not None and replay.seeded:
            require(replay.seed_from_challenge, "the seed does not come from the challenge, so the work may be old")
        asks_for_text = self.prompt is not None and self.plan.keys().isdisjoint(RUN_KEYS)
        if (work := self.work or ("generate" if asks_for_text else replay.work)) != replay.work:
            hint = "no text was generated; for a run on a prompt, state its --matrices too"
            raise Finding(f"this is the log of `{replay.work}`, not of `{work}`{f': {hint}' * (work == 'generate')}")
        stated = dict(self.plan)
        if self.prompt is not None:
            prompt, logged = conversation(self.prompt), replay.facts.get("prompt")
            stated["prompt"] = _run_tokens(model, prompt, logged) if isinstance(replay, RunReplay) else prompt
        if "layers" in stated and stated["layers"] is None:
            stated["layers"] = range(model.shape.layers)
        facts: dict[str, Any] = ({} if isinstance(replay, RunReplay) else {"chat": False}) | replay.facts
        for name, value in stated.items():
            require(name in facts, f"the expected plan has {name}, and this work has none")
            require(_same(name, value, facts[name]), f"the log has {name} {_shown(facts[name])}, not {_shown(value)}")

    def unstated(self, replay: Replay | None) -> list[str]:
        """What the operator was free to choose. A plan is whole if what it leaves out is the command's default."""
        missing = [
            name for name, value in (("signer", self.public_key), ("challenge", self.challenge)) if value is None
        ]
        if self.prompt is None and not self.plan:
            return [*missing, "plan"]
        if replay and any(not _same(name, replay.usual.get(name), replay.facts[name]) for name in self._free(replay)):
            return [*missing, "whole plan"]
        return missing

    def _free(self, replay: Replay) -> list[str]:
        settled = {*self.plan, *["prompt"] * (self.prompt is not None)}
        settled |= {"seed"} if replay.seed_from_challenge or not replay.seeded else set()
        return [name for name in replay.facts if name not in settled]

    def unchecked_signature(self) -> Iterator[str]:
        if self.public_key is None:
            yield "public key: none was stated, so anyone may have signed this log"
        if self.root is None:
            yield "root: none was stated, so this may not be the log that was published"

    def unchecked(self, replay: Replay | None) -> Iterator[str]:
        yield from self.unchecked_signature()
        if self.challenge is None:
            yield "challenge: none was stated, so the work may be old"
        if replay is None:
            return
        yield from replay.caveats
        if "prompt" in replay.facts and self.prompt is None:
            yield "prompt: none was stated, so it is the operator's choice"
        unused = [name for name in OPTIONAL if replay.facts.get(name) == replay.usual.get(name)]
        if free := [name for name in self._free(replay) if name not in ("prompt", *unused)]:
            yield f"plan: the operator chose {', '.join(free)}"
        if staleness := self.staleness(replay):
            yield f"freshness: {staleness}"

    def staleness(self, replay: Replay) -> str | None:
        if self.challenge is not None and len(self.challenge) < UNGUESSABLE_BYTES:
            return f"a challenge of under {UNGUESSABLE_BYTES} bytes could have been guessed"
        return replay.staleness()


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


def require_commitments(header: LogHeader, model: Model) -> None:
    """Other arithmetic is a finding. Another model is only the wrong input, and raises `InputError`."""
    require(header.contract_sha256 == CONTRACT.sha256, f"the numeric contract {header.contract_sha256} is not ours")
    require(header.tables_sha256 == tables().sha256, f"the tables {header.tables_sha256} are not the contract's")
    if header.weights_sha256 != model.weights_sha256:
        raise InputError(_needed_model(header, model))
    planes = max(matrix.planes for matrix in model.matrices)
    require(header.planes == planes, f"its header says {header.planes:,} planes, and these weights have {planes}")
    if isinstance(plan := header.plan, Run):
        return
    if plan.tokenizer_sha256 != model.tokenizer.sha256:
        raise InputError(f"this log needs the tokenizer with sha256 {plan.tokenizer_sha256}; give it with --tokenizer")
    if plan.chat_template_sha256 not in (None, template_sha256(model.chat_template)):
        raise InputError(f"this log needs a model whose chat template has sha256 {plan.chat_template_sha256}")
    if (plan.start_token, tuple(plan.stop_tokens)) != (model.start_token, model.stop_tokens):
        raise InputError(
            f"this log has the start token {plan.start_token} and the stop tokens {plan.stop_tokens!s:.80}, "
            "which are not the model's; accept them with --start-token and --stop-token"
        )
    if isinstance(plan, Text) and plan.framing_sha256 != model.framing.sha256:
        raise InputError(
            f"this log needs special tokens with sha256 {plan.framing_sha256}; "
            "give the model's tokenizer_config.json and any --start-token that were used"
        )


def _needed_model(header: LogHeader, model: Model) -> str:
    planes = header.planes if 1 <= header.planes <= CONTRACT.plane_limit else None
    if header.model_sha256 == model.sha256 and model.compiled:
        return f"this log is of another level of {model.name}; give the --level that was used"
    if header.model_sha256 == model.sha256 and model.rounded_to and planes not in (None, model.rounded_to):
        return f"this log is of {model.name} rounded to other planes than {model.rounded_to}; give --planes {planes}"
    if header.model_sha256 == model.sha256 and model.framing.llama_cpp and not model.rounded_to:
        return (
            f"this log is of {model.name} read in another way; for a BitNet GGUF file give the --gate and "
            "--i2s-layout that were used, which release 0.1.0 took to be relu2 for bitnet-b1.58, and x86"
        )
    rounding = f" on {planes} planes" if planes not in (None, 1) else ""
    return (
        f"this log needs the model with sha256 {header.model_sha256}{rounding} (weights {header.weights_sha256}), "
        f"and {model.name} has other weights; give it with --model"
    )
