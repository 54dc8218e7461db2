"""The folder that `trinet export` writes."""

from pathlib import Path

from trinet import __version__
from trinet.core.errors import InputError
from trinet.core.task import node_name
from trinet.wire.node import NodeSpec
from trinet_rtl.export.modules import to_modules
from trinet_rtl.top.standalone import StandaloneNode

TOP = "trinet_node"
MARK = "// Written by trinet export"


def export(spec: NodeSpec, folder: Path) -> list[Path]:
    """One file a module, the top one first. An earlier export is replaced whole, and no other file is touched."""
    modules = to_modules(StandaloneNode(spec), TOP)
    earlier = {path for path in folder.glob("trinet_*.v") if path.read_bytes().startswith(MARK.encode())}
    files = {folder / f"{name}.v": text for name, text in modules.items()}
    for path in files.keys() - earlier:
        if path.exists():
            raise InputError(f"{path} exists, and is not from an export; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    for path in earlier:
        path.unlink()
    memory = f", {spec.weight_words:,} words of weights" * spec.has_version_2
    described = f"node {node_name(spec.node_id)}, {spec.clock_hz / 1e6:g} MHz, {spec.actual_baud:,.0f} baud{memory}"
    for path, text in files.items():
        path.write_text(f"{MARK} {__version__}: {spec.kind} {described}.\n\n{text}", encoding="utf-8")
    return list(files)
