"""What import-linter cannot see of the source's order."""

import re
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_of_the_host_share_a_name():
    sources = (path.read_text("utf-8") for path in (ROOT / "harness").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_manual_shows_the_order_that_is_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    table = (ROOT / "docs/architecture.md").read_text("utf-8").partition("| Package |")[2].partition("\n\n")[0]
    shown = [" | ".join(re.findall(r"`(\w+)`", row.split("|")[1])) for row in table.splitlines()[2:]]
    assert ["__main__", *shown] == contracts[0]["layers"]


def test_every_source_file_that_the_manual_names_exists():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    named = {name for page in pages for name in re.findall(r"`([\w/]+\.py)`", page.read_text("utf-8"))}
    folders = "harness", "rtl", "sim", "tests", "benchmarks", "models"
    present = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert [name for name in sorted(named) if not any(path.endswith(f"/{name}") for path in present)] == []
