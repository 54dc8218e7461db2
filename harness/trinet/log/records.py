"""The records of a log, as docs/log-format.md specifies. Decoding checks every type and range given here."""

import datetime
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple, replace

from trinet.core.task import Consequence
from trinet.core.text import quoted
from trinet.core.trits import Integers
from trinet.inference.request import Message, Role, TextRequest
from trinet.log.finding import Finding, require
from trinet.wire import v2, v3

Count = Annotated[int, Meta(ge=0, le=2**62)]
Word = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Rows = Annotated[int, Meta(ge=1, le=2**32 - 1)]
Long = Annotated[bytes, Meta(min_length=8, max_length=8)]
Tags = Annotated[bytes, Meta(min_length=8, max_length=1 << 20)]
Stamps = Annotated[bytes, Meta(min_length=v2.STAMPS.size, max_length=v2.STAMPS.size)]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Seed = Annotated[str, Meta(pattern=r"\A-?[0-9]{1,100}\Z")]
LONGEST_LABEL = 2000
Label = Annotated[str, Meta(max_length=LONGEST_LABEL)]
Reading = Annotated[float, Meta(ge=-1e300, le=1e300)]
WIDTHS = (1, 2, 4, 8)


class Fields(msgspec.Struct, array_like=True, forbid_unknown_fields=True, frozen=True):
    """An array, not a map: with no keys, none can come twice and be read two ways. A tag comes first."""


class Run(Fields, tag="run", frozen=True):
    matrices: list[Label]
    layers: list[Word]
    act: Label
    vectors: Word
    seed: Seed
    tokens: list[Word]


class Generate(Fields, tag="generate", frozen=True):
    """The plan of a text by release 0.1.0, whose text rules it follows."""

    prompt: str
    max_tokens: Word
    temperature: float
    seed: Seed
    start_token: Word
    stop_tokens: list[Word]
    tokenizer_sha256: Hash
    chat_template_sha256: Hash | None

    @property
    def request(self) -> TextRequest:
        chat = self.chat_template_sha256 is not None
        return TextRequest(self.prompt, self.max_tokens, self.temperature, seed=int(self.seed), chat=chat)


class Turn(Fields, frozen=True):
    role: Role
    content: str


class Text(Fields, tag="text", frozen=True):
    """A request, and the rules by which the model turns text into tokens and back."""

    prompt: str | list[Turn]
    max_tokens: Word
    temperature: float
    top_k: Word
    top_p: float
    stop: tuple[str, ...]
    seed: Seed
    chat: bool
    date: datetime.date | None
    start_token: Word | None
    stop_tokens: list[Word]
    tokenizer_sha256: Hash
    chat_template_sha256: Hash | None
    framing_sha256: Hash

    @property
    def request(self) -> TextRequest:
        prompt = self.prompt if isinstance(self.prompt, str) else tuple(Message(*astuple(turn)) for turn in self.prompt)
        fields = {name: getattr(self, name) for name in TextRequest.__struct_fields__}
        return replace(TextRequest(**fields), prompt=prompt, seed=int(self.seed))


class LogHeader(Fields, tag="header", frozen=True):
    started: Label
    challenge: Annotated[bytes, Meta(min_length=1, max_length=64)]
    model: Label
    model_sha256: Hash
    weights_sha256: Hash
    planes: Word
    contract_sha256: Hash
    tables_sha256: Hash
    plan: Run | Generate | Text
    throwaway: bool = False
    """Whether the signing key was made for this log and then forgotten."""


class Node(Fields, tag="node", frozen=True):
    node: Word
    port: Label
    answerer: Label


class Part(Fields, frozen=True):
    matrix: Label
    first_row: Word
    rows: Rows


class Span(Fields, frozen=True):
    """One piece of work: some rows times some vectors, on one node."""

    node: Word
    parts: Annotated[tuple[Part, ...], Meta(min_length=1, max_length=7)]
    first_vector: Word
    count: Annotated[int, Meta(ge=1, le=256)]

    @property
    def vectors(self) -> range:
        return range(self.first_vector, self.first_vector + self.count)


class Chunks(Fields, tag="chunks", frozen=True):
    span: Span
    op: Literal[1, 4]
    first_job: Count
    nonces: bytes
    tags: Tags


class Sparse(Fields, tag="sparse", frozen=True):
    """Consecutive jobs, with receipts only for those in which neither chunk is all zeros."""

    span: Span
    op: Literal[1, 4]
    first_job: Count
    nonces: bytes
    tags: Annotated[bytes, Meta(max_length=1 << 20)]
    jobs: Annotated[int, Meta(ge=1, le=2**62)]


class Blocks(Fields, tag="blocks", frozen=True, omit_defaults=True):
    span: Span
    vector: Word
    first_row: Word
    rows: Rows
    block_rows: Annotated[int, Meta(ge=1, le=v2.MAX_ROWS)]
    epoch: Long
    first_nonce: Long
    address: Word
    stamps: Stamps
    tags: Tags
    write_words: Annotated[int, Meta(ge=1, le=42)] = 42


class Passes(Fields, tag="passes", frozen=True):
    span: Span
    vector: Word
    vectors: Annotated[int, Meta(ge=1, le=255)]
    first_row: Word
    blocks: Annotated[list[Annotated[int, Meta(ge=1, le=0xFFFF)]], Meta(min_length=1)]
    bits: Annotated[int, Meta(ge=1, le=v3.MOST_BITS)]
    burst_words: Literal[1, 2, 4, 8]
    write_words: Annotated[int, Meta(ge=1, le=42)]
    epoch: Long
    first_nonce: Long
    address: Word
    stamps: Stamps
    tags: Tags


class Results(Fields, tag="product", frozen=True):
    span: Span
    results: bytes


class Position(Fields, tag="position", frozen=True):
    token: Word
    results: list[bytes]


class Escalate(Fields, tag="escalate", frozen=True):
    position: Word


class Trouble(Fields, tag="trouble", frozen=True):
    node: Word | None
    consequence: Consequence
    reason: Label
    where: Label
    detail: Label


class Output(Fields, frozen=True):
    tokens: list[Word]
    text: str
    ended_by: Label
    logits_sha256: Hash


class Power(Fields, frozen=True):
    supply: Label
    idle_watts: Reading
    load_watts: Reading | None
    joules: Reading | None
    samples: Count
    problem: Label | None

    def __post_init__(self) -> None:
        if self.load_watts is None and not self.problem:
            raise ValueError("it has neither a reading under load nor a reason")


class End(Fields, tag="end", frozen=True):
    verdict: Literal["pass", "fail", "incomplete"]
    stopped: Label | None
    output: Output | None
    energy: Power | None


class Resume(Fields, tag="resume", frozen=True):
    started: Label


ReceiptRecord = Chunks | Sparse | Blocks | Passes
Record = LogHeader | Node | ReceiptRecord | Results | Position | Escalate | Trouble | End | Resume


class Entry(Fields, frozen=True):
    """A leaf of the tree."""

    index: Count
    microseconds: Count
    record: Record


encode = msgspec.msgpack.encode
_DECODER = msgspec.msgpack.Decoder(Entry)


def decode(raw: bytes) -> Entry:
    try:
        return _DECODER.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Finding(f"it is malformed: {quoted(str(error), 200)}") from None


def label(text: str) -> str:
    """Any text as a `Label`. A file's name, for one, need not be Unicode."""
    return text.encode(errors="replace").decode()[:LONGEST_LABEL]


def narrowed(results: Integers) -> Integers:
    """In the narrowest little-endian type that holds them."""
    bits = max(int(results.max()), ~int(results.min())).bit_length()
    return results.astype(f"<i{next(width for width in WIDTHS if bits < 8 * width)}")


def unpack_results(packed: bytes, count: int) -> Integers:
    width, rest = divmod(len(packed), count)
    require(width in WIDTHS and not rest, f"{len(packed):,} bytes are not {count:,} results")
    return np.frombuffer(packed, f"<i{width}")
