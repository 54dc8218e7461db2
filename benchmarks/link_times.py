"""Simulated link and node time for one int8 token, each stage waiting for the one before. None is from a board."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from trinet import Connection, Plan, connect, load_model, run
from trinet.engine.base import Engine
from trinet.link.base import DEFAULT_WINDOW, MAX_WINDOW_RTSCTS, Link
from trinet.link.usb_bridge import DEFAULT_BAUD, actual_baud
from trinet.model.types import Model
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID
from trinet.wire.node import KINDS, NodeSpec
from trinet_sim.bridge import Bridge, TimedNode
from trinet_sim.ethernet import EthernetNode, SimulatedNetwork
from trinet_sim.port import simulated_node

KEYS = {DEFAULT_NODE_ID: os.urandom(16)}
STAGES = ("wq", "wk", "wv"), ("wo",), ("gate", "up"), ("down",)


@dataclass(frozen=True)
class Token:
    seconds: float
    sent: int
    received: int
    load_seconds: float

    @property
    def bytes(self) -> int:
        return self.sent + self.received


def one_token(engine: Engine, model: Model) -> None:
    """Uniform int8 vectors, which need wider results than real activations do."""
    rng = np.random.default_rng(0)
    for layer in range(model.shape.layers):
        for kinds in STAGES:
            matrices = [matrix for matrix in model.matrices if matrix.layer == layer and matrix.kind in kinds]
            engine.multiply(matrices, rng.integers(-128, 128, (1, matrices[0].columns)))


def _timed(
    link: Link,
    model: Model,
    protocol: str,
    now: Callable[[], float],
    loaded: Callable[[], None] = lambda: None,
    rtscts: bool = False,
) -> Token:
    window = MAX_WINDOW_RTSCTS if rtscts else DEFAULT_WINDOW
    with connect(Connection(link, KEYS, setkey=True, protocol=protocol, window=window, rtscts=rtscts)) as engine:
        if protocol == "resident":
            one_token(engine, model)
        loaded()
        started, sent, received = now(), engine.task.tally.bytes_sent, engine.task.tally.bytes_received
        one_token(engine, model)
        seconds = now() - started
        return Token(
            seconds, engine.task.tally.bytes_sent - sent, engine.task.tally.bytes_received - received, started - seconds
        )


def uart_token(model: Model, protocol: str, baud: int = DEFAULT_BAUD, rtscts: bool = False) -> Token:
    bridge = Bridge(TimedNode(VirtualNode()), baud, rtscts)
    return _timed(bridge, model, protocol, bridge.now, rtscts=rtscts)


def rtl_uart_token(model: Model) -> Token:
    """By the RTL's clock count at the board's 87.5 clocks a bit. The load before it runs at 2, so it is not timed."""
    with closing(simulated_node("verilator", KINDS["resident"])) as node:
        simulator = node.simulator

        def slow_down() -> None:
            simulator.clocks_a_bit = NodeSpec.clock_hz / actual_baud(DEFAULT_BAUD)

        return _timed(Bridge(simulator), model, "resident", lambda: simulator.clocks / NodeSpec.clock_hz, slow_down)


def ethernet_token(model: Model) -> Token:
    node = EthernetNode()
    with closing(node.uart), connect(Connection(node.uart, KEYS, setkey=True)):
        link = SimulatedNetwork(node)
        return _timed(link, model, "resident", link.now)


def main() -> None:
    model, bytes_a_second = load_model(), actual_baud(DEFAULT_BAUD) / 10
    bridge = Bridge(TimedNode(VirtualNode()))
    rate = run(Plan(), Connection(bridge, KEYS, setkey=True, protocol="mac32"), model).jobs / bridge.now()
    print(f"MAC32, default baud: {rate:,.0f} receipts/s, {24 * rate / bytes_a_second:.2%} of what the wire allows")
    settings = [("dot6", DEFAULT_BAUD, False), ("resident", DEFAULT_BAUD, False)]
    for protocol, baud, rtscts in *settings, ("resident", 3_000_000, False), ("resident", 3_000_000, True):
        token = uart_token(model, protocol, baud, rtscts)
        wire = max(token.sent, token.received) * 10 / actual_baud(baud)
        load = f", first load {token.load_seconds:.2f} s" if protocol == "resident" else ""
        print(
            f"{protocol}, {baud:,} baud{', RTS/CTS' * rtscts}: {token.seconds:.3f} s a token, "
            f"{token.sent:,} bytes out and {token.received:,} back, the busier direction alone {wire:.3f} s{load}"
        )
    print(f"resident, default baud, by the RTL's clocks: {rtl_uart_token(model).seconds:.3f} s a token")
    token = ethernet_token(model)
    print(
        f"Ethernet, by the RTL's clocks: {token.seconds * 1000:.2f} ms a token, first load {token.load_seconds:.3f} s"
    )


if __name__ == "__main__":
    main()
