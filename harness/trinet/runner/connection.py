"""From a port's name to an engine."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace

from trinet.core.errors import InputError, require_whole
from trinet.core.task import Task
from trinet.engine.chunks import Dot6Engine, Mac32Engine
from trinet.engine.fleet import Fleet
from trinet.engine.node import NodeEngine
from trinet.engine.resident import ResidentEngine
from trinet.engine.version_3 import Version3Engine
from trinet.engine.workload import NodeBackedEngine
from trinet.link.base import DEFAULT_WINDOW, Link
from trinet.link.serial_port import SerialLink, keeps_a_key_private
from trinet.link.udp import UdpLink
from trinet.link.usb_bridge import DEFAULT_BAUD
from trinet.runner.built_in import built_in_link, is_built_in
from trinet.session.channel import DEFAULT_TIMEOUT
from trinet.session.keys import check_key, read_keys
from trinet.session.session import Policy, Session
from trinet.wire import v3
from trinet.wire.common import DEFAULT_NODE_ID, KEY_SIZE

MAX_PORTS = 64
MAX_SECONDS = 86_400
CPU = "cpu"
Port = str | Link


def _resident_engine(session: Session) -> NodeEngine:
    info = session.identity.info
    return Version3Engine(session) if info and info.version == v3.VERSION else ResidentEngine(session)


PROTOCOLS: dict[str, Callable[[Session], NodeEngine]] = {
    "mac32": Mac32Engine,
    "dot6": Dot6Engine,
    "resident": _resident_engine,
}


@dataclass(frozen=True)
class Connection:
    port: Port | os.PathLike[str] | Sequence[Port | os.PathLike[str]] | None = None
    """A device, a URL, a built-in node or an open link, or several. By default `TRINET_PORT`, or else `virtual`."""
    keys: str | os.PathLike[str] | Mapping[int, bytes] | None = field(default=None, repr=False)
    """A key file, or each node id's key."""
    setkey: bool = False
    protocol: str | None = None
    """By default, the fastest that the node has."""
    baud: int | None = None
    window: int = DEFAULT_WINDOW
    rtscts: bool = False
    timeout: float | None = None
    retries: int = 0
    power: str | None = None
    """The VISA resource of a bench supply to read during a run."""

    def __post_init__(self) -> None:
        require_whole("window", self.window, 1)
        require_whole("retries", self.retries, 0)
        require_whole("baud", 1 if self.baud is None else self.baud, 1)
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and 0 < self.timeout <= MAX_SECONDS):
            raise InputError(f"the timeout is {self.timeout!r}; give seconds above 0 and up to {MAX_SECONDS:,}")

    def ports(self) -> list[Port]:
        port = self.port if self.port is not None else os.environ.get("TRINET_PORT") or None
        if port is None and (self.keys is not None or self.setkey or self.baud is not None or self.rtscts):
            raise InputError("--keys, --setkey, --baud and --rtscts are for a board: name its port with --port")
        port = "virtual" if port is None else port
        named = port if isinstance(port, Iterable) and not isinstance(port, str) else [port]
        ports = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in named]
        if not 1 <= len(ports) <= MAX_PORTS or not all(item and isinstance(item, str | Link) for item in ports):
            raise InputError(f"name 1 to {MAX_PORTS} ports, each a name, a path or a Link, and none of them empty")
        return ports


@contextmanager
def open_sessions(connection: Connection) -> Iterator[list[Session]]:
    """Open every port. Nothing is written to one yet."""
    if connection.protocol not in (None, *PROTOCOLS):
        raise InputError(f"unknown protocol {connection.protocol!r}; use one of {', '.join(PROTOCOLS)}")
    ports = connection.ports()
    keys = None if connection.keys is None else _keys(connection.keys)
    with ExitStack() as stack:
        yield [_open_session(stack, connection, port, DEFAULT_NODE_ID + at, keys) for at, port in enumerate(ports)]


def engine_for(sessions: Sequence[Session], protocol: str | None, task: Task) -> NodeBackedEngine:
    """Greet each node, and give an engine on this protocol, or on the fastest that each has."""
    for session in sessions:
        session.serve(task)
        session.open()
    nodes = [PROTOCOLS[protocol or _fastest_protocol(session)](session) for session in sessions]
    engine = nodes[0] if len(nodes) == 1 else Fleet(nodes)
    engine.enrol(task)
    return engine


def _fastest_protocol(session: Session) -> str:
    return "resident" if session.identity.info else "dot6" if session.identity.has_dot6 else "mac32"


@contextmanager
def connect(connection: Connection | None = None, witness: Task | None = None) -> Iterator[NodeBackedEngine]:
    """`witness` is a log, which then hears of the greetings and of bare calls to `multiply`."""
    connection = connection or Connection()
    with open_sessions(connection) as sessions:
        yield engine_for(sessions, connection.protocol, witness or Task())


def _open_session(
    stack: ExitStack, connection: Connection, port: Port, built_in_id: int, keys: dict[int, bytes] | None
) -> Session:
    name = port if isinstance(port, str) else port.name
    datagrams = name.lower().startswith("udp://") if isinstance(port, str) else port.datagrams
    version_2 = connection.protocol in (None, "resident")
    setkey, dot6 = connection.setkey and not datagrams, connection.protocol in (None, "dot6")
    policy = Policy(
        connection.window, connection.rtscts, connection.timeout, connection.retries, setkey, version_2, dot6
    )
    if is_built_in(port):
        local = stack.enter_context(closing(built_in_link(name, built_in_id, None if version_2 else "small")))
        keys = {built_in_id: secrets.token_bytes(KEY_SIZE)} | (keys or {})
        session = Session(local, keys, replace(policy, setkey=True))
        if not (local.network and version_2):
            return session
        # As on a board, the key goes over the UART and the work over the network.
        session.open()
        return Session(local.network, keys, replace(policy, setkey=False))
    if port == CPU:
        raise InputError("the port cpu has no node, so only work on a text takes it, and as its only port")
    if keys is None:
        raise InputError(f"port {name} needs --keys FILE; `trinet keygen FILE` makes one, and --setkey installs it")
    if datagrams and not version_2:
        raise InputError(f"{name} serves only version 2 of the protocol; use --protocol resident")
    if isinstance(port, Link):
        return Session(port, keys, policy)
    if policy.setkey and not keeps_a_key_private(name):
        raise InputError(f"a key travels in clear, so --setkey does not send one to {name}; set it beside the board")
    baud, timeout = connection.baud or DEFAULT_BAUD, connection.timeout or DEFAULT_TIMEOUT
    link = UdpLink(name) if datagrams else SerialLink(name, baud, rtscts=connection.rtscts, timeout=timeout)
    return Session(stack.enter_context(closing(link)), keys, policy)


def _keys(source: str | os.PathLike[str] | Mapping[int, bytes]) -> dict[int, bytes]:
    if isinstance(source, str | os.PathLike):
        return read_keys(source)
    if not isinstance(source, Mapping):
        raise InputError("keys must be the path of a key file, or a dict of 16 bytes by node id")
    try:
        return {require_whole("a node id", node_id, 0): check_key(key) for node_id, key in source.items()}
    except ValueError as error:
        raise InputError(str(error)) from None
