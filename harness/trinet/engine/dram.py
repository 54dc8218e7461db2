"""Takes a node's DRAM through its bring-up, across any breaks of the link."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from trinet.session.bring_up import Eye, MemoryRequest, bring_up
from trinet.session.groups import BARRIER, RequestGroup
from trinet.session.v2_groups import Requester, V2Group
from trinet.wire import v3
from trinet.wire.common import Answers

REQUESTS_A_GROUP = 16


class MemoryRequests(V2Group):
    is_progress = True

    def __init__(self, requester: Requester, requests: Sequence[MemoryRequest], states: list[v3.MemoryState]) -> None:
        """Each accepted answer's body is added to `states`."""
        self._states = states
        super().__init__(requester.epoch, (requester.request(*request) for request in requests))

    def credit(self, answers: Answers, accepted: NDArray[np.bool_]) -> None:
        bodies = answers.body.reshape(len(self), -1)[: len(accepted)][accepted]
        self._states += [v3.MemoryState.unpack(body.tobytes()) for body in bodies]


class DramStart:
    def __init__(self, burst_words: int) -> None:
        self._steps = bring_up(burst_words)
        self._requests, self._states = next(self._steps), list[v3.MemoryState]()
        self.words, self.eyes = 0, list[Eye]()
        """Set once it is over."""

    def plan(self, requester: Requester) -> Iterator[RequestGroup | None]:
        """What is left to do."""
        while not self.words:
            del self._states[len(self._states) // 2 * 2 :]
            for first in range(len(self._states), len(self._requests), REQUESTS_A_GROUP):
                yield MemoryRequests(requester, self._requests[first : first + REQUESTS_A_GROUP], self._states)
            yield BARRIER
            try:
                self._requests, self._states = self._steps.send(self._states), []
            except StopIteration as end:
                self.words, self.eyes = self._states[-1].dram_words, end.value
