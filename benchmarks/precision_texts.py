"""What the precision benchmarks share: documents from the standard library of this Python, and a table printer."""

import ast
import hashlib
import sysconfig
import warnings
from functools import cache
from pathlib import Path

LEFT_OUT = {"site-packages", "test", "tests", "idle_test", "lib2to3", "encodings", "pydoc_data"}
SHORTEST, LONGEST = 1200, 12_000
FRESH_SHARE = 6


@cache
def library():
    """Each module's docstrings as a document of `prose`, and the module without them as one of `code`."""
    root, slices = Path(sysconfig.get_path("stdlib")), {"prose": {}, "code": {}}
    folders = [root, *(path for path in root.iterdir() if path.name not in LEFT_OUT)]
    for path in sorted(path for folder in folders for path in folder.glob("*.py")):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        docstrings = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
                docstrings += [text] * (len(text) > 200)
                node.body = node.body[1:] or [ast.Pass()]
        for name, text in (("prose", "\n\n".join(docstrings)), ("code", ast.unparse(tree))):
            if len(text) >= SHORTEST:
                slices[name][".".join(path.relative_to(root).with_suffix("").parts)] = text[:LONGEST]
    return slices


def documents(name, fresh=False):
    """One module in six is fresh: no contract names it."""
    return {
        module: text
        for module, text in library()[name].items()
        if (hashlib.sha256(module.encode()).digest()[0] % FRESH_SHARE == 0) == fresh
    }


def write_domain(folder):
    for name in library():
        for fresh in (False, True):
            (place := folder / (f"fresh-{name}" if fresh else name)).mkdir(parents=True)
            for module, text in documents(name, fresh).items():
                (place / f"{module}.txt").write_text(text, "utf-8")


def table(heading, rows):
    """Prints a table as docs/ has them."""
    lines = [heading, " | ".join(["---"] * len(heading.split("|"))), *(" | ".join(map(str, row)) for row in rows)]
    print(*(f"| {line} |" for line in lines), "", sep="\n", flush=True)
