"""A device or URL that pyserial opens."""

import errno
import ipaddress
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import serial

from trinet.errors import InputError
from trinet.link.base import Link, LinkLostError

# Changing pyserial's timeout reconfigures the port, so it stays fixed and `read` loops.
POLL_SECONDS = 0.05
_BUSY = {errno.EAGAIN, errno.EBUSY}


class SerialLink(Link):
    def __init__(self, name: str, baud: int, *, rtscts: bool = False, timeout: float = 3) -> None:
        self.name = name
        self.answerer = f"the node on port {name}"
        self._baud, self._rtscts, self._timeout = baud, rtscts, timeout
        try:
            self._port = self._open()
        except Exception as error:
            raise InputError(self._cannot_open(error)) from error

    def write(self, data: bytes) -> None:
        with self._watch():
            self._port.write(data)

    def read(self, wanted: int, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        with self._watch():
            while not (data := self._port.read(max(wanted, self._port.in_waiting))) and time.monotonic() < deadline:
                pass
        return data

    def reopen(self) -> None:
        self.close()
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                self._port = self._open()
                return
            except Exception as error:
                if time.monotonic() >= deadline:
                    raise LinkLostError(f"the link was lost, and then: {self._cannot_open(error)}") from error
                time.sleep(POLL_SECONDS)

    def close(self) -> None:
        with suppress(LinkLostError), self._watch():
            self._port.close()

    def _open(self) -> serial.Serial:
        scheme = _scheme(self.name)
        port = serial.serial_for_url(
            self.name,
            self._baud,
            rtscts=self._rtscts,
            timeout=POLL_SECONDS,
            write_timeout=None if scheme == "rfc2217" else self._timeout,  # rfc2217 refuses any
            exclusive=True,
            do_not_open=True,
        )
        # DTR resets some boards. RTS stays asserted, or a node that is wired to it would never speak.
        port.dtr, port.rts = False, True
        port.open()
        if scheme == "socket":
            with socket.fromfd(port.fileno(), socket.AF_INET, socket.SOCK_STREAM) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return port

    @contextmanager
    def _watch(self) -> Iterator[None]:
        try:
            yield
        except serial.SerialTimeoutException as error:
            raise LinkLostError(f"port {self.name} took no more bytes for {self._timeout:g} s") from error
        # An unplugged port raises OSError, termios.error or queue.Full, depending on the call and the platform.
        except Exception as error:
            raise LinkLostError(f"port {self.name} was unplugged or closed: {error}") from error

    def _cannot_open(self, error: Exception) -> str:
        code = getattr(error, "errno", None)
        if code == errno.ENOENT:
            return f"port {self.name} does not exist; `trinet ports` lists those that do"
        if code in _BUSY:
            return f"port {self.name} is busy: another program has it open"
        if code == errno.EACCES:
            return f"no permission to open port {self.name}; on Linux, join the group that owns it (often dialout)"
        return f"cannot open port {self.name} at {self._baud:,} baud: {error}"


def keeps_a_key_private(name: str) -> bool:
    """Whether bytes written to this port stay on a cable or on this machine, unrecorded."""
    if _scheme(name) in ("", "alt", "hwgrep", "loop"):
        return True
    if _scheme(name) not in ("socket", "rfc2217"):
        return False
    try:
        host = urlsplit(name).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _scheme(name: str) -> str:
    scheme, found, _ = name.partition("://")
    return scheme.lower() if found else ""
