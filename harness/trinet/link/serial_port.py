"""A device or URL that pyserial opens."""

import errno
import ipaddress
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from trinet.core.errors import InputError
from trinet.link.base import POLL_SECONDS, Link, LinkLostError
from trinet.link.streams import open_stream, scheme_of

_BUSY = {errno.EAGAIN, errno.EBUSY}
_WINDOWS_ERRORS = {"PermissionError": errno.EBUSY, "FileNotFoundError": errno.ENOENT}
"""There pyserial gives the error only as text, and "access is denied" means that the port is in use."""


class SerialLink(Link):
    baud: int

    def __init__(self, name: str, baud: int, *, rtscts: bool = False, timeout: float = 3) -> None:
        self.name = name
        self.answerer = f"the node on port {name}"
        self.baud, self._rtscts, self._timeout = baud, rtscts, timeout
        try:
            self._stream = open_stream(name, baud, rtscts, timeout)
        except Exception as error:
            raise InputError(self._cannot_open(error)) from error

    def write(self, data: bytes) -> None:
        with self._watch():
            self._stream.write(data)

    def read(self, wanted: int, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        with self._watch():
            while not (data := self._stream.read(wanted)) and time.monotonic() < deadline:
                self.raise_if_cancelled()
        return data

    def reopen(self) -> None:
        self.close()
        deadline = time.monotonic() + self._timeout
        while True:
            self.raise_if_cancelled()
            try:
                self._stream = open_stream(self.name, self.baud, self._rtscts, self._timeout)
                return
            except Exception as error:
                if time.monotonic() >= deadline:
                    raise LinkLostError(f"the link was lost, and then: {self._cannot_open(error)}") from error
                time.sleep(POLL_SECONDS)

    def close(self) -> None:
        with suppress(LinkLostError), self._watch():
            self._stream.close()

    @contextmanager
    def _watch(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise LinkLostError(f"port {self.name} took no more bytes for {self._timeout:g} s") from error
        # An unplugged port raises OSError, termios.error or queue.Full, depending on the call and the platform.
        except Exception as error:
            raise LinkLostError(f"port {self.name} was unplugged or closed: {error}") from error

    def _cannot_open(self, error: Exception) -> str:
        named = re.search(r": (\w+)\(\d", str(error))
        code = getattr(error, "errno", None) or (named and _WINDOWS_ERRORS.get(named[1]))
        if code == errno.ENOENT:
            return f"port {self.name} does not exist; `trinet ports` lists those that do"
        if code in _BUSY:
            return f"port {self.name} is busy: another program has it open"
        if code == errno.EACCES:
            return f"no permission to open port {self.name}; on Linux, join the group that owns it (often dialout)"
        return f"cannot open port {self.name} at {self.baud:,} baud: {error}"


def keeps_a_key_private(name: str) -> bool:
    """Whether bytes written to this port stay on a cable or on this machine, unrecorded."""
    if scheme_of(name) in ("", "alt", "hwgrep", "loop"):
        return True
    if scheme_of(name) not in ("socket", "rfc2217"):
        return False
    try:
        host = urlsplit(name).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
