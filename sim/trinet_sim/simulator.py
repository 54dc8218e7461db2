"""A simulated node at its UART pins, in a process of its own.

A command is one line of hex fields: node id, reset, bit period, clocks to run, bytes that the node may send before CTS
stops it, the count of bytes to send, and those bytes behind a dash. The reply is `@uart`, the bytes received behind a
dash, and how many of the bytes to send were started. With a network, both lines end in RGMII's nibbles behind a dash:
one character for every four clocks, and a dot for an idle line.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from trinet.errors import InputError
from trinet.link.base import LinkLostError
from trinet_rtl.baud import period_of
from trinet_sim.build import Design, build

UNLIMITED = 0xFFFF
MAX_BYTES_A_COMMAND = 4096
RESET_CLOCKS = 64
CLOCKS_A_NIBBLE = 4
IDLE_NIBBLE = b"."


class Simulator:
    def __init__(
        self, engine: str, design: Design, node_id: int, clocks_a_bit: float, waves: Path | None = None
    ) -> None:
        self.engine, self.node_id, self.clocks_a_bit = engine, node_id, clocks_a_bit
        self.clocks = 0
        self.unsent = bytearray()
        self.nibbles_in, self.nibbles_out, self._network = bytearray(), b"", design.network
        self._spare_clocks = 0.0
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
            # In a session of its own, so that Ctrl-C reaches only us; it ends when its input does.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            stack.callback(self._stop)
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
        for line in self._process.stdout:
            printed, found, reply = line.partition(b"@uart -")
            sys.stderr.write(printed.decode(errors="replace"))
            if found:
                received, taken, *nibbles = reply.decode().rstrip().split(" ")
                self.nibbles_out += "".join(nibbles)[1:].encode()
                del self.unsent[: int(taken, 16)]
                try:
                    return bytes.fromhex(received)
                except ValueError:
                    raise LinkLostError("the simulated node's tx is undefined (X or Z)") from None
        raise LinkLostError(f"the {self.engine} simulator stopped")

    def _stop(self) -> None:
        try:
            self._process.communicate(timeout=2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()
