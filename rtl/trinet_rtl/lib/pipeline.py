"""Registers between the stages of a pipeline."""

from amaranth import Module, Shape, Signal, Value


def registered(m: Module, value: Value, shape: Shape | range | None = None) -> Signal:
    """`value`, one clock later. It has no reset, so it suits data and not control."""
    register = Signal(value.shape() if shape is None else shape, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def delayed(m: Module, value: Value, clocks: int, *, reset: bool = False) -> Value:
    for _ in range(clocks):
        register = Signal(value.shape(), reset_less=not reset)
        m.d.sync += register.eq(value)
        value = register
    return value
