"""A tiny float model, a domain for it, and contracts."""

import numpy as np
import yaml

from tiny_models import Tiny, trained_tokenizer
from trinet.model.types import Shape

SHAPE = Shape(layers=1, heads=4, kv_heads=2, width=64, feed_forward=96, head_size=16, vocabulary=320)
WORDS = [f"{a}{b}{a}" for a in "abcdefgh" for b in "stuvwxyz"]
CONTRACT = {
    "version": 1,
    "name": "tiny",
    "domain": {"words": {"files": ["words.txt"], "document": "line"}},
    "protect": {"mean_kl": {"max": 0.02}},
    "system": {"context": 24},
    "evidence": {"calibration_tokens": 512, "search_tokens": 384, "acceptance_tokens": 640, "worst_input_rounds": 1},
}


def float_model(shape=SHAPE):
    """Random, except that it is sure, whatever its matrices, that a digit or the start token repeats."""
    tiny = Tiny(ternary=False, tied=False, shape=shape)
    sure = [1, *map(trained_tokenizer().token_to_id, "06789")]
    tiny.tensors["model.embed_tokens.weight"][sure] = 64 * tiny.tensors["lm_head.weight"][sure]
    return tiny


def lines(kind, count, seed=0):
    random = np.random.default_rng(seed)
    alphabet, joint = {"words": (WORDS, " "), "digits": (list("06789"), ""), "marks": (list("!$%&*+;<>?@^|~"), "")}[
        kind
    ]
    return "".join(joint.join(random.choice(alphabet, 8 if joint else 24)) + "\n" for _ in range(count))


def write_contract(folder, **changes):
    for kind in ("words", "digits", "marks"):
        (folder / f"{kind}.txt").write_text(lines(kind, 120))
    (path := folder / "contract.yaml").write_text(yaml.safe_dump(CONTRACT | changes, sort_keys=False))
    return path
