"""Keeps a netlist for the 7 series inside what openXC7 is reported to build correctly."""

import copy
from collections import Counter
from itertools import count

from trinet.core.errors import CheckError
from trinet_rtl.toolchains.base import Netlist
from trinet_rtl.top.chip import RESET_NETS

FLIP_FLOPS = {"FDRE", "FDSE", "FDCE", "FDPE"}
SAFE_CELLS = {"BUFG", "CARRY4", "IBUF", "IBUFDS", "IOBUF", "OBUF", "INV", "RAMB18E1", *FLIP_FLOPS}
DRAM_CELLS = {"PLLE2_ADV", "IDELAYCTRL", "IDELAYE2", "ISERDESE2", "OSERDESE2", "IOBUFDS", "OBUFDS"}
"""DDR3 cannot do without these. They need router 0.9.7 or later."""
RESET_FANOUT = 48


def use_plain_outputs(netlist: Netlist) -> None:
    """Amaranth makes every output a tristate one, and a tristate pin has come out dead under openXC7."""
    for cell in netlist["cells"].values():
        if cell["type"] == "OBUFT" and cell["connections"]["T"] == ["0"]:
            cell["type"] = "OBUF"
            del cell["connections"]["T"], cell["port_directions"]["T"]


def split_resets(netlist: Netlist) -> None:
    """Give each few loads of a reset their own copy of its flip-flop, which the placer can then put beside them."""
    cells, nets = netlist["cells"], netlist["netnames"]
    wires = [bits for cell in cells.values() for bits in cell["connections"].values()]
    unused_bits = count(
        1 + max(bit for bits in wires + [net["bits"] for net in nets.values()] for bit in bits if isinstance(bit, int))
    )
    # A net's name holds its place in the hierarchy, so loads that sort together lie together.
    place = {bit: name for name, net in nets.items() if not net["hide_name"] for bit in net["bits"]}
    for name in filter(nets.__contains__, RESET_NETS.values()):
        (reset,) = nets[name]["bits"]
        (driver,) = [cell for cell in cells.values() if cell["connections"].get("Q") == [reset]]
        loads = [cell for cell in cells.values() if cell is not driver and [reset] in cell["connections"].values()]
        loads.sort(key=lambda cell: place.get(cell["connections"].get("Q", cell["connections"].get("O", [0]))[0], ""))
        for start in range(RESET_FANOUT, len(loads), RESET_FANOUT):
            twin = cells[f"{name}_copy_{start}"] = copy.deepcopy(driver)
            twin["connections"]["Q"] = bits = [next(unused_bits)]
            nets[f"{name}_{start}"] = {"hide_name": 0, "bits": bits, "attributes": {}}
            for load in loads[start : start + RESET_FANOUT]:
                load["connections"] |= {port: bits for port, old in load["connections"].items() if old == [reset]}


def usage(netlist: Netlist, has_dram: bool = False) -> dict[str, int]:
    """Counts the cells, and refuses any that is not known to be safe."""
    cells = Counter(cell["type"] for cell in netlist["cells"].values())
    luts = {name for name in cells if name.startswith("LUT")}
    unsafe = set(cells) - luts - SAFE_CELLS - (DRAM_CELLS if has_dram else set())
    if any(cell["parameters"].get("RAM_MODE", "").strip() == "SDP" for cell in netlist["cells"].values()):
        unsafe.add("RAMB18E1 in simple dual-port mode")
    if unsafe:
        raise CheckError(f"the netlist has {', '.join(sorted(unsafe))}, which openXC7 may build wrongly")
    return {
        "luts": sum(cells[name] for name in (*luts, "INV")),
        "flip_flops": sum(cells[name] for name in FLIP_FLOPS),
        "ramb18": cells["RAMB18E1"],
        "dsp": cells["DSP48E1"],
    }
