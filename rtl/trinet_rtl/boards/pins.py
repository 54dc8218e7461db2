"""The board's pins. Every port is one bit wide, because nextpnr-xilinx stumbles over the names of bus bits."""

from typing import NamedTuple

from trinet.wire.node import NodeSpec

PART = "xc7a200tfbg484-2"
CORE_CLOCK = "clk100"
MDIO = "phy_mdio"
"""The one pin that goes both ways."""


class Pin(NamedTuple):
    site: str
    is_output: bool
    standard: str = "LVCMOS33"
    fast: bool = False


def _group(name: str, sites: str, is_output: bool, fast: bool = False) -> dict[str, Pin]:
    return {f"{name}{bit}": Pin(site, is_output, fast=fast) for bit, site in enumerate(sites.split())}


_ALWAYS = {
    "clk200_p": Pin("R4", False, "DIFF_SSTL15"),
    "clk200_n": Pin("T4", False, "DIFF_SSTL15"),
    "reset_n": Pin("T6", False, "LVCMOS15"),
    **_group("led_n", "B13 C13 D14 D15", True),
}
_UARTS = {
    "usb": {"rx": Pin("P20", False), "tx": Pin("N15", True)},
    # J11, pins 3 to 6
    "header": {"rx": Pin("P16", False), "tx": Pin("R17", True), "cts_n": Pin("R16", False), "rts_n": Pin("P15", True)},
}
_PHY = {
    "phy_rx_clk": Pin("B17", False),
    "phy_rx_ctl": Pin("A15", False),
    **_group("phy_rx_data", "A16 B18 C18 C19", False),
    "phy_tx_clk": Pin("E18", True, fast=True),
    "phy_tx_ctl": Pin("F18", True, fast=True),
    **_group("phy_tx_data", "C20 D20 A19 A18", True, fast=True),
    "phy_mdc": Pin("B16", True),
    MDIO: Pin("B15", True),
    "phy_reset_n": Pin("D16", True),
}


def pins(spec: NodeSpec) -> dict[str, Pin]:
    return _ALWAYS | _UARTS["header" if spec.flow_control else "usb"] | (_PHY if spec.ethernet else {})


def constraints(spec: NodeSpec) -> str:
    lines = []
    for name, pin in pins(spec).items():
        properties = {"LOC": pin.site, "IOSTANDARD": pin.standard} | ({"SLEW": "FAST"} if pin.fast else {})
        lines += [f"set_property {key} {value} [get_ports {name}]" for key, value in properties.items()]
    lines.append(f"create_clock -period {1e9 / (2 * spec.clock_hz):.3f} [get_ports clk200_p]")
    lines.append(f"create_clock -period {1e9 / spec.clock_hz:.3f} [get_nets {CORE_CLOCK}]")
    return "\n".join(lines) + "\n"
