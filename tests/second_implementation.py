"""The numeric contract in plain integers, written from the docs alone. It imports nothing of trinet on purpose."""

import hashlib
import json
import math
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
VECTORS = json.loads((DOCS / "vectors.json").read_text())

# Floats are enough here, since the tables' hash would show an entry that libm rounded the other way.
EXP = [round(2**30 * math.exp(-i / 1024)) for i in range(22529)]
SIGMOID = [round(2**20 / (1 + math.exp(22 - i / 1024))) for i in range(45057)]
COSINE = [round(2**22 * math.cos(2 * math.pi * i / 65536)) for i in range(65536)]


def json_hash(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def rows_hash(rows, bits):
    return hashlib.sha256(b"".join(v.to_bytes(bits // 8, "little", signed=True) for r in rows for v in r)).hexdigest()


def encoded(part):
    """A part of a network, with each array as [type, shape, hash]."""
    if not isinstance(part, dict):
        return [encoded(layer) for layer in part] if isinstance(part, list) else part
    bits = {
        "frequencies": 64,
        "bias": 64,
        "multipliers": 64,
        "codes": 16,
        "weights": 8 if part.get("planes", 1) <= 5 else 16,
    }
    # A norm's "weights" are scales, not an array.
    return {k: array(v, bits[k]) if k in bits and isinstance(v, list) else encoded(v) for k, v in part.items()}


def array(values, bits):
    if isinstance(values[0], list):
        return [f"int{bits}", [len(values), len(values[0])], rows_hash(values, bits)]
    return [f"int{bits}", [len(values)], rows_hash([values], bits)]


def shift(v, e):
    return v << e if e >= 0 else (v + (1 << (-e - 1))) >> -e


def dot(x, y):
    return sum(a * b for a, b in zip(x, y, strict=True))


def narrow(x, n):
    s = max(max(map(abs, x)).bit_length() - n, 0)
    return [shift(v, -s) for v in x], s


def scaled(x, scales, factor, e):
    return [shift(v * m * factor, e + scales["exponent"]) for v, m in zip(x, scales["multipliers"], strict=True)]


def embed(rows, token):
    scales = rows["scales"]
    return [shift(c * scales["multipliers"][token], scales["exponent"] + 24) for c in rows["codes"][token]]


def norm(part, x, carried=0):
    v, s = narrow(x, 22)
    s += carried
    root = max(math.isqrt(dot(v, v) + (part["epsilon"] >> 2 * s)), 1)
    return scaled(v, part["weights"], 2**44 // root, 24 - 44)


def quantise(x, limit, rotation):
    v, s = narrow(x, 24)
    hadamard = [[(-1) ** (i & j).bit_count() for j in range(rotation)] for i in range(rotation)]
    v = [dot(row, v[at : at + rotation]) for at in range(0, len(v), rotation) for row in hadamard]
    p = max(*map(abs, v), 1)
    (step,), t = narrow([p * 2**30 // limit], 15)
    return [[shift(a * (limit * 2**50 // p), -50) for a in v], step, s + t - 30]


def product(weights, scales, x, limit, rotation, extra=0):
    codes, step, e = quantise(x, limit, rotation)
    return scaled([dot(row, codes) for row in weights], scales, step, e + extra)


def linear(part, x, carried=0):
    feed = part["feed"]
    x, carried = (norm(feed["norm"], x, carried), 0) if feed["norm"] else (x, carried)
    y = product(part["matrix"]["weights"], part["scales"], x, feed["limit"], feed["rotation"], carried)
    return list(map(sum, zip(y, part.get("bias", [0] * len(y)), strict=True)))


def gate(kind, g, u):
    if kind == "silu":
        v, s = narrow(g, 20)
        v, e = [a * SIGMOID[min(max(shift(b, -14) + 22528, 0), 45056)] for a, b in zip(v, g, strict=True)], s - 20
    else:
        v, s = narrow([max(a, 0) for a in g], 20)
        v, e = [a * a for a in v], 2 * s - 24
    w, t = narrow(u, 20)
    y = [a * b for a, b in zip(v, w, strict=True)]
    carried = max(max(map(abs, y)).bit_length() + e + t - 24 - 60, 0)
    return [[shift(a, e + t - 24 - carried) for a in y], carried]


def rope(x, position, frequencies):
    out = list(x)
    for j, frequency in enumerate(frequencies):
        k, a = j + len(x) // 2, shift(position * frequency, -28)
        c, s = COSINE[a % 65536], COSINE[(a - 16384) % 65536]
        out[j], out[k] = shift(x[j] * c - x[k] * s, -22), shift(x[k] * c + x[j] * s, -22)
    return out


def code(x, position=None, frequencies=()):
    x, s = narrow(x, 36)
    x = rope(x, position, frequencies)
    step = max(map(abs, x)) // 2047 + 1
    return [(v + (step >> 1)) // step for v in x], step, s


def decay(scores, f, n):
    gaps = [min(max(scores) - score, 22 * 2**n // f + 1) for score in scores]
    return [EXP[min(shift(gap * f, 10 - n), 22528)] for gap in gaps]


def head(query, keys, values):
    """Each is as `code` gives it."""
    q, q_step, q_shift = query
    (k_steps, a), (v_steps, b) = (narrow([step << s for _, step, s in coded], 26) for coded in (keys, values))
    f = min(shift(q_step * math.isqrt(2**64 // len(q)), q_shift + a - 24), 2**61)
    weights = decay([dot(q, k) * step for (k, _, _), step in zip(keys, k_steps, strict=True)], f, 56)
    w, s = narrow([weight * step for weight, step in zip(weights, v_steps, strict=True)], 21)
    mixed, r = narrow([dot(w, column) for column in zip(*(v for v, _, _ in values), strict=True)], 30)
    return [shift(m * (2**61 // sum(weights)), s + r + b - 61) for m in mixed]


def layer(network, part, rows):
    shape, linears, keys, values = network["shape"], part["linears"], [], []

    def heads(x, role, *turn):
        cut = [x[at : at + shape["head_size"]] for at in range(0, len(x), shape["head_size"])]
        return [code(norm(part[role], one) if role in part else one, *turn) for one in cut]

    for position, h in enumerate(rows):
        x, turn, mixed = norm(part["attention_norm"], h), (position, network["frequencies"]), []
        keys.append(heads(linear(linears["wk"], x), "key_norm", *turn))
        values.append(heads(linear(linears["wv"], x), None))
        for i, query in enumerate(heads(linear(linears["wq"], x), "query_norm", *turn)):
            shared = i // (shape["heads"] // shape["kv_heads"])
            mixed += head(query, *([one[shared] for one in seen[-part.get("window", 0) :]] for seen in (keys, values)))
        h = list(map(sum, zip(h, linear(linears["wo"], mixed), strict=True)))
        x = norm(part["feed_forward_norm"], h)
        gated = gate(network["gate"], linear(linears["gate"], x), linear(linears["up"], x))
        yield list(map(sum, zip(h, linear(linears["down"], *gated), strict=True)))


def sample(logits, n, temperature, seed):
    totals = list(accumulate(decay(logits, round(2**24 / Fraction(temperature)), 40)))
    draw = int.from_bytes(hashlib.sha256(seed.to_bytes(32, "big") + n.to_bytes(8, "big")).digest(), "big")
    return next(token for token, total in enumerate(totals) if total > draw % totals[-1])


def results(case):
    network, rows = case["network"], case["network"]["head"]
    embedded = [embed(network["embedding"], token) for token in case["tokens"]]
    after = list(layer(network, network["layers"][0], embedded))
    logits = [product(rows["codes"], rows["scales"], norm(network["final_norm"], h), 2047, 1, 16 - 24) for h in after]
    weights_sha256 = json_hash(encoded(network))
    return {
        "weights_sha256": weights_sha256,
        "routed_to_itself_sha256": json_hash([weights_sha256, {"network": encoded(network), **case["router"]}]),
        "embedded": embedded,
        "after_the_layer": after,
        "logits": logits,
        "logits_sha256": rows_hash(logits, 32),
        "sampled_from_the_last_row": [sample(logits[-1], n, **case["sampler"]) for n in range(12)],
    }
