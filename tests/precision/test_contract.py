import ast
import inspect
import json
import math
from itertools import pairwise
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from precision_support import lines, write_contract
from trinet.compiler.contract.terms import Contract
from trinet.compiler.contract.yaml_file import LARGEST_CONTRACT, parse_contract, read_contract
from trinet.compiler.corpus.documents import read_documents
from trinet.compiler.corpus.pieces import cutter_for, deal, read_domain
from trinet.core.errors import InputError

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = (DOCS / "examples" / "contract.yaml").read_text()
SMALL = "version: 1\nname: x\ndomain:\n  a:\n    files: [a.txt]\nprotect:\n  mean_kl:\n    max: 0.02\n"


def described_schema():
    """msgspec's schema, with each field's docstring for editors to show."""
    schema = msgspec.json.schema(Contract)
    for record in ast.parse(inspect.getsource(inspect.getmodule(Contract))).body:
        for field, after in pairwise(getattr(record, "body", [])):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                schema["$defs"][record.name]["properties"][field.target.id]["description"] = after.value.value
    return json.loads(json.dumps(schema))


def test_the_published_schema_is_current_and_takes_the_example():
    schema = json.loads((DOCS / "contract.schema.json").read_text())
    assert schema == described_schema()
    jsonschema.validate(yaml.safe_load(EXAMPLE), schema)
    assert parse_contract(EXAMPLE) == msgspec.convert(yaml.safe_load(EXAMPLE), Contract)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(EXAMPLE.replace("mean_kl", "meankl")), schema)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mean_kl", "mean_lk", "line 7: unknown key protect.mean_lk; did you mean mean_kl"),
        ("files", "file", "line 5: unknown key domain.a.file; did you mean files"),
        ("max", "min", "line 8: unknown key protect.mean_kl.min; it belongs under another key"),
        ("0.02", "0,02", "line 8: protect.mean_kl.max: Expected `float`"),
        ("0.02", "nan", "line 8: .* Expected `float`"),
        ("0.02", "-1", "line 8: .* >= 0"),
        ("\n    max:", "", "line 7: protect.mean_kl should be a mapping"),
        ("version: 1", "version: 2", "line 1: version"),
        ("name: x\n", "", "line 1: .* missing required field `name`"),
        ("name: x\n", "name: x\nname: y\n", "line 3: the key name is given twice"),
        ("name: x\n", "name: x\n[a]: y\n", "line 3: a key must be plain"),
        ("name: x\n", "name: x\nanswers:\n- prompt: a\n- promt: b\n", "line 5: unknown key answers.1.promt"),
        ("name: x\n", "name: x\nsystem: {temperature: 1e-9}\n", "line 3: system: the temperature"),
        ("  mean_kl:\n    max: 0.02\n", "  {}", "nothing is protected on the slice a"),
        ("[a.txt]", "[a.txt]\n    required: no", "at least one slice must be required"),
        ("[a.txt]", "[&a b, *a]", "line 5: aliases"),
        ("[a.txt]", "[" * 5000, "line 5: nested deeper"),
        ("[a.txt]", "[a.txt", "line 6: not valid YAML"),
        ("[a.txt]", "[a\x07]", "line 5: not valid YAML"),
        ("[a.txt]", '["C:\\U20240101"]', "line 5: not valid YAML"),
        ("[a.txt]", '["\\UFFFFFFFF"]', "line 5: not valid YAML"),
        ("name: x\n", "name: x\nescalation: {levels: 1, outside: abstain}\n", "line 3: abstain needs a router"),
        ("name: x\n", "name: x\nescalation:\n  min_answered: 0.9\n", "line 4: min_answered needs outside: abstain"),
        (SMALL, "# nothing", "is empty"),
        (SMALL, "text", "the contract should be a mapping"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_contract(SMALL.replace(old, new))


def test_the_schema_types_the_scalars():
    contract = parse_contract(SMALL.replace("0.02", "2e-2") + "answers: [{prompt: no}, {prompt: 1.10}]")
    assert contract.protect.mean_kl.max == 0.02
    assert [answer.prompt for answer in contract.answers] == ["no", "1.10"]


def test_a_slices_own_limit_replaces_the_contracts():
    text = SMALL.replace("[a.txt]", "[a.txt]\n    protect: {mean_kl: {max: 1}, top1_agreement: {min: 0.5}}")
    limits = parse_contract(text).limits("a")
    assert (limits["mean_kl"].max, limits["top1_agreement"].min) == (1, 0.5)


def test_a_file_from_windows_and_one_too_large(tmp_path):
    (path := tmp_path / "c.yaml").write_text(EXAMPLE, "utf-8-sig", newline="\r\n")
    assert read_contract(path) == (parse_contract(EXAMPLE), EXAMPLE)
    path.write_text(EXAMPLE + "#" * LARGEST_CONTRACT)
    with pytest.raises(InputError, match="longer than the limit"):
        read_contract(path)


@given(st.integers(0, len(EXAMPLE)), st.integers(0, 9), st.text("{}[]:,-&*!|>'\"#%@\n\t a0\\", max_size=4))
def test_any_edit_gives_a_contract_or_a_line(at, removed, inserted):
    try:
        assert parse_contract(EXAMPLE[:at] + inserted + EXAMPLE[at + removed :]).version == 1
    except InputError as error:
        assert str(error).startswith("line ")


def test_documents_are_the_same_however_the_file_was_saved(tmp_path):
    (plain := tmp_path / "a").write_text("one\ntwo\n\nthree\n")
    (saved := tmp_path / "b").write_text("three\n \n\none\ntwo\n\nthree", "utf-8-sig", newline="\r\n")
    assert read_documents([saved], "paragraph") == read_documents([plain], "paragraph")
    assert [len(read_documents([plain], unit)) for unit in ("file", "paragraph", "line")] == [1, 2, 3]


def dealt(folder, model, texts, **changes):
    """`texts` has each slice's documents."""
    for name, documents in texts.items():
        (folder / f"{name}.lines").write_text("\n".join(documents))
    domain = {name: {"files": [f"{name}.lines"], "document": "line"} for name in texts}
    contract = read_contract(write_contract(folder, domain=domain, **changes))[0]
    domain = read_domain(contract, folder)
    return deal(contract, domain, cutter_for(contract, domain, model))


def long_documents(count):
    return [lines("words", 12, seed).replace("\n", " ") for seed in range(count)]


def test_a_shared_document_is_judged_in_both_slices_and_is_in_one_part(tmp_path, opened):
    few = lines("words", 7).splitlines()
    spaced = [line.replace(" ", "  ") for line in few]
    corpus = dealt(tmp_path, opened[1], {"all": spaced + lines("marks", 30).splitlines(), "few": few})
    parts = [{piece.document for piece in part} for part in corpus]
    assert len(set.union(*parts)) == sum(map(len, parts))
    for part in corpus:
        small, large = ({piece.document for piece in part if piece.slice == name} for name in ("few", "all"))
        assert (len(small) >= 2, bool(small & large)) == (True, True)
    with pytest.raises(InputError, match="few has 6 documents"):
        dealt(tmp_path, opened[1], {"few": few[:6]})


def test_a_file_is_not_cut_in_two_ways(tmp_path):
    domain = {unit: {"files": ["mail"], "document": unit} for unit in ("paragraph", "line")}
    (tmp_path / "mail").write_text("\n".join(lines("words", 2, seed) for seed in range(9)))
    with pytest.raises(InputError, match="cut by paragraph in one slice and by line"):
        read_domain(read_contract(write_contract(tmp_path, domain=domain))[0], tmp_path)


def test_near_copies_count_once_and_stay_in_one_part(tmp_path, opened):
    texts = {name: [f"{text}{name} {n}" for text in long_documents(10) for n in range(12)] for name in "ab"}
    corpus = dealt(tmp_path, opened[1], texts)
    assert [len({piece.document for piece in part if piece.slice == "b"}) for part in corpus] == [4, 2, 4]
    calibration, search, acceptance = ({p.tokens for p in part if len(p.tokens) > 24} for part in corpus)
    assert not acceptance & (calibration | search)
    with pytest.raises(InputError, match="near copies count as one"):
        dealt(tmp_path, opened[1], {"a": texts["a"][:48]})


def test_a_shared_heading_does_not_make_a_copy(tmp_path, opened):
    heading, *bodies = long_documents(11)
    corpus = dealt(tmp_path, opened[1], {"a": [heading + body for body in bodies]})
    assert len({piece.document for part in corpus for piece in part}) == 10


def test_the_evidence_goes_to_many_documents_with_one_short_piece_each(tmp_path, opened):
    acceptance = dealt(tmp_path, opened[1], {"a": long_documents(700)}, system={"context": 128}).acceptance
    assert len({piece.document for piece in acceptance}) == len(acceptance) == 256
    assert {(len(piece.tokens) - 1, piece.long) for piece in acceptance} == {(32, False), (128, True)}
    assert 16 < sum(piece.long for piece in acceptance) < 48


def test_a_tight_limit_draws_the_documents_that_it_needs(tmp_path, opened):
    protect = {"tail_kl": {"above": 1, "max": 0.01}}
    corpus = dealt(tmp_path, opened[1], {"a": lines("words", 1500).splitlines()}, protect=protect)
    assert len(corpus.acceptance) == pytest.approx(1.5 * math.log(2 * 4 / 0.05) / 0.01, rel=0.1)


def test_only_the_documents_that_are_needed_are_tokenised(tmp_path, opened, monkeypatch):
    tokenizer, encoded = opened[1].tokenizer, []
    encode = tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda text: encoded.append(text) or encode(text))
    dealt(tmp_path, opened[1], {"a": long_documents(900)})
    assert 256 < len(encoded) < 320


def test_accents_from_another_system_make_no_new_document(tmp_path):
    (path := tmp_path / "a").write_text("caf\xe9\ncafe\u0301\n", "utf-8")
    assert len(read_documents([path], "line")) == 1


def test_the_limits_are_on_a_document_and_a_slice_but_not_on_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("trinet.compiler.corpus.documents.LONGEST_TEXT", 4)
    monkeypatch.setattr("trinet.compiler.corpus.documents.LARGEST_SLICE", 10)
    (path := tmp_path / "a").write_text("abcd\nefgh\n")
    assert len(read_documents([path], "line")) == 2
    with pytest.raises(InputError, match="a file is longer than the limit of 4"):
        read_documents([path], "file")
    with pytest.raises(InputError, match="pass the limit of 10"):
        read_documents([path, path], "line")
