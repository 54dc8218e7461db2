"""Whether the numeric contract holds on a CUDA card: the same logits as the CPU, or else a refusal. Needs PyTorch."""

from dataclasses import replace

import numpy as np
import torch

import trinet
from trinet.engine.matmul import FLOAT32, INT64
from trinet.model.load import bundled_path


def on_card(dtype, tf32):
    def routine(left, right):
        torch.backends.cuda.matmul.allow_tf32 = tf32
        operands = (torch.from_numpy(np.ascontiguousarray(values)).cuda().to(dtype).float() for values in (left, right))
        return torch.matmul(*operands).cpu().numpy()

    return replace(FLOAT32, name="CUDA", routine=routine)


def hashes(model, matmul):
    """The card does the block matrices, attention and the head."""
    text, engine = bundled_path().with_name("sample.txt").read_text(), trinet.CpuEngine(matmul)
    generation = trinet.Generation(model, "def fib(n):", 64, temperature=0.8, seed=1)
    list(generation.stream(engine))
    (scoring := trinet.Scoring(model, text)).run(engine)
    return scoring.logits_sha256[:16], generation.logits_sha256[:16]


def exact_bits(matmul):
    """The widest operands that come through a product with the identity."""
    identity = np.eye(256, dtype=np.float32)
    tables = {bits: np.full((256, 256), 2**bits - 1, np.float32) for bits in range(1, 25)}
    return max(bits for bits, table in tables.items() if (matmul.routine(table, identity) == table).all())


def main():
    model = trinet.load_model()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; the CPU gives", due := hashes(model, INT64))
    routines = {
        "float32": on_card(torch.float32, tf32=False),
        "TF32": on_card(torch.float32, tf32=True),
        "bfloat16 operands": on_card(torch.bfloat16, tf32=True),
    }
    for name, matmul in routines.items():
        try:
            result = "the same logits" if hashes(model, matmul) == due else "OTHER LOGITS"
        except trinet.CheckError as error:
            result = f"refused: {error}"
        print(f"{name:<20}{exact_bits(matmul):>2} bits an operand; {result}")


if __name__ == "__main__":
    main()
