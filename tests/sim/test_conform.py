"""`trinet conform` on our own Verilog, given as anyone else's would be, and on mutants of it."""

import json
from xml.etree import ElementTree

import pytest

from mutants import exported
from support import served, trinet

SMALL = ["--node", "small", "--clock", 10, "--baud", 5_000_000, "--node-id", "BEEF"]
WRAPPER = """
module mine (input clock, input reset_n, input uart_rx, output uart_tx);
  trinet_node node (.clk(clock), .rst(~reset_n), .rx(uart_rx), .tx(uart_tx));
endmodule
"""
CONTRACT = ["--top", "mine", "--clocks-per-bit", 2, "--rtl-ports", "clock,~reset_n,uart_rx,uart_tx"]
MUTANTS = {
    "the key can be overwritten": (
        ("control/program.py", 'jump("acknowledge", Condition.KEYED),', ""),
        "write-once-key",
    ),
    "code 3 counts as a trit": (("lib/ternary.py", "a.xor() & b.xor()", "a.any() & b.xor()"), "unused-code"),
    "+32 overflows": (("datapath/chunk_dot.py", "Signal(signed(7))", "Signal(signed(6))"), "extremes"),
    "the mask is ignored": (("datapath/chunk_dot.py", "mask.eq(self.byte)", "mask.eq(63)"), "mask"),
    "planes are 28 words apart": (("memory/operand_store.py", "word + v1.PLANE_WORDS", "word + 28"), "planes"),
    "large planes lose a bit": (("memory/operand_store.py", "scaled(self.byte,", "scaled(self.byte[:3],"), "addresses"),
    "AA AA 55 is missed": (
        ("uart/parser.py", "(byte == MAGIC[0])", "(byte == MAGIC[0]) & ~after_first_magic"),
        "hunting",
    ),
    "an unkeyed node says 01": (
        ("control/core.py", "Status.OK, Status.NO_KEY", "Status.OK, Status.OK"),
        "unkeyed-status",
    ),
    "an opcode's top bit is ignored": (("control/core.py", "op == Op.DOT6", "op[:7] == Op.DOT6"), "other-opcodes"),
    "SipHash rotates by 14": (("lib/siphash.py", "rotate_left(13)", "rotate_left(14)"), "setkey"),
}


def verilog(folder, *mutation):
    (folder / "my top.v").write_text(WRAPPER)
    return ["--rtl", folder / "my top.v", *exported(folder, SMALL, *mutation)[1:-2], *CONTRACT]


@pytest.mark.parametrize("port", ["virtual:ethernet", pytest.param("verilator:ethernet", marks=pytest.mark.slow)])
def test_our_nodes_conform(port):
    result = trinet("conform", "--port", port)
    assert (result.returncode, result.stdout.splitlines()[-1][:22]) == (0, "PASS: 56 of 56 clauses")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["icarus", "verilator"])
def test_our_verilog_conforms_when_it_is_served_as_a_strangers(tmp_path, engine, monkeypatch):
    (tmp_path / "scratch é").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch é"))
    waves = tmp_path / "node.vcd"
    with served("--engine", engine, *verilog(tmp_path), "--waves", waves) as node:
        result = trinet("conform", "--port", node.port, "--yes", "--timeout", 30)
    assert result.returncode == 0, result.stdout
    assert "uart_rx" in waves.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_fails_the_clause_that_it_breaks(tmp_path, name):
    mutation, clause = MUTANTS[name]
    result = trinet(
        "conform", *verilog(tmp_path, *mutation), "--only", clause, "--json", "--junit", tmp_path / "junit.xml"
    )
    failed = [item["clause"] for item in json.loads(result.stdout)["clauses"] if item["result"] == "fail"]
    assert (result.returncode, clause in failed) == (1, True)
    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [case.get("name") for case in suite if case.find("failure") is not None] == failed


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("module mine (input clock", "could not build"),
        (
            "module mine (input clock, reset_n, uart_rx, output uart_tx); assign uart_tx = 1; endmodule",
            "nothing answers",
        ),
        ("module mine (input clock, reset_n, uart_rx, output uart_tx); initial #9 $finish; endmodule", "stopped"),
        (
            "module mine (input clock, reset_n, uart_rx, output reg uart_tx = 1); always @(negedge uart_rx) begin "
            "uart_tx = 0; repeat (3) @(posedge clock); uart_tx = 1'bx; end endmodule",
            "undefined",
        ),
    ],
)
def test_verilog_that_is_no_node_gets_a_cause(tmp_path, source, cause):
    (tmp_path / "mine.v").write_text(source)
    result = trinet("conform", "--rtl", tmp_path / "mine.v", *CONTRACT)
    assert result.returncode
    assert cause in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
