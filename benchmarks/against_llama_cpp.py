"""The CPU's speed beside llama.cpp's, in turns on the same cores.

`python benchmarks/against_llama_cpp.py LLAMA_BENCH BITNET.gguf`. Give a `llama-bench` that was built for this CPU, and
have `llama-quantize` on `PATH`. `gguf_models.py` writes the model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import trinet
from gguf_models import write_smollm2
from trinet.compiler.reference.source import open_source
from trinet.core.threads import usable_threads

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS, NEW, PROMPT, DEPTH = 3, 48, 256, 2048


def theirs(bench, path, prompt=0, new=0, depth=0):
    options = {"-m": path, "-t": usable_threads(), "-p": prompt, "-n": new, "-d": depth, "-r": 2, "-o": "json"}
    done = subprocess.run(
        [bench, *(str(word) for pair in options.items() for word in pair)], capture_output=True, check=True
    )
    return json.loads(done.stdout)[0]["avg_ts"]


def rate(work, count):
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


def text_of(model, tokens):
    text = topics["compound"] + topics["objects"]
    return model.tokenizer.decode(model.tokenizer.encode(text)[:tokens])


def new_tokens(model, depth=1):
    generation = trinet.Generation(replace(model, stop_tokens=()), text_of(model, depth), NEW + 1, chat=False)
    next(pieces := generation.stream(trinet.CpuEngine()))
    return rate(lambda: list(pieces), NEW + 1 - len(generation.tokens))


def prompt_tokens(model):
    generation = trinet.Generation(model, text_of(model, PROMPT - 1), 1, chat=False)
    return rate(lambda: list(generation.stream(trinet.CpuEngine())), len(generation.prompt_tokens))


def scored_tokens(model):
    scoring = trinet.Scoring(model, text_of(model, 2 * PROMPT), PROMPT)
    return rate(lambda: scoring.run(trinet.CpuEngine()), len(scoring.tokens))


def start(path, name):
    command = [
        sys.executable,
        "-m",
        "trinet",
        "generate",
        "def fib(n):",
        "--tokens",
        "1",
        "--port",
        "cpu",
        "--model",
        path,
    ]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{name} start, with one token: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB")


def compare(name, bench, source, path):
    model = trinet.load_model(source)
    new_tokens(model)
    works = {
        "new tokens": (lambda: new_tokens(model), {"new": NEW}),
        f"new tokens after {DEPTH:,}": (lambda: new_tokens(model, DEPTH), {"new": NEW, "depth": DEPTH}),
        "prompt tokens": (lambda: prompt_tokens(model), {"prompt": PROMPT}),
        "`score`, against its prompt tokens": (lambda: scored_tokens(model), {"prompt": PROMPT}),
    }
    for work, (ours, options) in works.items():
        rounds = [(ours(), theirs(bench, path, **options)) for _ in range(1 if "depth" in options else ROUNDS)]
        own, peer = map(median, zip(*rounds, strict=True))
        print(f"| {name} | {work} | {own:.1f} | {peer:.1f} | {own / peer:.2f} |", flush=True)


if __name__ == "__main__":
    llama_bench, bitnet = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRINET_CACHE"] = scratch
        # First, since a child's peak memory starts from its parent's.
        for which in "first", "second":
            start(bitnet, which)
        compare("BitNet 2B4T's shapes", llama_bench, bitnet, bitnet)
        write_smollm2(floats := Path(scratch, "floats.gguf"), *open_source(SMOLLM2))
        subprocess.run(
            ["llama-quantize", floats, q8 := Path(scratch, "q8.gguf"), "Q8_0"], capture_output=True, check=True
        )
        compare("SmolLM2, five planes against Q8_0", llama_bench, SMOLLM2, q8)
