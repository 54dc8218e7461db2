"""Judges a statement, by doing all of its work again on this CPU, as one batch."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trinet.audit.commitments import require_commitments
from trinet.audit.expectations import Expectations
from trinet.audit.replay import Claim
from trinet.audit.saved_reply import SavedReply
from trinet.audit.text_claim import RepeatedGeneration, TextClaim
from trinet.audit.verdict import Verdict, none_stated
from trinet.core.errors import InputError
from trinet.core.text import quoted
from trinet.engine.cpu import CpuEngine
from trinet.inference.conformance import ProbedEngine
from trinet.inference.decoder import Decoder
from trinet.inference.router import RoutedDecoder
from trinet.inference.scoring import DEFAULT_CONTEXT, Scoring
from trinet.log.finding import Finding, require
from trinet.log.signing import PublicKey
from trinet.log.statement import Generated, Scored, generated
from trinet.model.load import read_model
from trinet.model.types import Model


class _Stated(Claim):
    source, binds_logits = "statement", True

    def staleness(self) -> None:
        return None


class _StatedText(_Stated, TextClaim):
    def __init__(self, claim: Generated, model: Model, challenge: bytes) -> None:
        TextClaim.__init__(self, RepeatedGeneration.of(model, claim.request, challenge=challenge), claim.request)
        self.done, self._claim = self.generation, claim
        self._left_at: int | None = None

    def repeat(self) -> None:
        text, stated = self.generation, self._claim.tokens
        prompt, most = text.prompt_tokens, text.request.max_tokens
        require(len(stated) <= most, f"it has {len(stated):,} tokens, and its request allows {most:,}")
        # A token outside the vocabulary is found to be wrong before anything that follows it is used.
        read = prompt + [min(token, text.model.shape.vocabulary - 1) for token in stated[: most - 1]]
        decoder = Decoder(text.model.network, ProbedEngine(CpuEngine(), text.challenge, text.task))
        hidden = (routed := RoutedDecoder(text.model, decoder)).read_whole(read)
        for index, logits in enumerate(decoder.logit_rows(hidden[len(prompt) - 1 :])):
            due, found = text.step(logits).token, stated[index : index + 1]
            if found and found != [due]:
                raise Finding(
                    f"new token {index:,} is {self._named(found[0])}, where the model gives {self._named(due)}"
                )
            if text.ended_by:
                break
            require(found, f"the text is cut short after {index:,} tokens: the model goes on with {self._named(due)}")
        else:
            text.abstain()
        self._left_at = routed.left_at if (routed.left_at or 0) < len(text.sequence) else None
        require(len(stated) <= len(text.tokens), f"the text goes on after it ended by its {text.ended_by}")
        require(len(stated) == len(text.tokens), f"the text is cut short after {len(stated):,} tokens")
        derived = generated(text)
        require(self._claim.text == derived.text, "its text is not what its tokens spell")
        require(
            self._claim.ended_by == derived.ended_by, f"the text ended by its {derived.ended_by}, and it says otherwise"
        )
        require(
            self._claim == derived, "its request is not in the form that the model takes, with any date that it needs"
        )

    def coverage(self) -> dict[str, Any]:
        return self.text_coverage(len(self.generation.sequence), self._left_at)

    def _named(self, token: int) -> str:
        tokenizer = self.generation.model.tokenizer
        return f"{token} ({ascii(tokenizer.decode([token]))[:40]})" if token < tokenizer.size else str(token)


class _StatedScore(_Stated):
    work, seeded, seed_from_challenge = "score", False, False

    def __init__(self, claim: Scored, model: Model, challenge: bytes) -> None:
        self.done = Scoring(model, claim.text, claim.context, challenge=challenge)
        self.facts = {"prompt": claim.text, "context": claim.context}
        self.usual = {"context": min(DEFAULT_CONTEXT, model.context)}

    def repeat(self) -> None:
        self.done.run(CpuEngine())

    def coverage(self) -> dict[str, Any]:
        done, figures = self.done, self.done.score._asdict() if self.done.score else {}
        counts = {"scored": done.scored, "positions": min(done.context, len(done.tokens)), "chat": False}
        return {"work": self.work, **self.facts, **counts, **figures, "logits_sha256": done.logits_sha256}


def audit_statement(
    path: str | os.PathLike[str],
    model: Model | None = None,
    expect: Expectations | None = None,
    *,
    strict: bool = False,
) -> Verdict:
    """The file is a statement, or a reply that carries one. Otherwise this is as `audit_log`."""
    started, saved = time.perf_counter(), SavedReply(Path(path))
    statement, model, expect = saved.statement, model or read_model(), expect or Expectations()
    claim, failure, is_signed = None, None, statement.verifies()
    try:
        require(is_signed, "the statement does not match its signature")
        expect.require_signer(PublicKey(bytes.fromhex(statement.signer)))
        expect.require_challenge(challenge := bytes.fromhex(statement.challenge))
        expect.require_root(bytes.fromhex(statement.log_root) if statement.log_root else None)
        require_commitments(statement, model)
        claim = _claim(statement.claim, model, challenge)
        expect.require_work(claim, model)
        claim.repeat()
        require(statement.logits_sha256 == claim.done.logits_sha256, "its logits are not those that this model gives")
        require(
            statement.challenged_sha256 == claim.done.challenged_sha256, "it was not made for its challenge and request"
        )
        if saved.is_reply:
            saved.require_agreement(len(claim.done.prompt_tokens) if isinstance(claim, _StatedText) else 0)
        if strict and (unstated := expect.unstated(claim)):
            raise Finding(f"the audit is strict, and {none_stated(unstated)}")
    except Finding as finding:
        failure = finding
    unchecked = list(expect.unchecked(claim, "statement"))
    if statement.model_sha256 != model.sha256:
        unchecked.append(f"model file: it names the sha256 {statement.model_sha256}, and only weights were compared")
    if statement.log_root:
        unchecked.append("log: it names this root, and the log itself needs an audit of its own")
    return Verdict(
        verdict="fail" if failure else "pass",
        failure=failure,
        root=statement.log_root if is_signed else None,
        signer=statement.signer if is_signed else None,
        challenge=statement.challenge,
        model=model.name,
        soundness=0,
        coverage={"statement": True, "weights_sha256": model.weights_sha256, **(claim.coverage() if claim else {})},
        shown=list(_shown(claim, expect, saved.is_reply)) if claim and not failure else [],
        unchecked=[*unchecked, "hardware: a statement shows the text, and not what computed it"],
        unstated=expect.unstated(claim),
        seconds=time.perf_counter() - started,
        rounded_to=model.rounded_to,
    )


def _claim(claim: Generated | Scored, model: Model, challenge: bytes) -> _StatedText | _StatedScore:
    try:
        return (
            _StatedText(claim, model, challenge)
            if isinstance(claim, Generated)
            else _StatedScore(claim, model, challenge)
        )
    except InputError as error:
        raise Finding(f"its request cannot be carried out: {quoted(str(error), 200)}") from None


def _shown(claim: Claim, expect: Expectations, is_reply: bool) -> Iterator[str]:
    yield "the statement is signed, and commits to this model's weights, and to our numeric contract and tables"
    yield "every logit and every token was computed again, with no sampling and no tolerance"
    if is_reply:
        yield "the reply's text, finish reason and usage are the statement's"
    yield from expect.as_expected()
    if expect.challenge is not None and not expect.staleness(claim):
        yield "the signer had all of the logits after it had the challenge"
