"""The resident weights: most of the chip's block RAM, behind a registered tree so that no wire is long."""

from dataclasses import dataclass

from amaranth import Array, Const, Module, Mux, Shape, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from trinet.core.errors import InputError
from trinet_rtl.lib.pipeline import delayed, registered
from trinet_rtl.lib.ram import READ_LATENCY, Ram
from trinet_rtl.memory.port import WORD_BITS, memory_port

BANK_WORDS = 2048
LEVELS = 4
MOST_WORDS = BANK_WORDS * 4**LEVELS
LATENCY = 2 * LEVELS + READ_LATENCY + 2


class WeightMemory(wiring.Component):
    """A read takes `LATENCY` clocks. Past the end, it reads zero and takes no write."""

    port: In(memory_port(1))  # it takes a command at every clock, and a write's data with it

    def __init__(self, words: int, blocks: bool = True) -> None:
        if words > MOST_WORDS:
            raise InputError(f"the weight memory holds at most {MOST_WORDS:,} words")
        self._words, self._blocks, self._bank_words = words, blocks, BANK_WORDS if blocks else words
        self._bank_bits = (self._bank_words - 1).bit_length()
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        port, command = self.port, self.port.command
        inside = registered(m, command.valid & (command.payload.address < self._words))
        held = (registered(m, value) for value in (command.payload.write, command.payload.address, port.write_data))
        word = self._subtree(m, _BankAccess(inside, *held), LEVELS, 0)
        m.d.comb += [
            command.ready.eq(1),
            port.written.eq(command.valid & command.payload.write),
            port.read_data.eq(registered(m, Mux(delayed(m, inside, LATENCY - 2), word, 0))),
            port.read.eq(delayed(m, command.valid & ~command.payload.write, LATENCY, reset=True)),
        ]
        return m

    def _subtree(self, m: Module, access: "_BankAccess", level: int, first_bank: int) -> Value:
        if first_bank * self._bank_words >= self._words:
            return Const(0, WORD_BITS)
        if level == 0:
            bank = m.submodules[f"bank_{first_bank}"] = Ram(WORD_BITS, self._bank_words, self._blocks)
            m.d.comb += [
                bank.write.eq(access.enable & access.write),
                bank.write_address.eq(access.address),
                bank.write_data.eq(access.data),
                bank.read_address.eq(access.address),
            ]
            return bank.read_data
        # Each branch has its own enable, which also stops synthesis from merging the branches' registers.
        split = self._bank_bits + 2 * (level - 1)
        held = Signal(data.StructLayout({"write": 1, "address": split + 2, "data": WORD_BITS}), reset_less=True)
        with m.If(access.enable):
            m.d.sync += [held.write.eq(access.write), held.address.eq(access.address), held.data.eq(access.data)]
        enable = registered(m, access.enable)
        branch = held.address[split:]
        words = [
            self._subtree(
                m,
                _BankAccess(enable & (branch == index), held.write, held.address[:split], held.data),
                level - 1,
                first_bank + index * 4 ** (level - 1),
            )
            for index in range(4)
        ]
        return registered(m, Array(words)[delayed(m, branch, 2 * (level - 1) + READ_LATENCY)], Shape(WORD_BITS))


@dataclass(frozen=True)
class _BankAccess:
    enable: Value
    write: Value
    address: Value
    data: Value
