"""Speed, memory and accuracy of the integer forward pass. Needs the `peers` extra, and fetches SmolLM2."""

import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics

import trinet
from trinet.engine.base import Engine
from trinet.model.load import bundled_path

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "def fib(n):"
# The language reference that ships with Python. No choice in the pass was made on it.
ENGLISH = (topics["objects"] + topics["compound"])[:20_000]


@contextmanager
def timed():
    times = {}
    wall, cpu = time.perf_counter(), time.process_time()
    yield times
    times.update(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)


class Remembering(Engine):
    """Works each product out once, so that a second pass costs only what lies between the products."""

    def __init__(self):
        self.cpu, self.products = trinet.CpuEngine(), {}

    def multiply(self, matrices, vectors):
        if matrices[0] not in self.products:
            self.products[matrices[0]] = self.cpu.multiply(matrices, vectors)
        return self.products[matrices[0]]


def generate(model, engine, tokens):
    generation = trinet.Generation(model, PROMPT, tokens)
    with timed() as times:
        list(generation.stream(engine))
    return generation, times["wall"]


def bundled_model():
    model = trinet.load_model()
    score = trinet.Scoring(model, bundled_path().with_name("sample.txt").read_text()).run(trinet.CpuEngine())
    print(f"bundled: {score.bits_per_byte:.5f} bits per byte on sample.txt")
    for tokens in (16, 2048, 256):
        generation, on_cpu = generate(model, trinet.CpuEngine(), tokens)
        with trinet.connect(trinet.Connection("virtual")) as engine:
            _, on_node = generate(model, engine, tokens)
        made = len(generation.tokens)
        print(f"bundled, {made} tokens: {made / on_cpu:.0f} tokens/s on cpu, {made / on_node:.0f} on virtual")
    decoder = trinet.Decoder(model.network, Remembering())
    for _ in range(2):
        with timed() as batch:
            decoder.logits(decoder.fresh().advance(generation.prompt_tokens + generation.tokens))
    print(
        f"bundled, those tokens in one batch with the products given: {on_cpu / batch['wall']:.1f}x as fast as on cpu"
    )


def smollm2_memory():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "text")).write_text(ENGLISH[:10_000], "utf-8")
        command = [sys.executable, "-m", "trinet", "score", path, "--model", SMOLLM2, "--port", "cpu", "--json"]
        tokens = json.loads(subprocess.check_output(command))["tokens"]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"SmolLM2: `trinet score` of {tokens:,} tokens peaks at {peak / 1e9:.2f} GB")


def smollm2_against_transformers():
    import torch
    import transformers

    model, engine = trinet.load_model(SMOLLM2), trinet.CpuEngine()
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)

    @torch.no_grad()
    def float_perplexity(scoring):
        nats = 0.0
        for read, piece in zip(scoring.read, torch.tensor(scoring.tokens).split(scoring.context), strict=True):
            logits = reference(torch.tensor([read])).logits[0]
            nats += torch.nn.functional.cross_entropy(logits, piece, reduction="sum").item()
        return math.exp(nats / len(scoring.tokens))

    (warm_up := trinet.Scoring(model, PROMPT)).run(engine)
    float_perplexity(warm_up)
    for text, context in ((ENGLISH[:1000], 16), (ENGLISH, 256), (ENGLISH, 2048)):
        scoring = trinet.Scoring(model, text, context)
        with timed() as ours:
            found = scoring.run(engine).perplexity
        with timed() as theirs:
            expected = float_perplexity(scoring)
        print(
            f"SmolLM2, {scoring.scored:,} tokens in pieces of {context}: perplexity {found:.3f} against {expected:.3f} "
            f"({found / expected - 1:+.2%}); {scoring.scored / ours['wall']:.0f} tokens/s, "
            f"{theirs['wall'] / ours['wall']:.2f}x transformers ({theirs['cpu'] / ours['cpu']:.2f} by CPU time)"
        )


if __name__ == "__main__":
    # First, since a child's peak memory starts from its parent's.
    smollm2_memory()
    bundled_model()
    smollm2_against_transformers()
