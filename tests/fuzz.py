"""Usage: python tests/fuzz.py SECONDS [PARSER ...]. Gives each of our parsers mutated input for that long."""

import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from logs import OPERATOR, log_run, log_text, nodes, numbered, read, signed
from serving import said, write_chat_model
from support import KEY, KEYS, PROTOCOLS, Tampered, ddr3_node, keyed_node, run_on, tc02_bytes
from tiny_models import Tiny
from trinet import (
    CpuEngine,
    Generation,
    InputError,
    Plan,
    Statement,
    audit_log,
    audit_statement,
    check_certificate,
    load_model,
)
from trinet.audit.page import render_report
from trinet.certificate.document import SIGNED_PREFIX
from trinet.compiler.contract.yaml_file import read_contract
from trinet.core.hashing import json_sha256
from trinet.core.schema import from_json
from trinet.link.in_process import VirtualLink
from trinet.server.errors import Refusal
from trinet.server.replies import Reply
from trinet.server.requests import read_request
from trinet.session.keys import read_keys

HERE = Path(__file__).parent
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
    log_text(folder / "ddr3", model, tokens=2, port=VirtualLink(started := ddr3_node()))
    logs = [numbered(read(folder / name)) for name in (*PROTOCOLS, "text", "ddr3")]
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

        node = Tampered(random.choice([keyed_node(), started]), **{random.choice(["to_node", "to_host"]): spoil})
        return run_on(
            VirtualLink(node), model, random.choice(PROTOCOLS), Plan(["wk"]), retries=random.randrange(3)
        ).verdict

    return log_bytes, signed_records, model_bytes, frames


def retyped(value):
    """JSON data with one part replaced, which gets further into a parser than changed bytes do."""
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        changed = value.copy()
        changed[key] = retyped(value[key])
        return changed
    return random.choice(
        [None, True, 0, 1, -1, 2**32 - 1, 2**70, 0.5, 1e300, "", "a", "\ud800", "<s>", "9" * 5000, [], {}, [value]]
    )


def spoilt(data):
    return mutated(json.dumps(data).encode()) if random.random() < 0.3 else json.dumps(retyped(data)).encode()


def text_targets(folder):
    scratch, chat = folder / "scratch", write_chat_model(folder / "chat")
    model, body = (
        load_model(chat),
        {"messages": said("a", "b", "c"), "max_tokens": 3, "temperature": 1, "seed": 1, "stop": ["x"]},
    )
    text = read_request(json.dumps(body).encode(), True, model, [model.name]).text
    list(text.stream(CpuEngine()))
    reply = json.loads(json.dumps(Reply(text, OPERATOR).whole()))
    compiled = shutil.copytree(HERE / "precision/samples/compiled-2", folder / "compiled")
    contract = (HERE.parent / "docs/examples/contract.yaml").read_bytes()
    Tiny().write_gguf(gguf := folder / "words.gguf")
    settings = {
        path: path.read_bytes() for path in (chat / "config.json", chat / "tokenizer.json", compiled / "compiled.json")
    }
    certificate, words = json.loads((compiled / "certificate.json").read_bytes()), gguf.read_bytes()

    def replies():
        scratch.write_bytes(spoilt(reply))
        verdict = audit_statement(scratch, model)
        assert verdict.verdict != "pass" or verdict.coverage["text"] == text.text
        return verdict.verdict

    def signed_statements():
        statement = from_json(spoilt(reply["statement"]), Statement, "no statement")
        scratch.write_text(json.dumps(statement.signed(OPERATOR).as_json()))
        render_report(verdict := audit_statement(scratch, model), "")
        assert verdict.verdict != "pass" or statement.claim.text == text.text
        return verdict.verdict

    def requests():
        with suppress(Refusal):
            list(read_request(spoilt(body), True, model, [model.name]).text.stream(CpuEngine()))
            return "answered"
        return "refused"

    def model_settings():
        path, whole = random.choice([*settings.items(), (gguf, None)])
        path.write_bytes(mutated(words, 8000) if whole is None else spoilt(json.loads(whole)))
        try:
            changed = load_model(gguf if whole is None else path.parent)
            list(Generation(changed, "naïve 12", 1).stream(CpuEngine()))
        finally:
            path.write_bytes(words if whole is None else whole)
        return "ran"

    def contracts():
        scratch.write_bytes(mutated(contract))
        return type(read_contract(scratch)[0]).__name__

    def certificates():
        body = retyped(certificate["certificate"] | {"signer": str(OPERATOR.public)})
        signature = OPERATOR.sign(SIGNED_PREFIX + json_sha256(body).encode()).hex()
        (compiled / "certificate.json").write_text(json.dumps({"certificate": body, "signature": signature}))
        return str(check_certificate(compiled, signer=OPERATOR.public).status)

    def key_files():
        scratch.write_bytes(mutated(f"# ours\n5452494e {KEY.hex()}\n".encode()))
        return f"{len(read_keys(scratch))} keys"

    return replies, signed_statements, requests, model_settings, contracts, certificates, key_files


def main(seconds, *only):
    with tempfile.TemporaryDirectory() as folder:
        every = *targets(Path(folder)), *text_targets(Path(folder))
        for target in (each for each in every if each.__name__ in only or not only):
            outcomes, deadline = Counter(), time.monotonic() + seconds
            while time.monotonic() < deadline:
                try:
                    outcomes[target()] += 1
                except InputError:
                    outcomes["refused"] += 1
            print(target.__name__, outcomes.total(), dict(outcomes), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), *sys.argv[2:])
