"""LiteDRAM as one Verilog module, written when a build or a simulator needs it. This is the only Migen here."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from types import SimpleNamespace
from typing import Any

from trinet.core.errors import InputError
from trinet.wire.node import NodeSpec
from trinet.wire.v3 import Register

MODULE = "trinet_litedram"
DELAY_HZ = 200_000_000
"""The reference clock of the input delays, at which a tap is 78 ps."""
CLOCKS = ("sys", "sys4x", "sys4x_dqs")
BANKS, ROW_BURSTS = 8, 128


def pad_widths(dram_bits: int) -> dict[str, int]:
    commands = dict.fromkeys(("ras_n", "cas_n", "we_n", "cs_n", "cke", "odt", "reset_n", "clk_p", "clk_n"), 1)
    return {"a": 15, "ba": 3, **commands, **dict.fromkeys(("dm", "dqs_p", "dqs_n"), dram_bits // 8), "dq": dram_bits}


def litedram_version() -> str:
    try:
        return ", ".join(f"{name} {version(name)}" for name in ("litedram", "litex", "migen"))
    except PackageNotFoundError:
        raise InputError("the ddr3 node's gateware needs LiteDRAM: pip install '.[ddr3]'") from None


def litedram_verilog(spec: NodeSpec, model: bool = False) -> str:
    """The controller with the Artix-7's PHY, or with LiteDRAM's `model` of a PHY and its chips.

    Its ports are the flattened `dram_port`, each of `CLOCKS`, `sys_rst`, and on a board the pads.
    """
    litedram_version()
    from migen import ClockDomain, Module, Signal
    from migen.fhdl.verilog import convert

    core, phy = litedram_parts(spec, pads := None if model else SimpleNamespace())
    top, ports = Module(), list(vars(pads).values()) if pads else []
    top.submodules += core, phy
    for name in CLOCKS[: 1 if model else None]:
        top.clock_domains += (domain := ClockDomain(name, reset_less=name != "sys"))
        ports += [domain.clk] + [domain.rst] * (name == "sys")
    for name, inner, is_input in _joints(top, core, phy):
        ports.append(outer := Signal(len(inner), name=name))
        top.comb += inner.eq(outer) if is_input else outer.eq(inner)
    for port in ports:
        port.name_override = port.name_override or port.backtrace[-1][0]
    return str(convert(top, set(ports), MODULE).main_source)


def litedram_parts(spec: NodeSpec, pads: SimpleNamespace | None) -> tuple[Any, Any]:
    """The controller and its PHY. `pads` gets the PHY's pins; without it, the PHY is the model."""
    from litedram.core import LiteDRAMCore
    from litedram.core.controller import ControllerSettings
    from litedram.modules import MT41J256M16
    from litedram.phy.model import SDRAMPHYModel
    from litedram.phy.s7ddrphy import A7DDRPHY
    from migen import Signal

    # LiteDRAM counts a refresh in the clocks of a speed grade, and we never pass DDR3-800's.
    chip = MT41J256M16(spec.clock_hz, "1:4", speedgrade="800")
    if pads is None:
        phy = SDRAMPHYModel(chip, data_width=spec.dram_bits, clk_freq=spec.clock_hz, we_granularity=0)
    else:
        vars(pads).update({name: Signal(width, name=name) for name, width in pad_widths(spec.dram_bits).items()})
        phy = A7DDRPHY(pads, sys_clk_freq=spec.clock_hz, iodelay_clk_freq=DELAY_HZ)
    # One reader that goes straight on needs no deeper queue, and a queue would be made of flip-flops.
    settings = ControllerSettings(cmd_buffer_depth=1, with_auto_precharge=False)
    core = LiteDRAMCore(phy, chip.geom_settings, chip.timing_settings, spec.clock_hz, controller_settings=settings)
    if pads is not None:
        # The chips stay in reset until the host starts them. LiteDRAM would wake them at once, against JEDEC's order.
        core.dfii._control.storage.reset = 0
    return core, phy


def _joints(top: Any, core: Any, phy: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each port's name, the signal behind it, and whether it is an input."""
    from litex.soc.interconnect.csr import CSR
    from litex.soc.interconnect.csr_bus import CSRBank, Interface
    from migen import Cat, Signal

    injector, phase, absent = core.dfii, core.dfii.pi0, partial(CSR, name="absent")
    registers = {
        Register.CONTROL: injector._control,
        Register.COMMAND: phase._command,
        Register.ISSUE: phase._command_issue,
        Register.ADDRESS: phase._address,
        Register.BANK: phase._baddress,
        Register.PHY_RESET: getattr(phy, "_rst", absent()),
        Register.LANES: getattr(phy, "_dly_sel", absent()),
        Register.TAP_RESET: getattr(phy, "_rdly_dq_rst", absent()),
        Register.TAP_STEP: getattr(phy, "_rdly_dq_inc", absent()),
        Register.SLIP_RESET: getattr(phy, "_rdly_dq_bitslip_rst", absent()),
        Register.SLIP_STEP: getattr(phy, "_rdly_dq_bitslip", absent()),
    }
    # Every other register keeps the value that LiteDRAM gives it.
    bus = Interface(data_width=16)
    top.submodules += CSRBank([registers[Register(at)] for at in range(len(registers))], bus=bus)
    yield from (("registers_write", bus.we, True), ("registers_value", bus.dat_w, True))
    # Every bit needs a driver, or Yosys takes the bank as never chosen and removes the PHY's whole read path.
    top.comb += bus.adr.eq(number := Signal(4))
    yield "registers_register", number, True

    port = core.crossbar.get_port()
    top.comb += port.wdata.we.eq(-1)
    yield from (("memory_command_valid", port.cmd.valid, True), ("memory_command_ready", port.cmd.ready, False))
    yield "memory_command_payload", Cat(port.cmd.we, port.cmd.addr), True
    yield from (("memory_write_data", port.wdata.data, True), ("memory_written", port.wdata.ready, False))
    yield from (("memory_read_data", port.rdata.data, False), ("memory_read", port.rdata.valid, False))
