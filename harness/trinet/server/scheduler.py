"""One thread that owns the engine, and gives every running request a share of each pass over the weights."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from trinet.core.challenge import new_challenge
from trinet.core.errors import CheckError, InputError, LinkError, TrinetError
from trinet.core.task import Task
from trinet.engine.base import Engine
from trinet.inference.conformance import ProbedEngine
from trinet.inference.decoder import Decoder
from trinet.inference.generation import Generation, advance_texts, batch_size
from trinet.model.types import Model
from trinet.server.conversations import Conversations

Event = str | TrinetError | None
"""A piece of verified text, the error that ends a reply, or None for its proper end."""
Health = Literal["ok", "unreachable", "failed"]

SHARED_PROMPT_BATCH = 32
"""While others wait for their next token, a long prompt gets only this many positions of a pass."""
RETRY_SECONDS = 5


class InternalError(TrinetError):
    """A fault of ours. Its message is only the kind of exception, whose own words could hold a prompt."""


@dataclass(eq=False)
class Job:
    text: Generation
    scope: bytes
    """Whose caches it may use."""
    tell: Callable[[Event], None]
    cancelled: bool = False
    found_by: dict[bytes, int] = field(default_factory=dict)


class Scheduler:
    def __init__(self, model: Model, engine: Engine, task: Task, parallel: int, warn: Callable[[str], None]) -> None:
        self.model, self.engine, self.task, self.parallel, self._warn = model, engine, task, parallel, warn
        self.health: Health = "ok"
        self.counts = Counter[str]()
        self.waiting, self.running = deque[Job](), list[Job]()
        self._decoder = Decoder(model.network, ProbedEngine(engine, new_challenge(), task))
        self._conversations, self._news, self._ending = Conversations(), threading.Event(), False
        self._queue_lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        """The first pass is in the caller's thread, so that the kernels and the weights are ready, or it raises."""
        self._try_a_token()
        self._thread.start()

    def stop(self) -> None:
        self._ending = True
        self._news.set()
        self._thread.join(1)

    def submit(self, job: Job) -> None:
        self.waiting.append(job)
        self._news.set()

    def cancel(self, job: Job) -> None:
        job.cancelled = True
        with self._queue_lock, suppress(ValueError):
            self.waiting.remove(job)

    def _serve(self) -> None:
        while not self._ending:
            self._news.clear()
            self._admit()
            if self.running:
                for level in dict.fromkeys(job.text.routed.decoder.network for job in self.running):
                    if jobs := [job for job in self.running if job.text.routed.decoder.network is level]:
                        self._advance(jobs)
            elif not self._news.wait(RETRY_SECONDS) and self.health == "unreachable":
                self._advance([])

    def _admit(self) -> None:
        self.running = [job for job in self.running if not job.cancelled]
        with self._queue_lock:
            while self.waiting and len(self.running) < self.parallel:
                self._begin(self.waiting.popleft())

    def _begin(self, job: Job) -> None:
        if self.health == "failed":
            job.tell(LinkError("no node is in service, after a failed check"))
        else:
            earlier, job.found_by = self._conversations.take(job.scope, job.text)
            job.text.begin(self._decoder, earlier, max(job.found_by.values(), default=0))
            reused = len(job.text.routed.tokens)
            self.counts.update(reused_tokens=reused, prompt_tokens=len(job.text.prompt_tokens) - reused)
            self.running.append(job)

    def _advance(self, jobs: list[Job]) -> None:
        size = (
            min(batch_size(self.engine), SHARED_PROMPT_BATCH)
            if any(job.text.tokens for job in jobs)
            else batch_size(self.engine)
        )
        made = sum(len(job.text.tokens) for job in jobs)
        try:
            pieces = advance_texts([job.text for job in jobs], size) if jobs else self._try_a_token()
        except Exception as error:
            self._recover(jobs, error)
            return
        self.health = "ok"
        self.counts.update(passes=1, new_tokens=sum(len(job.text.tokens) for job in jobs) - made)
        for job, piece in zip(jobs, pieces, strict=True):
            if piece:
                job.tell(piece)
            if job.text.ended_by:
                self._conversations.keep(job.scope, job.text, job.found_by)
                self._end(job, None)

    def _recover(self, jobs: list[Job], error: Exception) -> None:
        if isinstance(error, CheckError):
            self.counts.update(failed_checks=1)
            self.health = self.health if self.engine.retire_failed(self.task) else "failed"
            self._warn(
                f"a check failed, and {'no node is left' if self.health == 'failed' else 'its node is out'}: {error}"
            )
            jobs = list(self.running) if self.health == "failed" else jobs
        elif isinstance(error, LinkError):
            if self.health == "ok":
                self._warn(str(error))
            self.health = "unreachable"
        elif len(jobs) > 1:
            # One text's own trouble, such as an activation past the contract, must not end the others.
            for job in jobs:
                if job in self.running:
                    job.text.routed.read_again(len(job.text.sequence) - 1)
                    self._advance([job])
            return
        elif not isinstance(error, InputError):
            self._warn(str(error := InternalError(f"a pass ended in a {type(error).__name__}")))
        assert isinstance(error, TrinetError)
        for job in jobs:
            self._end(job, error)

    def _end(self, job: Job, event: Event) -> None:
        self.running.remove(job)
        job.tell(event)

    def _try_a_token(self) -> list[str]:
        decoder = self._decoder.fresh()
        decoder.logits(decoder.advance([0]))
        return []
