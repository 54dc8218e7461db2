"""The options that choose a model, and its certificate's status as the commands that run it show that."""

import argparse
from pathlib import Path
from typing import Any, get_args

from trinet.certificate.loading import load_model
from trinet.cli.options import whole_number
from trinet.core.numeric_contract import CONTRACT
from trinet.model.formats.options import Layout
from trinet.model.load import DEFAULT_PLANES
from trinet.model.network import Gate
from trinet.model.text.tokenizer import read_tokenizer
from trinet.model.types import Model

SAMPLING = ("temperature", "chat", "top_k", "top_p")
"""What a certificate must know of a request."""


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="PATH", help="a file, a folder or a Hugging Face name (default: the bundled model)")
    planes = "ternary planes for each matrix that is not ternary (default: %(default)s)"
    add("--planes", type=whole_number(1, CONTRACT.plane_limit), default=DEFAULT_PLANES, metavar="N", help=planes)
    add("--level", type=_level, metavar="N", help="of a compiled model: a number, or routed (default: as certified)")
    add("--ignore-certificate", action="store_true", help="use a compiled model even if it is REVOKED or UNSAT")
    add("--gate", type=str.lower, choices=get_args(Gate), help="of a BitNet GGUF file that does not show its own")
    add("--i2s-layout", type=str.lower, choices=get_args(Layout), help="of a GGUF file that does not show its own")
    add("--tokenizer", type=Path, metavar="FILE", help="a tokenizer.json (default: the model's own)")
    add("--start-token", type=whole_number(0), metavar="ID", help="(default: the model's own, if it takes one)")


def add_stop_option(parser: argparse.ArgumentParser) -> None:
    summary = "repeat it for several (default: the model's own, or else 0)"
    parser.add_argument("--stop-token", type=whole_number(0), action="append", metavar="ID", help=summary)


def model_from(args: argparse.Namespace) -> Model:
    tokenizer = args.tokenizer and read_tokenizer(args.tokenizer)
    stated = {name: getattr(args, name) for name in ("ignore_certificate", "gate", "i2s_layout")}
    model = load_model(args.model, args.planes, args.level, **stated)
    if args.start_token is not None:
        model = model.with_start_token(args.start_token)
    if stop_tokens := vars(args).get("stop_token"):
        model = model.with_stop_tokens(stop_tokens)
    return model.with_tokenizer(tokenizer) if tokenizer else model


def _level(text: str) -> int | str:
    return text if text == "routed" else whole_number(0)(text)


def assessment_of(model: Model, positions: int = 0, **use: Any) -> dict[str, Any] | None:
    """`use` is any of `SAMPLING`. None for a model that was not compiled, which is spared the imports."""
    if model.compiled is None:
        return None
    from trinet.certificate.check import Use, check_certificate

    return check_certificate(model.compiled.folder, Use(model, positions, **use))._asdict()


def precision_line(assessment: dict[str, Any] | None) -> list[str]:
    return [f"precision {assessment['status']}: {'; '.join(assessment['reasons'])}"] if assessment else []
