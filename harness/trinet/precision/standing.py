"""What a certificate is worth today, to this user, for the model as it is being run."""

from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from trinet.audit.signing import PublicKey
from trinet.errors import InputError
from trinet.model.compiled import read_compiled
from trinet.model.types import Model
from trinet.precision.certificate import Certificate, file_sha256, read_certificate, system_hashes
from trinet.precision.status import Standing, Status
from trinet.precision.trust import TrustStore

CLOCK_SLACK = timedelta(days=1)


class Use(NamedTuple):
    """How a model is being run. What is left as None is taken to be as the contract says."""

    model: Model
    positions: int = 0
    temperature: float | None = None
    chat: bool | None = None


def check_certificate(
    folder: str | PathLike[str],
    use: Use | None = None,
    signer: PublicKey | None = None,
    store: TrustStore | None = None,
) -> Standing:
    """With `signer`, that key alone is trusted. Without `use`, the folder's model is read as it runs by default."""
    folder, store = Path(folder), store or TrustStore()
    try:
        certificate, identity = read_certificate(folder)
        if revoked := store.notice(identity, "revoked"):
            return Standing(Status.REVOKED, [revoked])
        if not (str(signer) == certificate.signer if signer else store.trusts(certificate.signer)):
            return Standing(Status.UNVERIFIED, [f"its signer {certificate.signer} is not trusted"])
        doubts = _out_of_date(certificate) + _changed_files(certificate, folder)
        doubts = doubts or _out_of_scope(certificate, use or Use(read_compiled(folder, folder.name)))
    except (InputError, OSError) as error:
        doubts = [str(error)]
    if doubts:
        return Standing(Status.UNVERIFIED, doubts)
    if certificate.status != Status.UNSAT and (drifted := store.notice(identity, "drifted")):
        return Standing(Status.PROVISIONAL, [drifted, *certificate.reasons])
    return Standing(certificate.status, [*certificate.reasons, _scope(certificate)])


def _scope(certificate: Certificate) -> str:
    return (
        f"contract {certificate.contract.name}, on {', '.join(certificate.covered_slices)}, "
        f"up to {certificate.covered_tokens:,} tokens, until {certificate.expires:%Y-%m-%d}"
    )


def _out_of_date(certificate: Certificate) -> list[str]:
    now = datetime.now(UTC)
    if now < certificate.issued - CLOCK_SLACK:
        return [f"it was issued on {certificate.issued:%Y-%m-%d}, and this machine's date is {now:%Y-%m-%d}"]
    return [f"it expired on {certificate.expires:%Y-%m-%d}"] * (now >= certificate.expires)


def _changed_files(certificate: Certificate, folder: Path) -> list[str]:
    # Only what the folder itself lists is opened, never a path from the certificate.
    present = {path.name: path for path in folder.iterdir() if path.is_file()}
    return [
        f"{name} has changed" if name in present else f"{name} is missing"
        for name, digest in certificate.files.items()
        if name not in present or file_sha256(present[name]) != digest
    ]


def _out_of_scope(certificate: Certificate, use: Use) -> list[str]:
    system, covered = certificate.contract.system, certificate.covered_tokens
    temperature = system.temperature if use.temperature is None else use.temperature
    found = system_hashes(use.model, temperature, system.chat if use.chat is None else use.chat, system.context)
    doubts = [f"it was issued for another {part}" for part in found if found[part] != certificate.system.get(part)]
    return doubts + [f"it covers {covered:,} tokens, not {use.positions:,}"] * (use.positions > covered)
