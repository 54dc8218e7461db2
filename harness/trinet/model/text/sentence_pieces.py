"""SentencePiece's merging. A list of ranked merges cannot stand for it, since equal scores go to the leftmost pair."""

import heapq
import re
from collections.abc import Mapping, Sequence
from functools import cache

from trinet.core.errors import InputError

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
WORD_START = re.compile(f"(?<=[^{SPACE}])(?={SPACE})")


class SentencePieces:
    def __init__(self, vocabulary: Mapping[str, int], scores: Sequence[float], prefixed: bool) -> None:
        self._vocabulary, self._scores, self._prefix = vocabulary, scores, " " * prefixed
        self._has_phrases = any(SPACE in piece.lstrip(SPACE) for piece in vocabulary)

    def __call__(self, text: str) -> list[int]:
        text, tokens_of = (self._prefix + text).replace(" ", SPACE), cache(self._tokens)
        # Where no piece spans two words, each distinct word is merged once.
        words = [text] if self._has_phrases else WORD_START.split(text)
        return [token for word in words for token in tokens_of(word)]

    def _tokens(self, text: str) -> list[int]:
        known, tokens = self._vocabulary, []
        for part in self._merged(text):
            for piece in [part] if part in known else [f"<0x{byte:02X}>" for byte in part.encode()]:
                if piece not in known:
                    raise InputError(f"the model's vocabulary has no token for {part!a}")
                tokens.append(known[piece])
        return tokens

    def _merged(self, text: str) -> list[str]:
        # A part is known by where it starts. Once it has joined the one before it, it has no end.
        ends: list[int] = list(range(1, len(text) + 1))
        befores, queue = list(range(-1, len(text))), list[tuple[float, int, int]]()

        def offer(start: int) -> None:
            if start >= 0 and ends[start] < len(text):
                end = ends[ends[start]]
                if (token := self._vocabulary.get(text[start:end])) is not None:
                    heapq.heappush(queue, (-self._scores[token], start, end))

        for start in range(len(text)):
            offer(start)
        while queue:
            _, start, end = heapq.heappop(queue)
            if 0 < (middle := ends[start]) < end and ends[middle] == end:
                ends[start], ends[middle], befores[end] = end, 0, start
                offer(befores[start])
                offer(start)
        return [text[start:end] for start, end in enumerate(ends) if end]
