"""A simulated node at its UART pins, in a process of its own.

A command is one line of hex fields: node id, reset, bit period, clocks to run, bytes that the node may send before CTS
stops it, the count of bytes to send, and those bytes behind a dash. The reply is `@uart`, the bytes received behind a
dash, and how many of the bytes to send were started. With a network, both lines end in RGMII's nibbles behind a dash:
one character for every four clocks, which are then those of 100 MHz, and a dot for an idle line.
"""

import math
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event, Thread

from trinet.core.errors import InputError
from trinet.link.base import LinkLostError
from trinet.wire.node import period_of
from trinet_sim.build import VerilogDesign, build

UNLIMITED = 0xFFFF
MAX_BYTES_A_COMMAND = 4096
RESET_CLOCKS = 64
CLOCKS_A_NIBBLE = 4
IDLE_NIBBLE = b"."
STOP_SECONDS = 0.5
HUNG_SECONDS, SLOWEST_CLOCK_RATE = 30, 200
"""A command may take this long, and then as long as its clocks would at this many a second."""


class Simulator:
    def __init__(
        self,
        engine: str,
        design: VerilogDesign,
        node_id: int,
        clocks_a_bit: float,
        waves: Path | None = None,
        preload: Path | None = None,
    ) -> None:
        """`preload` holds what a DRAM starts with, with each burst's last byte first."""
        self.engine, self.node_id, self.clocks_a_bit = engine, node_id, clocks_a_bit
        self.clocks = 0
        self.unsent = bytearray()
        self.nibbles_in, self.nibbles_out, self._network = bytearray(), b"", design.network
        self._spare_clocks, self._deadline, self._stopped = 0.0, math.inf, Event()
        if waves:
            try:
                waves.touch(exist_ok=False)
            except OSError as error:
                raise InputError(f"cannot create {waves}: {error.strerror}") from error
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trinet-")))
            program = str(build(engine, design, folder, trace=waves is not None))
            command = ["vvp", "-n", program] if engine == "icarus" else [program]
            if waves:
                command.append(f"+waves={waves}" if engine == "icarus" else str(waves))
            command += [f"+preload={preload}"] if preload else []
            # In a session of its own, so that Ctrl-C reaches only us; it ends when its input does.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            stack.callback(self._stop)
            Thread(target=self._end_if_hung, daemon=True).start()
            self.reset()
            self._cleanup = stack.pop_all()

    def reset(self) -> None:
        self.unsent.clear()
        self._command(1, RESET_CLOCKS, UNLIMITED)
        self._command(0, RESET_CLOCKS, UNLIMITED)

    def run(self, clocks: int, room: int = UNLIMITED) -> bytes:
        """Send from `unsent` for this long, and give the bytes that the node finished sending."""
        self.clocks += clocks
        return self._command(0, clocks, room)

    def run_bits(self, bits: float, room: int) -> bytes:
        clocks, self._spare_clocks = divmod(self._spare_clocks + bits * self.clocks_a_bit, 1)
        return self.run(int(clocks), room)

    def close(self) -> None:
        self._cleanup.close()

    def _command(self, reset: int, clocks: int, room: int) -> bytes:
        assert self._process.stdin and self._process.stdout
        data = self.unsent[: min(MAX_BYTES_A_COMMAND, int(clocks / self.clocks_a_bit / 10) + 2)]
        fields = self.node_id, reset, period_of(self.clocks_a_bit), clocks, room, len(data)
        command = b"%x %x %x %x %x %x -%s" % (*fields, data.hex().encode())
        if self._network:
            command += b" -" + self.nibbles_in[: clocks // CLOCKS_A_NIBBLE]
            del self.nibbles_in[: clocks // CLOCKS_A_NIBBLE]
        with suppress(BrokenPipeError):
            self._process.stdin.write(command + b"\n")
            self._process.stdin.flush()
        self._deadline = time.monotonic() + HUNG_SECONDS + clocks / SLOWEST_CLOCK_RATE
        for line in self._process.stdout:
            printed, found, reply = line.partition(b"@uart -")
            sys.stderr.write(printed.decode(errors="replace"))
            if found:
                self._deadline = math.inf
                received, taken, *nibbles = reply.decode().rstrip().split(" ")
                self.nibbles_out = (self.nibbles_out + "".join(nibbles)[1:].encode()).lstrip(IDLE_NIBBLE)
                del self.unsent[: int(taken, 16)]
                try:
                    return bytes.fromhex(received)
                except ValueError:
                    raise LinkLostError("the simulated node's tx is undefined (X or Z)") from None
        hung = time.monotonic() > self._deadline
        raise LinkLostError(f"the {self.engine} simulator {'hung, as in a loop with no delay' if hung else 'stopped'}")

    def _end_if_hung(self) -> None:
        while not self._stopped.wait(1):
            if time.monotonic() > self._deadline:
                self._process.kill()

    def _stop(self) -> None:
        self._stopped.set()
        try:
            self._process.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()
