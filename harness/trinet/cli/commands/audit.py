"""`trinet audit`."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from trinet.audit.auditor import audit_log
from trinet.audit.expectations import Expectations
from trinet.audit.saved_reply import holds_statement
from trinet.audit.statement_audit import audit_statement
from trinet.audit.verdict import Verdict
from trinet.cli.ending import ENDING
from trinet.cli.log_options import add_challenge_option, hex_bytes
from trinet.cli.model_options import (
    SAMPLING,
    add_model_options,
    add_stop_option,
    assessment_of,
    model_from,
    precision_line,
)
from trinet.cli.options import add_json_option, whole_number
from trinet.cli.plan_options import RUN_PLAN, add_plan_options, stated_plan
from trinet.cli.request_options import TEXT_PLAN, add_request_options, prompt_from
from trinet.core.errors import EXIT_STATUS, InputError
from trinet.core.text import printable, quoted
from trinet.log.signing import PublicKey
from trinet.session.keys import read_keys

SHOWN_PROMPT = 240


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, metavar="LOG", help="a log, a statement, or a saved reply of `trinet serve`")
    add_model_options(parser)
    add_stop_option(parser)
    add("--keys", metavar="FILE", help="the nodes' key file, to check the receipts too")
    depth = parser.add_mutually_exclusive_group().add_argument
    depth("--sample", type=whole_number(0), default=0, metavar="N", help="also recompute N random products")
    depth("--full", action="store_true", help="also recompute every product")
    add("--strict", action="store_true", help="fail unless you state the signer, the challenge and the plan")
    add_signer_options(parser)
    add_challenge_option(parser, "the challenge that you gave the operator")
    add_plan_options(parser, "the plan or prompt that you expect of a run or a text; none has a default here")
    add_request_options(parser, "what else you expect of a text")
    add("--chat", action="store_true", default=argparse.SUPPRESS, help="the model's chat template was used")
    add_json_option(parser)


def add_signer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--public-key", metavar="FILE", help="the operator's public key")
    parser.add_argument("--root", type=hex_bytes(32, 32), metavar="HASH", help="the root that was published")


def signer_expectations(args: argparse.Namespace) -> Expectations:
    return Expectations(None if args.public_key is None else PublicKey.read(args.public_key), args.root)


def main(args: argparse.Namespace) -> int:
    return conclude(verdict_from(args), args.json)


def verdict_from(args: argparse.Namespace) -> Verdict:
    plan = stated_plan(args, (*RUN_PLAN, *TEXT_PLAN))
    expect = replace(signer_expectations(args), challenge=args.challenge, prompt=prompt_from(args), plan=plan)
    keys, model = None if args.keys is None else read_keys(args.keys), model_from(args)
    if not holds_statement(args.log):
        verdict = audit_log(args.log, model, expect, keys=keys, sample=args.sample, full=args.full, strict=args.strict)
    elif keys is not None:
        raise InputError("--keys checks receipts, and a statement has none; audit the log")
    else:
        verdict = audit_statement(args.log, model, expect, strict=args.strict)
    ENDING.settle(EXIT_STATUS[verdict.verdict])
    use = {name: value for name, value in verdict.coverage.items() if name in ("positions", *SAMPLING)}
    return replace(verdict, certificate=assessment_of(model, **use))


def conclude(verdict: Verdict, as_json: bool) -> int:
    print(json.dumps(verdict.as_json()) if as_json else "\n".join(map(printable, _lines(verdict))))
    return EXIT_STATUS[verdict.verdict]


def _cut(prompt: str) -> str:
    """The operator chose it, and could pad it until its end looked like a line of ours."""
    rest = len(prompt) - SHOWN_PROMPT
    return repr(prompt[:SHOWN_PROMPT]) + f" and {rest:,} characters more, which --json gives" * (rest > 0)


def _lines(verdict: Verdict) -> list[str]:
    coverage = verdict.coverage
    facts = [("root", verdict.root), ("signer", verdict.signer), ("challenge", verdict.challenge)]
    facts += [("plan", verdict.plan_in_words)]
    if "text" in coverage:
        facts += [*((role, _cut(content)) for role, content in verdict.turns), ("text", repr(coverage["text"]))]
    elif "scored" in coverage:
        facts.append(("text", _cut(coverage["prompt"])))
    for node in verdict.nodes:
        share = f"{node.receipts:,} receipts, {node.rows:,} results{', and was lost' if node.lost else ''}"
        facts.append(
            (
                "node",
                f"{node.node_id} has {share}; the operator calls it {quoted(node.answerer)}, on {quoted(node.port)}",
            )
        )
    facts += [("energy", verdict.energy_in_words)]
    facts += [("shown", claim) for claim in verdict.shown] + [("not shown", gap) for gap in verdict.unchecked]
    facts += [("failure", str(verdict.failure or "")), ("stopped", verdict.stopped)]
    size = "a statement" if "statement" in coverage else f"{coverage['records']:,} records"
    facts += [("audited", f"{size} in {verdict.seconds:.2f} s")]
    last = f"{verdict.verdict.upper()}: {verdict.headline}"
    return [*(f"{name:<10}{fact}" for name, fact in facts if fact), *precision_line(verdict.certificate), last]
