"""From a port's name to an engine."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace

from trinet.engine.dot6 import Dot6Engine
from trinet.engine.fleet import Fleet
from trinet.engine.mac32 import Mac32Engine
from trinet.engine.node import NodeEngine
from trinet.engine.resident import ResidentEngine
from trinet.engine.sweep import Sweeper
from trinet.errors import InputError
from trinet.keys import check_key, read_keys
from trinet.link.base import Link, LocalLink
from trinet.link.cp2102n import DEFAULT_BAUD
from trinet.link.serial_port import SerialLink, keeps_a_key_private
from trinet.link.session import DEFAULT_TIMEOUT, Policy, Session
from trinet.link.udp import UdpLink
from trinet.link.window import DEFAULT_WINDOW, window_limits
from trinet.virtual.link import VirtualLink
from trinet.virtual.node import VirtualNode
from trinet.wire.capacity import WEIGHT_WORDS
from trinet.wire.common import DEFAULT_NODE_ID, KEY_SIZE
from trinet.witness import Witness

MAX_PORTS = 64
CPU = "cpu"
BUILT_IN = ("virtual", "verilator", "icarus")
PROTOCOLS: dict[str, type[NodeEngine]] = {"mac32": Mac32Engine, "dot6": Dot6Engine, "resident": ResidentEngine}


Port = str | Link


@dataclass(frozen=True)
class Connection:
    port: Port | Sequence[Port] | None = None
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

    def ports(self) -> list[Port]:
        port = self.port if self.port is not None else os.environ.get("TRINET_PORT") or None
        if port is None and (self.keys is not None or self.setkey or self.baud is not None or self.rtscts):
            raise InputError("--keys, --setkey, --baud and --rtscts are for a board: name its port with --port")
        port = "virtual" if port is None else port
        ports: list[Port] = [port] if isinstance(port, str | Link) else list(port)
        if not 1 <= len(ports) <= MAX_PORTS or "" in ports:
            raise InputError(f"name 1 to {MAX_PORTS} ports, and none of them empty")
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


def engine_for(sessions: Sequence[Session], protocol: str | None, witness: Witness | None = None) -> Sweeper:
    """Greet each node, and give an engine on this protocol, or on the fastest that each has."""
    for session in sessions:
        session.witness = witness
        session.open()
    nodes = [PROTOCOLS[protocol or ("resident" if session.identity.info else "dot6")](session) for session in sessions]
    for node in nodes:
        node.witness = witness
    return nodes[0] if len(nodes) == 1 else Fleet(nodes)


@contextmanager
def connect(connection: Connection | None = None, witness: Witness | None = None) -> Iterator[Sweeper]:
    connection = connection or Connection()
    with open_sessions(connection) as sessions:
        yield engine_for(sessions, connection.protocol, witness)


def _open_session(
    stack: ExitStack, connection: Connection, port: Port, built_in_id: int, keys: dict[int, bytes] | None
) -> Session:
    name = port if isinstance(port, str) else port.name
    datagrams = name.lower().startswith("udp://") if isinstance(port, str) else port.datagrams
    version_2 = connection.protocol in (None, "resident")
    limits = window_limits(connection.window, connection.rtscts, datagrams)
    policy = Policy(limits, connection.timeout, connection.retries, connection.setkey and not datagrams, version_2)
    if port in BUILT_IN:
        link: Link = stack.enter_context(closing(built_in_link(name, built_in_id, version_2)))
        return Session(link, {built_in_id: secrets.token_bytes(KEY_SIZE)} | (keys or {}), replace(policy, setkey=True))
    if port == CPU:
        raise InputError("the port cpu has no node, so only generate and score take it, and as their only port")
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


def built_in_link(name: str, node_id: int, full: bool) -> LocalLink:
    """A node with no key: the full one, or the small one that speaks only version 1."""
    if name == "virtual":
        return VirtualLink(VirtualNode(node_id, WEIGHT_WORDS if full else 0))
    from trinet_sim.port import simulated_node

    return simulated_node(name, node_id, full)


def _keys(source: str | os.PathLike[str] | Mapping[int, bytes]) -> dict[int, bytes]:
    if not isinstance(source, Mapping):
        return read_keys(source)
    try:
        return {node_id: check_key(key) for node_id, key in source.items()}
    except ValueError as error:
        raise InputError(str(error)) from None
