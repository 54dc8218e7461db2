"""Ternary neural-network arithmetic on an FPGA, with every answer checked. docs/python.md describes these names."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"
# Imported on first use, so that `trinet --help` does not wait for NumPy.
_HOMES = {
    "CheckError": "core.errors",
    "Connection": "runner.connection",
    "CpuEngine": "engine.cpu",
    "Decoder": "inference.decoder",
    "Expectations": "audit.expectations",
    "Generation": "inference.generation",
    "GenerationLog": "log.recorder",
    "InputError": "core.errors",
    "LinkError": "core.errors",
    "Matrix": "core.matrix",
    "Message": "inference.request",
    "Plan": "verify.plan",
    "PublicKey": "log.signing",
    "Report": "verify.job",
    "ResumedLog": "audit.resume",
    "RunLog": "log.recorder",
    "Scoring": "inference.scoring",
    "SigningKey": "log.signing",
    "TextRequest": "inference.request",
    "Statement": "log.statement",
    "TrinetError": "core.errors",
    "Verdict": "audit.verdict",
    "audit_log": "audit.auditor",
    "audit_statement": "audit.statement_audit",
    "check_certificate": "certificate.check",
    "compile_model": "certificate.stages",
    "connect": "runner.connection",
    "load_model": "certificate.loading",
    "measure_drift": "certificate.drift",
    "run": "verify.job",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trinet' has no attribute {name!r}")
    return getattr(import_module(f"trinet.{_HOMES[name]}"), name)
