"""The product as a new user gets it: installed from a wheel or from git, and used in an empty folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from precision_support import float_model, lines, write_contract
from support import ROOT

NEWEST_PYTHON = "python3.14"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What needs a board, a download or the reader's own files is fenced with no language, and is not run.
EXAMPLE = re.compile(r"^```python\n(.*?)^```|^```sh\n(.*?)^```|^    (trinet[ -][^\n]*)", re.MULTILINE | re.DOTALL)


def environment(python, folder, requirement):
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", requirement], check=True)
    return os.environ | {
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": "",
        "TRINET_TRUST": str(folder / "trust"),
    }


def shell(command, folder, environment):
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    assert result.returncode == 0, (command, result.stderr.decode())
    return result.stdout.decode()


def test_every_documented_example_runs_from_a_wheel_on_the_newest_python(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    installed, ran = environment(shutil.which(NEWEST_PYTHON), tmp_path / "venv", wheel), 0
    for page in PAGES:
        (folder := tmp_path / f"{page.stem} é").mkdir()
        if page.name == "compile.md":
            # A tiny float model, under the name that the page would fetch, and the reader's own texts.
            (folder / SMOLLM2).mkdir(parents=True)
            float_model().write_folder(folder / SMOLLM2)
            write_contract(folder)
            (folder / "new.txt").write_text(lines("words", 30, seed=9).replace("\n", "\n\n"))
        for program, script, line in EXAMPLE.findall(page.read_text()):
            shell(["python", "-c", program] if program else ["sh", "-ec", script or line], folder, installed)
            ran += 1
    assert ran > 20


def test_the_main_job_from_a_git_url_on_the_oldest_python(tmp_path):
    assert sys.version_info[:2] == (3, 11)
    installed = environment(sys.executable, tmp_path / "venv", f"git+{ROOT.as_uri()}")
    assert "PASS: 403,200 of 403,200" in shell(["trinet-run", "--matrices", "all"], tmp_path, installed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = Path(page.parent, target or page.name)
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
