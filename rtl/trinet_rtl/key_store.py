"""The write-once key."""

from amaranth import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class KeyStore(wiring.Component):
    """All zeros after a reset. Takes bytes until it is locked, and nothing but a reset changes it after that."""

    byte: In(8)
    put: In(1)
    lock: In(1)
    key: Out(128)
    locked: Out(1)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        with m.If(self.put & ~self.locked):
            m.d.sync += self.key.eq(Cat(self.key[8:], self.byte))
        with m.If(self.lock):
            m.d.sync += self.locked.eq(1)
        return m
