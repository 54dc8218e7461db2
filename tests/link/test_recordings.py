"""The software node and the host's checks, against exchanges recorded from the original RTL."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import RECORDINGS, ROOT, keyed_node, recording, spec_of
from trinet.session.conditions import Flaw, Signer, judge
from trinet.session.v1_groups import V1Group
from trinet.virtual.node import VirtualNode
from trinet.wire.common import DEFAULT_NODE_ID, FLUSH, ZERO_KEY, Op, Status, sign

TEST_KEY = bytes(range(16))


@pytest.mark.parametrize("capacity", [0, 2048])
@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_the_virtual_node_reproduces_every_byte(name, piece, capacity):
    node = VirtualNode(spec_of(capacity=capacity))
    for note, request, response in recording(name):
        assert b"".join(node.feed(request[at : at + piece]) for at in range(0, len(request), piece)) == response, note


def trits(packed):
    return np.array([(0, 1, -1, 0)[byte >> shift & 3] for byte in packed for shift in (0, 2, 4, 6)])


def recorded_groups(name):
    """Each exchange as the host would have set it up, with its results worked out here."""
    memory, key = [bytes(8)] * 256, ZERO_KEY
    for _, request, response in recording(name):
        op, payload, stored = request[2], request[7:23], None
        status, expected = Status.NO_KEY if key == ZERO_KEY else Status.OK, [trits(payload[:8]) @ trits(payload[8:])]
        if op == Op.SETKEY:
            status, key, expected = Status.KEY_SET if key == ZERO_KEY else Status.KEY_LOCKED, TEST_KEY, [0]
        elif op == Op.SETX:
            memory[(27 * payload[0] + payload[1]) % 256], expected = payload[2:10], [payload[1]]
        elif op == Op.DOT6:
            words = [memory[(27 * plane + payload[8]) % 256] for plane in range(6)]
            expected = [trits(payload[:8]) @ trits(x) * (payload[9] >> plane & 1) for plane, x in enumerate(words)]
            stored = np.frombuffer(b"".join(words), np.uint8)[None]
        nonces, payloads = np.frombuffer(request[3:7], "<u4"), np.frombuffer(payload, np.uint8)[None]
        group = V1Group(op, nonces, payloads, np.array(expected).astype(np.int8), stored)
        group.status = status
        assert group.requests[:23] == request[:23]
        yield group, response, Signer(DEFAULT_NODE_ID, key)


@pytest.mark.parametrize("name", ["mac32", "unkeyed", "batch"])
def test_the_host_accepts_each_recorded_answer_and_none_with_a_flipped_byte(name):
    for group, response, signer in recorded_groups(name):
        assert not judge(group, response, signer).flaws.any()
        assert judge(group, response[:-1], signer).flaws[0] & Flaw.FRAME
        for at in range(len(response)):
            flipped = response[:at] + bytes([response[at] ^ 1 << at % 8]) + response[at + 1 :]
            assert judge(group, flipped, signer).flaws.all()


def test_the_published_siphash_value():
    assert sign(bytes(range(15)), TEST_KEY).hex() == "e545be4961ca29a1"


def test_a_short_key_is_not_padded():
    with pytest.raises(ValueError, match="16 bytes"):
        sign(b"", bytes(15))


@given(st.lists(st.sampled_from([b"\xaa\x55", b"\xaa\x55\x11", b"\0\4", b"\xaa"]) | st.binary(max_size=12)))
def test_the_flush_leaves_the_parser_idle_after_anything(pieces):
    node, request = keyed_node(), recording("mac32")[1][1]
    node.feed(b"".join(pieces) + FLUSH)
    assert node.feed(request) == keyed_node().feed(request)


def test_the_worked_example_of_version_2_is_what_a_node_answers():
    example = (ROOT / "docs/protocol-v2.md").read_text().partition("## Worked example")[2]
    exchanges = re.findall(r"(aa55[^A-Z]*?)answer([\s\da-f]*)\n", example)
    node, key = VirtualNode(), bytes(range(16))
    node.sign_as(DEFAULT_NODE_ID, key)
    node.resident.epoch = 1
    for request, answer in exchanges:
        assert node.feed(bytes.fromhex(request.replace("data", ""))) == bytes.fromhex(answer)
    assert len(exchanges) == 5
    assert f"`{sign(bytes.fromhex(example.splitlines()[-1]), key).hex()}`" in example
