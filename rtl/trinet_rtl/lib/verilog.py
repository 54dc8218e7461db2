"""Gateware as Verilog."""

import re

from amaranth import Const, Value
from amaranth.lib import wiring

_ZEROED_MEMORY = re.compile(r"initial begin\n(?: +(\S+) ?\[(\d+)\] = \d+'[dh]0+;\n)++ +end")


def ports(design: wiring.Component | wiring.PureInterface) -> list[tuple[str, wiring.Member, Value]]:
    """Without the constant `ready` or `valid` of a stream that never waits, which Amaranth cannot make a port."""
    members = design.signature.flatten(design)
    return [
        ("__".join(path), member, Value.cast(port)) for path, member, port in members if not isinstance(port, Const)
    ]


def with_short_memories(text: str) -> str:
    """With a loop where Yosys spells out each word of an empty memory."""
    loop = r"initial begin : \\zero_\1 integer word; for (word = 0; word <= \2; word = word + 1) \1 [word] = 0; end"
    return _ZEROED_MEMORY.sub(loop, text)
