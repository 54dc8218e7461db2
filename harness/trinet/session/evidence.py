"""What a log keeps of a conversation with a node."""

from typing import Literal, NamedTuple

from trinet.core.task import Failure

Consequence = Literal["retried", "lost", "rejected"]
"""A request was sent again, the node was given up as unreachable, or an answer failed a check for good."""


class ChunkEvidence(NamedTuple):
    """Consecutive receipts of version 1."""

    op: int
    first_job: int
    nonces: bytes
    tags: bytes
    jobs: int | None = None
    """Where chunks of zeros are skipped, how many jobs these stand for, sent or not."""


class BlockEvidence(NamedTuple):
    """Consecutive receipts of version 2, for one vector."""

    vector: int
    first_row: int
    rows: int
    block_rows: int
    epoch: int
    first_nonce: int
    address: int
    stamps: bytes
    """As they were before the vector was sent."""
    tags: bytes
    write_words: int
    """The words in each of the vector's requests."""


Evidence = ChunkEvidence | BlockEvidence


class LinkWitness:
    """The part of a `Witness` that a session talks to."""

    failure: Failure | None = None
    """The first check that failed. It stands, however the work ends."""

    def joined(self, node_id: int, port: str, answerer: str) -> None:
        """A node has proved its key for the first time."""

    def troubled(self, node_id: int | None, failure: Failure, consequence: Consequence) -> None:
        """An answer failed, or did not come."""
        if consequence == "rejected":
            self.failure = self.failure or failure
