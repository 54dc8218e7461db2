"""Each tagged clause fails on a software node with the fault that it seeks, and on no honest one."""

import json
import random
import re
from dataclasses import replace
from types import ModuleType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import ROOT, keyed_node, pty_for, served, trinet
from trinet.cli.main import main
from trinet.diagnose.conform import Examination, clause_names, verdict
from trinet.link.in_process import VirtualLink, VirtualNetwork
from trinet.virtual.node import VirtualNode
from trinet.wire.common import Op
from trinet.wire.node import KINDS, NodeSpec

SPEC, DDR3 = NodeSpec(weight_words=5000), NodeSpec(weight_words=1 << 13, vector_words=256, dram_bits=16)
FAULTS = {
    "v2-unkeyed": ("Status.NO_KEY if key is None else Status.OK", "Status.OK"),
    "v2-epoch": ("setkey_nonce + os.urandom(4)", "os.urandom(8)"),
    "v2-power-up-memory": ("self.vector = np.zeros", "self.vector = np.ones"),
    "v2-info": ("*self._spec.limits,", "4, *self._spec.limits[1:],"),
    "v2-details": ("v2.DETAILS.pack(*self._spec.details)", "v2.DETAILS.pack(*self._spec.details)[:-1]"),
    "v2-digest": ("v2.digest(header,", "v2.digest(header._replace(address=0),"),
    "v2-addresses": ("self.write_weights(header.address,", "self.write_weights(header.address & ~1024,"),
    "v2-multiply": ("3 ** np.arange(v2.DIGITS)", "3 ** np.arange(v2.DIGITS)[::-1]"),
    "v2-widths": ("self._sums(header, header.rows, 1),", "self._sums(header, header.rows, 1) % 65536,"),
    "v2-high-bytes": ("byte // 3**place % 3]", "byte // 3**place % 3 * (byte < 243)]"),
    "v2-whole-words": ("_whole_words(data, v2.WORD_BYTES)", "_whole_words(data + bytes(3), v2.WORD_BYTES)"),
    "v2-past-the-end": ("(0, 0)))", "(0, 0)), constant_values=1)"),
    "v2-unused-fields": ("inside and header.words > 0\n", "inside and header.words > 0 and not header.rows\n"),
    "v2-refusals": ("inside = header.address < self.capacity", "inside = header.address <= self.capacity"),
    "v2-request-tag": (
        "frame == v2.request(header, data, node_id, self.epoch, key)",
        "frame[:26] == v2.request(header, data, node_id, self.epoch, key)[:28]",
    ),
    "v2-replay": ("header.nonce > self.last_nonce", "header.nonce >= self.last_nonce"),
    "v2-largest-request": ("header.rows > 0", "0 < header.rows < 255"),
    "v2-full-buffer": ("0 < header.words <= len(self.vector)", "0 < header.words < len(self.vector)"),
    "v2-both-versions": ("self._frames(data)))", "sorted(self._frames(data), key=lambda frame: frame[0] > 4)))"),
    "v2-oversized-length": ("at = start + _LENGTH.stop", "at = start + _LENGTH.stop - 1"),
    "v2-flush": ("v2.REQUEST_OVERHEAD + length if", "v2.REQUEST_OVERHEAD + length + 40 * (length > 999) if"),
    "udp-no-version-1": ('self.resident.count_rejected()\n            return b""', "return self.answer(payload[2:23])"),
    "udp-short-info": ("len(payload) >= v2.INFO_ANSWER_SIZE", "len(payload) >= v2.INFO_ANSWER_SIZE - 1"),
    "udp-one-request-each": ("len(data) == header.length <= v2.MAX_DATA", "len(data) == header.length"),
    "v3-bring-up": ("0 <= into_eye < EYE_TAPS", "0 <= into_eye < 2"),
    "v3-opening": ("<< 16 * index for index in range(4)", "<< 16 * index for index in range(3)"),
    "v3-memory-test": ("header.rows & PatternMode.INVERTED), range", "0), range"),
    "v3-digest": ("v3.DIGEST_PADDING + super()", "super()"),
    "v3-multiply": ("3 * results + sums[:, plane]", "results + 3**plane * sums[:, plane]"),
    "v3-widths": ("v3.pack_results(results, header.width)", "v3.pack_results(results, header.width)[:-1] + bytes(1)"),
    "v3-refusals": ("0 < rows * vectors <=", "0 < rows <="),
    "v3-largest-request": ("(planes, v3.MOST_PLANES)", "(planes, v3.MOST_PLANES - (header.words > 99))"),
}
SAME_IN_VERSION_3 = ["unkeyed", "epoch", "details", "addresses", "request-tag", "replay"]
SAME_IN_VERSION_3 += ["both-versions", "oversized-length", "flush"]
FAULTS |= {f"v3-{name}": FAULTS[f"v2-{name}"] for name in SAME_IN_VERSION_3}
FAULTS["v3-info"] = "*self._spec.limits,", "3, 60, *self._spec.limits[2:],"
FAULTS["v3-full-buffer"] = "return inside and header.words > 0", "return inside and 0 < header.words < 8192"


def faulty_node(old, new, spec=SPEC):
    """A software node from a copy of its source, with one change."""
    sources = [
        (ROOT / f"harness/trinet/virtual/{name}.py").read_text() for name in ("sums", "resident", "dram", "node")
    ]
    assert "".join(sources).count(old) == 1
    module = ModuleType("faulty")
    for source in sources:
        exec(re.sub(r"(?m)^from trinet\.virtual.*", "", source.replace(old, new)), vars(module))
    return module.VirtualNode(spec)


def examined(node, network=None, only=()):
    examination = Examination({}, 1, only)
    results = list(examination.over_uart(VirtualLink(node), just_powered=True))
    return results + list(examination.over_udp(network or VirtualNetwork(node.datagram)))


def failed(results):
    return [result.clause for result in results if result.result == "fail"]


def udp_twin(clause):
    return re.sub(r"^v\d", "udp", clause)


@pytest.mark.parametrize("clause", FAULTS)
def test_a_fault_fails_its_clause(clause):
    names = {clause, udp_twin(clause)} & clause_names()
    assert names <= set(failed(examined(faulty_node(*FAULTS[clause], DDR3 if "v3" in clause else SPEC), only=names)))


def test_a_node_that_holds_too_few_datagrams_fails():
    network = VirtualNetwork((node := VirtualNode(SPEC)).datagram)
    send = network._send
    network._send = lambda datagram: len(network._arrived) < 25 and send(datagram)
    assert failed(examined(node, network)) == ["udp-window"]


def test_version_2_cannot_hide_behind_a_broken_info():
    node = VirtualNode(SPEC)
    answer = node.answer
    node.answer = lambda frame: VirtualNode(KINDS["small"]).answer(frame) if frame[0] == Op.INFO else answer(frame)
    assert "reserved-opcodes" in failed(Examination({}, 1).over_uart(VirtualLink(node), just_powered=True))


def test_every_new_clause_has_a_fault():
    tried = {*FAULTS, *map(udp_twin, FAULTS), "udp-window"}
    assert {name for name in clause_names() if name.startswith(("v2-", "v3-", "udp-"))} <= tried


@settings(max_examples=12)
@given(st.integers(1, 3000), st.integers(1, 1100), st.integers(53, 4000))
def test_an_honest_node_of_any_size_passes(weight_words, vector_words, request_buffer):
    node = VirtualNode(NodeSpec(weight_words=weight_words, vector_words=vector_words, request_buffer=request_buffer))
    assert verdict(examined(node)) == "pass"


@pytest.mark.parametrize("kind", ["ddr3", "ddr3-32"])
def test_an_honest_ddr3_node_passes(kind):
    assert verdict(examined(VirtualNode(replace(DDR3, dram_bits=KINDS[kind].dram_bits)))) == "pass"


def test_a_node_from_before_details_passes():
    assert verdict(examined(faulty_node("return header.op == Op.DETAILS", "return False"))) == "pass"


@pytest.mark.parametrize("seed", range(4))
def test_a_network_that_loses_and_repeats_datagrams_fails_no_honest_node(seed):
    network, rng, events = VirtualNetwork((node := VirtualNode(SPEC)).datagram), random.Random(seed), []
    send = network._send

    def unreliably(datagram):
        events.append(copies := rng.choices([0, 1, 2], [1, 200, 1])[0])
        for _ in range(copies):
            send(datagram)

    network._send = unreliably
    assert (failed(examined(node, network)), set(events) != {1}) == ([], True)


def test_a_served_node_is_tested_over_udp_with_its_key(key_file):
    with served("--listen", "udp:0", "--keys", key_file) as node:
        assert "--keys has no key for it" in trinet("conform", "--port", node.port, "--yes").stderr
        result = trinet("conform", "--port", node.port, "--keys", key_file, "--yes", "--json")
    assert (result.returncode, json.loads(result.stdout)["covered"]) == (0, ["UDP"])


def test_chosen_clauses_never_make_a_pass(capsys):
    assert main(["conform", "--port", "virtual", "--only", "v2-digest,mask"]) == 3
    assert capsys.readouterr().out.splitlines()[-1].startswith("INCOMPLETE: 3 of 37")
    assert main(["conform", "--port", "virtual", "--only", "v4-digest"]) == 2


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({}, "PHY: none answers on MDIO"),
        ({"phy_address": 1, "phy_status": 0x7949}, "PHY: id 0x00221622 at address 1, link down"),
        (
            {"phy_address": 1, "partner_abilities": 0xC1E1},
            "PHY: id 0x00221622 at address 1, link up, 100 Mbit/s full duplex",
        ),
        (
            {"phy_address": 3, "partner_abilities": 0x0021},
            "PHY: id 0x00221622 at address 3, link up, 10 Mbit/s half duplex",
        ),
    ],
)
def test_info_puts_the_phys_registers_into_words(monkeypatch, capsys, key_file, change, line):
    spec = replace(KINDS["ethernet"], clock_hz=50_000_000)
    details = spec.details._replace(**{"phy_id": 0x00221622, "phy_status": 0x796D, "frames_seen": 7} | change)
    monkeypatch.setattr(NodeSpec, "details", details)
    with pty_for(VirtualNode(spec)) as port:
        assert main(["info", "--port", port, "--keys", str(key_file), "--setkey"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[-4:] == [
        "UART: 1,142,857 baud",
        "Ethernet: 192.0.2.2, UDP port 21586",
        line,
        "frames: 7 seen, 0 damaged, 0 ignored, 0 without room, 0 sent",
    ]


def test_info_shows_nothing_whose_tag_is_wrong(capsys, key_file):
    node = keyed_node()
    answer = node.answer
    node.answer = lambda frame: answer(frame)[:-8] + bytes(8) if frame[0] == Op.DETAILS else answer(frame)
    with pty_for(node) as port:
        assert (main(["info", "--port", port, "--keys", str(key_file)]), capsys.readouterr().out) == (1, "")


@pytest.mark.parametrize(
    ("kind", "protocols"), [("mac32", 1), ("small", 2), ("resident", 3), ("ethernet", 3), ("ddr3", 3)]
)
def test_a_built_in_port_is_the_kind_of_node_that_it_names(capsys, tiny_path, kind, protocols):
    assert main(["info", "--port", f"virtual:{kind}", "--json"]) == 0
    (node,) = json.loads(capsys.readouterr().out)["nodes"]
    assert (len(node["protocols"]), "ethernet" in node) == (protocols, kind in ("ethernet", "ddr3"))
    assert main(["generate", "a", "--tokens", "1", "--model", str(tiny_path), "--port", f"virtual:{kind}"]) == 0
    assert main(["info", "--port", f"virtual:{kind}x"]) == 2
