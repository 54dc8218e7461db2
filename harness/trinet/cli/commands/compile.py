"""`trinet compile`."""

import argparse
from contextlib import suppress
from pathlib import Path

from trinet.certificate.check import check_certificate
from trinet.certificate.stages import compile_model
from trinet.certificate.status import Assessment, CertificateStatus
from trinet.cli.commands.certificate import show_assessment
from trinet.cli.display import Stages
from trinet.cli.ending import ENDING
from trinet.cli.options import add_json_option
from trinet.core.errors import CheckError, LinkError
from trinet.log.signing import SigningKey
from trinet.model.text.tokenizer import read_tokenizer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a float Llama, Qwen2, Qwen3 or Mistral model: a file, a folder or a Hugging Face name",
    )
    add("--contract", type=Path, required=True, metavar="FILE", help="the behaviour to keep, in YAML")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, which --model then takes")
    add("--sign-key", metavar="FILE", help="signs the certificate (default: your own key, made on first use)")
    add("--tokenizer", type=Path, metavar="FILE", help="a tokenizer.json (default: the model's own)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers run the evaluations")
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    key = SigningKey.read(args.sign_key) if args.sign_key else None
    tokenizer = args.tokenizer and read_tokenizer(args.tokenizer)
    try:
        compile_model(
            args.model,
            args.contract,
            args.out,
            key=key,
            tokenizer=tokenizer,
            scheduler=args.scheduler,
            progress=Stages(),
        )
    except (CheckError, LinkError) as error:
        if args.json:
            with suppress(OSError):
                show_assessment(args.out, Assessment(CertificateStatus.UNVERIFIED, [str(error)]), as_json=True)
            ENDING.settle(error.exit_status)
        raise
    return show_assessment(args.out, check_certificate(args.out, signer=key.public if key else None), args.json)
