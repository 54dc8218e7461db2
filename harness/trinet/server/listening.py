"""The listening socket, and the web server on it."""

import logging
import socket
from typing import Any

import uvicorn

from trinet.core.errors import InputError
from trinet.server.gate import is_loopback

GRACE_SECONDS = 1


def bind(address: tuple[str, int], has_keys: bool) -> socket.socket:
    host, port = address
    if not (has_keys or is_loopback(host)):
        raise InputError(f"to listen on {host}, give API keys with --api-keys FILE or TRINET_API_KEY")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}") from error
    # Accepted sockets inherit this. Without it, a reply's body waits 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"


def web_server(app: Any) -> uvicorn.Server:
    """It logs nothing, since a URL or a traceback can hold a prompt."""
    quiet: dict[str, Any] = {"log_config": None, "log_level": logging.CRITICAL, "access_log": False}
    plain: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False, "server_header": False}
    return uvicorn.Server(
        uvicorn.Config(app, interface="asgi3", timeout_graceful_shutdown=GRACE_SECONDS, **quiet, **plain)
    )
