"""Deals a contract's documents into three parts that share none, and draws pieces of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, cycle, zip_longest
from pathlib import Path
from typing import NamedTuple

from trinet.errors import InputError
from trinet.model.types import Model
from trinet.numeric_contract import json_sha256
from trinet.precision.bounds import ENOUGH_DOCUMENTS
from trinet.precision.contract import Contract
from trinet.precision.documents import Documents, find_files, read_documents
from trinet.precision.near_copies import Originals

DEALING = ("acceptance", "search", "calibration", "acceptance", "calibration")
FEWEST_DOCUMENTS = 7
"""Enough for two in every part."""
LONGEST_CALIBRATION = 256
"""A backward pass keeps every layer's activations."""


class Piece(NamedTuple):
    """A sequence. The model reads all but its last token, and is judged on each token from `first` + 1 on."""

    slice: str
    document: str
    tokens: tuple[int, ...]
    first: int = 0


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


def deal(contract: Contract, domain: dict[str, Documents], model: Model) -> Corpus:
    """A document and its near copies go to the same part, in every slice that holds one of them."""
    effort, context, start = contract.evidence, contract.system.context, model.start_token
    calibration = min(context, LONGEST_CALIBRATION), effort.calibration_tokens // len(domain)
    originals, dealt = Originals(), dict[str, str]()
    slices = {
        name: {
            "calibration": _Hand(name, start, *calibration),
            "search": _Hand(name, start, context, effort.search_tokens),
            "acceptance": _Hand(name, start, context, effort.acceptance_tokens, ENOUGH_DOCUMENTS),
        }
        for name in domain
    }
    # A small slice inside a large one is dealt first, so that it is spread evenly.
    for name in sorted(domain, key=lambda name: len(domain[name])):
        hands, turns = slices[name], cycle(DEALING)
        for key, original, tokens in _distinct(domain[name], model, originals):
            dealt[original] = dealt.get(original) or next(turns)
            hands[dealt[original]].offer(key, tokens)
            if all(hand.full for hand in hands.values()):
                break
        if any(len(hand.documents) < 2 for hand in hands.values()):
            raise InputError(
                f"the slice {name} has too few documents for two in each part, "
                "once near copies count as one and those without tokens are left out: give more varied text"
            )
    return Corpus(*([piece for hands in slices.values() for piece in hands[part].pieces()] for part in Corpus._fields))


def draw_pieces(name: str, documents: Documents, model: Model, context: int, budget: int) -> list[Piece]:
    """As acceptance draws them, but from all of `documents`."""
    hand = _Hand(name, model.start_token, context, budget, ENOUGH_DOCUMENTS)
    for key, _, tokens in _distinct(documents, model, Originals()):
        hand.offer(key, tokens)
        if hand.full:
            break
    return hand.pieces()


def _distinct(documents: Documents, model: Model, originals: Originals) -> Iterator[tuple[str, str, list[int]]]:
    """The key, the original's key and the tokens of each document that does not nearly copy an earlier one of these."""
    seen = set()
    for key, text in documents.items():
        if (tokens := model.tokenizer.encode(text)) and (original := originals.of(key, tokens)) not in seen:
            seen.add(original)
            yield key, original, tokens


@dataclass
class _Hand:
    """One part's share of a slice. It is full with `budget` tokens from `fewest` documents."""

    slice: str
    start_token: int
    context: int
    budget: int
    fewest: int = 2
    documents: list[list[Piece]] = field(default_factory=list)
    _first_tokens: int = 0

    @property
    def full(self) -> bool:
        """Whether the documents' first pieces are enough."""
        return self._first_tokens >= self.budget and len(self.documents) >= self.fewest

    def offer(self, key: str, tokens: list[int]) -> None:
        if self.full:
            return
        starts = sorted(range(0, len(tokens), self.context), key=lambda start: json_sha256([key, start]))
        # Only one piece of a document can be short, so no more than these are ever needed.
        runs = [tokens[start : start + self.context] for start in starts[: self.budget // self.context + 2]]
        self.documents.append([Piece(self.slice, key, (self.start_token, *run)) for run in runs])
        self._first_tokens += len(runs[0])

    def pieces(self) -> list[Piece]:
        """One from every document before a second from any."""
        pieces, wanted = list[Piece](), self.budget
        for piece in filter(None, chain.from_iterable(zip_longest(*self.documents))):
            if wanted <= 0 and len(pieces) >= len(self.documents):
                break
            pieces.append(piece)
            wanted -= len(piece.tokens) - 1
        return pieces
