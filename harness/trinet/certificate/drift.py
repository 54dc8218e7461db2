"""Tests new text against a certificate."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from trinet.certificate.document import Certificate, read_certificate, rederived
from trinet.certificate.profile import Strangeness, chance_of, strangeness
from trinet.compiler.contract.evidence import Result
from trinet.compiler.contract.terms import Unit
from trinet.compiler.corpus.documents import read_documents
from trinet.compiler.corpus.pieces import Cutter, Piece, draw_pieces
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.evaluate.metrics import judge
from trinet.compiler.evaluate.routing import routed_readings
from trinet.compiler.progress import Progress, silently
from trinet.compiler.reference.source import open_source
from trinet.core.errors import InputError
from trinet.core.text import quoted_name
from trinet.core.threads import map_in_order
from trinet.engine.cpu import CpuEngine
from trinet.inference.decoder import Decoder
from trinet.inference.scoring import surprise
from trinet.model.formats.compiled import read_compiled
from trinet.model.types import Model

FEWEST_DRAWN = 64


class Drift(NamedTuple):
    strangeness: Strangeness
    results: list[Result]
    """The slice's clauses on the new text, if the float model was given."""
    reasons: list[str]
    """Empty where no drift was found."""


def measure_drift(
    folder: str | PathLike[str],
    files: Sequence[str | PathLike[str]],
    *,
    slice_name: str | None = None,
    document: Unit | None = None,
    reference: str | PathLike[str] | None = None,
    progress: Progress = silently,
) -> Drift:
    """Without `slice_name`, a document may be like any covered slice. With `reference`, metrics are measured again."""
    folder = Path(folder)
    certificate = rederived(read_certificate(folder)[0])
    contract = certificate.contract
    names = certificate.covered_slices if slice_name is None else [slice_name]
    if names[0] not in contract.domain or (reference and len(names) > 1):
        raise InputError(f"give --slice, as one of {', '.join(contract.domain)}")
    model = read_compiled(folder, folder.name, len(certificate.evidence.levels) - 1)
    if model.sha256 != certificate.system.get("model"):
        raise InputError(f"{folder} has changed since its certificate was issued")
    documents = read_documents(map(Path, files), document or contract.domain[names[0]].document)
    cutter = Cutter(model, contract.system.context, certificate.evidence.chat, certificate.evidence.short_piece)
    pieces = draw_pieces(
        names[0], documents, cutter, max(contract.evidence.acceptance_tokens // cutter.short, FEWEST_DRAWN)
    )
    if missing := [name for name in names if name not in certificate.profiles]:
        raise InputError(f"the certificate has no profile of the slice {quoted_name(missing[0])}")
    profiles, risk = [certificate.profiles[name] for name in names], 1 - contract.confidence
    if len(pieces) < 2 or chance_of(profiles, len(pieces), len(pieces)) > risk:
        raise InputError(f"{len(pieces)} documents are too few to show drift: give more, or --document paragraph")
    results = _measure_again(folder, certificate, reference, model, pieces, progress) if reference else []
    found = strangeness(profiles, pieces, _surprises(model, pieces, progress))
    reasons = [f"{found.strange} of {found.documents} documents are unlike the certified text"] * (found.chance <= risk)
    return Drift(found, results, reasons + [str(result) for result in results if not result.allows(result.estimate)])


def _surprises(model: Model, pieces: Sequence[Piece], progress: Progress) -> list[float]:
    decoder, surprises = Decoder(model.network, CpuEngine()), []

    def mean_surprise(piece: Piece) -> float:
        hidden = decoder.fresh().advance(piece.tokens[:-1])[piece.first :]
        return fmean(map(surprise, decoder.logit_rows(hidden), piece.tokens[piece.first + 1 :]))

    with progress("score the new text", "documents") as step:
        for value in map_in_order(mean_surprise, pieces):
            surprises.append(value)
            step(len(surprises), len(pieces))
    return surprises


def _measure_again(
    folder: Path,
    certificate: Certificate,
    source: str | PathLike[str],
    top: Model,
    pieces: Sequence[Piece],
    progress: Progress,
) -> list[Result]:
    reference, model = open_source(source)
    if model.sha256 != certificate.reference_sha256:
        raise InputError(f"{source} is not the certificate's float model, {certificate.reference_sha256}")
    evaluator, routed = (
        Evaluator(reference, temperature=certificate.contract.system.temperature),
        certificate.evidence.routed,
    )
    with progress("compare with the float model", "pieces") as step:
        readings = evaluator.read(top.network, pieces, step)
        if routed and routed.route.default:
            low = read_compiled(folder, folder.name, routed.route.level).network
            readings = routed_readings(routed.route, evaluator.read(low, pieces, step), readings)
    return [result.without_sample() for result in judge(certificate.contract, readings)]
