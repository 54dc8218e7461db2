"""The options that say what a run multiplies. `run` carries them out, and `audit` expects them."""

import argparse
from collections.abc import Sequence
from typing import Any

from trinet.cli.options import prompt_text, split_list, whole_number
from trinet.model.architectures.block import KINDS
from trinet.verify.plan import ACTIVATIONS

RUN_PLAN = ("matrices", "layers", "act", "vectors", "seed")


def add_plan_options(parser: argparse.ArgumentParser, heading: str = "the plan") -> None:
    group = parser.add_argument_group(heading, argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add(
        "--matrices",
        type=_kinds,
        action="extend",
        metavar="LIST",
        help=f"all (a run's default), or of {','.join(KINDS)}",
    )
    add("--layers", type=_layers, action=_AddLayers, metavar="LIST", help="all (a run's default), or such as 0,1")
    source = group.add_mutually_exclusive_group().add_argument
    source("--act", type=str.lower, choices=ACTIVATIONS, help="the activations (a run's default: ternary)")
    prompt = "a run uses this text's activations, one vector a token; - is standard input"
    source("--prompt", type=prompt_text, default=None, metavar="TEXT", help=prompt)
    add("--vectors", type=whole_number(0), metavar="N", help="vectors for each matrix (a run's default: 2)")
    add("--seed", type=whole_number(0), metavar="N", help="never of the nonces (default: from the challenge)")


def stated_plan(args: argparse.Namespace, names: Sequence[str] = RUN_PLAN) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in names}


class _AddLayers(argparse.Action):
    """None stands for all of them."""

    def __call__(self, parser: object, args: argparse.Namespace, more: Any, option: object = None) -> None:
        earlier = vars(args).get("layers", [])
        args.layers = None if earlier is None or more is None else earlier + more


def _kinds(text: str) -> list[str]:
    return [kind for name in split_list(text) for kind in (KINDS if name == "all" else [name])]


def _layers(text: str) -> list[int] | None:
    return None if split_list(text) == ["all"] else [whole_number(0)(layer) for layer in split_list(text)]
