"""Ternary neural-network arithmetic on an FPGA, with every answer checked. docs/python.md describes these names."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"
# Imported on first use, so that `trinet --help` does not wait for NumPy.
_HOMES = {
    "CheckError": "errors",
    "Connection": "connection",
    "CpuEngine": "engine.cpu",
    "Decoder": "inference.decoder",
    "Expectations": "audit.expectations",
    "Generation": "inference.generation",
    "GenerationLog": "audit.recorder",
    "InputError": "errors",
    "LinkError": "errors",
    "Matrix": "matrix",
    "Plan": "plan",
    "PublicKey": "audit.signing",
    "Report": "report",
    "ResumedLog": "audit.resume",
    "RunLog": "audit.recorder",
    "Scoring": "inference.scoring",
    "SigningKey": "audit.signing",
    "TrinetError": "errors",
    "Verdict": "audit.verdict",
    "audit_log": "audit.auditor",
    "check_certificate": "precision.standing",
    "compile_model": "precision.compiler",
    "connect": "connection",
    "load_model": "loading",
    "measure_drift": "precision.monitor",
    "run": "verify",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trinet' has no attribute {name!r}")
    return getattr(import_module(f"trinet.{_HOMES[name]}"), name)
