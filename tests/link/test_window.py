import numpy as np
import pytest

from support import PROTOCOLS, Tampered, keyed_node, run_on
from trinet import InputError, Plan
from trinet.link.in_process import VirtualLink
from trinet.session.v1_groups import Nonces


class Trickle(VirtualLink):
    """Hands over a few bytes at a time, and notes how many were waiting."""

    def __init__(self, node):
        super().__init__(node)
        self.waiting = []

    def advance(self):
        self.waiting.append(len(self._answers))
        data, self._answers = self._answers[:11], self._answers[11:]
        return data


@pytest.mark.parametrize("window", [1, 24, 26])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_answer_bytes_in_flight_stay_under_512(tiny, protocol, window):
    link = Trickle(keyed_node())
    assert run_on(link, tiny, protocol, Plan(["down"], act="int8", vectors=1), window=window).verdict == "pass"
    assert max(link.waiting) <= max(19 * window, 22 + 3 * 32) < 512


def test_the_window_stays_full_from_one_matrix_to_the_next(tiny):
    link = Trickle(keyed_node())
    assert run_on(link, tiny, plan=Plan()).verdict == "pass"
    assert min(link.waiting[2:-45]) > 23 * 19


def test_a_window_past_the_bridge_is_refused_with_the_reason(tiny):
    node = Tampered(keyed_node())
    with pytest.raises(InputError, match=r"513 answer bytes.*holds 512"):
        run_on(VirtualLink(node), tiny, window=27)
    assert node.requests == b""


def test_nonces_never_repeat():
    nonces = Nonces()
    issued = np.concatenate([nonces.take(count) for count in (1, 70_000, 1_000_000)])
    assert len(np.unique(issued)) == len(issued)
    assert len(np.unique(np.diff(issued))) > len(issued) // 2


def test_running_out_of_nonces_is_an_error_and_not_a_wrap():
    nonces = Nonces()
    nonces._issued = 2**32 - 1
    nonces.take(1)
    with pytest.raises(InputError, match="nonces"):
        nonces.take(1)


def test_the_seed_fixes_the_operands_and_not_the_nonces(tiny):
    def jobs(seed):
        node = Tampered(keyed_node())
        run_on(VirtualLink(node), tiny, plan=Plan(["wq"], seed=seed))
        return np.frombuffer(node.requests[48:-24], np.uint8).reshape(-1, 24)

    first, again, other = jobs(5), jobs(5), jobs(6)
    assert (first[:, 7:] == again[:, 7:]).all()
    assert (first[:, 7:] != other[:, 7:]).any()
    assert (first[:, 3:7] != again[:, 3:7]).any(axis=1).all()
    assert Plan().seed != Plan().seed
