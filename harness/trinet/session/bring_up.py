"""Starts a node's DDR3, levels each lane and tests every cell. It yields requests, and is sent answers."""

import secrets
from collections.abc import Generator, Iterable, Sequence
from itertools import groupby, product
from typing import NamedTuple

from trinet.core.errors import LinkError
from trinet.wire import v2, v3
from trinet.wire.common import Op
from trinet.wire.v3 import MemoryState, PatternMode, Register, RegisterWrite

SLIPS, TAPS, TAP_PICOSECONDS = 8, 32, 78
LEAST_TAPS = 4
"""A narrower eye leaves nothing for the drift of temperature and voltage."""
LEVELLING_BURSTS, TEST_BURSTS = 256, 1 << 15
MODE_REGISTERS = {2: 0x200, 3: 0, 1: 6, 0: 0x930}
"""In the order in which they are set: CWL 5, 60 ohms of termination, 34 of drive, CL 7, and a reset of the DLL."""
SET_MODE, CALIBRATE, LONG_CALIBRATION = 0x0F, 0x03, 0x400
CONTROLLER, OUT_OF_RESET, CLOCK_ENABLED = 0x01, 0x0C, 0x0E


class MemoryFailure(LinkError):
    """The node cannot be used. That is a fault of its board, and says nothing about its honesty."""


class MemoryRequest(NamedTuple):
    op: Op
    address: int = 0
    data: bytes = b""
    words: int = 0
    rows: int = 0


class Eye(NamedTuple):
    """The settings at which one lane reads right."""

    slip: int
    first_tap: int
    taps: int

    @property
    def note(self) -> int:
        return self.slip | self.first_tap << 3 | self.taps << 8

    @property
    def margin_ps(self) -> int:
        """From the middle tap to the nearer end."""
        return (self.taps - 1) // 2 * TAP_PICOSECONDS


BringUp = Generator[list[MemoryRequest], list[MemoryState], list[Eye]]
"""A list of requests may be sent again from any even place in it."""


def eyes_in(notes: int) -> list[Eye]:
    """As `bring_up` left them on the node."""
    lanes = (notes >> 16 * lane & 0xFFFF for lane in range(4))
    return [Eye(note & 7, note >> 3 & 31, note >> 8) for note in lanes if note]


def margins_in_words(eyes: Sequence[Eye]) -> str:
    return ", ".join(f"lane {lane} ±{eye.margin_ps} ps ({eye.taps} taps)" for lane, eye in enumerate(eyes))


def bring_up(burst_words: int) -> BringUp:
    """Raises `MemoryFailure`, and leaves the memory closed, unless all is well."""
    lanes = range(burst_words * v2.WORD_BYTES // v3.TRANSFERS_A_BURST)
    (state,) = yield [_setup(_start())]
    size = state.dram_words // burst_words
    if not size or not 1 <= len(lanes) <= 4:
        raise MemoryFailure(
            f"it states {state.dram_words:,} words of DRAM in {len(lanes)} lanes, which we cannot start"
        )
    eyes = yield from _level(lanes, min(size, LEVELLING_BURSTS))
    yield [_setup(write for lane, eye in enumerate(eyes) for write in _delay(1 << lane, eye.slip, _middle(eye)))]

    # Each span has a seed of its own, and all are written before any is read, so that a lost address bit shows.
    spans = [(at * burst_words, _seed(), min(TEST_BURSTS, size - at)) for at in range(0, size, TEST_BURSTS)]
    for polarity in PatternMode.CHECK, PatternMode.INVERTED:
        yield [MemoryRequest(Op.TEST, *span, polarity | PatternMode.WRITE) for span in spans]
        found = yield [MemoryRequest(Op.TEST, *span, polarity) for span in spans]
        if bad := [(span[0], state.wrong_bits) for span, state in zip(spans, found, strict=True) if state.wrong_bits]:
            pins = ", ".join(str(pin) for pin in range(32) if any(bits >> pin & 1 for _, bits in bad))
            raise MemoryFailure(
                f"its DDR3 failed the test in {len(bad):,} of {len(spans):,} spans, from word {bad[0][0]:,}, "
                f"on DQ {pins}; its margins were {margins_in_words(eyes)}"
            )
    yield [MemoryRequest(Op.TEST, address, bytes(4), bursts, PatternMode.WRITE) for address, _, bursts in spans]
    notes = (RegisterWrite(Register.NOTES + lane, eye.note) for lane, eye in enumerate(eyes))
    yield [_setup([*notes, RegisterWrite(Register.OPEN)])]
    return eyes


def _start() -> list[RegisterWrite]:
    """JEDEC's power-up. The pauses are for 100 MHz, and so are longer at any slower clock."""
    commands = [(SET_MODE, bank, value) for bank, value in MODE_REGISTERS.items()] + [(CALIBRATE, 0, LONG_CALIBRATION)]
    return [
        *(RegisterWrite(register, 0) for register in (Register.OPEN, *range(Register.NOTES, Register.NOTES + 4))),
        RegisterWrite(Register.CONTROL, 0),
        RegisterWrite(Register.PHY_RESET, 1, pause=1),
        RegisterWrite(Register.PHY_RESET, 0, pause=80),  # 200 µs in reset
        RegisterWrite(Register.CONTROL, OUT_OF_RESET, pause=200),  # 500 µs before the clock is enabled
        RegisterWrite(Register.CONTROL, CLOCK_ENABLED, pause=1),
        *(
            write
            for command, bank, address in commands
            for write in (
                RegisterWrite(Register.ADDRESS, address),
                RegisterWrite(Register.BANK, bank),
                RegisterWrite(Register.COMMAND, command),
                RegisterWrite(Register.ISSUE, pause=1),
            )
        ),
        # The controller may think that rows are open, until its next refresh.
        RegisterWrite(Register.CONTROL, CONTROLLER, pause=8),
    ]


def _level(lanes: range, bursts: int) -> BringUp:
    """Every lane tries each setting at once, since a check says which pins were wrong."""
    check = MemoryRequest(Op.TEST, 0, _seed(), bursts, PatternMode.CHECK)
    yield [check._replace(rows=PatternMode.WRITE)]
    settings = list(product(range(SLIPS), range(TAPS)))
    found = yield [request for at in settings for request in (_setup(_delay((1 << len(lanes)) - 1, *at)), check)]
    eyes = []
    for lane in lanes:
        wrong = {at: state.wrong_bits >> 8 * lane & 0xFF for at, state in zip(settings, found[1::2], strict=True)}
        by_slip = groupby(wrong.items(), lambda item: (item[0][0], bool(item[1])))
        runs = ([at for at, _ in run] for (_, bad), run in by_slip if not bad)
        widest = max(runs, key=len, default=[])
        if not widest:
            best = min(wrong.values(), key=int.bit_count)
            pins = ", ".join(str(8 * lane + pin) for pin in range(8) if best >> pin & 1)
            raise MemoryFailure(
                f"lane {lane} of its DDR3 is dead: no delay reads it right, and the best loses DQ {pins}"
            )
        if len(widest) < LEAST_TAPS:
            raise MemoryFailure(
                f"lane {lane} of its DDR3 reads right at only {len(widest)} taps, and needs {LEAST_TAPS}"
            )
        eyes.append(Eye(*widest[0], len(widest)))
    return eyes


def _delay(lanes: int, slip: int, tap: int) -> list[RegisterWrite]:
    """From a reset, so that a request which is sent twice does no harm."""
    steps = Register.SLIP_RESET, *[Register.SLIP_STEP] * slip, Register.TAP_RESET, *[Register.TAP_STEP] * tap
    return [RegisterWrite(Register.LANES, lanes), *map(RegisterWrite, steps)]


def _middle(eye: Eye) -> int:
    return eye.first_tap + eye.taps // 2


def _setup(writes: Iterable[RegisterWrite]) -> MemoryRequest:
    return MemoryRequest(Op.SETUP, 0, v3.setup_data(writes))


def _seed() -> bytes:
    return (1 + secrets.randbelow((1 << 32) - 1)).to_bytes(4, "little")
