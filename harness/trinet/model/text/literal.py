"""Keeps what people wrote as text, even where it spells a special token."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence

from trinet.core.errors import InputError
from trinet.core.text import quoted
from trinet.model.text.tokenizer import Tokenizer, any_of

PRIVATE_USE = range(0xF0000, sys.maxunicode + 1)


def literal_tokens(tokenizer: Tokenizer, texts: Sequence[str], frame: Callable[[list[str]], str]) -> list[int]:
    """The tokens of `frame(texts)`, with no special token but the frame's own.

    Where a text spells one, a spare character stands in for the first of its own until the others have been found.
    """
    used = set("".join(texts))
    openers = sorted(used.intersection(special[0] for special in tokenizer.specials))
    hidden = dict(zip(openers, (spare for spare in map(chr, PRIVATE_USE) if spare not in used), strict=False))
    if len(hidden) < len(openers):
        raise InputError("the prompt uses every private character of Unicode")
    opener = re.compile(f"(?={any_of(tokenizer.specials).pattern}).", re.DOTALL)
    framed = frame([opener.sub(lambda found: hidden[found[0]], text) for text in texts])
    tokens = tokenizer.encode(framed, {ord(spare): first for first, spare in hidden.items()})
    # A template may join or cut texts, and a tokenizer may normalise them, so the outcome is checked too.
    own = frame([text.translate(str.maketrans(hidden)) for text in texts]) if hidden else framed
    counts = Counter(tokens)
    for spelt, token in tokenizer.specials.items():
        if counts[token] and token != tokenizer.unknown and counts[token] > own.count(spelt):
            raise InputError(f"the prompt would make the special token {quoted(spelt)}, which only --raw may do")
    return tokens
