"""Registers between the stages of a pipeline."""

from amaranth import Module, Shape, Signal, Value


def registered(m: Module, value: Value, shape: Shape | range | None = None) -> Signal:
    """`value`, one clock later. It has no reset, so it suits data and not control."""
    register = Signal(value.shape() if shape is None else shape, reset_less=True, src_loc_at=1)
    m.d.sync += register.eq(value)
    return register


def counted(m: Module, events: Value) -> Signal:
    """The running total of `events`, in sixteen bits that wrap."""
    count = Signal(16)
    m.d.sync += count.eq(count + registered(m, events))
    return count


def delayed(m: Module, value: Value, clocks: int, *, reset: bool = False) -> Value:
    for _ in range(clocks):
        stage = Signal(value.shape(), reset_less=not reset)
        m.d.sync += stage.eq(value)
        value = stage
    return value
