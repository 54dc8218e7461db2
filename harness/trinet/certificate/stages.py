"""`trinet compile`: the compiler's stages in order, and then the certificate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from trinet.certificate.document import CONTRACT_COPY, Certificate
from trinet.certificate.issue import issue
from trinet.certificate.page import REPORT, render_report
from trinet.certificate.profile import Profile
from trinet.certificate.staging import staged
from trinet.certificate.trust import TrustStore
from trinet.compiler.contract.evidence import Evidence
from trinet.compiler.contract.terms import Contract
from trinet.compiler.contract.yaml_file import read_contract
from trinet.compiler.corpus.pieces import Corpus, Piece, cutter_for, deal, read_domain
from trinet.compiler.design import Designer, prepare
from trinet.compiler.evaluate.controls import run_controls
from trinet.compiler.evaluate.evaluator import Evaluator, open_workers
from trinet.compiler.evaluate.metrics import ANSWERS
from trinet.compiler.evaluate.readings import Reading
from trinet.compiler.evaluate.verification import verify
from trinet.compiler.progress import Progress, silently
from trinet.compiler.reference.float_pass import Reference
from trinet.compiler.reference.source import open_source
from trinet.core.errors import InputError
from trinet.inference.prompt import prompt_tokens
from trinet.log.signing import SigningKey
from trinet.model.formats.compiled import write_compiled
from trinet.model.text.tokenizer import Tokenizer
from trinet.model.types import Model


def compile_model(
    source: str | PathLike[str],
    contract_path: str | PathLike[str],
    out: str | PathLike[str],
    *,
    key: SigningKey | None = None,
    tokenizer: Tokenizer | None = None,
    scheduler: str | None = None,
    progress: Progress = silently,
) -> Certificate:
    """Writes the folder `out`, whole or not at all. Raises `CheckError`, and writes nothing, if a control fails."""
    contract, contract_text = read_contract(Path(contract_path))
    domain = read_domain(contract, Path(contract_path).parent)
    key = key or TrustStore().own_key()
    with staged(Path(out)) as folder, open_workers(scheduler) as workers:
        with progress("read the model and the texts", "pieces"):
            reference, model = open_source(source)
            model = model.with_tokenizer(tokenizer) if tokenizer else model
            model.shape.require_tokens("start token", model.start_token)
            if contract.system.context > model.context:
                raise InputError(
                    f"system.context is {contract.system.context:,}, and the model holds {model.context:,}"
                )
            cutter = cutter_for(contract, domain, model)
            corpus, answers = deal(contract, domain, cutter), _answers(contract, model, reference)
        evaluator = Evaluator(reference, workers, contract.system.temperature)
        with progress("run the controls", "pieces"):
            controls = run_controls(contract, evaluator, model.network, corpus.search + answers)
        encoder, canonical_kl = prepare(reference, model.network, corpus.calibration, progress)
        accepted = Counter(piece.slice for piece in corpus.acceptance)
        texts = corpus.calibration, corpus.search + answers
        design = Designer(contract, encoder, evaluator, *texts, accepted, progress).design()
        del encoder
        with progress("export", "files"):
            write_compiled(folder, replace(model, network=design.network), design.levels, design.route)
            (folder / CONTRACT_COPY).write_bytes(contract_text.encode())
        found = verify(
            folder, contract, evaluator, corpus.acceptance + answers, len(design.levels), design.route, progress
        )
        evidence = Evidence(
            canonical_kl=canonical_kl,
            controls=controls,
            levels=found.levels,
            routed=found.routed,
            worst_input=found.worst_input,
            limits=found.limits,
            tokens_compared=evaluator.tokens_compared,
            longest_piece=max(
                len(piece.tokens) - 1 for piece in corpus.acceptance if contract.domain[piece.slice].required
            ),
            short_piece=cutter.short,
            chat=cutter.chat,
        )
        with progress("certify", "files"):
            profiles = {name: _profile(name, corpus, found.readings) for name in contract.domain}
            certificate = issue(folder, contract, model, corpus.hashes(), evidence, profiles, key)
            (folder / REPORT).write_text(render_report(certificate), "utf-8")
    return certificate


def _answers(contract: Contract, model: Model, reference: Reference) -> list[Piece]:
    pieces = []
    for number, answer in enumerate(contract.answers, 1):
        prompt = prompt_tokens(model, answer.prompt, contract.system.chat)
        if (length := len(prompt) + answer.tokens - 1) > contract.system.context:
            raise InputError(
                f"answer {number} takes {length:,} tokens, and system.context is {contract.system.context:,}"
            )
        tokens = (*prompt, *reference.greedy(prompt, answer.tokens, model.stop_tokens))
        pieces.append(Piece(ANSWERS, str(number), tokens, len(prompt) - 1))
    return pieces


def _profile(name: str, corpus: Corpus, readings: Sequence[Reading]) -> Profile:
    calibration = [piece for piece in corpus.calibration if piece.slice == name]
    return Profile.of(calibration, [reading for reading in readings if reading.piece.slice == name])
