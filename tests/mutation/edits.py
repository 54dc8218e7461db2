"""Small changes to a source file, each of which some test should notice."""

import ast
import copy
import re
from collections import Counter
from typing import NamedTuple

NEIGHBOURS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
OPPOSITES = {"all": "any", "any": "all", "min": "max", "max": "min"}


class Mutant(NamedTuple):
    name: str
    """Says what changes and in which function, so that it outlives edits elsewhere in the file."""
    lines: range
    source: str


def mutants(source, is_gateware):
    changes, seen = _gateware_faults if is_gateware else _lost_checks, Counter()
    for function, node in _nodes(ast.parse(source)):
        for old, new in changes(node):
            name = f"{function}: {' '.join(ast.unparse(old).split()):.90} -> {new:.90}"
            seen[name] += 1
            name += f" (#{seen[name]})" * (seen[name] > 1)
            yield Mutant(name, range(old.lineno, old.end_lineno + 1), _replaced(source, old, new))


def _nodes(parent, function="module"):
    for field, children in ast.iter_fields(parent):
        for child in children if isinstance(children, list) else [children]:
            is_code = isinstance(child, ast.AST) and not isinstance(child, ast.JoinedStr | ast.Assert)
            if is_code and field not in ("annotation", "returns") and not _names_a_type(child):
                yield function, child
                yield from _nodes(child, child.name if isinstance(child, ast.FunctionDef) else function)


def _names_a_type(node):
    return isinstance(node, ast.Assign) and re.fullmatch(r"_?[A-Z][a-z]\w*", ast.unparse(node.targets[0]))


def _lost_checks(node):
    """A check that is missing, half there, or off by one."""
    yield from _slips(node, ast.BitAnd | ast.BitOr)
    match node:
        case ast.BoolOp(op, values):
            for at in range(len(values)):
                rest = values[:at] + values[at + 1 :]
                yield node, ast.unparse(ast.BoolOp(op, rest) if rest[1:] else rest[0])
        case ast.Raise() | ast.AugAssign() | ast.Expr(ast.Call()):
            yield node, "pass"
        case ast.If(test, [ast.Raise()], []):
            pass
        case ast.If(test) | ast.IfExp(test):
            yield from ((test, "False"), (test, "True"))
        case ast.Call(ast.Attribute(value, name)) if name in OPPOSITES:
            yield node.func, ast.unparse(ast.Attribute(value, OPPOSITES[name]))
        case ast.Call(ast.Name(name)) if name in OPPOSITES:
            yield node.func, OPPOSITES[name]


def _gateware_faults(node):
    """A gate's input, an enable or a selector that is stuck, a comparison off by one, or a step that is not signed."""
    yield from _slips(node, ast.BitAnd | ast.BitOr | ast.BitXor)
    match node:
        case ast.Call(ast.Attribute(ast.Name("m"), "If" | "Elif"), [condition]):
            yield from ((condition, "0"), (condition, "1"))
        case ast.Call(ast.Name("Mux"), [selector, _, _]):
            yield from ((selector, "0"), (selector, "1"))
        case ast.keyword("hash", ast.Constant(True)):
            yield node, "hash=False"
        case ast.Call(ast.Name("jump" | "jump_unless")):
            yield node, "do(Target.NONE)"


def _slips(node, gates):
    match node:
        case ast.BinOp(left, op, right) if isinstance(op, gates):
            yield from ((node, ast.unparse(left)), (node, ast.unparse(right)))
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                if type(op) in NEIGHBOURS:
                    changed = copy.deepcopy(node)
                    changed.ops[at] = NEIGHBOURS[type(op)]()
                    yield node, ast.unparse(changed)


def _replaced(source, node, new):
    lines = source.encode().splitlines(keepends=True)
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return before.decode() + (f"({new})" if isinstance(node, ast.expr) else new) + after.decode()
