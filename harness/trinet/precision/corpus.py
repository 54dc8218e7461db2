"""Deals a contract's documents into three parts that share none, and draws pieces of them."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from trinet.errors import InputError
from trinet.model.types import Model
from trinet.numeric_contract import json_sha256
from trinet.precision.contract import Contract
from trinet.precision.documents import Documents, find_files, read_documents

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
    """A document that two slices hold stays in the first."""
    domain: dict[str, Documents] = {}
    for name, part in contract.domain.items():
        found = read_documents(find_files(part.files, folder), part.document)
        documents = {key: text for key, text in found.items() if not any(key in other for other in domain.values())}
        if len(documents) < FEWEST_DOCUMENTS:
            raise InputError(
                f"the slice {name} has {len(documents)} documents of its own, and needs at least {FEWEST_DOCUMENTS}: "
                "give more files, or set document to paragraph or line"
            )
        domain[name] = documents
    return domain


def deal(contract: Contract, domain: dict[str, Documents], model: Model) -> Corpus:
    corpus, effort = Corpus([], [], []), contract.evidence
    context = contract.system.context
    sizes = {
        "calibration": (min(context, LONGEST_CALIBRATION), effort.calibration_tokens // len(domain)),
        "search": (context, effort.search_tokens),
        "acceptance": (context, effort.acceptance_tokens),
    }
    for name, documents in domain.items():
        for part, pieces in corpus._asdict().items():
            hand = {key: documents[key] for place, key in enumerate(documents) if DEALING[place % len(DEALING)] == part}
            pieces += draw_pieces(name, hand, model, *sizes[part])
    return corpus


def draw_pieces(name: str, documents: Documents, model: Model, context: int, budget: int) -> list[Piece]:
    """One piece from every document before a second from any, until there are `budget` tokens and two documents."""

    def cut(key: str) -> Iterator[Piece]:
        tokens = model.tokenizer.encode(documents[key])
        for start in sorted(range(0, len(tokens), context), key=lambda start: json_sha256([key, start])):
            yield Piece(name, key, (model.start_token, *tokens[start : start + context]))

    pieces: list[Piece] = []
    # A document gives a token at least, so no more of them are ever needed.
    for piece in filter(None, chain.from_iterable(zip_longest(*map(cut, list(documents)[:budget])))):
        if budget <= 0 and len(pieces) >= 2:
            break
        pieces.append(piece)
        budget -= len(piece.tokens) - 1
    if len({piece.document for piece in pieces}) < min(len(documents), 2):
        raise InputError(f"the tokenizer finds no tokens in documents of the slice {name}")
    return pieces
