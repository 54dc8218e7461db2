"""Compiles SmolLM2 under the worked example, then sets it beside llama.cpp's quantisations on fresh text.

Needs llama.cpp's programs on PATH, and fetches the model. With a folder as argument, the compiled model is kept there
and is not compiled again.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np

from gguf_models import write_smollm2
from precision_texts import table, write_domain
from trinet import load_model
from trinet.certificate.document import read_certificate
from trinet.compiler.corpus.documents import read_documents
from trinet.compiler.corpus.pieces import Cutter, deal, draw_pieces, read_domain
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import judge
from trinet.compiler.reference.float_pass import Reference
from trinet.compiler.reference.source import open_source
from trinet.model.load import open_stored

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "contract.yaml"
FRESH_DOCUMENTS = 128
QUANTISATIONS = ("IQ4_NL", "Q5_0", "Q4_K_M", "Q5_K_M")


def compile_example(folder):
    write_domain(folder)
    shutil.copytree(EXAMPLE.parent, folder, dirs_exist_ok=True)
    contract, started = folder / EXAMPLE.name, time.perf_counter()
    command = [sys.executable, "-m", "trinet", "compile", SMOLLM2, "--contract", contract, "--out", folder / "out"]
    subprocess.run(command, check=False)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{time.perf_counter() - started:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, {peak / 1e9:.2f} GB")


def llama_cpp_files(scratch, reference, model, calibration):
    """Each is made with an importance matrix, from the compiler's own calibration text."""
    source, text, importance = scratch / "float.gguf", scratch / "calibration.txt", scratch / "importance.gguf"
    write_smollm2(source, reference, model)
    text.write_text("\n".join(model.tokenizer.decode(piece.tokens[1:]) for piece in calibration), "utf-8")
    quietly = {"capture_output": True, "check": True}
    subprocess.run(["llama-imatrix", "-m", source, "-f", text, "-o", importance, "--no-ppl", "-t", "1"], **quietly)
    for name in QUANTISATIONS:
        subprocess.run(["llama-quantize", "--imatrix", importance, source, scratch / f"{name}.gguf", name], **quietly)
        yield name, scratch / f"{name}.gguf"


def compare(folder, scratch):
    certificate = read_certificate(folder / "out")[0]
    contract, (reference, model) = certificate.contract, open_source(SMOLLM2)
    evaluator, fresh = Evaluator(reference), []
    cutter = Cutter(model, contract.system.context, contract.system.chat, certificate.evidence.short_piece)
    for name in contract.domain:
        documents = read_documents((folder / f"fresh-{name}").iterdir(), "file")
        fresh += draw_pieces(name, documents, cutter, FRESH_DOCUMENTS)

    def row(name, candidate, block_bits, size):
        readings = evaluator.read(candidate, fresh)
        tokens = np.concatenate([reading.judged for reading in readings])
        failed = [result for result in judge(contract, readings) if result.refuted]
        if name == "trinet compile":
            print(*(f"fresh text: {result}" for result in judge(contract, readings)), sep="\n", flush=True)
        figures = f"{tokens['kl'].mean():.4f}", f"{1 - tokens['disagrees'].mean():.1%}", len(failed)
        return name, f"{block_bits:.2f}", f"{size / 1e6:.1f}", *figures

    # A plane takes a fifth of a byte, and each row has a scale of 32 bits.
    weights = sum(matrix.size for matrix in reference.weights.values())
    bits = certificate.evidence.levels[-1].planes * 8 / 5 + 32 * sum(map(len, reference.weights.values())) / weights
    rows = [row("trinet compile", load_model(folder / "out").network, bits, certificate.bits.total / 8)]
    calibration = deal(contract, read_domain(contract, folder), cutter).calibration
    for name, path in llama_cpp_files(scratch, reference, model, calibration):
        blocks = [tensor for tensor in gguf.GGUFReader(path).tensors if "blk" in tensor.name and len(tensor.shape) == 2]
        bits = 8 * sum(tensor.n_bytes for tensor in blocks) / weights
        rows.append(row(f"llama.cpp {name}", Reference.of(open_stored(path)), bits, path.stat().st_size))
    table("Model | Bits a block weight | Whole, MB | Mean KL | Top-1 agreement | Limits broken", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(sys.argv[1] if sys.argv[1:] else temporary)
        if not (home / "out").exists():
            compile_example(home)
        compare(home, Path(temporary))
