"""Names the gateware's exact sources, for caches, reports and manifests."""

import hashlib
from pathlib import Path

import trinet.core.trits
import trinet.wire

HERE = Path(__file__).parent


def sources_hash() -> str:
    """Leaves out the code that only drives the tools."""
    files = [*HERE.rglob("*.py"), *Path(trinet.wire.__file__).parent.glob("*.py"), Path(trinet.core.trits.__file__)]
    design = [path.read_bytes() for path in files if path.parent != HERE / "flow"]
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(text).digest() for text in design))).hexdigest()
