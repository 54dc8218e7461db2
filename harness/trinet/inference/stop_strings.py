"""Ends a text before a stop string, and holds back whatever may turn out to be the start of one."""

from collections.abc import Sequence


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self._starts = {stop[:length] for stop in stops for length in range(1, len(stop))}
        self._longest = max(map(len, stops), default=0)
        self.found = False

    def add(self, piece: str, last: bool = False) -> str:
        """The text that `piece` makes safe to show."""
        text = self._held + piece
        if places := [text.index(stop) for stop in self._stops if stop in text]:
            self.found, self._held = True, ""
            return text[: min(places)]
        open_ends = (at for at in range(max(len(text) - self._longest, 0), len(text)) if text[at:] in self._starts)
        safe = len(text) if last else next(open_ends, len(text))
        self._held = text[safe:]
        return text[:safe]
