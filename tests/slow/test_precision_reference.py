"""The compiler's float pass, its gradients and its metrics, against transformers and PyTorch."""

import msgspec
import numpy as np
import pytest
import torch
import transformers

from precision_support import CONTRACT
from tiny_models import Tiny, logits_of, relative_error
from trinet import load_model
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import judge
from trinet.compiler.reference.source import open_source
from trinet.compiler.reference.symmetry import canonical
from trinet.model.architectures.block import PROJECTIONS

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = np.random.default_rng(0).integers(0, 320, (2, 41))


def peer(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("llama", {}),
        ("llama", {"hidden_act": "relu2"}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("mistral", {"sliding_window": 5}),
    ],
)
def test_gradients(tmp_path, architecture, config):
    model = peer(Tiny(architecture, ternary=False, tied=False).write_folder(tmp_path, **config))
    direction = np.random.default_rng(1).normal(size=(TOKENS.size, 320)).astype(np.float32)
    model(torch.tensor(TOKENS)).logits.flatten(0, 1).backward(torch.tensor(direction))
    reference = open_source(tmp_path)[0]
    for (layer, kind), (inputs, gradients) in reference.taps(TOKENS.tolist(), lambda _: direction).items():
        weights = model.get_parameter(f"model.layers.{layer}.{PROJECTIONS[kind].name.folder}.weight")
        # The reader may have scaled some rows, which leaves a weight times its gradient as it was.
        expected = (weights * weights.grad).detach().numpy()
        assert relative_error(reference.weights[layer, kind] * (gradients.T @ inputs), expected) < 1e-3


@torch.no_grad()
def test_metrics(tmp_path):
    model = peer(Tiny(ternary=False, tied=False).write_folder(tmp_path))
    rounded, targets = load_model(tmp_path, 3), torch.tensor(TOKENS[:, 1:]).flatten()
    ours = torch.tensor(np.concatenate([logits_of(rounded, tokens[:-1].tolist()) for tokens in TOKENS]))
    theirs = model(torch.tensor(TOKENS[:, :-1])).logits.flatten(0, 1).double()
    kl = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=z) for z in (theirs, ours)))
    loss = [torch.nn.functional.cross_entropy(z, targets) for z in (ours, theirs)]
    gap = [(z.softmax(-1).amax(-1) - (z.argmax(-1) == targets).double()).mean() for z in (ours, theirs)]
    level = float(kl.quantile(0.7))
    expected = {
        "mean_kl": kl.mean(),
        "tail_kl": (kl > level).double().mean(),
        "top1_agreement": (ours.argmax(-1) == theirs.argmax(-1)).double().mean(),
        "perplexity_ratio": (loss[0] - loss[1]).exp(),
        "calibration_shift": (gap[0] - gap[1]).abs(),
    }
    protect = {name: {"max": 1} for name in expected} | {"tail_kl": {"above": level, "max": 1}}
    contract = msgspec.convert(CONTRACT | {"protect": protect | {"top1_agreement": {"min": 0}}}, Contract)
    pieces = [Piece("words", str(number), tuple(tokens)) for number, tokens in enumerate(TOKENS.tolist())]
    results = judge(contract, Evaluator(open_source(tmp_path)[0]).read(rounded.network, pieces))
    found = {result.metric: result.estimate for result in results}
    assert found == pytest.approx({name: float(value) for name, value in expected.items()}, rel=1e-3, abs=1e-4)


@torch.no_grad()
def test_smollm2_and_its_canonical_form():
    reference, model = open_source(SMOLLM2)
    tokens = model.tokenizer.encode("A balanced ternary digit is minus one, zero or one. So")
    expected = peer(SMOLLM2)(torch.tensor([tokens])).logits[0].numpy()
    for ours in (reference, canonical(reference)):
        assert relative_error(ours.states(tokens) @ ours.head.T, expected) < 1e-3
