"""`trinet certificate`."""

import argparse
import json
from pathlib import Path
from typing import get_args

from trinet.certificate.check import check_certificate, record_notice
from trinet.certificate.document import Certificate, read_certificate, rederived
from trinet.certificate.drift import measure_drift
from trinet.certificate.status import Assessment, CertificateStatus
from trinet.certificate.trust import TrustStore
from trinet.cli.display import Stages, say, warn
from trinet.cli.ending import ENDING
from trinet.cli.model_options import precision_line
from trinet.cli.options import add_json_option
from trinet.compiler.contract.evidence import Result
from trinet.compiler.contract.terms import Unit
from trinet.core.errors import CheckError, InputError
from trinet.core.schema import to_data
from trinet.core.text import printable, quoted_name
from trinet.log.signing import PublicKey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    check = actions.add_parser("check", help="show a compiled model's status; exits 0 only for CERTIFIED")
    revoke = actions.add_parser("revoke", help="record that a certificate no longer holds")
    drift = actions.add_parser("drift", help="test whether new text is like the certified text")
    trust = actions.add_parser("trust", help="trust the certificates that a key signs")
    for action, function in ((check, _check), (revoke, _revoke), (drift, _drift), (trust, _trust)):
        action.set_defaults(action=function)
    for action in (check, revoke, drift):
        action.add_argument("folder", type=Path, metavar="DIR", help="a compiled model")
    check.add_argument("--public-key", metavar="FILE", help="trust this signer alone (default: those you trust)")
    check.add_argument("--contract", type=Path, metavar="FILE", help="the contract that you were promised")
    check.add_argument("--reference", metavar="MODEL", help="the float model that you were promised")
    revoke.add_argument("--reason", type=printable, default="no reason was given", metavar="TEXT")
    drift.add_argument("files", type=Path, nargs="+", metavar="FILE", help="UTF-8 texts")
    drift.add_argument(
        "--slice", metavar="NAME", help="the slice that they should be like (default: any that is covered)"
    )
    drift.add_argument("--document", choices=get_args(Unit), help="what counts as one (default: as in the contract)")
    drift.add_argument("--reference", metavar="MODEL", help="the float model, to measure the metrics again too")
    drift.add_argument("--record", action="store_true", help="if there is drift, make the status PROVISIONAL")
    trust.add_argument("key", metavar="FILE", help="the signer's public key")
    add_json_option(check)
    add_json_option(drift)


def main(args: argparse.Namespace) -> int:
    return int(args.action(args))


def show_assessment(folder: Path, assessment: Assessment, as_json: bool) -> int:
    """The figures of a certificate that does not verify are not shown."""
    status = ENDING.settle(0 if assessment.status == CertificateStatus.CERTIFIED else CheckError.exit_status)
    believed = assessment.status not in (CertificateStatus.UNVERIFIED, CertificateStatus.REVOKED)
    certificate, identity = read_certificate(folder) if believed else (None, None)
    certificate = certificate and rederived(certificate)
    if as_json:
        body = certificate and to_data(certificate)
        print(json.dumps(assessment._asdict() | {"id": identity, "certificate": body}))
    else:
        say(*(_summary(certificate) if certificate else []), str(assessment))
    return status


def _check(args: argparse.Namespace) -> int:
    if not args.folder.is_dir():
        raise InputError(f"{args.folder} is not a folder; give the one that `trinet compile` wrote")
    signer = PublicKey.read(args.public_key) if args.public_key else None
    assessment = check_certificate(args.folder, signer=signer, contract=args.contract, reference=args.reference)
    return show_assessment(args.folder, assessment, args.json)


def _revoke(args: argparse.Namespace) -> int:
    path = record_notice(args.folder, "revoked", args.reason)
    say(f"REVOKED, by {path}. Others need a copy of that file.")
    return 0


def _trust(args: argparse.Namespace) -> int:
    say(f"trusted, until you delete {TrustStore().trust(PublicKey.read(args.key))}")
    return 0


def _drift(args: argparse.Namespace) -> int:
    options = {"slice_name": args.slice, "document": args.document, "reference": args.reference}
    found, results, reasons = measure_drift(args.folder, args.files, **options, progress=Stages())
    status = ENDING.settle(CheckError.exit_status if reasons else 0)
    if reasons and args.record:
        try:
            record_notice(args.folder, "drifted", "; ".join(reasons))
        except InputError as error:
            warn(str(error))
    assessment = check_certificate(args.folder)._asdict()
    if args.json:
        measured = to_data(results)
        facts = {"drift": bool(reasons), "reasons": reasons, "results": measured, "certificate": assessment}
        print(json.dumps(facts | found._asdict()))
    else:
        strange = (
            f"text      {found.strange} of {found.documents} documents are strange, a chance of {found.chance:.2g}"
        )
        verdict = f"DRIFT: {'; '.join(reasons)}" if reasons else "NO DRIFT FOUND"
        say(*map(_clause, results), strange, *precision_line(assessment), verdict)
    return status


def _clause(result: Result) -> str:
    return f"{'pass' if result.passed else 'FAIL':<10}{result}"


def _summary(certificate: Certificate) -> list[str]:
    evidence, bits = certificate.evidence, certificate.bits
    ranges = [result for level in evidence.levels for result in level.ranges]
    lines = [_clause(result) for result in evidence.clauses if not (result.passed and result in ranges)]
    lines.append(f"levels    {', '.join(f'{level.planes:.2f}' for level in evidence.levels)} planes a block weight")
    if routed := evidence.routed:
        state, missed = "on" if routed.route.default else "off", sum(result.refuted for result in routed.results)
        lines.append(f"router    {state}: {routed.work:.0%} of the top level's work; limits broken: {missed}")
    return [
        *lines,
        f"worst     mean KL {evidence.worst_input.kl:.3g}, of {evidence.worst_input.tried:,} inputs tried",
        f"bits      {bits.total:,}: {', '.join(f'{count:,} {kind}' for kind, count in bits.classes.items())}",
        f"signer    {certificate.signer}",
        f"reference sha256 {quoted_name(certificate.reference_sha256, 64)}",
    ]
