"""Events over time, in a fixed number of bins that widen as a log goes on."""

from collections import Counter

BINS = 160


class Timeline:
    def __init__(self) -> None:
        self.bin_microseconds = 1000
        self.microseconds = 0
        self.bins = [Counter[str]() for _ in range(BINS)]

    def add(self, microseconds: int, event: str, count: int = 1) -> None:
        while microseconds >= BINS * self.bin_microseconds:
            merged = [first + second for first, second in zip(self.bins[::2], self.bins[1::2], strict=True)]
            self.bins = merged + [Counter() for _ in merged]
            self.bin_microseconds *= 2
        self.bins[microseconds // self.bin_microseconds][event] += count
        self.microseconds = microseconds

    def total(self, event: str) -> int:
        return sum(counts[event] for counts in self.bins)

    def series(self, event: str) -> list[int]:
        return [counts[event] for counts in self.bins[: self.microseconds // self.bin_microseconds + 1]]
