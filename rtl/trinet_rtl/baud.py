"""From a baud rate to the UART's bit period."""

CLOCK_HZ = 100_000_000
DEFAULT_BAUD = 1_142_857
"""What the USB bridge makes of the host's default."""
FRACTION_BITS = 4
PERIOD_BITS = 20
MIN_CLOCKS_A_BIT = 2


def period_of(clocks_a_bit: float) -> int:
    """The nearest period that the UART can count, in sixteenths of a clock."""
    if not MIN_CLOCKS_A_BIT <= clocks_a_bit <= (most := (1 << PERIOD_BITS - FRACTION_BITS) - 1):
        raise ValueError(f"a bit lasts {MIN_CLOCKS_A_BIT} to {most:,} clocks, not {clocks_a_bit:,.2f}")
    return round(clocks_a_bit * (1 << FRACTION_BITS))


def actual_baud(period: int) -> float:
    return CLOCK_HZ * (1 << FRACTION_BITS) / period
