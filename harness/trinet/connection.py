"""From a port's name to an engine."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from trinet.engine.dot6 import Dot6Engine
from trinet.engine.mac32 import Mac32Engine
from trinet.engine.node import NodeEngine
from trinet.engine.resident import ResidentEngine
from trinet.errors import InputError
from trinet.keys import check_key, read_keys
from trinet.link.base import Link, LocalLink
from trinet.link.cp2102n import DEFAULT_BAUD
from trinet.link.serial_port import SerialLink, keeps_a_key_private
from trinet.link.session import DEFAULT_TIMEOUT, Policy, Session
from trinet.link.window import DEFAULT_WINDOW, answer_limit
from trinet.virtual.link import VirtualLink
from trinet.virtual.node import VirtualNode
from trinet.wire.capacity import WEIGHT_WORDS
from trinet.wire.common import DEFAULT_NODE_ID, KEY_SIZE

BUILT_IN = ("virtual", "verilator", "icarus")
PROTOCOLS: dict[str, type[NodeEngine]] = {"mac32": Mac32Engine, "dot6": Dot6Engine, "resident": ResidentEngine}


@dataclass(frozen=True)
class Connection:
    port: str | Link | None = None
    """A device, a pyserial URL, a built-in node or an open link. By default `TRINET_PORT`, or else `virtual`."""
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

    def resolved_port(self) -> str | Link:
        port = self.port if self.port is not None else os.environ.get("TRINET_PORT") or None
        if port is None and (self.keys is not None or self.setkey or self.baud is not None or self.rtscts):
            raise InputError("--keys, --setkey, --baud and --rtscts are for a board: name its port with --port")
        return "virtual" if port is None else port


@contextmanager
def open_session(connection: Connection) -> Iterator[Session]:
    """Open the port. Nothing is written to it yet."""
    if connection.protocol not in (None, *PROTOCOLS):
        raise InputError(f"unknown protocol {connection.protocol!r}; use one of {', '.join(PROTOCOLS)}")
    port = connection.resolved_port()
    may_use_version_2 = connection.protocol in (None, "resident")
    limit = answer_limit(connection.window, connection.rtscts)
    policy = Policy(limit, connection.timeout, connection.retries, connection.setkey, may_use_version_2)
    keys = None if connection.keys is None else _keys(connection.keys)
    if isinstance(port, str) and port in BUILT_IN:
        with closing(built_in_link(port, DEFAULT_NODE_ID, may_use_version_2)) as local:
            throwaway = {DEFAULT_NODE_ID: secrets.token_bytes(KEY_SIZE)}
            yield Session(local, keys or throwaway, replace(policy, setkey=True))
        return
    name = port if isinstance(port, str) else port.name
    if keys is None:
        raise InputError(f"port {name} needs --keys FILE; `trinet keygen FILE` makes one, and --setkey installs it")
    if isinstance(port, Link):
        yield Session(port, keys, policy)
        return
    if connection.setkey and not keeps_a_key_private(port):
        raise InputError(f"a key travels in clear, so --setkey does not send one to {name}; set it beside the board")
    timeout = connection.timeout or DEFAULT_TIMEOUT
    with closing(SerialLink(port, connection.baud or DEFAULT_BAUD, rtscts=connection.rtscts, timeout=timeout)) as link:
        yield Session(link, keys, policy)


def engine_for(session: Session, protocol: str | None) -> NodeEngine:
    """Greet the node, and give the engine for this protocol, or for the fastest that the node has."""
    session.open()
    return PROTOCOLS[protocol or ("resident" if session.info else "dot6")](session)


@contextmanager
def connect(connection: Connection | None = None) -> Iterator[NodeEngine]:
    connection = connection or Connection()
    with open_session(connection) as session:
        yield engine_for(session, connection.protocol)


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
