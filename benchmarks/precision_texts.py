"""What the precision benchmarks share: documents from the standard library of this Python, and a table printer."""

import ast
import hashlib
import sysconfig
import warnings
from functools import cache
from pathlib import Path

LEFT_OUT = {"site-packages", "test", "tests", "idle_test", "lib2to3", "encodings", "pydoc_data"}
SHORTEST, LONGEST = 150, 12_000
FRESH_SHARE = 6


@cache
def library():
    """Each docstring as a document of `prose`, and each function without its docstring as one of `code`."""
    root, slices = Path(sysconfig.get_path("stdlib")), {"prose": {}, "code": {}}
    folders = [root, *(path for path in root.iterdir() if path.name not in LEFT_OUT)]
    for path in sorted(path for folder in folders for path in folder.glob("*.py")):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        module = ".".join(path.relative_to(root).with_suffix("").parts)
        for number, node in enumerate(ast.walk(tree)):
            texts = {}
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
                texts["prose"], node.body = text, node.body[1:] or [ast.Pass()]
            if isinstance(node, ast.FunctionDef):
                texts["code"] = ast.unparse(node)
            for name, text in texts.items():
                if len(text) >= SHORTEST:
                    slices[name][module, number] = text[:LONGEST]
    return slices


def documents(name, fresh=False):
    """One module in six is fresh: no contract names any of it."""
    return {
        f"{module}-{number}": text
        for (module, number), text in library()[name].items()
        if (hashlib.sha256(module.encode()).digest()[0] % FRESH_SHARE == 0) == fresh
    }


def write_domain(folder):
    for name in library():
        for fresh in (False, True):
            (place := folder / (f"fresh-{name}" if fresh else name)).mkdir(parents=True)
            for title, text in documents(name, fresh).items():
                (place / f"{title}.txt").write_text(text, "utf-8", errors="replace")


def table(heading, rows):
    """Prints a table as docs/ has them."""
    lines = [heading, " | ".join(["---"] * len(heading.split("|"))), *(" | ".join(map(str, row)) for row in rows)]
    print(*(f"| {line} |" for line in lines), "", sep="\n", flush=True)
