"""Reads nextpnr's log."""

import re
from collections.abc import Mapping

from trinet.core.errors import CheckError

_ROUTED = re.compile(r"^Info: (?:Routing complete|Router[12] time)", re.MULTILINE)
_CLOCK = re.compile(r"Max frequency for clock +'(.+)': ([\d.]+) MHz \((?:PASS|FAIL) at ([\d.]+) MHz\)")
_USE = re.compile(r"^Info:\s+(\w+): +(\d+)/ *(\d+) +\d+%$", re.MULTILINE)


def met_timing(log: str, needed_mhz: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Each clock's routed figure and its target. Raises unless each of the named nets was timed, and is fast enough."""
    # The placer prints its estimates in the same words.
    _, *after_routing = _ROUTED.split(log)
    lines = _CLOCK.findall("".join(after_routing[-1:]))
    clocks = {name: {"mhz": float(mhz), "target_mhz": float(target)} for name, mhz, target in lines}
    for net, mhz in needed_mhz.items():
        # A router adds to a net's name as it puts the net on a global buffer.
        if not (timed := [clock for name, clock in clocks.items() if net in name]):
            raise CheckError(f"nextpnr did not time {net} after routing, so nothing shows that it is fast enough")
        for clock in timed:
            clock["target_mhz"] = max(clock["target_mhz"], round(mhz, 2))
    for name, clock in clocks.items():
        if clock["mhz"] < clock["target_mhz"]:
            raise CheckError(f"timing is missed: clock {name} reaches {clock['mhz']:g} MHz of {clock['target_mhz']:g}")
    return clocks


def placed_cells(log: str) -> dict[str, dict[str, int]]:
    return {name: {"used": int(used), "of": int(total)} for name, used, total in _USE.findall(log) if int(used)}
