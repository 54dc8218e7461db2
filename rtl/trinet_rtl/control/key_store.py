"""The write-once key."""

from amaranth import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class KeyStore(wiring.Component):
    """All zeros after a reset. Takes bytes until it is locked, and nothing but a reset changes it after that."""

    byte: In(8)  # of the key, first byte first
    put: In(1)  # take `byte`
    lock: In(1)  # take no more
    key: Out(128)  # byte 0 is the least significant
    locked: Out(1)  # the key is set

    def elaborate(self, platform: object) -> Module:
        m = Module()
        with m.If(self.put & ~self.locked):
            m.d.sync += self.key.eq(Cat(self.key[8:], self.byte))
        with m.If(self.lock):
            m.d.sync += self.locked.eq(1)
        return m
