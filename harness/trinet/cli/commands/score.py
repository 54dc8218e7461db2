"""`trinet score`."""

import argparse
from pathlib import Path

from trinet.cli.display import progress_bar, say
from trinet.cli.log_options import add_log_options, signing_key_from
from trinet.cli.model_options import assessment_of, model_from
from trinet.cli.options import whole_number
from trinet.cli.text_commands import add_text_options, conclude, on_chosen_port, require_new_statement, write_statement
from trinet.core.files import read_text
from trinet.inference.scoring import DEFAULT_CONTEXT, LONGEST_TEXT, Score, Scoring


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a UTF-8 text")
    context = f"tokens in each piece (default: {DEFAULT_CONTEXT}, or the model's context if that is less)"
    add("--context", type=whole_number(1), metavar="N", help=context)
    add_text_options(parser)
    add_log_options(parser, log=False, statement=True)


def main(args: argparse.Namespace) -> int:
    require_new_statement(args.statement)
    text, key = read_text(args.file, LONGEST_TEXT), signing_key_from(args)
    scoring = Scoring(model_from(args), text, args.context, challenge=args.challenge)
    with progress_bar("tokens") as show:
        outcome = on_chosen_port(args, lambda engine: scoring.run(engine, show), scoring.task)
    figures, result = dict.fromkeys(Score._fields), f"{scoring.scored:,} of {len(scoring.tokens):,} tokens"
    if outcome.verdict == "pass" and (score := scoring.score):
        figures = score._asdict()
        result = (
            f"{score.bits_per_byte:.4f} bits per byte, perplexity {score.perplexity:.3f}, {scoring.scored:,} tokens"
        )
    figures["statement"] = write_statement(args.statement, scoring, outcome, key)
    assessment = assessment_of(scoring.model, min(scoring.context, len(scoring.tokens)), chat=False)
    return conclude(scoring, outcome, scoring.scored, result, say, args.json, certificate=assessment, **figures)
