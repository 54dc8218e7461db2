"""openXC7, the open toolchain for the 7 series. Its router and packers have never run on this design."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from amaranth.build import Platform
from amaranth.vendor import XilinxPlatform

from trinet.core.errors import InputError
from trinet_rtl.toolchains.base import Netlist, NextpnrToolchain
from trinet_rtl.toolchains.tools import APIO_PACKAGES, ask, find, find_pip_tool, run_step
from trinet_rtl.toolchains.xc7_netlist import split_resets, usage, use_plain_outputs

INSTALL = "install openXC7, or use the container that docs/bitstream.md describes"
LUTS_ONLY_UP_TO_HZ = 50_000_000
"""The 2024 router makes carry chains slower than LUTs. Faster clocks need the chains, and so a newer router."""
XRAY_FOLDERS = (
    "/opt/openxc7/share/nextpnr/prjxray-db",
    "/snap/openxc7/current/opt/nextpnr-xilinx/external/prjxray-db",
    "/nextpnr-xilinx/xilinx/external/prjxray-db",
    APIO_PACKAGES / "openxc7/share/nextpnr/external/prjxray-db",
)
CHIPDB_FOLDERS = ("/chipdb", "chipdb", APIO_PACKAGES / "openxc7/chipdb")
SHARED_DIES = {"xc7a15t": "xc7a50t", "xc7a35t": "xc7a50t", "xc7a75t": "xc7a100t"}
# Amaranth's own template for these tools has no clock, and quotes a bus's bits in a way that the router cannot read.
CONSTRAINTS = """
    {% for port, pin, attrs in platform.iter_port_constraints_bits() -%}
        {% for key, value in ({"LOC": pin}.items() | list) + (attrs.items() | list) -%}
            set_property {{key}} {{value}} [get_ports {{"{" + port + "}" if "[" in port else port}}]
        {% endfor %}
    {% endfor %}
    {% for port, hertz in platform.iter_port_clock_constraints() -%}
        create_clock -period {{"%.3f" % (1e9 / hertz)}} [get_ports {{port.name}}]
    {% endfor %}
    {% for net, hertz in platform.iter_signal_clock_constraints() -%}
        create_clock -period {{"%.3f" % (1e9 / hertz)}} [get_nets {{net.name}}]
    {% endfor %}
"""


class OpenXc7(NextpnrToolchain):
    name, platform_type = "openxc7", XilinxPlatform
    inputs, routed, product = ("top.il", "top.xdc"), "top.fasm", "top.bit"

    def make_platform(self) -> Platform:
        templates = {"file_templates": {"top.il": "{{emit_rtlil()}}", "top.xdc": CONSTRAINTS}}
        return type(self.board.platform.__name__, (self.board.platform,), templates)(toolchain="Xray")

    @property
    def synthesis_script(self) -> str:
        # openXC7 has mishandled DSPs, shift registers, LUT RAM and wide multiplexers, so none is used.
        carry = " -nocarry" * (self.spec.clock_hz <= LUTS_ONLY_UP_TO_HZ and not self.spec.dram_bits)
        return f"synth_xilinx -family xc7 -flatten -abc9 -nodsp -nosrl -nolutram -nowidelut{carry}"

    def adjust(self, netlist: Netlist) -> dict[str, Any]:
        use_plain_outputs(netlist)
        split_resets(netlist)
        return {"synthesised": usage(netlist, bool(self.spec.dram_bits))}

    def find_tools(self) -> list[str]:
        tools = [find_pip_tool("yosys"), self._router, *map(_program, ("fasm2frames", "xc7frames2bit"))]
        self._part_file()
        self.route_command()
        return tools

    def route_command(self) -> list[str]:
        part, variables = (
            self.platform._xray_part,
            ("CHIPDB", "CHIPDB_DIR", f"{self.platform._xray_family.upper()}_CHIPDB"),
        )
        by_package = f"{part.partition('-')[0]}.bin"
        if self._takes_device:
            by_die = f"chipdb-{SHARED_DIES.get(self.platform._xray_device, self.platform._xray_device)}.bin"
            chipdb = _locate([by_die, by_package], variables, CHIPDB_FOLDERS)
            files = ["--device", part, "-o", "xdc=top.xdc", "-o", f"fasm={self.routed}"]
        else:
            chipdb, files = (
                _locate([by_package], variables, CHIPDB_FOLDERS),
                ["--xdc", "top.xdc", "--fasm", self.routed],
            )
        return [self._router, "--chipdb", str(chipdb), *files, "--router", "router2"]

    def pack(self, folder: Path) -> None:
        part, part_file = self.platform._xray_part, self._part_file()
        database = "--db-root", str(part_file.parent.parent), "--part", part
        run_step([_program("fasm2frames"), *database, self.routed], folder, "top.frames", to_stdout=True)
        files = "--part_file", str(part_file), "--frm_file", "top.frames", "--output_file", self.product
        run_step([_program("xc7frames2bit"), "--part_name", part, *files], folder, self.product)

    @cached_property
    def _router(self) -> str:
        return find(["nextpnr-xilinx", "openxc7.nextpnr-xilinx", "nextpnr-himbaechel"], INSTALL)

    @cached_property
    def _takes_device(self) -> bool:
        """The new router may go by the old name. Nix wraps it in a script that takes the old flags, and has no help."""
        _, options = ask(self._router, "--help")
        return "--device" in options and "--xdc" not in options

    def _part_file(self) -> Path:
        name = f"{self.platform._xray_family}/{self.platform._xray_part}/part.yaml"
        return _locate([name], ("PRJXRAY_DB_DIR",), XRAY_FOLDERS)


def _program(name: str) -> str:
    return find([name, f"openxc7.{name}"], INSTALL)


def _locate(names: Sequence[str], variables: Sequence[str], usual: Sequence[str | Path]) -> Path:
    """A variable that is set is the only place looked in, since a database must match its tools."""
    folders = [os.environ[variable] for variable in variables if os.environ.get(variable)] or usual
    for path in (Path(folder, name) for folder in folders for name in names):
        if path.is_file():
            # A link is not followed, because Nix's router takes the part from the file's name.
            return path.absolute()
    looked = " or ".join(map(str, folders))
    raise InputError(f"{names[0]} is not in {looked}; set {variables[0]}, as docs/bitstream.md explains")
