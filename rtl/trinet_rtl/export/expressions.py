"""Amaranth's values as Verilog expressions. Every operand has its exact width, so no rule of Verilog's widens one."""

import re
from collections.abc import Callable, Sequence

from amaranth import Const, Signal, Value
from amaranth.hdl._ast import Concat, Operator, Part, Slice, SwitchValue

Patterns = Sequence[str] | None
"""A case's patterns of 0, 1 and -, most significant bit first. None matches anything."""
_REDUCTIONS = {"b": "|", "r|": "|", "r&": "&", "r^": "^"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def literal(value: int, width: int) -> str:
    value &= (1 << width) - 1
    return f"{width}'d{value}" if value < 100 else f"{width}'h{value:x}"


def state_name(signal: Value, number: int) -> str:
    """As a comment, if this is a state machine's register."""
    is_state = isinstance(signal, Signal) and signal.name == "fsm_state"
    return f" /* {signal.decoder(number).partition('/')[0]} */" if is_state else ""


def select(name: str, width: int, low: int, high: int) -> str:
    return name if high - low == width else f"{name}[{low}]" if high - low == 1 else f"{name}[{high - 1}:{low}]"


def bare(expression: str) -> str:
    """Without its outer brackets."""
    depth = 0
    for char in expression[:-1]:
        depth += (char == "(") - (char == ")")
        if not depth:
            return expression
    return expression[1:-1] if depth else expression


def _shadows(case: tuple[Patterns, str], later: Sequence[tuple[Patterns, str]]) -> bool:
    return any(set(case[0] or ()) & set(patterns or ()) for patterns, _ in later)


class ExpressionWriter:
    def __init__(self, name_of: Callable[[Signal], str | None], wire_for: Callable[[str, int], str]) -> None:
        """`name_of` gives None for a signal that nothing drives. `wire_for` names an expression of some width."""
        self._name_of, self._wire_for = name_of, wire_for

    def whole(self, value: Value) -> str:
        return self.bits(value, 0, len(value))

    def bits(self, value: Value, low: int, high: int) -> str:
        """Past its top, a value goes on with its sign or with zeros."""
        if isinstance(value, Const):
            return literal(value.value >> low, high - low)
        if isinstance(value, Signal) and self._name_of(value) is None:
            return literal(value.init >> low, high - low)
        if high > (top := len(value)):
            count = high - max(low, top)
            sign = self.bits(value, top - 1, top) if value.shape().signed else None
            fill = literal(0, count) if sign is None else sign if count == 1 else f"{{{count}{{{sign}}}}}"
            return fill if low >= top else f"{{{fill}, {self.bits(value, low, top)}}}"
        if isinstance(value, Signal):
            return select(str(self._name_of(value)), top, low, high)
        if isinstance(value, Slice):
            return self.bits(value.value, value.start + low, value.start + high)
        if isinstance(value, Concat):
            return self._joined(value.parts, low, high)
        if isinstance(value, SwitchValue):
            cases = [(patterns, self.bits(choice, low, high)) for patterns, choice in value.cases]
            return self.choice(value.test, cases, literal(0, high - low))
        if isinstance(value, Part):
            return self._part(value, low, high)
        return self._operation(value, low, high)

    def condition(self, test: Value, patterns: Patterns) -> str | None:
        """None where it always holds."""
        if patterns is None or any(not pattern.strip("-") for pattern in patterns):
            return None
        terms = [self._matches(test, pattern) for pattern in patterns] or [literal(0, 1)]
        return terms[0] if len(terms) == 1 else f"({' | '.join(terms)})"

    def choice(self, test: Value, cases: Sequence[tuple[Patterns, str]], otherwise: str) -> str:
        """The expression of the first case that matches."""
        if [patterns for patterns, _ in cases] == [("0",), None]:
            return f"({self.whole(test)} ? {cases[1][1]} : {cases[0][1]})"
        if all(patterns and "-" not in "".join(patterns) for patterns, _ in cases):
            # A case that changes nothing is needed only where it hides a later one.
            cases = [case for at, case in enumerate(cases) if case[1] != otherwise or _shadows(case, cases[at + 1 :])]
        for patterns, chosen in reversed(cases):
            if chosen != otherwise:
                holds = self.condition(test, patterns)
                otherwise = chosen if holds is None else f"({holds} ? {chosen} : {bare(otherwise)})"
        return otherwise

    def _matches(self, test: Value, pattern: str) -> str:
        terms = []
        for run in re.finditer("[01]+", pattern):
            width, number = len(run[0]), int(run[0], 2)
            part = self.bits(test, len(pattern) - run.end(), len(pattern) - run.start())
            if state := state_name(test, number):
                terms.append(f"({part} == {literal(number, width)}{state})")
            else:
                terms.append(f"({part} == {literal(number, width)})" if width > 1 else part if number else f"(~{part})")
        return terms[0] if len(terms) == 1 else f"({' & '.join(terms)})"

    def _joined(self, parts: Sequence[Value], low: int, high: int) -> str:
        pieces = []
        for part in parts:
            if max(low, 0) < min(high, len(part)):
                pieces.append(self.bits(part, max(low, 0), min(high, len(part))))
            low, high = low - len(part), high - len(part)
        return pieces[0] if len(pieces) == 1 else f"{{{', '.join(map(bare, reversed(pieces)))}}}"

    def _part(self, part: Part, low: int, high: int) -> str:
        if not len(part.offset):
            return self.bits(part.value, low, high)
        reach = ((1 << len(part.offset)) - 1) * part.stride + high
        source, index_bits = self._wire_for(self.bits(part.value, 0, reach), reach), (reach - 1).bit_length()
        start = self.bits(part.offset, 0, index_bits) + f" * {literal(part.stride, index_bits)}" * (part.stride > 1)
        return f"{source}[{start}{f' + {literal(low, index_bits)}' * (low > 0)} +: {high - low}]"

    def _operation(self, value: Operator, low: int, high: int) -> str:
        operator, first, last = value.operator, value.operands[0], value.operands[-1]
        if operator in ("u", "s"):
            return self.bits(first, low, high)
        if operator in _REDUCTIONS:
            if not len(first):
                return literal(operator == "r&", 1)
            return self.whole(first) if len(first) == 1 else f"({_REDUCTIONS[operator]}{self.whole(first)})"
        if operator in _COMPARISONS:
            shape = (first | last).shape()
            sides = [self.bits(side, 0, max(shape.width, 1)) for side in (first, last)]
            return f"({f' {operator} '.join(f'$signed({bare(side)})' if shape.signed else side for side in sides)})"
        if operator == "~":
            return f"(~{self.bits(first, low, high)})"
        if operator in ("&", "|", "^"):
            return f"({self.bits(first, low, high)} {operator} {self.bits(last, low, high)})"
        if operator == ">>" and isinstance(last, Const):
            return self.bits(first, low + last.value, high + last.value)
        if low:
            # Verilog cannot take bits from the middle of an expression.
            return select(self._wire_for(self._operation(value, 0, high), high), high, low, high)
        if operator == "<<":
            return f"({self.bits(first, 0, high)} << {self.whole(last)})"
        if operator in ("+", "-"):
            left = self.bits(first, 0, high) + " " if len(value.operands) == 2 else ""
            return f"({left}{operator} {self.bits(last, 0, high)})"
        raise NotImplementedError(f"the node has no use for the operator {operator}, so it has no Verilog here")
