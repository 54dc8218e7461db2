import errno
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy
from threadpoolctl import threadpool_limits

from precision_support import CONTRACT, command, compile_tiny, float_model, lines, write_contract
from tiny_models import Tiny
from trinet import load_model
from trinet.certificate import stages as compiler
from trinet.certificate.status import CertificateStatus
from trinet.compiler import design
from trinet.compiler.contract.yaml_file import read_contract
from trinet.compiler.corpus.pieces import Piece, cutter_for, deal, read_domain
from trinet.compiler.evaluate import controls
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import LOSSES
from trinet.core.errors import CheckError, InputError
from trinet.model.commitment import weights_sha256
from trinet.model.load import bundled_path

QUICK = {"escalation": {"levels": 1}}


def compile_command(capsys, source, folder, *options, **changes):
    contract = write_contract(folder, **QUICK | changes)
    return command(capsys, "compile", source, "--contract", contract, "--out", folder / "out", *options)


def folders(folder):
    return [path.name for path in folder.iterdir() if path.is_dir()]


def test_the_command_shows_its_stages_and_certifies(capsys, source, tmp_path):
    status, out, err = compile_command(capsys, source, tmp_path)
    assert status == 0
    assert out.splitlines()[-1].startswith("CERTIFIED: contract tiny, on words, up to 24 tokens, until ")
    for stage in ("controls", "canonicalise", "sensitivity", "transform", "round", "verify", "worst", "certify"):
        assert stage in err


def test_every_clause_passes_and_is_seen_to_fail_on_the_damaged_model(certified):
    evidence = certified[1].evidence
    assert certified[1].status == CertificateStatus.CERTIFIED
    metrics = [*LOSSES, "changed_answers", "worst_input_kl"]
    assert [result.metric for result in evidence.controls.damaged if not result.allows(result.estimate)] == metrics
    assert [result.estimate for result in evidence.controls.equivalent] == [0, 0, 1, 1, 0, 0, 0]
    assert {*metrics, "planes", "memory of the fullest node of 1"} <= {clause.metric for clause in evidence.clauses}
    assert [level.gain and level.gain > 0 for level in evidence.levels] == [None, True, True]


def test_every_bit_is_counted_once(certified):
    folder, certificate = certified
    assert certificate.bits.total == 8 * sum(path.stat().st_size for path in folder.iterdir() if path.suffix != ".html")
    assert certificate.evidence.levels[-1].model_bits == certificate.bits.total - certificate.bits.assurance
    assert all(certificate.bits.classes.values())


def test_the_output_runs_on_a_node_as_on_the_cpu(capsys, certified, tmp_path):
    model = "--model", certified[0], "--json"
    assert json.loads(command(capsys, "run", *model, "--protocol", "resident")[1])["verdict"] == "pass"
    (text := tmp_path / "text").write_text("asa btb cuc")
    for work in (("generate", "asa", "--tokens", 3), ("score", text)):
        node, cpu = (json.loads(command(capsys, *work, *model, "--port", port)[1]) for port in ("virtual", "cpu"))
        assert (node["verdict"], node["certificate"]["status"]) == ("pass", "CERTIFIED")
        assert node["logits_sha256"] == cpu["logits_sha256"]


def test_a_tighter_contract_costs_planes(source, tmp_path_factory):
    loose, tight = (
        compile_tiny(source, tmp_path_factory.mktemp("out"), **QUICK, protect={"mean_kl": {"max": most}})
        for most in (0.1, 0.002)
    )
    assert loose.status == tight.status == CertificateStatus.CERTIFIED
    assert loose.evidence.levels[0].planes + 1.5 < tight.evidence.levels[0].planes < 5


def test_acceptance_text_is_read_once_by_each_exported_level_and_by_nothing_before(
    source, opened, tmp_path, monkeypatch
):
    contract = read_contract(write_contract(tmp_path))[0]
    domain = read_domain(contract, tmp_path)
    held_out = set(deal(contract, domain, cutter_for(contract, domain, opened[1])).acceptance)
    events, read, write, measure = [], Evaluator.read, compiler.write_compiled, design.measure_curvature

    def watched_read(self, candidate, pieces, *rest):
        events.extend([weights_sha256(candidate)] if held_out & set(pieces) else [])
        return read(self, candidate, pieces, *rest)

    def watched_measure(model, sequences, step):
        assert not {piece.tokens[:-1] for piece in held_out if len(piece.tokens) > 12} & set(sequences)
        return measure(model, sequences, step)

    monkeypatch.setattr(Evaluator, "read", watched_read)
    monkeypatch.setattr(design, "measure_curvature", watched_measure)
    monkeypatch.setattr(compiler, "write_compiled", lambda *given: (events.append("export"), write(*given)))
    compile_tiny(source, tmp_path)
    assert events == ["export", *(load_model(tmp_path / "out", level=level).weights_sha256 for level in range(3))]


def test_threads_change_no_file(certified, source, tmp_path):
    with threadpool_limits(2):
        again = compiler.compile_model(source, certified[0].with_name("contract.yaml"), tmp_path)
    assert (again.files, again.evidence) == (certified[1].files, certified[1].evidence)


def test_a_fault_in_the_export_is_caught(source, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "trinet.model.formats.compiled.pack_fives", lambda trits: np.zeros((*trits.shape[:-1], 1), np.uint8)
    )
    assert compile_tiny(source, tmp_path, **QUICK).status == CertificateStatus.UNSAT


def test_a_budget_too_small_gives_unsat_with_the_nearest_miss(capsys, source, tmp_path):
    status, out, _ = compile_command(capsys, source, tmp_path, "--json", budget={"planes": 1.5})
    result = json.loads(out)
    assert (status, result["status"]) == (1, "UNSAT")
    assert result["reasons"][0].startswith("the nearest miss has 1.")
    assert result["reasons"][1].startswith("mean_kl on words is ")
    assert 1.25 < result["certificate"]["evidence"]["levels"][-1]["planes"] <= 1.5


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"protect": {"mean_kl": {"max": 0}}}, "mean_kl"),
        ({"protect": {"top1_agreement": {"min": 1}}}, "top1_agreement"),
        ({"worst_input_kl": {"max": 1e-9}}, "worst_input_kl"),
    ],
)
def test_a_limit_that_no_planes_reach_gives_unsat(source, tmp_path, changes, cause):
    certificate = compile_tiny(source, tmp_path, **QUICK, **changes)
    assert (certificate.status, certificate.evidence.levels[-1].planes > 6) == (CertificateStatus.UNSAT, True)
    assert cause in certificate.reasons[1]


def test_a_model_that_fits_no_node_gives_unsat(source, tmp_path):
    certificate = compile_tiny(
        source, tmp_path, **QUICK, budget={"nodes": 2, "node_kib": 2}, protect={"mean_kl": {"max": 3}}
    )
    assert certificate.status == CertificateStatus.UNSAT
    assert "memory of the fullest node of 2" in certificate.reasons[1]


def test_a_slice_that_is_not_required_restricts_the_domain(source, tmp_path):
    marks = {"files": ["marks.txt"], "document": "line", "required": False, "protect": {"mean_kl": {"max": 1e-4}}}
    certificate = compile_tiny(source, tmp_path, **QUICK, domain=CONTRACT["domain"] | {"marks": marks})
    assert certificate.status == CertificateStatus.DOMAIN_RESTRICTED
    assert "does not cover the slice marks" in certificate.reasons[0]


@pytest.mark.parametrize("protect", [{"mean_kl": {"max": 0.02}}, {"tail_kl": {"above": 0.2, "max": 0.01}}])
def test_few_documents_are_provisional_and_the_number_that_is_named_would_do(source, tmp_path_factory, protect):
    def compiled(documents):
        (folder := tmp_path_factory.mktemp("few")).joinpath("few.txt").write_text(lines("words", documents))
        return compile_tiny(
            source, folder, **QUICK, protect=protect, domain={"few": {"files": ["few.txt"], "document": "line"}}
        )

    few = compiled(20)
    advice = re.search(
        r"8 acceptance documents are too few to show it: ([\d,]+) documents in the slice would do$", few.reasons[0]
    )
    assert (few.status, few.evidence.levels[-1].planes < 5) == (CertificateStatus.PROVISIONAL, True)
    assert compiled(int(advice[1].replace(",", ""))).status == CertificateStatus.CERTIFIED


def test_a_contract_that_covers_chat_is_measured_through_the_template(tmp_path, monkeypatch):
    (float_model().write_folder(tmp_path / "chat") / "chat_template.jinja").write_text("[{{ messages[0].content }}]=")
    read, judged = Evaluator.read, []
    monkeypatch.setattr(Evaluator, "read", lambda *given: judged.extend(given[2]) or read(*given))
    assert compile_tiny(tmp_path / "chat", tmp_path, **QUICK).status == CertificateStatus.CERTIFIED
    tokenizer = load_model(tmp_path / "out").tokenizer
    prompts = [tokenizer.decode(piece.tokens[: piece.first + 1]) for piece in judged]
    assert len(prompts) > 256 and all(prompt.startswith("[") and prompt.endswith("]=") for prompt in prompts)
    with pytest.raises(InputError, match="the chat template takes 3 tokens"):
        compiler.compile_model(tmp_path / "chat", write_contract(tmp_path, system={"context": 4}), tmp_path / "short")


def test_a_model_with_no_start_token_is_measured_without_one_and_keeps_its_text_rules(tmp_path, monkeypatch):
    path = float_model().write_gguf(tmp_path / "m.gguf", edit=lambda writer: writer.add_add_bos_token(False))
    read, judged = Evaluator.read, []
    monkeypatch.setattr(Evaluator, "read", lambda *given: judged.extend(given[2]) or read(*given))
    compile_tiny(path, tmp_path, **QUICK)
    assert {(piece.tokens[0] == 1, piece.first) for piece in judged} == {(False, 0)}
    source, compiled = load_model(path), load_model(tmp_path / "out")
    assert (compiled.start_token, compiled.framing) == (None, source.framing)
    assert compiled.tokenizer.encode("asa</s>") == source.tokenizer.encode("asa</s>")


def test_kl_is_measured_at_the_temperature_that_is_covered(opened):
    reference, pieces = opened[0], [Piece("words", "", (1, 270, 280, 290))]
    changed = replace(reference, head=reference.head * np.float32(1.2))
    logits = reference.states(pieces[0].tokens[:-1]) @ reference.head.T / 0.5
    due = entropy(softmax(logits, axis=1), softmax(1.2 * logits, axis=1), axis=1)
    assert Evaluator(reference, temperature=0.5).read(changed, pieces)[0].judged["kl"] == pytest.approx(due, abs=1e-4)


def test_a_limit_that_a_damaged_model_meets_gets_no_certificate(capsys, source, tmp_path):
    status, out, err = compile_command(capsys, source, tmp_path, "--json", protect={"mean_kl": {"max": 1000}})
    assert (status, folders(tmp_path), json.loads(out)["certificate"]) == (1, [], None)
    assert "a deliberately damaged model passes: mean_kl on words" in err


def test_a_wide_bound_does_not_excuse_a_blind_metric(source, tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, "mean_kl", lambda tokens, _: 0 * tokens["kl"])
    with pytest.raises(CheckError, match="damaged model passes"):
        compile_tiny(source, tmp_path)


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        (controls, "disguised", "an exactly equivalent model fails"),
        (design, "canonical", "canonicalising changed"),
    ],
)
def test_a_change_that_is_not_exact_gets_no_certificate(source, tmp_path, monkeypatch, module, name, message):
    monkeypatch.setattr(module, name, lambda model, **_: replace(model, head=model.head * 1.5))
    with pytest.raises(CheckError, match=message):
        compile_tiny(source, tmp_path)
    assert folders(tmp_path) == []


def test_logits_that_are_not_numbers_are_never_judged(source, tmp_path, monkeypatch):
    monkeypatch.setattr(design, "canonical", lambda model: replace(model, head=model.head * np.nan))
    with pytest.raises(CheckError, match="not finite"):
        compile_tiny(source, tmp_path)


def test_a_gguf_model_with_a_tied_head_compiles(tmp_path):
    tiny = Tiny(ternary=False, shape=replace(float_model().shape, heads=2, head_size=32, layers=2))
    assert (
        compile_tiny(tiny.write_gguf(tmp_path / "float.gguf"), tmp_path, **QUICK).status == CertificateStatus.CERTIFIED
    )
    network = load_model(tmp_path / "out").network
    assert network.head is network.embedding


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domain": {"a": {"files": ["none/*.txt"]}}}, "no file matches"),
        ({"domain": {"a": {"files": ["words.txt"]}}}, "set document to paragraph or line"),
        ({"system": {"context": 129}}, "the model holds 128"),
        ({"answers": [{"prompt": "a", "tokens": 24}]}, "answer 1 takes 25 tokens"),
        ({"expires": 3}, "unknown key expires; did you mean expiry?"),
    ],
)
def test_bad_contracts(capsys, source, tmp_path, changes, message):
    status, _, err = compile_command(capsys, source, tmp_path, **changes)
    assert (status, folders(tmp_path)) == (2, [])
    assert message in err.splitlines()[-1]


def test_models_that_cannot_be_compiled(capsys, certified, tmp_path):
    broken = float_model()
    broken.tensors["model.layers.0.mlp.up_proj.weight"][0, 0] = np.inf
    for model, message in (
        (bundled_path(), "in planes already"),
        (certified[0], "in planes already"),
        (Tiny("bitnet").write_folder(tmp_path / "bitnet"), "only a model with float matrices"),
        (broken.write_folder(tmp_path / "broken"), "not a finite number"),
        (tmp_path / "absent", "cannot read the model"),
    ):
        status, _, err = compile_command(capsys, model, tmp_path)
        assert status == 2
        assert message in err


def test_nothing_is_overwritten_and_an_empty_folder_will_do(capsys, source, tmp_path):
    (tmp_path / "out").mkdir()
    assert compile_command(capsys, source, tmp_path)[0] == 0
    before = (tmp_path / "out" / "certificate.json").read_bytes()
    status, _, err = compile_command(capsys, source, tmp_path)
    assert (status, (tmp_path / "out" / "certificate.json").read_bytes()) == (2, before)
    assert err == f"trinet: {tmp_path / 'out'} exists, and is never overwritten\n"


@pytest.mark.parametrize(
    ("error", "expected"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 2)]
)
def test_a_stop_while_writing_leaves_nothing(capsys, source, tmp_path, monkeypatch, error, expected):
    write = Path.write_bytes

    def failing(path, content):
        if path.name == "certificate.json":
            raise error
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", failing)
    assert (compile_command(capsys, source, tmp_path)[0], folders(tmp_path)) == (expected, [])


def test_a_missing_dask_is_named(capsys, source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, err = compile_command(capsys, source, tmp_path, "--scheduler", "tcp://127.0.0.1:1")
    assert status == 2
    assert "pip install distributed" in err


@pytest.mark.parametrize(
    ("norm", "readers", "name"),
    [
        (
            "model.layers.0.post_attention_layernorm",
            ["model.layers.0.mlp.gate_proj", "model.layers.0.mlp.up_proj"],
            "0.gate",
        ),
        ("model.norm", ["lm_head"], "the head"),
    ],
)
def test_gains_that_the_reference_cannot_hold_are_refused(capsys, tmp_path, norm, readers, name):
    tiny = float_model()
    tiny.tensors[f"{norm}.weight"][:32] /= 2**15
    for reader in readers:
        tiny.tensors[f"{reader}.weight"][:, :32] *= 2**15
    status, _, err = compile_command(capsys, tiny.write_folder(tmp_path / "float"), tmp_path)
    assert (status, f"the norm before {name} span too wide" in err) == (2, True)


def test_an_empty_folder_is_filled_in_place_even_after_a_kill(capsys, source, tmp_path):
    (out := tmp_path / "out").mkdir(0o700)
    before = out.stat()
    (out / ".partial-00000000").mkdir()
    assert compile_command(capsys, source, tmp_path)[0] == 0
    assert (out.stat().st_ino, out.stat().st_mode, folders(out)) == (
        before.st_ino,
        before.st_mode,
        [".partial-00000000"],
    )


def test_a_finished_model_is_kept_if_its_folder_was_taken_meanwhile(capsys, source, tmp_path, monkeypatch):
    def intrude(certificate):
        (tmp_path / "out").mkdir()
        (tmp_path / "out" / "report.html").write_text("theirs")
        return "ours"

    monkeypatch.setattr(compiler, "render_report", intrude)
    status, _, err = compile_command(capsys, source, tmp_path)
    assert (status, (tmp_path / "out" / "report.html").read_text()) == (2, "theirs")
    assert command(capsys, "certificate", "check", err.partition("is kept in ")[2].strip())[0] == 0


def test_a_link_to_itself_is_not_a_folder(capsys, source, tmp_path):
    (tmp_path / "out").symlink_to("out")
    assert compile_command(capsys, source, tmp_path)[::2] == (
        2,
        f"trinet: {tmp_path / 'out'} exists, and is never overwritten\n",
    )
