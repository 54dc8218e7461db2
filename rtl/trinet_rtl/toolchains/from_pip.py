"""The toolchains that pip installs whole: for the iCE40, the ECP5 and Gowin's chips."""

import gzip
from pathlib import Path

from amaranth.vendor import GowinPlatform, LatticePlatform, SiliconBluePlatform

from trinet_rtl.toolchains.base import ROUTED, NextpnrToolchain
from trinet_rtl.toolchains.tools import INSTALL_SYNTH, find, find_pip_tool, run_step


class IceStorm(NextpnrToolchain):
    name, platform_type, synthesis_script = "icestorm", SiliconBluePlatform, "synth_ice40"
    inputs, routed, product = ("top.il", "top.pcf"), "top.asc", "top.bin"

    def find_tools(self) -> list[str]:
        return [find_pip_tool(name) for name in ("yosys", "nextpnr-ice40", "icepack")]

    def route_command(self) -> list[str]:
        device = self.platform.device
        package = self.platform.package.lower() + self.platform._nextpnr_package_options.get(device, "")
        chip = self.platform._nextpnr_device_options[device], "--package", package
        return [find_pip_tool("nextpnr-ice40"), *chip, "--pcf", "top.pcf", "--asc", self.routed]

    def pack(self, folder: Path) -> None:
        run_step([find_pip_tool("icepack"), self.routed, self.product], folder, self.product)


class Trellis(NextpnrToolchain):
    name, platform_type, synthesis_script = "trellis", LatticePlatform, "synth_ecp5 -nodsp -nolutram"
    inputs, routed, product = ("top.il", "top.lpf"), "top.config", "top.bit"

    def find_tools(self) -> list[str]:
        return [find_pip_tool(name) for name in ("yosys", "nextpnr-ecp5", "ecppack")]

    def route_command(self) -> list[str]:
        platform = self.platform
        package = platform._nextpnr_package_options[platform.package].upper()
        chip = platform._nextpnr_device_options[platform.device], "--package", package, "--speed", platform.speed
        return [find_pip_tool("nextpnr-ecp5"), *chip, "--lpf", "top.lpf", "--textcfg", self.routed, "--write", ROUTED]

    def pack(self, folder: Path) -> None:
        run_step([find_pip_tool("ecppack"), "--compress", self.routed, self.product], folder, self.product)


class Apicula(NextpnrToolchain):
    name, platform_type = "apicula", GowinPlatform
    inputs, routed, product = ("top.il", "top.cst"), ROUTED, "top.fs.gz"

    @property
    def synthesis_script(self) -> str:
        return f"synth_gowin -family {self.platform.series[:4].lower()} -nolutram -nowidelut"

    @property
    def _die(self) -> str:
        """The R in a family's name stands for memory in the package, beside the same die."""
        return str(self.platform.family.replace("R-", "-"))

    def find_tools(self) -> list[str]:
        return [*map(find_pip_tool, ("yosys", "nextpnr-himbaechel-gowin")), find(["gowin_pack"], INSTALL_SYNTH)]

    def route_command(self) -> list[str]:
        chip = "--device", self.platform.part, "--vopt", f"family={self._die}"
        return [self.find_tools()[1], *chip, "--vopt", "cst=top.cst", "--write", self.routed]

    def pack(self, folder: Path) -> None:
        """The format spells each bit as a character, so it is kept compressed."""
        run_step([self.find_tools()[2], "-d", self._die, "-o", "top.fs", self.routed], folder, "top.fs")
        (folder / self.product).write_bytes(gzip.compress((folder / "top.fs").read_bytes(), mtime=0))
