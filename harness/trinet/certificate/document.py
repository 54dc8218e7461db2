"""The certificate: what it holds, and how it is signed, written and read."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict, replace

from trinet.certificate.profile import Profile
from trinet.certificate.status import CertificateStatus, earned, rejudged
from trinet.compiler.contract.evidence import Evidence
from trinet.compiler.contract.terms import Contract
from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.hashing import json_sha256
from trinet.core.numeric_contract import CONTRACT
from trinet.core.schema import Moment, Record, from_data, from_json, to_data
from trinet.inference.tables import tables
from trinet.log.signing import PublicKey, SigningKey
from trinet.model.types import Model

CERTIFICATE, CONTRACT_COPY = "certificate.json", "contract.yaml"
LARGEST_CERTIFICATE = 128 << 20
SIGNED_PREFIX = b"trinet certificate 1\n"
"""Keeps this signature from standing for anything else that the same key signs."""


class Bits(Record, frozen=True):
    """Every byte of the model, its contract and this certificate is in exactly one class."""

    representational: int
    structural: int
    residual: int
    assurance: int

    @property
    def classes(self) -> dict[str, int]:
        return asdict(self)

    @property
    def total(self) -> int:
        return sum(self.classes.values())


class Certificate(Record, frozen=True, kw_only=True):
    version: Literal[1, 2] = 2
    """Version 1 does not hold each document's loss."""
    status: CertificateStatus
    reasons: list[str]
    issued: Moment
    expires: Moment
    signer: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    compiler: str
    reference: str
    reference_sha256: str
    contract: Contract
    texts: dict[str, str]
    """The hashes of the calibration, search and acceptance pieces."""
    files: dict[str, str]
    system: dict[str, str]
    """The hashes of all that decides what the model answers."""
    evidence: Evidence
    bits: Bits
    profiles: dict[str, Profile]
    limitations: list[str]

    @property
    def covered_tokens(self) -> int:
        context = self.contract.system.context
        return min(self.evidence.longest_piece or context, context)

    @property
    def covered_slices(self) -> list[str]:
        """All but those that were not required, and failed."""
        failed = {clause.slice for clause in self.evidence.clauses if not (clause.required or clause.passed)}
        return [name for name in self.contract.domain if name not in failed]


class Signed(Record, frozen=True):
    """The signature covers the data, not its layout, so no way of saving the file changes its id."""

    certificate: dict[str, Any]
    signature: Annotated[str, Meta(pattern="^[0-9a-f]{128}$")]

    @classmethod
    def of(cls, certificate: Certificate, key: SigningKey) -> "Signed":
        body = to_data(certificate)
        return cls(certificate=body, signature=key.sign(SIGNED_PREFIX + json_sha256(body).encode()).hex())

    @property
    def id(self) -> str:
        return json_sha256(self.certificate)

    def encode(self) -> bytes:
        return json.dumps(to_data(self), separators=(",", ":"), allow_nan=False).encode() + b"\n"


def read_certificate(folder: Path) -> tuple[Certificate, str]:
    """A certificate that its own signer signed, and its id. Whether to trust that signer is the caller's to decide."""
    path = folder / CERTIFICATE
    problem = f"{path} is not a certificate of version 1 or 2"
    signed = from_json(read_text(path, LARGEST_CERTIFICATE), Signed, problem)
    certificate = from_data(signed.certificate, Certificate, problem)
    signer = PublicKey(bytes.fromhex(certificate.signer))
    if not signer.verifies(bytes.fromhex(signed.signature), SIGNED_PREFIX + signed.id.encode()):
        raise InputError(f"{path} does not match its signature")
    return certificate, signed.id


def rederived(certificate: Certificate) -> Certificate:
    """With the figures, status and reasons that its contract and measurements give, in place of the stated ones."""
    contract = certificate.contract
    evidence = rejudged(contract, certificate.evidence)
    return replace(certificate, evidence=evidence, **earned(contract, evidence)._asdict())


def system_hashes(model: Model, temperature: float, chat: bool, context: int) -> dict[str, str]:
    return {
        "model": model.sha256,
        "level or router": model.weights_sha256,
        "tokenizer": model.tokenizer.sha256,
        "start and stop tokens": json_sha256([model.start_token, model.stop_tokens]),
        "chat template": json_sha256(model.chat_template if chat else None),
        "sampler": json_sha256([CONTRACT.sampler, float(temperature)]),
        "context": json_sha256(context),
        "numeric contract": CONTRACT.sha256,
        "tables": tables().sha256,
    }
