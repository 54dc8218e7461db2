"""SipHash-2-4."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

INITIAL = [int.from_bytes(b"somepseudorandomlygeneratedbytes"[at : at + 8], "big") for at in range(0, 32, 8)]


class SipHash(wiring.Component):
    """Takes a byte at every clock, or eight in five clocks through `words`, and up to 24 more clocks to finish."""

    key: In(128)  # read as a message starts
    message: In(stream.Signature(8))  # the bytes to hash
    words: In(stream.Signature(32))  # or four at once, where the message so far is a multiple of four
    finish: In(1)  # hold it after the last byte, until the first byte of `tag` is taken
    tag: Out(stream.Signature(8))  # eight bytes, least significant first

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word = Signal(64, reset_less=True)
        length = Signal(8)
        place = Signal(3)
        full = Signal()
        starting = Signal()
        injects = Signal()
        finalises = Signal()
        mixing = Signal()
        digest = self._mix(m, word, starting, injects, finalises, mixing)
        room = ~full | ~mixing
        m.d.comb += [self.tag.payload.eq(word), injects.eq(full & ~mixing)]
        with m.If(injects):
            m.d.sync += full.eq(0)

        def shift_in(bits: Value, fills: bool = True) -> None:
            m.d.sync += [word.eq(Cat(word[len(bits) :], bits)), place.eq(place + len(bits) // 8)]
            with m.If(fills & (place == 8 - len(bits) // 8)):
                m.d.sync += full.eq(1)

        with m.FSM():
            with m.State("START"):
                m.d.comb += starting.eq(1)
                m.d.sync += length.eq(0)
                with m.If(self.message.valid | self.finish):
                    m.next = "ABSORB"
            with m.State("ABSORB"), m.If(room):
                m.d.comb += [self.message.ready.eq(1), self.words.ready.eq(1)]
                with m.If(self.message.valid):
                    shift_in(self.message.payload)
                    m.d.sync += length.eq(length + 1)
                with m.Elif(self.words.valid):
                    shift_in(self.words.payload)
                    m.d.sync += length.eq(length + 4)
                with m.Elif(self.finish):
                    m.next = "PAD"
            with m.State("PAD"):
                shift_in(Mux(place == 7, length, 0))
                with m.If(place == 7):
                    m.next = "FINALISE"
            with m.State("FINALISE"), m.If(~full & ~mixing):
                m.d.comb += finalises.eq(1)
                m.next = "FOLD"
            with m.State("FOLD"), m.If(~mixing):
                m.d.sync += word.eq(digest)
                m.next = "EMIT"
            with m.State("EMIT"):
                m.d.comb += self.tag.valid.eq(1)
                with m.If(self.tag.ready):
                    shift_in(Const(0, 8), fills=False)
                    with m.If(place == 7):
                        m.next = "START"
        return m

    def _mix(self, m: Module, word: Value, starting: Value, injects: Value, finalises: Value, mixing: Signal) -> Value:
        """The state, at half a round a clock. One clock ends a word's turn and starts the next one's."""
        v = [Signal(64, name=f"v{index}", reset_less=True) for index in range(4)]
        previous = Signal(64, reset_less=True)
        step = Signal(3)
        left = Signal(64)
        right = Signal(64)
        m.d.comb += [left.eq(v[0] + v[1]), right.eq(v[2] + v[3])]
        with m.If(mixing):
            # The two halves of a round differ only in their rotations, once v0 and v2 trade places after each.
            m.d.sync += [
                v[0].eq(right),
                v[1].eq(Mux(step[0], v[1].rotate_left(17), v[1].rotate_left(13)) ^ left),
                v[2].eq(left.rotate_left(32)),
                v[3].eq(Mux(step[0], v[3].rotate_left(21), v[3].rotate_left(16)) ^ right),
                step.eq(step + 1),
                mixing.eq(step != 7),
            ]
        with m.Elif(starting):
            m.d.sync += [v[index].eq(self.key.word_select(index % 2, 64) ^ INITIAL[index]) for index in range(4)]
            m.d.sync += previous.eq(0)
        with m.Elif(injects):
            m.d.sync += [v[0].eq(v[0] ^ previous), v[3].eq(v[3] ^ word), previous.eq(word), step.eq(4), mixing.eq(1)]
        with m.Elif(finalises):
            m.d.sync += [v[0].eq(v[0] ^ previous), v[2][:8].eq(~v[2][:8]), mixing.eq(1)]
        return v[0] ^ v[1] ^ v[2] ^ v[3]
