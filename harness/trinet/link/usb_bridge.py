"""Facts about the boards' USB bridges, from their data sheets and Linux's drivers."""

from dataclasses import dataclass

DEFAULT_BAUD = 1_144_744
RECEIVE_BUFFER = 512
"""The smallest among the bridges whose size is known."""
TOLERANCE = 0.02


@dataclass(frozen=True)
class UsbBridge:
    """Its rate is `reference_hz` over a whole number."""

    name: str
    usb_id: tuple[int, int]
    reference_hz: int
    top_baud: int
    fractions_from: int = 0
    """FTDI's divisor counts eighths, but below this many it can only be 8 or 12."""

    def actual_baud(self, requested: int) -> float:
        divisor = round(self.reference_hz / min(max(requested, 300), self.top_baud))
        if divisor < self.fractions_from:
            divisor = min((8, 12, self.fractions_from), key=lambda allowed: abs(allowed - divisor))
        return self.reference_hz / divisor

    def baud_warning(self, requested: int) -> str | None:
        if abs((actual := self.actual_baud(requested)) / requested - 1) <= TOLERANCE:
            return None
        off = f"more than {TOLERANCE:.0%} off"
        return f"a {self.name} cannot make {requested:,} baud and would run at {actual:,.0f}, {off}"


CP2102N = UsbBridge("CP2102N", (0x10C4, 0xEA60), 24_000_000, 3_000_000)
FT231X = UsbBridge("FT231X", (0x0403, 0x6015), 24_000_000, 3_000_000, fractions_from=16)
FT2232H = UsbBridge("FT2232H", (0x0403, 0x6010), 96_000_000, 12_000_000, fractions_from=16)

actual_baud, baud_warning = CP2102N.actual_baud, CP2102N.baud_warning
"""A host that knows only a port assumes the AX7203's bridge."""
