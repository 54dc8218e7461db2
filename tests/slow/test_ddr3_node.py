"""The Verilated DDR3 node, with LiteDRAM's controller and its model of the memory."""

import json
from dataclasses import replace

from dram_times import whole_token
from gguf_models import BITNET_2B4T, write_bitnet_shaped
from support import trinet
from trinet import load_model
from trinet.wire.node import KINDS

MOST_SECONDS_A_TOKEN = 0.38


def test_a_layer_of_bitnet_2b4ts_shapes_gives_the_cpus_logits_in_its_share_of_a_tokens_time(tmp_path):
    write_bitnet_shaped(tmp_path / "layer.gguf", replace(BITNET_2B4T, layers=1, vocabulary=512))
    model = load_model(tmp_path / "layer.gguf")
    seconds = whole_token(KINDS["ddr3"], model)["token"]
    at_the_memorys_peak = sum(matrix.rows * matrix.columns for matrix in model.matrices) / 80 / 100e6
    assert at_the_memorys_peak < seconds <= MOST_SECONDS_A_TOKEN / BITNET_2B4T.layers


def test_it_conforms():
    result = trinet("conform", "--port", "verilator:ddr3", "--json")
    found = json.loads(result.stdout)
    assert [clause for clause in found["clauses"] if clause["result"] != "pass"] == []
    assert (result.returncode, found["covered"]) == (0, ["version 1", "version 3", "UDP"])
