"""Whether a log or a statement is of the auditor's own model.

Other arithmetic is a finding. Another model is only the wrong input, and raises `InputError`.
"""

from trinet.core.errors import InputError
from trinet.core.numeric_contract import CONTRACT
from trinet.inference.generation import template_sha256
from trinet.inference.tables import tables
from trinet.log.finding import require
from trinet.log.records import Generate, LogHeader, Run, Text
from trinet.log.statement import Generated, Statement
from trinet.model.types import Model


def require_commitments(header: LogHeader | Statement, model: Model) -> None:
    source = "log" if isinstance(header, LogHeader) else "statement"
    require(header.contract_sha256 == CONTRACT.sha256, f"the numeric contract {header.contract_sha256} is not ours")
    require(header.tables_sha256 == tables().sha256, f"the tables {header.tables_sha256} are not the contract's")
    if header.weights_sha256 != model.weights_sha256:
        raise InputError(_needed_model(header, model, source))
    require(header.planes == model.planes, f"it says {header.planes:,} planes, and these weights have {model.planes}")
    text = header.plan if isinstance(header, LogHeader) else header
    if isinstance(text, Run):
        return
    if text.tokenizer_sha256 != model.tokenizer.sha256:
        raise InputError(
            f"this {source} needs the tokenizer with sha256 {text.tokenizer_sha256}; give it with --tokenizer"
        )
    plan = text.claim if isinstance(text, Statement) else text
    stops = plan.stop_tokens if isinstance(plan, Generate | Text | Generated) else list(model.stop_tokens)
    if (template := getattr(plan, "chat_template_sha256", None)) not in (None, template_sha256(model.chat_template)):
        raise InputError(f"this {source} needs a model whose chat template has sha256 {template}")
    if (text.start_token, tuple(stops)) != (model.start_token, model.stop_tokens):
        raise InputError(
            f"this {source} has the start token {text.start_token} and the stop tokens {stops!s:.80}, "
            "which are not the model's; accept them with --start-token and --stop-token"
        )
    if isinstance(plan, Text | Generated) and plan.framing_sha256 != model.framing.sha256:
        raise InputError(
            f"this {source} needs special tokens with sha256 {plan.framing_sha256}; "
            "give the model's tokenizer_config.json and any --start-token that were used"
        )


def _needed_model(header: LogHeader | Statement, model: Model, source: str) -> str:
    planes = header.planes if 1 <= header.planes <= CONTRACT.plane_limit else None
    if header.model_sha256 == model.sha256 and model.compiled:
        return f"this {source} is of another level of {model.name}; give the --level that was used"
    if header.model_sha256 == model.sha256 and model.rounded_to and planes not in (None, model.rounded_to):
        return (
            f"this {source} is of {model.name} rounded to other planes than {model.rounded_to}; give --planes {planes}"
        )
    if header.model_sha256 == model.sha256 and model.framing.llama_cpp and not model.rounded_to:
        return (
            f"this {source} is of {model.name} read in another way; for a BitNet GGUF file give the --gate and "
            "--i2s-layout that were used, which release 0.1.0 took to be relu2 for bitnet-b1.58, and x86"
        )
    rounding = f" on {planes} planes" if planes not in (None, 1) else ""
    return (
        f"this {source} needs the model with sha256 {header.model_sha256}{rounding} (weights {header.weights_sha256}), "
        f"and {model.name} has other weights; give it with --model"
    )
