"""`trinet export`, and the writer of its Verilog against Amaranth's own simulator."""

import operator
import random
import subprocess

import pytest
from amaranth import Array, Cat, Const, Module, Mux, Shape
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from trinet.cli.main import main
from trinet_rtl.export.modules import to_modules

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable", "ignore::SyntaxWarning")
KINDS = {
    "mac32": [],
    "small": ["--uart", "header"],
    "resident": ["--memory", "full", "--node-id", "node7"],
    "ethernet": ["--ip", "192.0.2.9", "--clock", "62.5", "--memory", "3KiB"],
    "ddr3": [],
}
BINARY = [*(getattr(operator, name) for name in ("add", "sub", "and_", "or_", "xor", "eq", "ne", "lt", "ge")), Cat]
SHAPES = {"a": Shape(7), "b": Shape(5, signed=True), "c": Shape(1), "d": Shape(3)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_passes_verilators_lint_with_nothing_switched_off(tmp_path, kind):
    assert main(["export", "--node", kind, *KINDS[kind], "--out", str(tmp_path)]) == 0
    files = sorted(tmp_path.glob("*.v"))
    for language in "1364-2005", "1800-2017":
        lint = ["verilator", "--lint-only", "--default-language", language, "--top-module", "trinet_node", *files]
        result = subprocess.run(lint, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    text = "".join(path.read_text() for path in files)
    assert not any(mark in text for mark in ("lint_off", "\\", "$auto"))


def test_an_export_replaces_an_earlier_one_and_no_other_file(tmp_path, capsys):
    (mine := tmp_path / "trinet_mine.v").write_text("mine")
    for kind in "resident", "small":
        assert main(["export", "--node", kind, "--out", str(tmp_path)]) == 0
    assert (mine.read_text(), (tmp_path / "trinet_core_rows.v").exists()) == ("mine", False)
    mine.replace(tmp_path / "trinet_node.v")
    assert (main(["export", "--out", str(tmp_path)]), "not from an export" in capsys.readouterr().err) == (2, True)
    assert (tmp_path / "trinet_node.v").read_text() == "mine"


class RandomLogic(wiring.Component):
    def __init__(self, rng):
        self.rng, self.outputs = rng, [f"out{index}" for index in range(60)]
        outputs = {name: Out(rng.randint(1, 12), init=1) for name in self.outputs}
        super().__init__({name: In(shape) for name, shape in SHAPES.items()} | outputs)
        self.module = m = Module()
        for name in self.outputs:
            target, domain = getattr(self, name), m.d[rng.choice(["comb", "sync"])]
            domain += target.eq(self.value(3))
            with m.If(self.value(1)):
                domain += target[rng.randrange(len(target)) :].eq(self.value(2))
            with m.Elif(self.value(1)), m.Switch(self.d):
                for patterns in ("1-0", 3), (rng.randrange(8),):
                    with m.Case(*patterns):
                        domain += Cat(target[1:], target[0]).eq(self.value(1))

    def value(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice([self.a, self.b, self.c, self.d, Const(rng.randint(-9, 40))])
        x, y = self.value(depth - 1), self.value(rng.randrange(depth))
        low = rng.randrange(len(x))
        forms = [
            *[lambda: rng.choice(BINARY)(x, y)] * 6,
            *(lambda: ~x, lambda: -x, x.as_signed, x.as_unsigned, x.any, x.all, x.xor),
            *(lambda: x[low : rng.randint(low + 1, len(x))], lambda: x >> 2, lambda: x << self.d),
            *(lambda: Mux(self.value(0), x, y), lambda: Array([x, y, self.a])[self.d[:2]] + 0),
            # Amaranth's simulator does not cut an operator's result to its width before it selects from it.
            *(lambda: Cat(x).bit_select(self.d, 2), lambda: rng.choice([self.b, Cat(x)]).word_select(self.d, 3)),
        ]
        return rng.choice(forms)()

    def elaborate(self, platform):
        return self.module


@pytest.mark.parametrize("seed", range(4))
def test_random_logic_behaves_in_icarus_as_in_amaranths_simulator(tmp_path, seed):
    rng = random.Random(seed)
    steps = [{name: rng.getrandbits(shape.width) for name, shape in SHAPES.items()} for _ in range(40)]
    steps = [step for step in steps for _ in range(rng.choice([1, 1, 4]))]  # Idle clocks let a process sleep.
    design, due = RandomLogic(random.Random(seed)), []

    async def bench(context):
        for step in steps:
            for name, bits in step.items():
                context.set(getattr(design, name).as_unsigned(), bits)
            due.append(" ".join(str(context.get(getattr(design, name))) for name in design.outputs))
            await context.tick()

    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()

    show = (
        f'$display("{" ".join(["%0d"] * len(design.outputs))}", {", ".join(f"it.{name}" for name in design.outputs)});'
    )
    lines = ["module bench; reg clk = 0;", *(f"reg [{shape.width - 1}:0] {name};" for name, shape in SHAPES.items())]
    lines += ["logic_ it (.clk(clk), .rst(1'b0), .a(a), .b(b), .c(c), .d(d));", "initial begin"]
    lines += [
        "".join(f"{name} = {bits};" for name, bits in step.items()) + f"#1 {show} clk = 1; #1 clk = 0;"
        for step in steps
    ]
    for sleeps in False, True:
        modules = to_modules(RandomLogic(random.Random(seed)), "logic_", sleeps)
        (tmp_path / "all.v").write_text("\n".join([*modules.values(), *lines, "end endmodule"]))
        subprocess.run(["iverilog", "-o", "bench", "all.v"], cwd=tmp_path, check=True)
        assert subprocess.check_output(["vvp", "bench"], cwd=tmp_path, text=True).splitlines() == due
