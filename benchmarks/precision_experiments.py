"""Eight experiments, each of which could show a part of the compiler to be needless. docs/experiments.md reads them.

They run on a small model that is trained first. With a folder as argument, that model is kept there and reused.
"""

import math
import sys
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.stats import spearmanr

from precision_texts import table, write_domain
from trinet.certificate.profile import Profile, strangeness
from trinet.certificate.status import earned
from trinet.compiler.contract.evidence import Controls, Evidence
from trinet.compiler.contract.yaml_file import parse_contract
from trinet.compiler.corpus.documents import read_documents
from trinet.compiler.corpus.pieces import cutter_for, deal, draw_pieces, read_domain
from trinet.compiler.design import prepare
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.routing import candidate_margins, judge_route, routed_readings
from trinet.compiler.evaluate.verification import verify
from trinet.compiler.progress import silently
from trinet.compiler.quantise.allocation import PlaneOrder, mean_planes
from trinet.compiler.quantise.encoder import Encoder
from trinet.compiler.quantise.sensitivity import measure_curvature
from trinet.compiler.reference.source import open_source
from trinet.compiler.reference.symmetry import canonical, disguised
from trinet.model.formats.compiled import Route, compiled_quantiser, with_planes, write_compiled
from trinet.model.network import Layer
from trinet.model.quantise import planar_linear, to_norm, to_token_rows

CONTRACT = """
version: 1
name: experiments
domain: {prose: {files: [prose/*]}, code: {files: [code/*], required: false}}
protect: {mean_kl: {max: 0.02}, top1_agreement: {min: 0.85}}
worst_input_kl: {max: 0.4}
system: {context: 64}
evidence: {calibration_tokens: 4096, search_tokens: 2048}
"""
TAIL = 0.02


class Lab:
    def __init__(self, model_folder, scratch):
        write_domain(scratch)
        self.scratch, self.contract, self._folders = scratch, parse_contract(CONTRACT), count()
        self.reference, self.model = open_source(model_folder)
        domain = read_domain(self.contract, scratch)
        self.cutter = cutter_for(self.contract, domain, self.model)
        self.corpus = deal(self.contract, domain, self.cutter)
        self.evaluator, self.random = Evaluator(self.reference), np.random.default_rng(0)
        self.curvatures = self.curvature(self.reference)
        self.encoder = self.encoder_for(self.corpus.calibration)
        self.order, self.matrices = PlaneOrder(self.encoder.matrices), len(self.reference.weights)

    def curvature(self, reference):
        return measure_curvature(reference, [piece.tokens[:-1] for piece in self.corpus.calibration])

    def encoder_for(self, calibration, reference=None):
        return prepare(reference or self.reference, self.model.network, calibration)[0]

    def allocate(self, planes, encoder=None):
        order = PlaneOrder((encoder or self.encoder).matrices)
        return order.planes(order.most(lambda choice: self.mean(choice) <= planes))

    def mean(self, planes):
        return mean_planes(self.reference.shape, planes)

    def nearest(self, reference, planes):
        """As `--planes` rounds: rotated, and to the nearest."""
        layers = [Layer({}, {}) for _ in range(reference.shape.layers)]
        for (layer, role), norm in reference.norms.items():
            layers[layer].norms[role] = to_norm(norm.gains, norm.epsilon)
        for (layer, kind), weights in reference.weights.items():
            layers[layer].linears[kind] = planar_linear(
                layer, kind, weights, planes, compiled_quantiser(weights.shape[1])
            )
        changed = {} if reference.embedding is reference.head else {"embedding": to_token_rows(reference.embedding)}
        return replace(self.model.network, layers=layers, **changed)

    def read(self, candidate, pieces=None):
        return self.evaluator.read(candidate, pieces or self.corpus.acceptance)

    def tokens(self, candidate, pieces=None):
        return joined(self.read(candidate, pieces))

    def kl(self, candidate, pieces=None):
        return self.tokens(candidate, pieces)["kl"].mean()

    def export(self, network, levels, route=None):
        (folder := self.scratch / f"model-{next(self._folders)}").mkdir()
        write_compiled(folder, replace(self.model, network=network), levels, route)
        return folder

    def perturbed(self, size, direction="random"):
        """Each matrix moves by `size` of its own Frobenius norm."""
        random, weights = np.random.default_rng(1), {}
        for key, matrix in self.reference.weights.items():
            noise = random.normal(size=matrix.shape)
            if direction != "random":
                part = slice(-8, None) if direction == "most sensitive" else slice(8)
                right, left = (np.linalg.eigh(factor)[1][:, part] for factor in self.curvatures[key])
                noise = left @ left.T @ noise @ right @ right.T
            weights[key] = (matrix + noise * size * np.linalg.norm(matrix) / np.linalg.norm(noise)).astype(np.float32)
        return replace(self.reference, weights=weights)

    def misreading(self, tokens, size):
        """Noise on the embeddings of some tokens."""
        embedding = self.reference.embedding.copy()
        embedding[tokens] += np.random.default_rng(1).normal(0, size * embedding.std(), embedding[tokens].shape)
        return replace(self.reference, embedding=embedding)

    def counts(self, name=None):
        pieces = [piece.tokens for part in self.corpus for piece in part if name in (None, piece.slice)]
        return np.bincount(np.concatenate(pieces), minlength=self.reference.shape.vocabulary)


def joined(readings):
    return np.concatenate([reading.tokens for reading in readings])


def figures(tokens):
    return f"{tokens['kl'].mean():.5f}", f"{1 - tokens['disagrees'].mean():.1%}"


def reparameterisation(lab):
    def compiled(encoder):
        return encoder.network(lab.allocate(2.5, encoder))

    methods = {
        "nearest, 3 planes": lambda model: lab.nearest(model, 3),
        "canonical, then nearest, 3 planes": lambda model: lab.nearest(canonical(model), 3),
        "compiler without canonicalising, 2.5 planes": lambda model: compiled(
            Encoder(model, lab.curvature(model), lab.model.network)
        ),
        "compiler, 2.5 planes": lambda model: compiled(lab.encoder_for(lab.corpus.calibration, model)),
    }
    family = [lab.reference, *(disguised(lab.reference, octaves, octaves) for octaves in (1, 2, 3))]
    rows = [(name, *(f"{lab.kl(method(model)):.5f}" for model in family)) for name, method in methods.items()]
    table("Mean KL | As trained | Channels scaled by up to 2 | By up to 4 | By up to 8", rows)


def parameter_distance(lab):
    directions = "least sensitive", "random", "most sensitive"
    rows = [(direction, *figures(lab.tokens(lab.perturbed(0.05, direction)))) for direction in directions]
    table("Direction of a 5% change | Mean KL | Top-1 agreement", rows)


def accounting(lab):
    sizes = [matrix.size for matrix in lab.reference.weights.values()]

    def stored(network, planes):
        files = lab.export(network, [planes]).iterdir()
        return 8 * sum(path.stat().st_size for path in files) / sum(sizes)

    def grouped(matrix, group):
        blocks = matrix.reshape(-1, group)
        steps = (np.abs(blocks).max(axis=1, keepdims=True) / 4).astype(np.float16)
        return (np.rint(blocks / steps) * steps).reshape(matrix.shape)

    mixed = lab.allocate(2.5)
    candidates = [(f"nearest, {n} planes", lab.nearest(lab.reference, n), [n] * lab.matrices) for n in (2, 3)]
    candidates.append(("compiler, 2.5 planes", lab.encoder.network(mixed), mixed))
    rows = [(name, lab.mean(planes), stored(network, planes), lab.kl(network)) for name, network, planes in candidates]
    for group in (32, 4):
        model = replace(lab.reference, weights={key: grouped(w, group) for key, w in lab.reference.weights.items()})
        rows.append((f"2 planes, a 16-bit scale for each {group}", 2, rows[0][2] + 16 / group, lab.kl(model)))
    shown = [(name, f"{planes * math.log2(3):.2f}", f"{bits:.2f}", f"{kl:.5f}") for name, planes, bits, kl in rows]
    table("Method | Nominal bits a block weight | All files' bits a block weight | Mean KL", shown)


def residual_order(lab):
    matrices, top = lab.encoder.matrices, lab.encoder.network([4] * lab.matrices)
    chance = lab.random.random((lab.matrices, 2))
    chance.sort(axis=1)
    orders = {
        "significance": lambda index, plane: (plane, index),
        "magnitude": lambda index, plane: -np.linalg.norm(matrices[index].row_sizes) / 3**plane,
        "sensitivity": lambda index, plane: -matrices[index].predicted_kl(plane),
        "sensitivity for each bit": lambda index, plane: (
            -matrices[index].predicted_kl(plane) / matrices[index].weights.size
        ),
        "random": lambda index, plane: chance[index, plane - 2],
    }
    sizes, rows = (2.25, 2.5, 3, 3.5), []
    for name, rank in orders.items():
        steps = sorted(((index, plane) for index in range(lab.matrices) for plane in (2, 3)), key=lambda s: rank(*s))
        order = np.array([index for index, _ in steps])
        prefixes = [(2 + np.bincount(order[:taken], minlength=lab.matrices)).tolist() for taken in range(len(order))]
        chosen = ([planes for planes in prefixes if lab.mean(planes) <= size][-1] for size in sizes)
        rows.append((f"nested, by {name}", *(f"{lab.kl(with_planes(top, planes)):.5f}" for planes in chosen)))
    rows.append(("compiled for that size", *(f"{lab.kl(lab.encoder.network(lab.allocate(n))):.5f}" for n in sizes)))
    table("Mean KL | 2.25 planes | 2.5 | 3 | 3.5", rows)


def equal_perplexity(lab):
    final, rare = lab.reference.final_norm, np.flatnonzero(lab.counts() <= 4)
    families = {
        "noise on every matrix": lambda size: lab.perturbed(size / 8),
        "logits stretched": lambda size: replace(
            lab.reference, final_norm=replace(final, gains=final.gains * (1 + size))
        ),
        "rare tokens misread": lambda size: lab.misreading(rare, 4 * size),
    }
    rows = []
    for name, family in families.items():
        size = brentq(lambda size, make=family: lab.tokens(make(size))["added_surprise"].mean() - 0.02, 0, 2, xtol=2e-3)
        tokens = lab.tokens(family(size))
        others = f"{(tokens['kl'] > TAIL).mean():.1%}", f"{tokens['added_overconfidence'].mean():+.3f}"
        rows.append((name, f"{math.exp(tokens['added_surprise'].mean()):.3f}", *figures(tokens), *others))
    table(f"Change | Perplexity ratio | Mean KL | Top-1 agreement | Tokens with KL over {TAIL} | Calibration", rows)


def routing(lab):
    planes, base = lab.allocate(2.6), lab.allocate(1.8)
    network, cost = lab.encoder.network(planes), lab.mean(base) / lab.mean(planes)
    low, top = lab.read(with_planes(network, base)), lab.read(network)

    def row(name, work, tokens):
        return name, f"{work:.2f}", *figures(tokens), f"{(tokens['kl'] > TAIL).mean():.1%}"

    rows = [row("top level", 1, joined(top)), row("base level", cost, joined(low))]
    rows += [
        row(f"nearest, {n} planes", n / lab.mean(planes), lab.tokens(lab.nearest(lab.reference, n))) for n in (2, 3)
    ]
    for margin in candidate_margins(low)[4:-3:4]:
        route = Route(level=0, margin=margin, context=64, outside="escalate", default=False)
        routed = judge_route(lab.contract, route, cost, low, top)
        name = f"router, escalating {routed.escalated:.0%} of sequences"
        rows.append(row(name, routed.work, joined(routed_readings(route, low, top))))
    below, above = joined(low), joined(top)
    oracle = below["kl"] > TAIL
    unsure = below["margin"] <= np.quantile(below["margin"], oracle.mean())
    for name, again in (("oracle", oracle), ("least margin", unsure)):
        name = f"{name}, token by token, {again.mean():.0%} again"
        rows.append(row(name, cost + again.mean(), np.where(again, above, below)))
    table(f"System | Work | Mean KL | Top-1 agreement | Tokens with KL over {TAIL}", rows)


def discrimination(lab):
    planes, base, six = lab.allocate(2.6), lab.allocate(1.5), [[6] * lab.matrices]
    honest, reckless = (
        lab.encoder.network(planes),
        Route(level=0, margin=0, context=64, outside="escalate", default=True),
    )
    code_only = np.flatnonzero((lab.counts("prose") == 0) & (lab.counts("code") > 0))
    unseen, few = np.flatnonzero(lab.counts() == 0), lab.corpus.acceptance[::43]
    cases = {
        "compiled as usual": (honest, [planes], None, None),
        "weights within 3.5%, in sensitive directions": (
            lab.nearest(lab.perturbed(0.035, "most sensitive"), 6),
            six,
            None,
            None,
        ),
        "misreads tokens that only code has": (lab.nearest(lab.misreading(code_only, 0.8), 6), six, None, None),
        "misreads tokens that no test text has": (lab.nearest(lab.misreading(unseen, 8), 6), six, None, None),
        "a sound top level, and a router that never escalates": (honest, [base, planes], reckless, None),
        "compiled as usual, tested on 12 documents": (
            lab.encoder.network([4] * lab.matrices),
            [[4] * lab.matrices],
            None,
            few,
        ),
    }
    rows = []
    for name, (network, levels, route, pieces) in cases.items():
        folder, pieces = lab.export(network, levels, route), pieces or lab.corpus.acceptance
        found = verify(folder, lab.contract, lab.evaluator, pieces, len(levels), route, silently)._asdict()
        ratio = math.exp(joined(found.pop("readings"))["added_surprise"].mean())
        evidence = Evidence(canonical_kl=0, controls=Controls(damaged=[], equivalent=[]), tokens_compared=0, **found)
        failed = ", ".join(clause.name for clause in evidence.clauses if not clause.passed)
        rows.append((name, f"{ratio:.3f}", earned(lab.contract, evidence).status, failed))
    table("Candidate | Top level's perplexity ratio | Status | Not shown to hold", rows)


def shift(lab):
    def of(part, name):
        return [piece for piece in part if piece.slice == name]

    def salience(encoder):
        return [matrix.predicted_kl(1) / matrix.weights.size for matrix in encoder.matrices]

    calibration, tests = lab.corpus.calibration, [of(lab.corpus.acceptance, name) for name in ("prose", "code")]
    noise = lab.random.integers(lab.reference.shape.vocabulary, size=(128, 65)).tolist()
    sets = {
        "prose and code": calibration,
        "prose": of(calibration, "prose"),
        "code": of(calibration, "code"),
        "pieces of 8 tokens": [piece._replace(tokens=piece.tokens[:9]) for piece in calibration],
        "random tokens": [calibration[0]._replace(tokens=tuple(tokens)) for tokens in noise],
    }
    rows, networks = [], {}
    for name, pieces in sets.items():
        encoder = lab.encoder_for(pieces)
        networks[name] = encoder.network(planes := lab.allocate(2.5, encoder))
        ranks = spearmanr(salience(encoder), salience(lab.encoder)).statistic
        moved = f"{np.count_nonzero(np.subtract(planes, lab.allocate(2.5)))} of {lab.matrices}"
        rows.append((name, f"{ranks:.2f}", moved, *(f"{lab.kl(networks[name], test):.5f}" for test in tests)))
    table(
        "Calibrated on | Rank correlation of sensitivity | Matrices with other planes | KL on prose | KL on code", rows
    )

    profile, rows = Profile.of(sets["prose"], lab.read(networks["prose"], tests[0])), []
    prose, code = (read_documents((lab.scratch / f"fresh-{name}").iterdir(), "file") for name in ("prose", "code"))
    texts = {"fresh prose": prose, "code": code}
    texts["prose in capitals"] = {key: text.upper() for key, text in prose.items()}
    texts["prose, words reversed"] = {key: " ".join(text.split(" ")[::-1]) for key, text in prose.items()}
    for name, documents in texts.items():
        pieces = draw_pieces(name, documents, lab.cutter, 8 * 64)
        readings = lab.read(networks["prose"], pieces)
        surprises, starts = [reading.tokens["surprise"].mean() for reading in readings], range(0, len(pieces) - 63, 64)
        found = [strangeness([profile], pieces[at : at + 64], surprises[at : at + 64]) for at in starts]
        alarms = sum(each.chance <= 1 - lab.contract.confidence for each in found)
        strange = f"{sum(each.strange for each in found) / (64 * len(found)):.1%}"
        rows.append((name, figures(joined(readings))[0], strange, f"{alarms} of {len(found)}"))
    table("Text, for a model of prose | Mean KL | Strange documents | Sets of 64 with drift", rows)


EXPERIMENTS = (
    reparameterisation,
    parameter_distance,
    accounting,
    residual_order,
    equal_perplexity,
    routing,
    discrimination,
    shift,
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        subject = Path(sys.argv[1] if sys.argv[1:] else Path(temporary, "subject"))
        if not subject.exists():
            from precision_subject import train_subject

            train_subject(subject)
        laboratory = Lab(subject, Path(temporary))
        perplexity = math.exp(laboratory.tokens(laboratory.reference)["surprise"].mean())
        print(f"model {laboratory.model.sha256}, perplexity {perplexity:.1f}\n")
        for number, experiment in enumerate(EXPERIMENTS, 1):
            print(f"{number}. {experiment.__name__.replace('_', ' ')}\n")
            experiment(laboratory)
