"""The Merkle tree of RFC 9162, section 2.1, in memory that grows only with the tree's height."""

from collections.abc import Iterable, Sequence
from hashlib import sha256


def leaf_hash(entry: bytes) -> bytes:
    digest = sha256(b"\x00")
    digest.update(entry)
    return digest.digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Tree:
    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []
        """The roots of its perfect subtrees, largest first: one for each set bit of the size."""

    def append(self, entry: bytes) -> None:
        peak, merges = leaf_hash(entry), self.size
        while merges & 1:
            peak, merges = node_hash(self._peaks.pop(), peak), merges >> 1
        self._peaks.append(peak)
        self.size += 1

    @property
    def root(self) -> bytes:
        *others, root = self._peaks or [sha256().digest()]
        for peak in reversed(others):
            root = node_hash(peak, root)
        return root


def inclusion_path(entries: Iterable[bytes], index: int, size: int) -> tuple[bytes, list[bytes]]:
    """Entry `index` of the first `size`, and the hashes that lead from it to their root."""
    subtrees, wanted = {span: Tree() for span in _siblings(index, size)}, b""
    for at, entry in zip(range(size), entries, strict=False):
        if at == index:
            wanted = entry
        else:
            next(tree for span, tree in subtrees.items() if at in span).append(entry)
    return wanted, [tree.root for tree in subtrees.values()]


def includes(root: bytes, size: int, index: int, entry: bytes, path: Sequence[bytes]) -> bool:
    if not 0 <= index < size or len(path) != len(spans := _siblings(index, size)):
        return False
    digest = leaf_hash(entry)
    for span, sibling in zip(spans, path, strict=True):
        digest = node_hash(sibling, digest) if span.start < index else node_hash(digest, sibling)
    return digest == root


def _siblings(index: int, size: int) -> list[range]:
    """The leaves under each hash of an inclusion path, nearest first."""
    spans, start, stop = [], 0, size
    while stop - start > 1:
        split = start + (1 << (stop - start - 1).bit_length() - 1)
        if index < split:
            spans.append(range(split, stop))
            stop = split
        else:
            spans.append(range(start, split))
            start = split
    return spans[::-1]
