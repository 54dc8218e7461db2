"""Reads a contract from YAML. Every fault is named with its line."""

import math
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import yaml
from msgspec.json import schema
from msgspec.structs import fields

from trinet.compiler.contract.terms import Contract, Escalation
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import from_data

LARGEST_CONTRACT = 1 << 18
DEEPEST_NESTING = 8
TRUTHS = {
    word: truth
    for truth, words in ((True, "true yes on t y 1"), (False, "false no off f n 0"))
    for word in words.split()
}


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
    contract: Contract = _typed(root, Contract, (), root.start_mark)
    return contract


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


def _typed(node: yaml.Node, kind: Any, path: tuple[str, ...], mark: object) -> Any:
    """The node as a `kind`. It is checked from the leaves up, so that each fault has its own key's line."""
    where, plain = ".".join(path), _plain(kind)
    value: object = node.value
    if isinstance(node, yaml.SequenceNode) and get_origin(plain) is list:
        items = enumerate(node.value)
        value = [_typed(item, get_args(plain)[0], (*path, str(index)), item.start_mark) for index, item in items]
    elif isinstance(node, yaml.MappingNode) and (get_origin(plain) is dict or hasattr(plain, "__struct_fields__")):
        value = _mapping(node, plain, path)
    elif hasattr(plain, "__struct_fields__"):
        raise _fault(mark, f"{where or 'the contract'} should be a mapping of keys to values")
    elif plain in (bool, int, float) and isinstance(value, str):
        value = _scalar(value, plain)
    try:
        return from_data(value, kind, where or "the contract")
    except InputError as error:
        raise _fault(mark, str(error)) from error


def _plain(kind: Any) -> Any:
    """Without its limits, and without None."""
    return _plain(get_args(kind)[0]) if get_origin(kind) in (Annotated, Union, UnionType) else kind


def _scalar(text: str, kind: type) -> object:
    """Scalars stay text until the schema types them, so that `1e-3` is a number and a prompt of `no` is a prompt."""
    if kind is bool:
        return TRUTHS.get(text.lower(), text)
    try:
        number = float(text)
    except ValueError:
        return text
    return text if not math.isfinite(number) else int(number) if kind is int and number.is_integer() else number


def _mapping(node: yaml.MappingNode, kind: Any, path: tuple[str, ...]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    marks, known = {}, None if get_origin(kind) else {field.name: field.type for field in fields(kind)}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault(key.start_mark, "a key must be plain text")
        name, marks[key.value] = key.value, key.start_mark
        if name in mapping:
            raise _fault(key.start_mark, f"the key {name} is given twice")
        if known and name not in known:
            raise _fault(key.start_mark, f"unknown key {'.'.join((*path, name))}{_suggestion(name)}")
        mapping[name] = _typed(value, known[name] if known else get_args(kind)[1], (*path, name), key.start_mark)
    # Not in the schema, since a certificate's copy of the contract spells out every default.
    if kind is Escalation and mapping.get("outside") == "abstain" and mapping.get("levels") == 1:
        raise _fault(marks["outside"], "abstain needs a router, and so at least 2 levels")
    if kind is Escalation and mapping.get("outside") != "abstain" and "min_answered" in mapping:
        raise _fault(marks["min_answered"], "min_answered needs outside: abstain")
    return mapping


def _suggestion(key: str) -> str:
    known = {name for part in schema(Contract)["$defs"].values() for name in part["properties"]}
    if key in known:
        return "; it belongs under another key"
    return "".join(f"; did you mean {name}?" for name in get_close_matches(key.lower(), sorted(known), 1))


def _fault(mark: object, message: str) -> InputError:
    return InputError(f"line {getattr(mark, 'line', 0) + 1}: {message}")
