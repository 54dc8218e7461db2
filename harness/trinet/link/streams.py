"""Byte streams under a serial link. A `read` waits for one poll at most, and a stalled `write` raises `TimeoutError`.

pyserial waits with `select`, which fails past 1,024 open files, so we do the waiting for sockets and Linux's devices.
"""

import os
import select
import socket
import sys
import time
from array import array
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

import serial

from trinet.link.base import POLL_SECONDS

READ_SIZE = 1 << 16


class Stream(Protocol):
    def read(self, wanted: int) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


def scheme_of(name: str) -> str:
    scheme, found, _ = name.partition("://")
    return scheme.lower() if found else ""


def open_stream(name: str, baud: int, rtscts: bool, timeout: float) -> Stream:
    if (scheme := scheme_of(name)) == "socket":
        return _Tcp(name, timeout)
    port = serial.serial_for_url(
        name,
        baud,
        rtscts=rtscts,
        timeout=POLL_SECONDS,  # Changing it would configure the port again.
        write_timeout=None if scheme == "rfc2217" else timeout,  # rfc2217 refuses any
        exclusive=True,
        do_not_open=True,
    )
    # DTR resets some boards. RTS stays asserted, or a node that is wired to it would never speak.
    port.dtr, port.rts = False, True
    if sys.platform == "linux" and isinstance(port, serial.Serial):
        return _LinuxDevice(port, polled=scheme != "spy")
    port.open()
    return _Pyserial(port)


class _Pyserial:
    def __init__(self, port: serial.Serial) -> None:
        self._port = port

    def read(self, wanted: int) -> bytes:
        return self._port.read(max(wanted, self._port.in_waiting))

    def write(self, data: bytes) -> None:
        try:
            self._port.write(data)
        except serial.SerialTimeoutException as error:
            raise TimeoutError from error

    def close(self) -> None:
        self._port.close()


class _LinuxDevice(_Pyserial):
    def __init__(self, port: serial.Serial, polled: bool) -> None:
        import fcntl
        import termios

        super().__init__(port)
        self._polled, baud = polled, port.baudrate
        # From glibc 2.42 on, pyserial 3.5 can open a port only at a standard rate.
        port.baudrate = baud if baud in port.BAUDRATES else 38_400
        port.open()
        try:
            # pyserial's lock keeps out only programs that take it too.
            fcntl.ioctl(port.fileno(), termios.TIOCEXCL)
            if baud != port.baudrate:
                self._set_rate(baud)
            # An FTDI bridge otherwise holds a short answer back for 16 ms. Other ports have no such setting.
            with suppress(ValueError):
                port.set_low_latency_mode(True)
        except BaseException:
            self.close()
            raise

    def read(self, wanted: int) -> bytes:
        if not self._polled:
            return super().read(wanted)
        if not self._ready(select.POLLIN, POLL_SECONDS):
            return b""
        if not (data := os.read(self._port.fileno(), READ_SIZE)):
            raise EOFError("it has hung up")
        return data

    def write(self, data: bytes) -> None:
        if not self._polled:
            return super().write(data)
        deadline = time.monotonic() + (self._port.write_timeout or 0)
        while True:
            with suppress(BlockingIOError):
                data = data[os.write(self._port.fileno(), data) :]
            if not data:
                return
            if (left := deadline - time.monotonic()) <= 0 or not self._ready(select.POLLOUT, left):
                raise TimeoutError

    def close(self) -> None:
        import fcntl
        import termios

        with suppress(OSError, termios.error):
            # A pty would stay exclusive, and closing a device would wait for bytes that flow control holds back.
            fcntl.ioctl(self._port.fileno(), termios.TIOCNXCL)
            if self._port.out_waiting:
                self._port.reset_output_buffer()
        super().close()

    def _set_rate(self, baud: int) -> None:
        """In the kernel's termios2, word 2 holds the control flags, and words 9 and 10 the two speeds."""
        import fcntl
        import termios

        from serial.serialposix import BOTHER, TCGETS2, TCSETS2

        settings = array("I", [0] * 16)
        fcntl.ioctl(self._port.fileno(), TCGETS2, settings)
        settings[2] = settings[2] & ~(termios.CBAUD | termios.CIBAUD) | BOTHER
        settings[9] = settings[10] = baud
        fcntl.ioctl(self._port.fileno(), TCSETS2, settings)

    def _ready(self, event: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._port.fileno(), event)
        return bool(poll.poll(1000 * seconds))


class _Tcp:
    def __init__(self, name: str, timeout: float) -> None:
        url, self._timeout = urlsplit(name), timeout
        if not (url.hostname and url.port):
            raise ValueError("it should read socket://HOST:PORT")
        self._socket = socket.create_connection((url.hostname, url.port), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self, wanted: int) -> bytes:
        self._socket.settimeout(POLL_SECONDS)
        try:
            data = self._socket.recv(READ_SIZE)
        except TimeoutError:
            return b""
        if not data:
            raise EOFError("it has hung up")
        return data

    def write(self, data: bytes) -> None:
        self._socket.settimeout(self._timeout)
        self._socket.sendall(data)

    def close(self) -> None:
        self._socket.close()
