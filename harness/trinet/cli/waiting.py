"""What a person is told before a slow text, and shown until its first token."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from trinet.cli.display import duration, warn
from trinet.engine.base import Engine
from trinet.engine.node import NodeEngine
from trinet.engine.resident import ResidentEngine
from trinet.engine.workload import NodeBackedEngine
from trinet.inference.generation import Generation
from trinet.runner.estimate import estimate_on, weights_of

SLOW_SECONDS = 10


def _nodes_of(engine: Engine) -> Sequence[NodeEngine]:
    return (
        [node for node in engine.nodes if isinstance(node, NodeEngine)] if isinstance(engine, NodeBackedEngine) else []
    )


def forecast(generation: Generation, engine: Engine) -> None:
    if not (nodes := _nodes_of(engine)):
        return
    found = estimate_on(generation.model, nodes)
    prompt = max(
        len(generation.prompt_tokens) * found.prompt_token_seconds, found.token_seconds * (not found.nodes_needed)
    )
    if found.load_seconds + prompt + generation.request.max_tokens * found.token_seconds < SLOW_SECONDS:
        return
    times = f"{duration(prompt)} for the prompt, and {duration(found.token_seconds)} a token"
    if found.nodes_needed is None:
        warn(f"expect up to {times}; `trinet estimate` shows the builds that hold this model")
    elif found.nodes_needed > len(nodes):
        paged = f"this model needs {found.nodes_needed:,} such nodes, so each token loads it again"
        warn(f"{paged}: expect about {duration(found.token_seconds)} a token; `trinet estimate` shows other builds")
    else:
        warn(f"expect about {duration(found.load_seconds)} to load the weights unless they are there, {times}")


@contextmanager
def first_token_progress(generation: Generation, engine: Engine) -> Iterator[None]:
    """Only a terminal shows anything. The counts are read as it is drawn, so the work makes no calls for it."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console, RenderableType
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    nodes, weights, tokens = _nodes_of(engine), weights_of(generation.model.matrices), len(generation.prompt_tokens)
    before = sum(node.peer.weights_multiplied for node in nodes)

    class Bars(Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            multiplied = (sum(node.peer.weights_multiplied for node in nodes) - before) / weights
            read = len(generation.routed.tokens) if hasattr(generation, "routed") else 0
            done = min(max(multiplied, read), tokens), min(sum(node.peer.weights_placed for node in nodes), weights)
            for task, completed in zip(self.task_ids, done, strict=False):
                self.update(task, completed=completed)
            return super().get_renderables()

    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    bars = Bars(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    bars.add_task("working towards the first token", total=tokens)
    if any(isinstance(node, ResidentEngine) and not node.peer.weights_placed for node in nodes):
        bars.add_task("loading the weights", total=weights)
    with bars:
        yield
