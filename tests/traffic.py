"""Random requests of both versions, good and bad, for comparing one node with another."""

from support import KEY, keyed_node
from trinet.wire import v2
from trinet.wire.common import Op


def twin_of(info_answer, capacity):
    """A virtual node in the same epoch as the freshly keyed node that gave this answer to INFO."""
    twin = keyed_node(capacity=capacity)
    twin.resident.epoch = v2.Info.unpack(info_answer[14:-8]).epoch
    return twin


def random_traffic(twin, rng, count, most_words):
    """Each request is made once the one before it has been fed to `twin`."""
    capacity, earlier = len(twin.resident.weights), b""
    for index in range(count):
        kind = rng.choice(["load"] * 3 + ["vector"] * 2 + ["multiply"] * 4 + ["digest", "odd", "spoilt", "old"])
        words = rng.randint(1, most_words)
        address = rng.choice([0, 0, 3, 2046, capacity - 3])
        header, data = v2.Header(Op.MULTIPLY, 0, 0, address, words, rng.randint(1, 6), rng.randint(1, 3)), b""
        if kind in ("load", "spoilt"):
            header, data = header._replace(op=Op.LOAD), rng.randbytes(min(1024, 16 * words + rng.randrange(4)))
        elif kind == "vector":
            header = header._replace(op=Op.VECTOR, address=rng.choice([0, 0, 0, 2, 1023]))
            data = rng.randbytes(min(1024, 24 * words + rng.choice([0, 0, 5])))
        elif kind == "digest":
            header, data = header._replace(op=Op.DIGEST), rng.randbytes(rng.choice([0, 0, 9]))
        elif kind == "odd":
            changes = [{"op": 0x3F}, {"address": capacity}, {"rows": 0}, {"width": 4}, {"words": 0}, {"words": 1025}]
            header, data = header._replace(**rng.choice([{}, *changes])), rng.randbytes(rng.randrange(9))
        header = header._replace(nonce=twin.resident.last_nonce + rng.randint(1, 1 << 40), length=len(data))
        request = v2.request(header, data, twin.node_id, twin.resident.epoch, KEY)
        if kind == "spoilt":
            at = rng.randrange(13, len(request))
            flipped = request[:at] + bytes([request[at] ^ 1 << rng.randrange(8)]) + request[at + 1 :]
            request = rng.choice([flipped, earlier, request[:11] + b"\x01\x04"])
        elif kind == "old":
            request = b"\xaa\x55" + bytes([rng.choice([0, 1, 2, 3, 4, 0x0F, 0x40])]) + rng.randbytes(21)
        yield request
        earlier = request
        if index % 20 == 19:
            yield b"\xaa\x55\x10" + rng.randbytes(21)
