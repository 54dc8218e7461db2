"""Simulated link and node time on the DDR3 node, by the RTL's clock count with LiteDRAM's controller and memory model.

    python benchmarks/dram_times.py BITNET.gguf [--mhz 100 60] [--whole]

`gguf_models.py` writes that file. A large model's layers are alike, so one is timed and counted for each. With
`--whole`, a whole token of each is generated instead, and its logits are compared with the CPU's. None is from a board.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from link_times import KEYS, STAGES
from trinet import Connection, CpuEngine, Matrix, connect, load_model
from trinet.engine.version_3 import Version3Engine
from trinet.inference.decoder import Decoder
from trinet.link.in_process import VirtualLink
from trinet.model.types import Model
from trinet.runner.connection import open_sessions
from trinet.virtual.node import VirtualNode
from trinet.wire import v2
from trinet.wire.node import KINDS, NodeSpec
from trinet_sim.ethernet import EthernetNode, SimulatedNetwork

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER_WORDS, PROMPT = 1 << 22, 16
Stacks = Sequence[Sequence[Matrix]]


def stacks_of(model: Model, layers: int | None = None) -> Stacks:
    chosen = [(layer, kinds) for layer in range(layers or model.shape.layers) for kinds in STAGES]
    return [[one for one in model.matrices if one.layer == layer and one.kind in kinds] for layer, kinds in chosen]


def multiply(engine, stacks: Stacks, vectors: int = 1, seed: int = 0) -> None:
    """Uniform int8 vectors, which need wider results than most real activations do."""
    rng = np.random.default_rng(seed)
    for stack in stacks:
        engine.multiply(stack, rng.integers(-128, 128, (vectors, stack[0].columns)))


@contextmanager
def simulated(spec: NodeSpec, preloaded: Stacks = ()) -> Iterator[Connection]:
    """The Verilated node over Ethernet, with the memory that a host leaves in the software node for these stacks."""
    with tempfile.TemporaryDirectory() as folder:
        twin, image = VirtualNode(spec, is_model=True), Path(folder, "memory")
        with connect(Connection(VirtualLink(twin), KEYS, setkey=True)) as engine:
            multiply(engine, preloaded)
        bursts = twin.resident.weights.reshape(-1)[: len(twin.resident.weights) // 8 * 8 * v2.WORD_BYTES]
        image.write_bytes(bursts.reshape(-1, spec.burst_words * v2.WORD_BYTES)[:, ::-1].tobytes())
        del twin, bursts
        node = EthernetNode(spec, preload=image)
    with closing(node.uart), open_sessions(Connection(node.uart, KEYS, setkey=True)) as (over_uart,):
        over_uart.open()
        yield Connection(SimulatedNetwork(node), KEYS)


def token_times(spec: NodeSpec, model: Model, layers: int, prompt: bool = False) -> dict[str, float]:
    stacks, times = stacks_of(model, layers), {}
    with simulated(spec, stacks) as connection, connect(connection) as engine:
        for seed, (name, vectors) in enumerate([("first", 1), ("token", 1), *[("prompt", PROMPT)] * prompt]):
            started = connection.port.now()
            multiply(engine, stacks, vectors, seed)
            times[name] = (connection.port.now() - started) / vectors * model.shape.layers / layers
        assert engine.task.tally.retries == 0
    times["finding"] = times.pop("first") - times["token"]
    return times


def load_times(spec: NodeSpec, model: Model) -> dict[str, float]:
    """From a closed memory. Its test is counted up from this node's size, and the load from one matrix's."""
    sample, full = stacks_of(model, 1)[1], KINDS[spec.kind].weight_words
    with simulated(spec) as connection:
        started = connection.port.now()
        with open_sessions(connection) as (session,):
            session.open()
            engine = Version3Engine(session, afresh=True)
            tested = connection.port.now()
            multiply(engine, [sample])
            loaded = connection.port.now()
            multiply(engine, [sample])
            load = 2 * loaded - tested - connection.port.now()
    weights = [sum(matrix.rows * matrix.columns for matrix in each) for each in (model.matrices, sample)]
    return {"bring-up": (tested - started) * full / spec.weight_words, "load": load * weights[0] / weights[1]}


def whole_token(spec: NodeSpec, model: Model, token: int = 97) -> dict[str, float]:
    """Two real tokens. The first also finds the weights, by their digests."""
    on_cpu, times = Decoder(model.network, CpuEngine()), []
    with simulated(spec, stacks_of(model)) as connection, connect(connection) as engine:
        on_node = Decoder(model.network, engine)
        for _ in range(2):
            started, logits = connection.port.now(), [each.logits(each.advance([token])) for each in (on_cpu, on_node)]
            assert np.array_equal(*logits), "the logits differ"
            times.append(connection.port.now() - started)
            token = int(logits[0].argmax())
    return {"finding": times[0] - times[1], "token": times[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bitnet")
    parser.add_argument("--mhz", type=int, nargs="+", default=[100, 60])
    parser.add_argument("--whole", action="store_true")
    args = parser.parse_args()
    bitnet, smollm2, bundled = load_model(args.bitnet), load_model(SMOLLM2, planes=5), load_model()

    def show(name: str, times: dict[str, float]) -> None:
        print(f"{mhz} MHz, {name}: {', '.join(f'{what} {time:.4g} s' for what, time in times.items())}", flush=True)

    for mhz in args.mhz:
        narrow, wide = (replace(KINDS[kind], clock_hz=mhz * 10**6) for kind in ("ddr3", "ddr3-32"))
        if args.whole:
            show("SmolLM2-135M, with the CPU's logits", whole_token(narrow, smollm2))
            show("BitNet 2B4T's shapes, with the CPU's logits", whole_token(narrow, bitnet))
            continue
        narrow, wide = (replace(spec, weight_words=LAYER_WORDS) for spec in (narrow, wide))
        show("the bundled model", token_times(narrow, bundled, bundled.shape.layers))
        show("SmolLM2-135M", token_times(narrow, smollm2, 1))
        show("BitNet 2B4T's shapes", token_times(narrow, bitnet, 1, prompt=True) | load_times(narrow, bitnet))
        show("BitNet 2B4T's shapes, 32 bits wide", token_times(wide, bitnet, 1, prompt=True))


if __name__ == "__main__":
    main()
