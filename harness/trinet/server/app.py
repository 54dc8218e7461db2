"""The routes, their limits, and the way from a request to the scheduler and back."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from trinet.core.errors import TrinetError
from trinet.log.signing import SigningKey
from trinet.server.errors import Refusal
from trinet.server.gate import Gate
from trinet.server.monitoring import Monitor
from trinet.server.replies import Json, Reply
from trinet.server.requests import Asked, read_request
from trinet.server.scheduler import Event, InternalError, Job, Scheduler

LARGEST_BODY = 1 << 20
BODY_SECONDS = 30


class Api:
    """An ASGI application. `queue` requests may wait, beside those that are running."""

    def __init__(self, scheduler: Scheduler, key: SigningKey, gate: Gate, names: Collection[str], queue: int) -> None:
        self._scheduler, self._key, self._gate, self._names = scheduler, key, gate, names
        self._monitor, self._registry = Monitor(scheduler), CollectorRegistry()
        self._registry.register(self._monitor)
        self._room = scheduler.parallel + queue
        routes = [
            Route("/health", self._health),
            Route("/metrics", self._metrics),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            Route("/v1/public-key", self._public_key),
            Route("/v1/completions", partial(self._completion, False), methods=["POST"]),
            Route("/v1/chat/completions", partial(self._completion, True), methods=["POST"]),
        ]
        # Only its router, so that every error reaches `__call__`.
        self._starlette = Starlette(routes=routes)
        self._starlette.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._gate.refuse_pages((request := Request(scope)).headers)
            scope["caller"] = None if scope["path"] == "/health" else self._gate.caller(request.headers)
            await self._starlette.router({**scope, "app": self._starlette}, receive, send)
        except ClientDisconnect:
            self._monitor.requests["client_left"] += 1
        except Exception as error:
            refusal = self._noted(error)
            # OpenAI's clients would otherwise ask again in silence, and their users never hear of a failed check.
            headers = {429: {"retry-after": "1"}, 502: {"x-should-retry": "false"}}.get(refusal.status)
            await JSONResponse(refusal.as_json(), refusal.status, headers)(scope, receive, send)

    def _noted(self, error: Exception) -> Refusal:
        if isinstance(error, HTTPException):
            error = Refusal(error.status_code, "unknown_url", f"{error.detail}; docs/serve.md lists the routes")
        elif not isinstance(error, Refusal):
            error = Refusal.of(error if isinstance(error, TrinetError) else InternalError(type(error).__name__))
        self._monitor.requests[error.code] += 1
        return error

    async def _health(self, request: Request) -> Response:
        """Anyone may learn the status, as a load balancer must."""
        health, status = self._monitor.health(), 200 if self._scheduler.health == "ok" else 503
        try:
            self._gate.caller(request.headers)
        except Refusal:
            health = {"status": health["status"]}
        return JSONResponse(health, status)

    async def _metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    async def _public_key(self, request: Request) -> Response:
        return Response(self._key.public.pem(), media_type="application/x-pem-file")

    async def _models(self, request: Request) -> Response:
        model, name = self._scheduler.model, request.path_params.get("name")
        if name is not None and name not in self._names:
            raise Refusal(404, "model_not_found", f"this server has only the model {model.name}", "model")
        facts = {"id": model.name, "object": "model", "created": 0, "owned_by": "trinet", "context": model.context}
        return JSONResponse({"object": "list", "data": [facts]} if name is None else facts)

    async def _completion(self, chat: bool, request: Request) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
        return partial(self._within_room, chat, request)

    async def _within_room(self, chat: bool, request: Request, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._room:
            raise Refusal(429, "queue_full", "the queue is full; ask again shortly")
        self._room -= 1
        try:
            body = await _body(request)
            asked = await run_in_threadpool(read_request, body, chat, self._scheduler.model, self._names)
            await self._answer(asked, scope, receive, send)
        finally:
            self._room += 1

    async def _answer(self, asked: Asked, scope: Scope, receive: Receive, send: Send) -> None:
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | ClientDisconnect]()

        def tell(event: Event) -> None:
            # The loop is gone if the server has stopped.
            with suppress(RuntimeError):
                if asked.stream or not isinstance(event, str):
                    loop.call_soon_threadsafe(events.put_nowait, event)

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._scheduler.cancel(job)
            events.put_nowait(ClientDisconnect())

        async def next_piece() -> str | None:
            try:
                event = await events.get()
            except asyncio.CancelledError:
                raise Refusal(503, "stopping", "the server is stopping, so this reply has ended") from None
            if isinstance(event, Exception):
                raise event
            return event

        job = Job(asked.text, hashlib.sha256(scope["caller"] + msgspec.json.encode(asked.client)).digest(), tell)
        reply, watcher = Reply(asked.text, self._key), asyncio.create_task(watch())
        try:
            self._scheduler.submit(job)
            # Until the first piece has passed, an error can still have its own status.
            first = await next_piece()
            if asked.stream:
                chunks = self._chunks(reply, first, next_piece, asked.streams_usage)
                headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
                await StreamingResponse(chunks, media_type="text/event-stream", headers=headers).stream_response(send)
            else:
                await Response(_in_ascii(reply.whole()), media_type="application/json")(scope, receive, send)
                self._monitor.requests["ok"] += 1
        finally:
            watcher.cancel()
            self._scheduler.cancel(job)

    async def _chunks(
        self, reply: Reply, piece: str | None, next_piece: Callable[[], Awaitable[str | None]], usage: bool
    ) -> AsyncIterator[bytes]:
        yield _event(reply.chunk(piece or "", is_first=True))
        try:
            while piece is not None and (piece := await next_piece()) is not None:
                yield _event(reply.chunk(piece))
        except (TrinetError, Refusal) as error:
            yield _event(self._noted(error).as_json())
            return
        yield (
            _event(reply.chunk("", is_last=True))
            + (_event(reply.usage_chunk()) if usage else b"")
            + b"data: [DONE]\n\n"
        )
        self._monitor.requests["ok"] += 1


def _event(data: Json) -> bytes:
    return f"data: {_in_ascii(data)}\n\n".encode()


def _in_ascii(data: Json) -> str:
    """Some clients cut lines at U+2028, and some shells save in another encoding, which would break the signature."""
    return json.dumps(data, separators=(",", ":"))


async def _body(request: Request) -> bytes:
    too_large, body = Refusal(413, "body_too_large", f"a request is at most {LARGEST_BODY:,} bytes"), bytearray()
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > LARGEST_BODY:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, "body_too_slow", f"a request must arrive within {BODY_SECONDS} seconds") from None
    return bytes(body)
