"""A design as Verilog-2005, one module a block, with the names, conditions and descriptions of its source.

Amaranth's own Verilog goes through Yosys, which numbers every operator and leaves little that a person can follow.
"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from typing import Any

from amaranth import Const, Fragment, Signal, Value
from amaranth.hdl import MemoryInstance
from amaranth.hdl._ast import Assign, Concat, Operator, SignalDict, SignalSet, Slice
from amaranth.lib import wiring

from trinet_rtl.export.expressions import ExpressionWriter, bare, literal, select, state_name
from trinet_rtl.lib.verilog import ports

LINE_LENGTH = 120
KEYWORDS = """
    alias always and assert assign assume automatic before begin bind bins bit break buf byte case cell checker class
    clocking config const constraint context continue cover cross default design disable dist do edge else end enum
    event expect export extends extern final for force forever fork function generate global if import initial inout
    input inside instance int integer interface join large let library local logic matches medium module new not null
    or output package packed parameter priority process program property pure rand real ref reg release repeat
    restrict return sequence signed small soft solve static string strong struct super table tagged task this time
    type union unique unsigned until use var virtual void wait weak while wire with within xor
"""
Statements = Sequence[Any]


def to_modules(design: wiring.Component, name: str, sleeps: bool = False) -> dict[str, str]:
    """Each module's text, by its name. The top one comes first, with the design's ports, clocks and resets.

    With `sleeps`, a process skips clocks until one of its signals changes. That doubles Icarus's speed, and is not for
    synthesis, or for a design whose inputs change at a clock's edge.
    """
    named = [(port_name, port, None) for port_name, _, port in ports(design)]
    prepared = Fragment.get(design, None).prepare(named, hierarchy=(name,))
    blocks = list(_Block(prepared.fragment, name).descend())
    driver, reads = SignalDict(), SignalDict()
    for block in blocks:
        for signal, sources in block.dependencies():
            if driver.setdefault(signal, block) is not block:
                raise NotImplementedError(f"{signal.name} is driven from two blocks")
            reads.setdefault(signal, SignalSet()).update(sources)
    outer = [port for _, port, _ in prepared.ports]
    outer.sort(key=lambda port: not port.name.endswith(("clk", "rst")) or port.name.startswith("phy"))
    needed, waiting = SignalSet(), list(outer)
    while waiting:
        if (signal := waiting.pop()) not in needed:
            needed.add(signal)
            waiting += reads.get(signal, ())
    for port in outer:
        blocks[0].name_of(port)
    for block in blocks:
        block.write_body(SignalSet(signal for signal in needed if signal in driver), SignalSet(outer), sleeps)
    return dict(blocks[0].modules(outer, driver))


class _Block:
    def __init__(self, fragment: Fragment, module: str, instance: str = "") -> None:
        self._fragment, self._module, self._instance = fragment, module, instance
        self._names, self._taken = SignalDict(), set[str]()
        self._memories, self._children = list[tuple[MemoryInstance, str]](), list[_Block]()
        for part, name, _ in fragment.subfragments:
            if isinstance(part, MemoryInstance):
                self._memories.append((part, self._unique(name or "memory")))
            elif part.statements or part.subfragments:
                name = self._unique(name or "part")
                self._children.append(_Block(part, f"{re.sub('_(node|top)$', '', module)}_{name}", name))
        self._components = [origin for origin in fragment.origins or () if isinstance(origin, wiring.Component)]
        self._port_of = SignalDict((port, child._instance) for child in self._children for port in child._own_ports())
        self._wires: dict[str, tuple[str, int]] = {}
        self._registers, self._body = SignalSet(), list[str]()

    def descend(self) -> Iterator["_Block"]:
        yield self
        for child in self._children:
            yield from child.descend()

    def dependencies(self) -> Iterator[tuple[Signal, Iterable[Signal]]]:
        """Each signal that is driven here, with those that it is made from."""
        for domain, statements in self._fragment.statements.items():
            for assignment, tests in _assignments(statements):
                for signal, _, _ in _targets(assignment.lhs):
                    yield signal, _signals_in(assignment.rhs, *tests, *self._timing(domain))
        for memory, _ in self._memories:
            writes = [[port._addr, port._data, port._en, *self._timing(port._domain)] for port in memory._write_ports]
            for port in memory._read_ports:
                values = (
                    port._addr,
                    port._en,
                    *self._timing(port._domain),
                    *(value for write in writes for value in write),
                )
                yield port._data, _signals_in(*values)

    def name_of(self, signal: Signal) -> str:
        if signal not in self._names:
            name = signal.name.replace("$signal", "stage").replace("$like", "stage")
            self._names[signal] = self._unique(f"{self._port_of[signal]}_{name}" if signal in self._port_of else name)
        return str(self._names[signal])

    def write_body(self, driven: SignalSet, outer: SignalSet, sleeps: bool) -> None:
        """Only the signals in `driven` are written. Any other is a constant, unless it is in `outer`."""
        self._driven, self._sleeps = driven, sleeps
        self._writer = ExpressionWriter(
            lambda signal: self.name_of(signal) if signal in driven or signal in outer else None, self._wire_for
        )
        for port in self._own_ports():
            self._port_of.pop(port, None)
        for domain, statements in self._fragment.statements.items():
            self._body += [
                *(self._continuous(statements) if domain == "comb" else self._clocked(domain, statements)),
                "",
            ]
        for memory, name in self._memories:
            self._body += [*self._memory(memory, name), ""]

    def modules(self, own_ports: Sequence[Signal], driver: SignalDict) -> Iterator[tuple[str, str]]:
        blocks, instances, inner = list(self.descend()), [], list[tuple[str, str]]()
        for child in self._children:
            within = list(child.descend())
            outside = SignalSet(
                [*own_ports, *(signal for block in blocks if block not in within for signal in block._names)]
            )
            used = SignalDict((signal, None) for block in within for signal in block._names)
            crossing = [signal for signal in used if driver.get(signal) not in within or signal in outside]
            crossing.sort(
                key=lambda signal: (driver.get(signal) in within, signal.name not in ("clk", "rst"), signal.name)
            )
            if crossing:
                pairs = [f"  .{child.name_of(signal)}({self.name_of(signal)})" for signal in crossing]
                instances += [f"{child._module} {child._instance} (", *",\n".join(pairs).splitlines(), ");", ""]
                inner += child.modules(crossing, driver)
        directions = [("output" if driver.get(port) in blocks else "input", port) for port in own_ports]
        head = ",\n".join(f"  {direction} {self._declared(port)}" for direction, port in directions)
        is_port = SignalSet(own_ports)
        lines = [f"{self._declared(signal)};" for signal in self._names if signal not in is_port]
        lines += [f"wire {_range(width)}{name} = {bare(text)};" for text, (name, width) in self._wires.items()]
        body = "\n".join(_wrapped(f"  {line}") for line in [*lines, "", *self._body, *instances]).strip("\n")
        described = (
            inspect.getdoc(self._components[0])
            if self._components and type(self._components[0]).__module__.startswith("trinet")
            else ""
        )
        comment = "".join(f"// {line}".rstrip() + "\n" for line in (described or "").splitlines())
        yield (
            self._module,
            comment + f"module {self._module} (\n{head}\n);\n" + re.sub(r"\n{3,}", "\n\n", body) + "\nendmodule\n",
        )
        yield from inner

    def _own_ports(self) -> list[Signal]:
        return [port for component in self._components for _, _, port in ports(component) if isinstance(port, Signal)]

    def _timing(self, domain: str) -> list[Signal]:
        clocking = None if domain == "comb" else self._fragment.domains[domain]
        return [signal for signal in (clocking.clk, clocking.rst) if signal is not None] if clocking else []

    def _unique(self, wanted: str) -> str:
        base = re.sub(r"\W+", "_", wanted).strip("_") or "net"
        candidates = (
            base + "_" * (base in KEYWORDS.split()) if number == 1 else f"{base}_{number}" for number in count(1)
        )
        self._taken.add(name := next(name for name in candidates if name not in self._taken))
        return name

    def _wire_for(self, expression: str, width: int) -> str:
        if expression.isidentifier():
            return expression
        if expression not in self._wires:
            self._wires[expression] = self._unique("term"), width
        return self._wires[expression][0]

    def _declared(self, signal: Signal) -> str:
        named = _range(len(signal)) + self.name_of(signal)
        return f"reg {named} = {literal(signal.init, len(signal))}" if signal in self._registers else f"wire {named}"

    def _continuous(self, statements: Statements) -> Iterator[str]:
        """One `assign` for each run of bits that is always driven as a whole."""
        cuts = SignalDict()
        for assignment, _ in _assignments(statements):
            for signal, low, high in _targets(assignment.lhs):
                cuts.setdefault(signal, {0, len(signal)}).update((low, high))
        for signal in filter(self._driven.__contains__, cuts):
            for low, high in pairwise(sorted(cuts[signal])):
                value = self._last_value(statements, signal, low, high, literal(signal.init >> low, high - low))
                yield f"assign {select(self.name_of(signal), len(signal), low, high)} = {bare(value)};"

    def _last_value(self, statements: Statements, signal: Signal, low: int, high: int, value: str) -> str:
        for statement in statements:
            if isinstance(statement, Assign):
                for target, start, stop, offset in _placed_targets(statement.lhs):
                    if target is signal and start <= low < stop:
                        value = self._writer.bits(statement.rhs, offset + low - start, offset + high - start)
            else:
                cases = [
                    (patterns, self._last_value(body, signal, low, high, value))
                    for patterns, body, _ in statement.cases
                ]
                value = self._writer.choice(statement.test, cases, value)
        return value

    def _clocked(self, domain: str, statements: Statements) -> list[str]:
        clocking, before = self._fragment.domains[domain], SignalSet(self._registers)
        if not (lines := list(self._procedural(statements))):
            return []
        edges = f"{clocking.clk_edge}edge {self.name_of(clocking.clk)}"
        registers = [signal for signal in self._names if signal in self._registers and signal not in before]
        resets = [
            f"{self.name_of(signal)} <= {literal(signal.init, len(signal))};"
            for signal in registers
            if not signal.reset_less
        ]
        if clocking.rst is not None and resets:
            resetting = [f"if ({self._writer.whole(clocking.rst)}) begin", *_indented(resets)]
            if clocking.async_reset:
                edges += f" or posedge {self.name_of(clocking.rst)}"
                lines = [*resetting, "end else begin", *_indented(lines), "end"]
            else:
                lines += [*resetting, "end"]
        if self._sleeps and not clocking.async_reset:
            nets = {*self._names.values(), *(name for name, _ in self._wires.values())}
            watched = sorted(nets.intersection(re.findall(r"\w+", " ".join(lines))))
            return ["always begin", *_indented([f"@({edges});", *lines, f"@({', '.join(watched)});"]), "end"]
        return [f"always @({edges}) begin", *_indented(lines), "end"]

    def _procedural(self, statements: Statements) -> Iterator[str]:
        for statement in statements:
            if isinstance(statement, Assign):
                for signal, low, high, offset in _placed_targets(statement.lhs):
                    if signal in self._driven and low < high:
                        self._registers.add(signal)
                        value = bare(self._writer.bits(statement.rhs, offset, offset + high - low))
                        value += state_name(signal, statement.rhs.value) if isinstance(statement.rhs, Const) else ""
                        yield f"{select(self.name_of(signal), len(signal), low, high)} <= {value};"
                continue
            cases = [(patterns, list(self._procedural(body))) for patterns, body, _ in statement.cases]
            while cases and not cases[-1][1]:
                cases.pop()
            for index, (patterns, lines) in enumerate(cases):
                holds = self._writer.condition(statement.test, patterns)
                yield "end else " * (index > 0) + (f"if ({bare(holds)}) begin" if holds else "begin")
                yield from _indented(lines)
                if holds is None:
                    break
            yield from ["end"] * bool(cases)

    def _memory(self, memory: MemoryInstance, name: str) -> Iterator[str]:
        readers = [port for port in memory._read_ports if port._data in self._driven]
        if not readers:
            return
        width, words, whole = len(readers[0]._data), memory._data._init._raw, self._writer.whole
        attributes = "".join(
            f'(* {key} = "{value}" *) ' for key, value in memory._attrs.items() if key.endswith("_style")
        )
        yield f"{attributes}reg {_range(width)}{name} [0:{len(words) - 1}];"
        if any(words):
            yield from [
                "initial begin",
                *(f"  {name}[{at}] = {literal(word, width)};" for at, word in enumerate(words)),
                "end",
            ]
        else:
            # Some tools take minutes to unroll this loop, and others refuse one so long.
            yield "`ifndef SYNTHESIS  // Block RAM starts as zeros by itself."
            yield f"integer {(at := self._unique(f'{name}_word'))};"
            yield f"initial for ({at} = 0; {at} < {len(words)}; {at} = {at} + 1) {name}[{at}] = {literal(0, width)};"
            yield "`endif"
        accesses = [
            (port, f"{name}[{bare(whole(port._addr))}] <= {bare(whole(port._data))};") for port in memory._write_ports
        ]
        for port in readers:
            word = f"{name}[{bare(whole(port._addr))}]"
            if port._domain == "comb":
                yield f"assign {self.name_of(port._data)} = {word};"
            else:
                self._registers.add(port._data)
                accesses.append((port, f"{self.name_of(port._data)} <= {word};"))
        for port, access in accesses:
            if len(port._en) != 1 or getattr(port, "_transparent_for", None):
                raise NotImplementedError(f"{name} has byte enables or a transparent port")
            enable = whole(port._en)
            guard = "" if enable == literal(1, 1) else f"if ({bare(enable)}) "
            yield f"always @(posedge {self.name_of(self._fragment.domains[port._domain].clk)}) {guard}{access}"


def _assignments(statements: Statements, tests: tuple[Value, ...] = ()) -> Iterator[tuple[Assign, tuple[Value, ...]]]:
    for statement in statements:
        if isinstance(statement, Assign):
            yield statement, tests
        else:
            for _, body, _ in statement.cases:
                yield from _assignments(body, (*tests, statement.test))


def _targets(target: Value) -> list[tuple[Signal, int, int]]:
    """The runs of bits that an assignment drives, least significant first."""
    if isinstance(target, Signal):
        return [(target, 0, len(target))]
    if isinstance(target, Concat):
        return [run for part in target.parts for run in _targets(part)]
    if isinstance(target, Operator):
        return _targets(target.operands[0])
    if not isinstance(target, Slice):
        raise NotImplementedError(f"{target!r} is assigned at a place that varies")
    runs = [
        (signal, low + max(target.start - offset, 0), min(high, low + target.stop - offset))
        for signal, low, high, offset in _placed_targets(target.value)
    ]
    return [(signal, low, high) for signal, low, high in runs if low < high]


def _placed_targets(target: Value) -> Iterator[tuple[Signal, int, int, int]]:
    """Each run, with the bit of the assigned value at which it starts."""
    offset = 0
    for signal, low, high in _targets(target):
        yield signal, low, high, offset
        offset += high - low


def _signals_in(*values: Value) -> list[Signal]:
    return [signal for value in values for signal in value._rhs_signals()]


def _range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _wrapped(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.fill(line, LINE_LENGTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
