"""Writes the signed certificate for a verified folder."""

from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from trinet.certificate.document import CERTIFICATE, CONTRACT_COPY, Bits, Certificate, Signed, system_hashes
from trinet.certificate.profile import Profile
from trinet.certificate.status import earned
from trinet.compiler.contract.clauses import CEILING_FACTOR
from trinet.compiler.contract.evidence import Evidence
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import ONE_LONG_IN
from trinet.compiler.evaluate.verification import STRUCTURAL_FILES, file_bits
from trinet.core.hashing import file_sha256
from trinet.log.records import label
from trinet.log.signing import SigningKey
from trinet.model.formats.compiled import level_file, read_compiled
from trinet.model.types import Model

LIMITATIONS = [
    "It compares with the float model, and says nothing of whether that model is right or safe.",
    "The bounds are for text drawn like the named slices, whose documents are taken to be independent.",
    f"In the bound on a mean, a document's loss counts as at most {CEILING_FACTOR} times the limit.",
    "Each position was judged after the text's own tokens. Two generated texts can still part ways.",
    "The worst input is the worst that was found, not the worst that exists.",
    "The integers were computed on a CPU. No board took part.",
    "Compiling again until acceptance passes, on the same text, weakens the stated confidence.",
]


def issue(
    folder: Path,
    contract: Contract,
    source: Model,
    texts: dict[str, str],
    evidence: Evidence,
    profiles: dict[str, Profile],
    key: SigningKey,
) -> Certificate:
    now, system, assessment = datetime.now(UTC).replace(microsecond=0), contract.system, earned(contract, evidence)
    bits = Bits(
        representational=file_bits(folder, level_file(0)),
        structural=file_bits(folder, *STRUCTURAL_FILES),
        residual=file_bits(folder, *map(level_file, range(1, len(evidence.levels)))),
        assurance=0,
    )
    certificate = Certificate(
        status=assessment.status,
        reasons=assessment.reasons,
        issued=now,
        expires=now + timedelta(contract.expiry.days),
        signer=str(key.public),
        compiler=f"trinet {version('trinet')}",
        reference=label(source.name),
        reference_sha256=source.sha256,
        contract=contract,
        texts=texts,
        files={path.name: file_sha256(path) for path in sorted(folder.iterdir())},
        system=system_hashes(read_compiled(folder, folder.name), system.temperature, system.chat, system.context),
        evidence=evidence,
        bits=bits,
        profiles=profiles,
        limitations=[*_reach(evidence), *LIMITATIONS],
    )
    # The certificate counts its own bits, and writing the count can lengthen it.
    while True:
        encoded = Signed.of(certificate, key).encode()
        if (assurance := 8 * len(encoded) + file_bits(folder, CONTRACT_COPY)) == certificate.bits.assurance:
            (folder / CERTIFICATE).write_bytes(encoded)
            return certificate
        certificate = replace(certificate, bits=replace(bits, assurance=assurance))


def _reach(evidence: Evidence) -> list[str]:
    """What the acceptance text was."""
    form = "a user's turn and the reply, through the chat template" if evidence.chat else "plain text"
    return [
        f"No text longer than {evidence.longest_piece:,} tokens was tested, so none is covered.",
        f"A document gave one piece, read as {form}: up to {evidence.short_piece:,} tokens of it, "
        f"or for one document in {ONE_LONG_IN}, as many as the context holds.",
    ]
