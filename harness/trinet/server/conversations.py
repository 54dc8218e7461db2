"""The caches of finished replies, kept for each conversation's next turn.

A cache is found only by the whole of what was asked and answered, within one client's scope. So not even the time
that a reply takes can tell anyone a word of another's conversation.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from trinet.inference.generation import Generation
from trinet.inference.request import Message, Prompt, messages_of
from trinet.inference.router import RoutedDecoder

MOST_BYTES = 1 << 30
MOST_CONVERSATIONS = 128


@dataclass(eq=False)
class Kept:
    routed: RoutedDecoder
    turns: dict[bytes, int]
    """The positions that are due to whoever knows the last turn, or the one before it, from which an edit starts."""
    characters: int
    """Of a plain text's prompt and reply."""

    @property
    def size(self) -> int:
        return self.routed.decoder.cache.codes.nbytes + self.routed.decoder.cache.steps.nbytes


class Conversations:
    def __init__(self) -> None:
        self._kept: list[Kept] = []

    def take(self, scope: bytes, text: Generation) -> tuple[RoutedDecoder | None, dict[bytes, int]]:
        """The cache that this request continues, if there is one, and the turn by which it was found."""
        for name in self._earlier_turns(scope, text):
            for kept in self._kept:
                if name in kept.turns:
                    self._kept.remove(kept)
                    return kept.routed, {name: kept.turns[name]}
        return None, {}

    def keep(self, scope: bytes, text: Generation, found_by: dict[bytes, int]) -> None:
        prompt = text.request.prompt
        whole = (*messages_of(prompt), Message("assistant", text.text)) if text.request.chat else f"{prompt}{text.text}"
        self._kept.append(Kept(text.routed, found_by | {_name(scope, whole): len(text.routed.tokens)}, len(whole)))
        # The newest stays, however large it is.
        while len(self._kept) > MOST_CONVERSATIONS or (
            len(self._kept) > 1 and sum(kept.size for kept in self._kept) > MOST_BYTES
        ):
            del self._kept[0]

    def _earlier_turns(self, scope: bytes, text: Generation) -> Iterator[bytes]:
        """Longest first."""
        prompt = text.request.prompt
        if text.request.chat:
            messages = messages_of(prompt)
            ends = [at + 1 for at, message in enumerate(messages) if message.role == "assistant"][-1:]
        else:
            ends = sorted({kept.characters for kept in self._kept if kept.characters <= len(prompt)}, reverse=True)
        return (_name(scope, prompt[:end]) for end in ends)


def _name(scope: bytes, conversation: Prompt) -> bytes:
    # Clients often strip a reply before they send it back.
    turns = (
        conversation if isinstance(conversation, str) else [(turn.role, turn.content.strip()) for turn in conversation]
    )
    return hashlib.sha256(scope + msgspec.json.encode(turns)).digest()
