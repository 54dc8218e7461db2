"""What generating and scoring share: a fresh value, conformance probes, and a record of what was done."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from trinet.core.challenge import checked_challenge, derive, new_challenge
from trinet.core.hashing import json_sha256
from trinet.core.numeric_contract import CONTRACT
from trinet.core.task import Task
from trinet.engine.base import Engine
from trinet.inference.conformance import ProbedEngine
from trinet.inference.decoder import Decoder, Logits
from trinet.inference.tables import tables
from trinet.model.types import Model


class TextWork(ABC):
    """Checks its input when it is made, before any engine is needed."""

    def __init__(self, model: Model, challenge: bytes | None) -> None:
        self.model = model
        self.challenge = new_challenge() if challenge is None else checked_challenge(challenge)
        self.task = Task()
        self._hashes = hashlib.sha256(), hashlib.sha256(derive(self.challenge, "logits", 0, 64))
        self._probed: ProbedEngine | None = None

    @property
    def logits_sha256(self) -> str:
        """Of every row of logits used so far, in order, as little-endian int32."""
        return self._hashes[0].hexdigest()

    @property
    def challenged_sha256(self) -> str:
        """Of the same after the challenge and any request, so that only someone who has them all can give it."""
        return self._hashes[1].hexdigest()

    @property
    def conformance_probes(self) -> int:
        return self._probed.probes if self._probed else 0

    def commitments(self) -> dict[str, Any]:
        """What was computed and under which commitments, with `statement_sha256` to bind it all to the challenge."""
        statement = {
            **self._claims(),
            "logits_sha256": self.logits_sha256,
            "model_sha256": self.model.sha256,
            "weights_sha256": self.model.weights_sha256,
            "tokenizer_sha256": self.model.tokenizer.sha256,
            "tables_sha256": tables().sha256,
            "contract_sha256": CONTRACT.sha256,
            "contract": CONTRACT.encoded(),
            "challenge": self.challenge.hex(),
        }
        return statement | {"statement_sha256": json_sha256(statement)}

    @abstractmethod
    def _claims(self) -> dict[str, Any]:
        """This kind of work's exact inputs and outputs."""

    def _commit(self, logits: Logits) -> None:
        for digest in self._hashes:
            digest.update(np.ascontiguousarray(logits, "<i4").data)

    def _start(self, engine: Engine) -> Decoder:
        if self._probed:
            raise RuntimeError("this work has run already; a new run needs a new object and a fresh challenge")
        self._probed = ProbedEngine(engine, self.challenge, self.task)
        return Decoder(self.model.network, self._probed)
