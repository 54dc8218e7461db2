"""Reads a contract from YAML. Every fault is named with its line."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

import yaml
from pydantic import ValidationError

from trinet.compiler.contract.terms import Contract, Escalation
from trinet.core.errors import InputError
from trinet.core.files import read_text

LARGEST_CONTRACT = 1 << 18
DEEPEST_NESTING = 8


def read_contract(path: Path) -> tuple[Contract, str]:
    """The contract and its text."""
    text = read_text(path, LARGEST_CONTRACT)
    try:
        return parse_contract(text), text
    except InputError as error:
        raise InputError(f"{path}, {error}") from error


def parse_contract(text: str) -> Contract:
    try:
        _require_plain(text)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _fault(error.problem_mark, f"not valid YAML: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"line {line}: not valid YAML: {error.reason}") from error
    if root is None:
        raise InputError("line 1: the contract is empty")
    try:
        contract = Contract.model_validate(_data(root))
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and the first is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        where = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            message = f"unknown key {where}{_suggestion(str(fault['loc'][-1]))}"
        elif fault["type"] == "model_type":
            message = f"{where or 'the contract'} should be a mapping of keys to values"
        else:
            message = f"{where}: {fault['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        raise _fault(_mark_at(root, fault["loc"]), message) from error
    _require_effect(contract.escalation, root)
    return contract


def _require_effect(escalation: Escalation, root: yaml.Node) -> None:
    """Not in the schema, since a certificate's copy of the contract spells out every default."""
    if escalation.outside == "abstain" and escalation.levels == 1:
        raise _fault(_mark_at(root, ("escalation", "outside")), "abstain needs a router, and so at least 2 levels")
    if escalation.outside != "abstain" and "min_answered" in escalation.model_fields_set:
        raise _fault(_mark_at(root, ("escalation", "min_answered")), "min_answered needs outside: abstain")


def _require_plain(text: str) -> None:
    """Nesting and aliases are what let a small file cost a parser much."""
    depth = 0
    for event in _events(text):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST_NESTING:
            raise _fault(event.start_mark, f"nested deeper than the limit of {DEEPEST_NESTING}")
        if isinstance(event, yaml.AliasEvent):
            raise _fault(event.start_mark, "aliases are not supported; quote a pattern that starts with *")


def _events(text: str) -> Iterator[yaml.Event]:
    loader = yaml.BaseLoader(text)
    try:
        while loader.check_event():
            yield loader.get_event()  # type: ignore[no-untyped-call]
    except (ValueError, OverflowError) as error:  # PyYAML hands any \U escape to chr.
        raise _fault(loader.get_mark(), "not valid YAML: an escape names no character") from error


def _data(node: yaml.Node) -> object:
    """Scalars stay text until the schema types them, so that `1e-3` is a number and a prompt of `no` is a prompt."""
    if isinstance(node, yaml.SequenceNode):
        return [_data(item) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    mapping: dict[str, object] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault(key.start_mark, "a key must be plain text")
        if key.value in mapping:
            raise _fault(key.start_mark, f"the key {key.value} is given twice")
        mapping[key.value] = _data(value)
    return mapping


def _mark_at(node: yaml.Node, path: Sequence[int | str]) -> object:
    """Where the last step of `path` that exists begins."""
    mark = node.start_mark
    for step in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
            mark = node.start_mark
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    mark, node = key.start_mark, value
    return mark


def _suggestion(key: str) -> str:
    schema = Contract.model_json_schema()
    known = {name for part in (schema, *schema["$defs"].values()) for name in part["properties"]}
    if key in known:
        return "; it belongs under another key"
    return "".join(f"; did you mean {name}?" for name in get_close_matches(key.lower(), sorted(known), 1))


def _fault(mark: object, message: str) -> InputError:
    return InputError(f"line {getattr(mark, 'line', 0) + 1}: {message}")
