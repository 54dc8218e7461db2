"""Serves a local node to other programs, on a pty or on loopback. The node keeps its state between clients."""

import os
import selectors
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import NoReturn

from trinet.core.errors import InputError
from trinet.link.base import LocalLink

LOOPBACK = "127.0.0.1"
READ_SIZE = 4096
RELEASE_SECONDS = 0.1
TIOCGEXCL = 0x80045440
MAX_BACKLOG = 1 << 15
"""Answer bytes kept for a client that does not read. Later ones are lost, as they would be in a USB bridge."""

Announce = Callable[[str], None]
"""Told the value for `--port`, once clients can connect."""


def serve_pty(node: LocalLink, announce: Announce) -> NoReturn:
    if not hasattr(os, "openpty"):
        raise InputError("this system has no ptys; use --listen tcp:0")
    import tty

    # The client's end stays open here too, so that the pty outlives each client.
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    os.set_blocking(ours, False)
    announce(os.ttyname(theirs))
    Thread(target=_release_after_clients, args=(theirs,), daemon=True).start()
    while True:
        _relay(node, ours, lambda: os.read(ours, READ_SIZE), lambda data: os.write(ours, data))


def _release_after_clients(pty: int) -> None:
    """A client that was killed leaves the pty exclusive. One that is alive holds its lock too."""
    import fcntl
    import termios

    while sys.platform == "linux":
        time.sleep(RELEASE_SECONDS)
        with suppress(OSError):
            if any(fcntl.ioctl(pty, TIOCGEXCL, bytes(4))):
                fcntl.flock(pty, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.ioctl(pty, termios.TIOCNXCL)
                fcntl.flock(pty, fcntl.LOCK_UN)


def serve_tcp(node: LocalLink, port: int, announce: Announce) -> NoReturn:
    with _bound(socket.SOCK_STREAM, port) as listener:
        listener.listen()
        announce(f"socket://{LOOPBACK}:{listener.getsockname()[1]}")
        while True:
            with listener.accept()[0] as client, suppress(ConnectionError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.setblocking(False)
                _relay(node, client.fileno(), lambda: client.recv(READ_SIZE), client.send)


def serve_udp(answer: Callable[[bytes], bytes], port: int, announce: Announce) -> NoReturn:
    with _bound(socket.SOCK_DGRAM, port) as listener:
        announce(f"udp://{LOOPBACK}:{listener.getsockname()[1]}")
        while True:
            with suppress(ConnectionError):
                datagram, client = listener.recvfrom(READ_SIZE)
                if reply := answer(datagram):
                    listener.sendto(reply, client)


def _relay(node: LocalLink, descriptor: int, read: Callable[[], bytes], write: Callable[[bytes], int]) -> None:
    """Until the client hangs up."""
    backlog = bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while True:
            selector.modify(descriptor, selectors.EVENT_READ | selectors.EVENT_WRITE * bool(backlog))
            if any(events & selectors.EVENT_READ for _, events in selector.select(None if node.idle else 0)):
                if not (data := read()):
                    return
                node.write(data)
            if not node.idle:
                backlog += node.advance()[: MAX_BACKLOG - len(backlog)]
            if backlog:
                with suppress(BlockingIOError):
                    del backlog[: write(bytes(backlog))]


def _bound(kind: socket.SocketKind, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET, kind)
    if kind == socket.SOCK_STREAM and os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((LOOPBACK, port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from error
    return listener
