"""Ethernet frames on RGMII at 100 Mbit/s, where a nibble lasts four of our clocks and no DDR cell is needed."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.crc.catalog import CRC32_ETHERNET
from amaranth.lib.wiring import In, Out

from trinet_rtl.ethernet.packets import FCS_SIZE, MIN_FRAME

PREAMBLE_BYTES = 7
GAP_BYTES = 12
PREAMBLE, START = 0x55, 0xD5


class RgmiiReceiver(wiring.Component):
    """Gives a frame's bytes, its check sequence too. `end` follows the last, with `intact` if it is right."""

    phy_clk: In(1)  # 25 MHz, sampled as data
    ctl: In(1)  # a frame is arriving
    data: In(4)  # its next nibble
    bytes: Out(stream.Signature(8, always_ready=True))  # from the destination address on
    end: Out(1)  # high for a clock after a frame
    intact: Out(1)  # its check sequence was right

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ETHERNET(data_width=8).create()
        # The PHY's clock is sampled like data, so it needs no clock buffer. A nibble is taken at the second sample that
        # sees it high: 10 to 20 ns after its edge, and clear of both changes of the data.
        clk = Signal()
        ctl = Signal()
        nibble = Signal(4)
        earlier = Signal(2)
        m.submodules.synchroniser = FFSynchronizer(Cat(self.phy_clk, self.ctl, self.data), Cat(clk, ctl, nibble))
        m.d.sync += [earlier.eq(Cat(clk, earlier[0])), self.bytes.valid.eq(0), self.end.eq(0)]
        in_frame = Signal()
        upper = Signal()
        with m.If(earlier == 0b01):
            with m.If(~ctl):
                m.d.sync += [in_frame.eq(0), upper.eq(0), self.end.eq(in_frame)]
                with m.If(in_frame):
                    m.d.sync += self.intact.eq(crc.match_detected)
            with m.Elif(in_frame):
                m.d.sync += [self.bytes.payload.eq(Cat(self.bytes.payload[4:], nibble)), self.bytes.valid.eq(upper)]
                m.d.sync += upper.eq(~upper)
            with m.Elif(nibble == START >> 4):
                m.d.sync += in_frame.eq(1)
        m.d.comb += [crc.start.eq(~in_frame), crc.data.eq(self.bytes.payload), crc.valid.eq(self.bytes.valid)]
        return m


class RgmiiTransmitter(wiring.Component):
    """Adds the preamble, padding, check sequence and gap. Within a frame, it takes a byte every eight clocks."""

    bytes: In(stream.Signature(8))  # from the destination address on
    last: In(1)  # the byte on offer ends the frame
    phy_clk: Out(1)  # 25 MHz
    ctl: Out(1)  # a frame is leaving
    data: Out(4)  # its next nibble

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ETHERNET(data_width=8).create()
        phase = Signal(3)
        byte = Signal(8)
        enable = Signal()
        count = Signal(range(MIN_FRAME))
        # The clock's edges come 10 and 30 ns into each nibble, so the PHY needs no delay of its own.
        m.d.sync += [
            phase.eq(phase + 1),
            self.phy_clk.eq(phase[0] ^ phase[1]),
            self.data.eq(Mux(phase[2], byte[4:], byte[:4])),
            self.ctl.eq(enable),
            crc.valid.eq(0),
        ]
        m.d.comb += crc.data.eq(byte)
        next_byte = phase == 7
        unpadded = count < MIN_FRAME - FCS_SIZE - 1

        with m.FSM():
            with m.State("GAP"), m.If(next_byte):
                m.d.sync += [enable.eq(0), byte.eq(0), count.eq(count + 1)]
                with m.If(count >= GAP_BYTES - 1):
                    m.d.sync += count.eq(Mux(self.bytes.valid, 0, count))
                    with m.If(self.bytes.valid):
                        m.next = "PREAMBLE"
            with m.State("PREAMBLE"), m.If(next_byte):
                m.d.comb += crc.start.eq(1)
                m.d.sync += [enable.eq(1), byte.eq(PREAMBLE), count.eq(count + 1)]
                with m.If(count == PREAMBLE_BYTES):
                    m.d.sync += [byte.eq(START), count.eq(0)]
                    m.next = "BODY"
            with m.State("BODY"), m.If(next_byte):
                m.d.comb += self.bytes.ready.eq(1)
                m.d.sync += [byte.eq(self.bytes.payload), crc.valid.eq(1), count.eq(count + unpadded)]
                with m.If(self.last & unpadded):
                    m.next = "PADDING"
                with m.Elif(self.last):
                    m.d.sync += count.eq(0)
                    m.next = "CHECK"
            with m.State("PADDING"), m.If(next_byte):
                m.d.sync += [byte.eq(0), crc.valid.eq(1), count.eq(count + 1)]
                with m.If(~unpadded):
                    m.d.sync += count.eq(0)
                    m.next = "CHECK"
            with m.State("CHECK"), m.If(next_byte):
                m.d.sync += [byte.eq(crc.crc.word_select(count[:2], 8)), count.eq(count + 1)]
                with m.If(count == FCS_SIZE - 1):
                    m.d.sync += count.eq(0)
                    m.next = "GAP"
        return m
