"""What a certificate is worth today, to this user, for the model as it is being run."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from trinet.certificate.document import CONTRACT_COPY, Certificate, read_certificate, rederived, system_hashes
from trinet.certificate.status import Assessment, CertificateStatus
from trinet.certificate.trust import Kind, TrustStore
from trinet.compiler.contract.yaml_file import read_contract
from trinet.core.errors import InputError
from trinet.core.hashing import file_sha256
from trinet.core.text import quoted_name
from trinet.log.signing import PublicKey
from trinet.model.formats.compiled import read_compiled
from trinet.model.load import source_sha256
from trinet.model.types import Model

CLOCK_SLACK = timedelta(days=1)


class Use(NamedTuple):
    """How a model is being run. What is left as None is taken to be as the contract says."""

    model: Model
    positions: int = 0
    temperature: float | None = None
    chat: bool | None = None
    top_k: int = 0
    top_p: float = 1


def check_certificate(
    folder: str | PathLike[str],
    use: Use | None = None,
    signer: PublicKey | None = None,
    store: TrustStore | None = None,
    *,
    contract: str | PathLike[str] | None = None,
    reference: str | PathLike[str] | None = None,
) -> Assessment:
    """With `signer`, that key alone is trusted. Without `use`, the folder's model is read as it runs by default.

    `contract` and `reference` are the contract's file and the float model that were promised.
    """
    folder, store = Path(folder), store or TrustStore()
    promised = None if contract is None else read_contract(Path(contract))[0]
    float_sha256 = None if reference is None else source_sha256(reference)
    model = use.model if use else _readable_model(folder)
    if refusal := refusal_of(folder, model, store):
        return refusal
    try:
        certificate = rederived(read_certificate(folder)[0])
        if not (str(signer) == certificate.signer if signer else store.trusts(certificate.signer)):
            return Assessment(CertificateStatus.UNVERIFIED, [f"its signer {certificate.signer} is not trusted"])
        doubts = _out_of_date(certificate) + _changed_files(certificate, folder)
        if not (doubts or certificate.contract.promises_as(read_contract(folder / CONTRACT_COPY)[0])):
            doubts.append(f"it was issued under another contract than its {CONTRACT_COPY}")
        if promised and not certificate.contract.promises_as(promised):
            doubts.append(f"it was issued under another contract than {contract}")
        if float_sha256 not in (None, certificate.reference_sha256):
            doubts.append(f"it was issued for another float model than {reference}")
        doubts = doubts or _out_of_scope(certificate, use or Use(model or read_compiled(folder, folder.name)))
    except (InputError, OSError) as error:
        doubts = [str(error)]
    if doubts:
        return Assessment(CertificateStatus.UNVERIFIED, doubts)
    if certificate.status != CertificateStatus.UNSAT and (drifted := store.notice(_subjects(folder, model), "drifted")):
        return Assessment(CertificateStatus.PROVISIONAL, [drifted, *certificate.reasons])
    return Assessment(certificate.status, [*certificate.reasons, _scope(certificate)])


def refusal_of(folder: Path, model: Model | None, store: TrustStore | None = None) -> Assessment | None:
    """REVOKED or UNSAT, if either holds of these weights. Neither needs a trusted signer, and neither expires."""
    if revoked := (store or TrustStore()).notice(_subjects(folder, model), "revoked"):
        return Assessment(CertificateStatus.REVOKED, [revoked])
    with suppress(InputError):
        certificate = rederived(read_certificate(folder)[0])
        is_of_these = (
            model and model.compiled and model.compiled.top_sha256 == certificate.evidence.levels[-1].weights_sha256
        )
        if is_of_these and certificate.status == CertificateStatus.UNSAT:
            return Assessment(CertificateStatus.UNSAT, certificate.reasons)
    return None


def record_notice(folder: Path, kind: Kind, reason: str) -> Path:
    """The notice follows the weights, so that no new signature can shake it off."""
    if not (subjects := _subjects(folder, _readable_model(folder))):
        raise InputError(f"{folder} holds neither a compiled model nor a certificate that can be read")
    return TrustStore().record(subjects[0], kind, reason)


def _readable_model(folder: Path) -> Model | None:
    with suppress(InputError):
        return read_compiled(folder, folder.name)
    return None


def _subjects(folder: Path, model: Model | None) -> list[str]:
    """The names that a notice may go by: the top level's hash, and the certificate's id."""
    subjects = [model.compiled.top_sha256] if model and model.compiled else []
    with suppress(InputError):
        subjects.append(read_certificate(folder)[1])
    return subjects


def _expiry(certificate: Certificate) -> datetime:
    lifetime = min(certificate.expires - certificate.issued, timedelta(certificate.contract.expiry.days))
    return certificate.issued + lifetime


def _scope(certificate: Certificate) -> str:
    slices = ", ".join(map(quoted_name, certificate.covered_slices))
    return (
        f"contract {quoted_name(certificate.contract.name)}, on {slices}, "
        f"up to {certificate.covered_tokens:,} tokens, until {_expiry(certificate):%Y-%m-%d}"
    )


def _out_of_date(certificate: Certificate) -> list[str]:
    now = datetime.now(UTC)
    if now + CLOCK_SLACK < certificate.issued:
        return [f"it was issued on {certificate.issued:%Y-%m-%d}, and this machine's date is {now:%Y-%m-%d}"]
    return [f"it expired on {_expiry(certificate):%Y-%m-%d}"] * (now >= _expiry(certificate))


def _changed_files(certificate: Certificate, folder: Path) -> list[str]:
    # Only what the folder itself lists is opened, never a path from the certificate.
    present = {path.name: path for path in folder.iterdir() if path.is_file()}
    return [
        f"{quoted_name(name)} {'has changed' if name in present else 'is missing'}"
        for name, digest in certificate.files.items()
        if name not in present or file_sha256(present[name]) != digest
    ]


def _out_of_scope(certificate: Certificate, use: Use) -> list[str]:
    system, covered = certificate.contract.system, certificate.covered_tokens
    temperature = system.temperature if use.temperature is None else use.temperature
    found = system_hashes(use.model, temperature, system.chat if use.chat is None else use.chat, system.context)
    doubts = [f"it was issued for another {part}" for part in found if found[part] != certificate.system.get(part)]
    if temperature and (use.top_k or use.top_p != 1):
        doubts.append("its evidence does not cover top-k or top-p")
    routed = certificate.evidence.routed
    if use.model.router and not (doubts or (routed and routed.route.default)):
        doubts.append("its evidence does not cover the router")
    return doubts + [f"it covers {covered:,} tokens, not {use.positions:,}"] * (use.positions > covered)
