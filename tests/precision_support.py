"""A tiny float model, a domain for it, and contracts."""

import numpy as np
import yaml

from tiny_models import Tiny, trained_tokenizer
from trinet.certificate.stages import compile_model
from trinet.cli.main import main
from trinet.model.network import Shape

SHAPE = Shape(layers=1, heads=4, kv_heads=2, width=64, feed_forward=96, head_size=16, vocabulary=320)
WORDS = [f"{a}{b}{a}" for a in "abcdefgh" for b in "stuvwxyz"]
DIGIT_FILES = ("digits-a", "digits-b", "digits-c")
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
    for seed, name in enumerate(("words", "marks", *DIGIT_FILES)):
        (folder / f"{name}.txt").write_text(lines(name.partition("-")[0], 400, seed))
    (path := folder / "contract.yaml").write_text(yaml.safe_dump(CONTRACT | changes, sort_keys=False))
    return path


def compile_tiny(source, folder, **changes):
    """Compiles into `folder / "out"`, under `CONTRACT` with some keys replaced."""
    return compile_model(source, write_contract(folder, **changes), folder / "out")


def routable(outside="escalate"):
    """A contract under which the base is enough for digits, and not for words."""
    domain = {name: {"files": [f"{name}.txt"], "document": "line"} for name in ("words", *DIGIT_FILES)}
    return {"domain": domain, "protect": {"mean_kl": {"max": 0.01}}, "escalation": {"levels": 2, "outside": outside}}


def command(capsys, *arguments):
    """The exit status, standard output and standard error of a command run in this process."""
    capsys.readouterr()
    return main(list(map(str, arguments))), *capsys.readouterr()
