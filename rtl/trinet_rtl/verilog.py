"""Gateware as Verilog."""

import re

from amaranth.back import verilog
from amaranth.lib import wiring

_ZEROED_MEMORY = re.compile(r"initial begin\n(?: +(\S+) ?\[(\d+)\] = \d+'[dh]0+;\n)++ +end")


def to_verilog(design: wiring.Component, name: str) -> str:
    """Free of source paths, and with a loop where Yosys spells out each word of an empty memory."""
    text: str = verilog.convert(design, name=name, emit_src=False, strip_internal_attrs=True)
    loop = r"initial begin : \\zero_\1 integer word; for (word = 0; word <= \2; word = word + 1) \1 [word] = 0; end"
    return _ZEROED_MEMORY.sub(loop, text)
