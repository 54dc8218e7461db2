"""Reads nextpnr's log."""

import re

from trinet.core.errors import CheckError
from trinet.wire.node import NodeSpec

CLOCK_MHZ = NodeSpec.clock_hz // 1_000_000
_CLOCK = re.compile(r"Max frequency for clock +'(.+)': ([\d.]+) MHz \((?:PASS|FAIL) at ([\d.]+) MHz\)")
_USE = re.compile(r"^Info:\s+(\w+): +(\d+)/ *(\d+) +\d+%$", re.MULTILINE)


def met_timing(log: str) -> dict[str, dict[str, float]]:
    """Each clock's last estimate and its target. Raises unless every clock was held to a real target and met it."""
    clocks = {name: {"mhz": float(mhz), "target_mhz": float(target)} for name, mhz, target in _CLOCK.findall(log)}
    if not clocks:
        raise CheckError("nextpnr timed no clock, so nothing shows that the design is fast enough")
    for name, clock in clocks.items():
        if clock["mhz"] < (needed := max(clock["target_mhz"], CLOCK_MHZ)):
            raise CheckError(f"timing is missed: clock {name} reaches {clock['mhz']:g} MHz of {needed:g}")
    return clocks


def placed_cells(log: str) -> dict[str, dict[str, int]]:
    return {name: {"used": int(used), "of": int(total)} for name, used, total in _USE.findall(log) if int(used)}
