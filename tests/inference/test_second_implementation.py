"""The docs are enough: the implementation that was written from them alone gives the vectors."""

import json
import re

import pytest

import second_implementation as plain
from second_implementation import COSINE, DOCS, EXP, SIGMOID, VECTORS, json_hash, results, rows_hash

each_case = pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])


def test_the_fields_on_the_page_give_the_contract_hash():
    fields = re.findall(r"^\| `(\w+)` \| `?(.+?)`? \|", (DOCS / "numeric-contract.md").read_text("utf-8"), re.MULTILINE)
    assert json_hash({name: json.loads(value) for name, value in fields}) == VECTORS["contract_sha256"]


def test_the_formulas_give_the_tables_hash():
    assert rows_hash([EXP, SIGMOID, COSINE], 32) == VECTORS["tables_sha256"]


@pytest.mark.parametrize("step", VECTORS["steps"], ids=lambda step: step["name"])
def test_the_pages_give_each_step_at_its_extremes(step):
    assert getattr(plain, step["name"])(*step["arguments"]) == step["gives"]


@each_case
def test_the_pages_give_every_value_of_the_vectors(case):
    assert results(case) == case["expected"]


@each_case
@pytest.mark.parametrize("fault", ["weight", "shift"])
def test_a_changed_weight_or_a_wrong_shift_is_noticed(case, fault, monkeypatch):
    case = json.loads(json.dumps(case))
    if fault == "weight":
        row = case["network"]["layers"][0]["linears"]["wv"]["matrix"]["weights"][0]
        row[0] += 1 if row[0] < 0 else -1
    else:
        monkeypatch.setattr(plain, "shift", lambda v, e: v << e if e >= 0 else v >> -e)
    found, expected = results(case), case["expected"]
    assert found["logits_sha256"] != expected["logits_sha256"]
    assert (found["weights_sha256"] != expected["weights_sha256"]) == (fault == "weight")
