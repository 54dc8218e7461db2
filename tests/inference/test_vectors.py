"""Holds the product to docs/vectors.json, which other implementations are tested against."""

import hashlib
from dataclasses import fields, make_dataclass, replace

import pytest

from second_implementation import VECTORS
from tiny_models import network_of
from trinet import CpuEngine, Decoder
from trinet.core.numeric_contract import CONTRACT
from trinet.inference.sampler import Sampler
from trinet.inference.tables import tables
from trinet.model.commitment import weights_sha256
from trinet.model.network import Router


def worked(case):
    network = network_of(case["network"])
    decoder = Decoder(network, CpuEngine())
    logits = decoder.logits(hidden := decoder.advance(case["tokens"]))
    sampler = Sampler(**case["sampler"])
    return {
        "weights_sha256": weights_sha256(network),
        "routed_to_itself_sha256": weights_sha256(network, Router(network, **case["router"])),
        "embedded": Decoder(replace(network, layers=[]), CpuEngine()).advance(case["tokens"]).tolist(),
        "after_the_layer": hidden.tolist(),
        "logits": logits.tolist(),
        "logits_sha256": hashlib.sha256(logits.tobytes()).hexdigest(),
        "sampled_from_the_last_row": [sampler.choose(logits[-1], step) for step in range(12)],
    }


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_the_product_gives_the_vectors(case):
    assert worked(case) == case["expected"]
    assert (CONTRACT.sha256, tables().sha256) == (VECTORS["contract_sha256"], VECTORS["tables_sha256"])


def with_a_new_field(value):
    wider = make_dataclass("Wider", [("new", int, 7)], bases=(type(value),), frozen=True, eq=False)
    return wider(**{field.name: getattr(value, field.name) for field in fields(value)})


def test_a_new_field_moves_no_hash():
    case = VECTORS["cases"][0]
    network = network_of(case["network"])
    (layer,) = network.layers
    linears = {
        kind: with_a_new_field(replace(linear, quantiser=with_a_new_field(linear.quantiser)))
        for kind, linear in layer.linears.items()
    }
    layers = [with_a_new_field(replace(layer, linears=linears))]
    wider = with_a_new_field(replace(network, shape=with_a_new_field(network.shape), layers=layers))
    assert weights_sha256(wider) == case["expected"]["weights_sha256"]
    assert with_a_new_field(CONTRACT).sha256 == VECTORS["contract_sha256"]
    assert replace(CONTRACT, step_bits=14).sha256 != VECTORS["contract_sha256"]
