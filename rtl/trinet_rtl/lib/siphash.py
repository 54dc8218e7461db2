"""SipHash-2-4, a byte at a time."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

INITIAL = [int.from_bytes(b"somepseudorandomlygeneratedbytes"[at : at + 8], "big") for at in range(0, 32, 8)]


class SipHash(wiring.Component):
    """Takes 14 clocks for eight bytes, and up to 24 more to finish."""

    key: In(128)  # read as a message starts
    message: In(stream.Signature(8))  # the bytes to hash
    finish: In(1)  # hold it after the last byte, until the first byte of `tag` is taken
    tag: Out(stream.Signature(8))  # eight bytes, least significant first

    def elaborate(self, platform: object) -> Module:
        m = Module()
        v = [Signal(64, name=f"v{index}", reset_less=True) for index in range(4)]
        word = Signal(64, reset_less=True)
        length = Signal(8)
        place = Signal(3)
        step = Signal(3)
        last_word = Signal()
        finalising = Signal()
        left = Signal(64)
        right = Signal(64)
        word_full = Signal()
        m.d.comb += [self.tag.payload.eq(word), left.eq(v[0] + v[1]), right.eq(v[2] + v[3]), word_full.eq(place == 7)]

        def shift_in(byte: Signal | Const) -> None:
            m.d.sync += [word.eq(Cat(word[8:], byte)), place.eq(place + 1)]

        with m.FSM():
            with m.State("START"):
                m.d.sync += [v[index].eq(self.key.word_select(index % 2, 64) ^ INITIAL[index]) for index in range(4)]
                m.d.sync += [length.eq(0), last_word.eq(0), finalising.eq(0)]
                with m.If(self.message.valid | self.finish):
                    m.next = "ABSORB"
            with m.State("ABSORB"):
                m.d.comb += self.message.ready.eq(1)
                with m.If(self.message.valid):
                    shift_in(self.message.payload)
                    m.d.sync += length.eq(length + 1)
                    with m.If(word_full):
                        m.next = "INJECT"
                with m.Elif(self.finish):
                    m.next = "PAD"
            with m.State("PAD"):
                shift_in(Mux(word_full, length, 0))
                m.d.sync += last_word.eq(1)
                with m.If(word_full):
                    m.next = "INJECT"
            with m.State("INJECT"):
                m.d.sync += [v[3].eq(v[3] ^ word), step.eq(4)]
                m.next = "ROUNDS"
            with m.State("ROUNDS"):
                # The two halves of a round differ only in their rotations, once v0 and v2 trade places after each.
                m.d.sync += [
                    v[0].eq(right),
                    v[1].eq(Mux(step[0], v[1].rotate_left(17), v[1].rotate_left(13)) ^ left),
                    v[2].eq(left.rotate_left(32)),
                    v[3].eq(Mux(step[0], v[3].rotate_left(21), v[3].rotate_left(16)) ^ right),
                    step.eq(step + 1),
                ]
                with m.If((step == 7) & finalising):
                    m.next = "FOLD"
                with m.Elif(step == 7):
                    m.next = "EJECT"
            with m.State("EJECT"):
                m.d.sync += [v[0].eq(v[0] ^ word), finalising.eq(last_word)]
                with m.If(last_word):
                    m.d.sync += v[2][:8].eq(~v[2][:8])
                    m.next = "ROUNDS"
                with m.Else():
                    m.next = "ABSORB"
            with m.State("FOLD"):
                m.d.sync += word.eq(v[0] ^ v[1] ^ v[2] ^ v[3])
                m.next = "EMIT"
            with m.State("EMIT"):
                m.d.comb += self.tag.valid.eq(1)
                with m.If(self.tag.ready):
                    shift_in(Const(0, 8))
                    with m.If(word_full):
                        m.next = "START"
        return m
