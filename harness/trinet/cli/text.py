"""Standard error, where trouble must not change how a command ends."""

import sys
from contextlib import suppress

from trinet.printable import printable


def tell(*lines: str) -> None:
    with suppress(OSError):
        print(*map(printable, lines), sep="\n", file=sys.stderr)


def warn(message: str) -> None:
    tell(f"trinet: {message}")
