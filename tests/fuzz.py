"""Usage: python tests/fuzz.py SECONDS. Feeds mutated logs, models and frames to their parsers, for that long each."""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from logs import log_run, log_text, nodes, numbered, read, signed
from support import KEYS, PROTOCOLS, Tampered, keyed_node, run_on, tc02_bytes
from tiny_models import Tiny
from trinet import InputError, Plan, audit_log, load_model
from trinet.audit.page import render_report
from trinet.link.in_process import VirtualLink

EDGES = [b"\0", b"\xff", b"\x7f", b"\x80", b"\xff" * 4, b"\xff" * 8, b"\0" * 8, b"\xaa\x55"]


def mutated(data, reach=None):
    """Changes fall in the first `reach` bytes, where a format keeps its structure."""
    at = random.randrange(min(len(data), reach or len(data)) or 1)
    new = random.choice([*EDGES, *(random.randbytes(1) for _ in range(8))])
    lost = random.choice([len(new)] * 6 + [0, random.randrange(64), len(data)])
    changed = data[:at] + new + data[at + lost :]
    return mutated(changed, reach) if random.random() < 0.2 else changed


def targets(folder):
    scratch = folder / "scratch"
    (folder / "model").write_bytes(tc02_bytes(width=40, feed_forward=40))
    model = load_model(folder / "model")
    for protocol in PROTOCOLS:
        log_run(folder / protocol, model, protocol=protocol, port=nodes(None, None))
    log_text(folder / "text", model, tokens=2, temperature=1)
    logs = [numbered(read(folder / name)) for name in (*PROTOCOLS, "text")]
    files = list(map(signed, logs))
    Tiny().write_gguf(folder / "gguf")
    tensors = Tiny().write_folder(folder / "folder") / "model.safetensors"
    models = [(path, path.read_bytes()) for path in (folder / "model", folder / "gguf", tensors)]

    def log_bytes():
        whole = random.choice(files)
        scratch.write_bytes(changed := mutated(whole))
        verdict = audit_log(scratch, model).verdict
        assert verdict != "pass" or changed == whole
        return verdict

    def signed_records():
        entries = list(random.choice(logs))
        at = random.randrange(len(entries))
        entries[at] = mutated(entries[at], random.choice([60, None]))
        scratch.write_bytes(signed(entries))
        verdict = audit_log(scratch, model, keys=KEYS)
        if random.random() < 0.05:
            render_report(verdict, "")
        return verdict.verdict

    def model_bytes():
        path, whole = random.choice(models)
        path.write_bytes(mutated(whole, random.choice([40, 3000, None])))
        load_model(path)
        return "loaded"

    def frames():
        def spoil(data, offset):
            return mutated(data) if data and random.random() < 0.2 else data

        node = Tampered(keyed_node(), **{random.choice(["to_node", "to_host"]): spoil})
        return run_on(
            VirtualLink(node), model, random.choice(PROTOCOLS), Plan(["wk"]), retries=random.randrange(3)
        ).verdict

    return log_bytes, signed_records, model_bytes, frames


def main(seconds):
    with tempfile.TemporaryDirectory() as folder:
        for target in targets(Path(folder)):
            outcomes, deadline = Counter(), time.monotonic() + seconds
            while time.monotonic() < deadline:
                try:
                    outcomes[target()] += 1
                except InputError:
                    outcomes["refused"] += 1
            print(target.__name__, outcomes.total(), dict(outcomes), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
