"""The 256 words that SETX writes and DOT6 reads."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v1
from trinet_rtl.lib.ram import READ_LATENCY, Ram
from trinet_rtl.lib.ternary import scaled


class OperandStore(wiring.Component):
    """Writes or reads bytes in order. After a word comes the same chunk of the next plane."""

    byte: In(8)  # the value that a put takes
    put_plane: In(1)  # select a plane
    put_chunk: In(1)  # then a chunk in it
    put_data: In(1)  # write a byte, and move on
    stored: Out(stream.Signature(8))  # the byte here, from the third clock after a move

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(8, v1.STORE_WORDS * v1.CHUNK_BYTES)
        word = Signal(range(v1.STORE_WORDS))
        place = Signal(range(v1.CHUNK_BYTES))
        taken = self.stored.valid & self.stored.ready
        settled = Signal(READ_LATENCY)
        m.d.sync += settled.eq(Mux(taken, 0, Cat(1, settled)))
        with m.If(self.put_plane):
            m.d.sync += word.eq(scaled(self.byte, v1.PLANE_WORDS))
        with m.Elif(self.put_chunk):
            m.d.sync += word.eq(word + self.byte)
        with m.Elif(self.put_data | taken):
            m.d.sync += place.eq(place + 1)
            with m.If(place.all()):
                m.d.sync += word.eq(word + v1.PLANE_WORDS)
        m.d.comb += [
            ram.write.eq(self.put_data),
            ram.write_address.eq(Cat(place, word)),
            ram.write_data.eq(self.byte),
            ram.read_address.eq(Cat(place, word)),
            self.stored.payload.eq(ram.read_data),
            self.stored.valid.eq(settled[-1]),
        ]
        return m
