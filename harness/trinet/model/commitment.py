"""`weights_sha256`, in encoding 1 of docs/commitments.md. Logs and certificates store it, so no key here may change.

A later feature adds its key only to networks that use it.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from trinet.core.hashing import array_sha256, json_sha256
from trinet.core.matrix import PackedMatrix
from trinet.core.packing import Packed
from trinet.model.network import Layer, Linear, Network, Norm, Router, Scales, TokenRows

Encoded = dict[str, object]
_NETWORKS: WeakKeyDictionary[Network, Encoded] = WeakKeyDictionary()


def weights_sha256(network: Network, router: Router | None = None) -> str:
    """The commitment to the weights after quantisation. It does not depend on the file format that held them."""
    own = json_sha256(_network(network))
    if router is None:
        return own
    route = {"margin": router.margin, "context": router.context, "outside": router.outside}
    return json_sha256([own, {"network": _network(router.network), **route}])


def _network(network: Network) -> Encoded:
    if network not in _NETWORKS:
        shape, embedding = network.shape, _token_rows(network.embedding)
        sizes = {"layers": shape.layers, "width": shape.width, "feed_forward": shape.feed_forward}
        heads = {"heads": shape.heads, "kv_heads": shape.kv_heads, "head_size": shape.head_size}
        _NETWORKS[network] = {
            "shape": sizes | heads | {"vocabulary": shape.vocabulary},
            "gate": network.gate,
            "frequencies": _array(network.frequencies, "int64"),
            "embedding": embedding,
            "layers": list(map(_layer, network.layers)),
            "final_norm": _norm(network.final_norm),
            "head": embedding if network.head is network.embedding else _token_rows(network.head),
        }
    return _NETWORKS[network]


def _layer(layer: Layer) -> Encoded:
    linears = {kind: _linear(linear) for kind, linear in layer.linears.items()}
    window = {"window": layer.window} if layer.window else {}
    return {"linears": linears, **window, **{role: _norm(norm) for role, norm in layer.norms.items()}}


def _linear(linear: Linear) -> Encoded:
    planes, rounding = linear.matrix.planes, linear.quantiser
    weights = linear.matrix.packed if isinstance(linear.matrix, PackedMatrix) else linear.matrix.weights
    return {
        "matrix": {"planes": planes, "weights": _array(weights, "int8" if planes <= 5 else "int16")},
        "scales": _scales(linear.scales),
        **({} if linear.bias is None else {"bias": _array(linear.bias, "int64")}),
        "feed": {
            "limit": rounding.limit,
            "rotation": rounding.rotation,
            "norm": rounding.norm and _norm(rounding.norm),
        },
    }


def _token_rows(rows: TokenRows) -> Encoded:
    return {"codes": _array(rows.codes, "int16"), "scales": _scales(rows.scales)}


def _norm(norm: Norm) -> Encoded:
    return {"weights": _scales(norm.weights), "epsilon": norm.epsilon}


def _scales(scales: Scales) -> Encoded:
    return {"multipliers": _array(scales.multipliers, "int64"), "exponent": scales.exponent}


def _array(values: NDArray[Any] | Packed, kind: str) -> list[object]:
    return [kind, values.shape, values.sha256 if isinstance(values, Packed) else array_sha256(np.asarray(values, kind))]
