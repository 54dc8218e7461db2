"""Honest logs, and the tools of an operator who holds every key and rewrites them."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from support import KEYS, keyed_node
from trinet import Connection, Generation, GenerationLog, Plan, RunLog, SigningKey, run
from trinet.link.in_process import VirtualLink
from trinet.log import records
from trinet.log.checkpoint import Checkpoint, origin_of
from trinet.log.container import CHECKPOINT, ENTRY, MAGIC, LogReader, frame_head
from trinet.log.merkle import Tree
from trinet.runner.outcome import carry_out
from trinet.wire.common import DEFAULT_NODE_ID

OPERATOR = SigningKey()
CHALLENGE = bytes.fromhex("c0ffee") * 6
SAMPLES = Path(__file__).parent / "audit/samples"


def nodes(*faults):
    return [VirtualLink(keyed_node(fault, node_id=DEFAULT_NODE_ID + at)) for at, fault in enumerate(faults)]


def connection(port=None, protocol="resident", **options):
    return Connection("cpu") if port == "cpu" else Connection(port or nodes(None), KEYS, protocol=protocol, **options)


def log_run(path, model, plan=None, **options):
    plan = plan or Plan(["wq", "wk", "wv"], act="int8", vectors=3, challenge=CHALLENGE)
    with RunLog(path, plan, model, OPERATOR) as log:
        return run(plan, connection(**options), model, witness=log)


def log_text(path, model, prompt="ab", tokens=4, temperature=0, generation=None, **options):
    generation = generation or Generation(model, prompt, tokens, temperature=temperature, challenge=CHALLENGE)
    with GenerationLog(path, generation, OPERATOR) as log:
        carry_out(lambda engine: list(generation.stream(engine)), connection(**options), log)
    return generation


def read(path):
    return [records.decode(entry).record for entry in LogReader(path)]


def signed(entries, key=OPERATOR):
    """A log's bytes, with a checkpoint after each entry."""
    tree, parts = Tree(), [MAGIC, key.public.raw]
    for entry in entries:
        tree.append(entry)
        note = Checkpoint(origin_of(entries[0]), tree.size, tree.root).sign(key).encode()
        parts += [frame_head(ENTRY, len(entry)), entry, frame_head(CHECKPOINT, len(note)), note]
    return b"".join(parts)


def numbered(forged):
    return [records.encode(records.Entry(index, index, record)) for index, record in enumerate(forged)]


def forge(path, forged):
    """Renumber, retime and sign, so that nothing but the content can give the forgery away."""
    path.write_bytes(signed(numbered(forged)))
    return path


def places(log, kind):
    return [index for index, record in enumerate(log) if isinstance(record, kind)]


def edited(log, index, **changes):
    changed = list(log)
    changed[index] = replace(log[index], **changes)
    return changed


def with_plan(log, **changes):
    return edited(log, 0, plan=replace(log[0].plan, **changes))


def with_errors(packed, count, errors):
    results = records.unpack_results(packed, count).astype(np.int64)
    for at, error in errors.items():
        results[at] += error
    return records.narrowed(results).tobytes()
