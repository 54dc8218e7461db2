"""Deals a contract's documents into three parts that share none, and draws pieces of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from trinet.compiler.contract.clauses import fewest_documents
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.documents import Documents, Originals, find_files, read_documents
from trinet.core.errors import InputError
from trinet.core.hashing import json_sha256
from trinet.inference.prompt import chat_frame
from trinet.model.types import Model

DEALING = ("acceptance", "search", "calibration", "acceptance", "calibration")
ACCEPTANCE_SHARE = DEALING.count("acceptance") / len(DEALING)
FEWEST_DOCUMENTS = 7
"""Enough for two in every part."""
USUAL_DOCUMENTS, MOST_DOCUMENTS = 256, 1 << 15
HEADROOM = 1.5
"""Acceptance takes this many times the documents that a model with no loss would need."""
SHORT_PIECE = 32
"""A bound narrows with the number of documents and hardly with their length, so most pieces are short."""
ONE_LONG_IN = 8
LONGEST_CALIBRATION = 256
"""A backward pass keeps every layer's activations."""
USER_SHARE = 4
"""In a chat, one token in so many goes to the user's turn."""


class Piece(NamedTuple):
    """A sequence. The model reads all but its last token, and is judged on each token from `first` + 1 on."""

    slice: str
    document: str
    tokens: tuple[int, ...]
    first: int = 0
    long: bool = False


class Cutter:
    """Cuts pieces as the model will meet text: after any start token, or as a user's turn and the reply to it."""

    def __init__(self, model: Model, context: int, chat: bool, short: int | None) -> None:
        self.model, self.chat = model, chat and model.chats
        start = [] if model.start_token is None else [model.start_token]
        self._before, self._between = chat_frame(model) if self.chat else (start, [])
        self.shortest = 1 if self._before or self._between else 2
        """With nothing before it, a text's first token cannot be judged."""
        self.longest = context + 1 - len(self._before) - len(self._between)
        if self.chat and self.longest < USER_SHARE:
            raise InputError(
                f"the chat template takes {context + 1 - self.longest} tokens, which leaves no room in a "
                f"system.context of {context}: raise that, or set system.chat to false"
            )
        self.short = min(short or self.longest, self.longest)

    def sample(self, name: str, key: str, tokens: list[int]) -> Piece:
        """The document's one piece. Its place and length come from the document's hash."""
        draw, choice = divmod(int(json_sha256(key), 16), ONE_LONG_IN)
        length = min(self.short if choice else self.longest, len(tokens))
        start = draw % (len(tokens) - length + 1)
        return self.piece(name, key, tokens[start : start + length])

    def piece(self, name: str, key: str, run: Sequence[int]) -> Piece:
        asked = len(run) // USER_SHARE * self.chat
        prompt = (*self._before, *run[:asked], *self._between)
        return Piece(name, key, (*prompt, *run[asked:]), max(len(prompt) - 1, 0), len(run) > self.short)


class Corpus(NamedTuple):
    calibration: list[Piece]
    search: list[Piece]
    acceptance: list[Piece]

    def hashes(self) -> dict[str, str]:
        return {part: json_sha256(pieces) for part, pieces in self._asdict().items()}


def read_domain(contract: Contract, folder: Path) -> dict[str, Documents]:
    domain, units = {}, dict[Path, str]()
    for name, part in contract.domain.items():
        paths = find_files(part.files, folder)
        for path in paths:
            # Its text could otherwise be calibrated on as a paragraph, and accepted on as a line.
            if (unit := units.setdefault(path.resolve(), part.document)) != part.document:
                raise InputError(f"{path} is cut by {unit} in one slice and by {part.document} in {name}: choose one")
        domain[name] = documents = read_documents(paths, part.document)
        if len(documents) < FEWEST_DOCUMENTS:
            raise InputError(
                f"the slice {name} has {len(documents)} documents, and needs at least {FEWEST_DOCUMENTS}: "
                "give more files, or set document to paragraph or line"
            )
    return domain


def wanted_documents(contract: Contract, name: str) -> int:
    """How many documents of a slice acceptance takes, if there are that many."""
    needed = math.ceil(HEADROOM * fewest_documents(contract, name))
    return min(max(needed, USUAL_DOCUMENTS, contract.evidence.acceptance_tokens // SHORT_PIECE), MOST_DOCUMENTS)


def cutter_for(contract: Contract, domain: dict[str, Documents], model: Model) -> Cutter:
    """Where documents are few, their pieces are longer, so that the tokens which the contract offers are used."""
    documents = max(min(wanted_documents(contract, name), ACCEPTANCE_SHARE * len(domain[name])) for name in domain)
    short = max(SHORT_PIECE, int(contract.evidence.acceptance_tokens / documents))
    return Cutter(model, contract.system.context, contract.system.chat, short)


def deal(contract: Contract, domain: dict[str, Documents], cutter: Cutter) -> Corpus:
    """A document and its near copies go to the same part, in every slice that holds one of them."""
    effort, originals, dealt = contract.evidence, Originals(), dict[str, str]()
    slices = {
        name: {
            "calibration": _CalibrationPart(name, cutter, effort.calibration_tokens // len(domain)),
            "search": _Part(name, cutter, effort.search_tokens),
            "acceptance": _Part(name, cutter, 0, wanted_documents(contract, name)),
        }
        for name in domain
    }
    # A small slice inside a large one is dealt first, so that it is spread evenly.
    for name in sorted(domain, key=lambda name: len(domain[name])):
        parts, turns = slices[name], cycle(DEALING)
        # Where slices overlap, passing over a full part would draw the shared documents at another rate than the rest.
        overlaps = any(not domain[name].keys().isdisjoint(domain[other]) for other in domain if other != name)
        for key, original, tokens in _distinct(domain[name], cutter, originals):
            dealt[original] = dealt.get(original) or next(turn for turn in turns if overlaps or not parts[turn].full)
            if not (part := parts[dealt[original]]).full:
                part.add(key, tokens)
            if all(part.full for part in parts.values()):
                break
        if any(len(part.documents) < 2 for part in parts.values()):
            raise InputError(
                f"the slice {name} has too few documents for two in each part, "
                "once near copies count as one and those without tokens are left out: give more varied text"
            )
    return Corpus(*([piece for parts in slices.values() for piece in parts[part].pieces()] for part in Corpus._fields))


def draw_pieces(name: str, documents: Documents, cutter: Cutter, count: int) -> list[Piece]:
    """As acceptance draws them, but from all of `documents`."""
    distinct = _distinct(documents, cutter, Originals())
    return [cutter.sample(name, key, tokens) for key, _, tokens in islice(distinct, count)]


def _distinct(documents: Documents, cutter: Cutter, originals: Originals) -> Iterator[tuple[str, str, list[int]]]:
    """The key, the original's key and the tokens of each document that does not nearly copy an earlier one of these."""
    seen = set()
    for key, text in documents.items():
        tokens = cutter.model.tokenizer.encode(text)
        if len(tokens) >= cutter.shortest and (original := originals.of(key, tokens)) not in seen:
            seen.add(original)
            yield key, original, tokens


@dataclass
class _Part:
    """One part's share of a slice. It is full with `budget` judged tokens from `fewest` documents."""

    slice: str
    cutter: Cutter
    budget: int
    fewest: int = 2
    documents: list[list[Piece]] = field(default_factory=list)
    _first_tokens: int = 0

    @property
    def full(self) -> bool:
        """Whether the documents' first pieces are enough."""
        return self._first_tokens >= self.budget and len(self.documents) >= self.fewest

    def add(self, key: str, tokens: list[int]) -> None:
        self.documents.append(pieces := self._cut(key, tokens))
        self._first_tokens += self._size(pieces[0])

    def _cut(self, key: str, tokens: list[int]) -> list[Piece]:
        return [self.cutter.sample(self.slice, key, tokens)]

    def _size(self, piece: Piece) -> int:
        return len(piece.tokens) - 1 - piece.first

    def pieces(self) -> list[Piece]:
        """One from every document before a second from any."""
        pieces, wanted = list[Piece](), self.budget
        for piece in filter(None, chain.from_iterable(zip_longest(*self.documents))):
            if wanted <= 0 and len(pieces) >= len(self.documents):
                break
            pieces.append(piece)
            wanted -= self._size(piece)
        return pieces


class _CalibrationPart(_Part):
    """No bound rests on these, so a document may give several pieces. Every token counts, the template's too."""

    def _cut(self, key: str, tokens: list[int]) -> list[Piece]:
        length = min(self.cutter.longest, LONGEST_CALIBRATION)
        starts = sorted(range(0, len(tokens), length), key=lambda start: json_sha256([key, start]))
        # Only one piece of a document can be short, so no more than these are ever needed.
        runs = (tokens[start : start + length] for start in starts[: self.budget // length + 2])
        return [self.cutter.piece(self.slice, key, run) for run in runs if len(run) >= self.cutter.shortest]

    def _size(self, piece: Piece) -> int:
        return len(piece.tokens) - 1
