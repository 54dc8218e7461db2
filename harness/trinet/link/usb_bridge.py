"""Facts about the board's USB bridge."""

DEFAULT_BAUD = 1_144_744
USB_ID = (0x10C4, 0xEA60)
RECEIVE_BUFFER = 512
TOLERANCE = 0.02


def actual_baud(requested: int) -> float:
    """The rate that the bridge makes of a request, by its data sheet and the Linux driver."""
    return 24e6 / round(24e6 / min(max(requested, 300), 3_000_000))


def baud_warning(requested: int) -> str | None:
    actual = actual_baud(requested)
    if abs(actual / requested - 1) <= TOLERANCE:
        return None
    return f"a CP2102N cannot make {requested:,} baud and would run at {actual:,.0f}, more than {TOLERANCE:.0%} off"
