"""`trinet generate`, `trinet score` and `trinet run` on real activations, through nodes."""

import json
import re
from pathlib import Path

import pytest

from tiny_models import Tiny, Type, tc02_bytes, trained_tokenizer
from trinet.cli.main import main
from trinet.core.hashing import json_sha256
from trinet.link.in_process import VirtualLink
from trinet.model.network import Shape
from trinet.runner import connection
from trinet.verify.rows import RowCheck
from trinet.virtual.faults import Fault, FaultyNode

GENERATE = ["generate", "def", "--tokens", 4, "--challenge", "00"]
SMALL = Shape(layers=2, heads=2, kv_heads=1, width=32, feed_forward=48, head_size=16, vocabulary=256)


@pytest.fixture
def trinet(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def as_json(trinet):
    return lambda *arguments, status=0: json.loads(trinet(*arguments, "--json", status=status).out)


@pytest.fixture
def break_the_node(monkeypatch):
    def install(name, at=None):
        node = FaultyNode(Fault(name, at))
        monkeypatch.setattr(connection, "built_in_link", lambda *_: VirtualLink(node))
        return node

    return install


@pytest.fixture
def small(tmp_path):
    (tmp_path / "small.tc02").write_bytes(tc02_bytes(SMALL))
    return tmp_path / "small.tc02"


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.py").write_bytes("import os\n\nprint('né')\n".encode())
    return tmp_path / "text.py"


def test_the_virtual_node_gives_the_cpus_logits(as_json):
    on_cpu, on_node = as_json(*GENERATE, "--port", "cpu"), as_json(*GENERATE)
    assert on_cpu["statement_sha256"] == on_node["statement_sha256"]
    assert (on_node["verdict"], on_node["port"], on_node["text"]) == (
        "pass",
        "virtual",
        bytes(on_cpu["tokens"]).decode(),
    )
    assert on_cpu["receipts"] == 0 < on_node["receipts"]
    assert on_node["contract_sha256"] == json_sha256(on_node["contract"])


@pytest.mark.parametrize(
    "node", ["--protocol=mac32", "--protocol=dot6", "--port=verilator", "--port=virtual --port=virtual"]
)
def test_every_protocol_the_gateware_and_a_fleet_give_the_cpus_logits(as_json, small, node):
    command = [*GENERATE, "--model", small]
    assert as_json(*command, *node.split())["logits_sha256"] == as_json(*command, "--port=cpu")["logits_sha256"]


def test_weight_planes_on_a_node_give_the_cpus_score(as_json, tmp_path, text):
    command = ["score", text, "--model", Tiny(ternary=False).write_folder(tmp_path / "float"), "--context", 8]
    on_cpu, on_node = as_json(*command, "--port", "cpu"), as_json(*command)
    assert (on_node["logits_sha256"], on_node["perplexity"]) == (on_cpu["logits_sha256"], on_cpu["perplexity"])
    assert on_node["tokens"] == len(trained_tokenizer().encode(text.read_text("utf-8")).ids[1:])


@pytest.mark.parametrize("fault", ["wrong-answer", "cancelling-errors", "modulus-error", "flipped-memory"])
def test_one_wrong_product_stops_the_text_before_its_token(trinet, as_json, break_the_node, fault):
    jobs = {}
    for tokens in (2, 3):
        honest = break_the_node(fault, at=-1)
        made = as_json(*GENERATE, "--tokens", tokens)
        jobs[tokens] = honest.seen
    # The first and the last product that the third token rests on.
    for at in (jobs[2], jobs[3] - 1):
        break_the_node(fault, at)
        output = trinet(*GENERATE, status=1)
        assert output.out == made["text"][:2] + "\n"
        assert re.search(r"^FAIL: 2 tokens .*reference\.tc02.*no board", output.err, re.MULTILINE)


def test_a_failed_score_gives_no_figure(as_json, break_the_node, text):
    break_the_node("wrong-answer", 500)
    result = as_json("score", text, status=1)
    assert (result["verdict"], result["bits_per_byte"], result["perplexity"]) == ("fail", None, None)


def test_a_link_fault_is_retried_by_default(as_json, break_the_node):
    expected = as_json(*GENERATE, "--port", "cpu")["logits_sha256"]
    break_the_node("hole", 200)
    result = as_json(*GENERATE)
    assert (result["logits_sha256"], result["retries"]) == (expected, 1)
    break_the_node("hole", 200)
    assert as_json(*GENERATE, "--retries", 0, status=3)["verdict"] == "incomplete"


def test_a_models_control_characters_stay_text(trinet, as_json, small):
    command = ["generate", "", "--model", small, "--port", "cpu", "--temperature", 100, "--seed", 3, "--tokens", 100]
    assert "\x03" in as_json(*command)["text"]
    shown = trinet(*command).out
    assert "\\x03" in shown
    assert re.sub("[\n\t]", "", shown).isprintable()


def test_start_and_stop_tokens_can_be_chosen(as_json):
    command = [*GENERATE, "--port", "cpu", "--start-token", 10]
    free = as_json(*command)
    stopped = as_json(*command, "--stop-token", free["tokens"][0])
    assert (stopped["prompt_tokens"], stopped["tokens"], stopped["ended_by"]) == ([10, *b"def"], [], "stop token")


@pytest.mark.parametrize("saved", [{"newline": "\r\n"}, {"encoding": "utf-8-sig"}])
def test_how_a_text_was_saved_does_not_change_its_score(as_json, text, saved):
    clean = as_json("score", text, "--port", "cpu")
    text.write_text(text.read_text("utf-8"), **{"encoding": "utf-8"} | saved)
    again = as_json("score", text, "--port", "cpu")
    assert (again["bits_per_byte"], again["logits_sha256"]) == (clean["bits_per_byte"], clean["logits_sha256"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score absent", "cannot read absent"),
        ("score latin-1", "save it as UTF-8"),
        ("score empty", "no text to score"),
        ("generate a --tokenizer tokenizer.json", "the tokenizer has 320 tokens"),
        ("generate a --tokens 200000", "the context holds"),
        ("generate a --stop-token 256", "outside the model's vocabulary"),
        ("generate a --port cpu --keys node.keys", "the port cpu has none"),
        ("run --port cpu", "only work on a text"),
        ("generate a --setkey", "name its port"),
        ("generate a --model empty", "not a TC02 or GGUF model"),
    ],
)
def test_bad_input_gets_one_line(trinet, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("latin-1").write_bytes("né".encode("latin-1"))
    Path("empty").touch()
    trained_tokenizer().save("tokenizer.json")
    output = trinet(*arguments.split(), "--json", status=2)
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert cause in output.err


@pytest.mark.parametrize(
    ("options", "act", "vectors", "peak"),
    [(["--act", "conformance", "--vectors", 3], "conformance", 3, 364), (["--prompt", "def f"], "prompt", 6, 127)],
)
def test_run_takes_conformance_vectors_or_a_prompts_activations(as_json, monkeypatch, options, act, vectors, peak):
    sent, add = [], RowCheck.add
    monkeypatch.setattr(RowCheck, "add", lambda self, work: add(self, sent.append(work) or work))
    result = as_json("run", "--layers", 5, "--matrices", "wk", "--protocol", "dot6", *options)
    assert (result["verdict"], result["act"], result["rows_exact"]) == ("pass", act, 64 * vectors)
    assert abs(sent[0].vectors[:2]).max(axis=1).tolist() == [peak, peak]


def test_run_takes_any_model_and_needs_no_tokenizer(as_json, tmp_path):
    path = Tiny().write_gguf(tmp_path / "model.gguf", Type.TQ1_0, vocabulary=lambda writer: None)
    assert as_json("run", "--model", path, "--matrices", "wk")["rows_exact"] == 2 * 128 * 2


def test_the_manuals_python_examples_run(capsys):
    manual = (Path(__file__).parents[2] / "docs/generate.md").read_text("utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert names["generation"].logits_sha256 in capsys.readouterr().out
    assert names["logits"].shape == (4, 256)
