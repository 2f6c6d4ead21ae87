"""OpenAI's HTTP routes, over a `Tab`."""

import asyncio
import contextlib
import json
import secrets
import socket
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NoReturn

from aiohttp import web
from aiohttp.typedefs import Handler

from tablm.host import say
from tablm.host.server import OWN_HOST, cannot_listen
from tablm.host.tab import Job, Json, Tab

ROUTES = ("chat/completions", "completions", "embeddings")
MOST_BODY_BYTES = 64 << 20  # a few photos, in base64, which a client sends again with each turn
MOST_DEPTH = 200  # of a body's nesting. Far more would overflow the stack of the tab's Python

# By the name of the error in the tab. Any other is the server's fault.
_STATUSES = {
    **dict.fromkeys(("UsageError", "UnsupportedError", "TemplateError", "ContextFullError"), 400),
    **dict.fromkeys(("FormatError", "MissingFileError"), 400),  # a bad picture, or no tower for it
    "SessionError": 503,
}
_CODES = {"ContextFullError": "context_length_exceeded", "SessionError": "browser_restarting"}


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Api:
    """`origins` are the pages that may call it. `aliases` are further names of the models."""

    def __init__(self, aliases: list[str], key: str | None, origins: Collection[str]) -> None:
        self._loop = asyncio.new_event_loop()
        self.tab = Tab(self._loop)
        self._aliases, self._key, self._origins = aliases, key, origins
        self._started = int(time.time())

    @contextlib.contextmanager
    def listening(self, port: int) -> Iterator[str]:
        """In the background. Gives the address for clients."""
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise cannot_listen(port, error, " Choose another with --port.") from None
        app = web.Application(middlewares=[self._guard], client_max_size=MOST_BODY_BYTES)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_get("/v1/models/{name:.+}", self._describe_model)
        app.router.add_post(f"/v1/{{route:{'|'.join(ROUTES)}}}", self._forward)
        app.on_response_prepare.append(self._share)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        self._loop.run_until_complete(runner.setup())
        self._loop.run_until_complete(web.SockSite(runner, listener).start())
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._check_caller(request)
            if request.method == "OPTIONS":  # a browser asks this first, and without the key
                asked = request.headers.get("Access-Control-Request-Headers", "")
                return web.Response(status=204, headers={"Access-Control-Allow-Headers": asked})
            self._check_key(request)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            refusal = Refusal(413, f"A request may have at most {MOST_BODY_BYTES >> 20} MiB.")
        except web.HTTPException as error:
            known = ", ".join(["GET /v1/models", *(f"POST /v1/{route}" for route in ROUTES)])
            asked = f"{request.method} {request.path:.80}"
            refusal = Refusal(error.status, f"There is no {asked}. The routes are {known}.")
        except Refusal as error:
            refusal = error
        return web.json_response(refusal.body, status=refusal.status)

    def _check_caller(self, request: web.Request) -> None:
        if not OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise Refusal(403, "This server answers only to the names 127.0.0.1 and localhost.")
        if (origin := request.headers.get("Origin")) is not None and origin not in self._origins:
            raise Refusal(403, f"Pages of {origin:.80} may not call this. See --allow-origin.")

    def _check_key(self, request: web.Request) -> None:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        given, wanted = (each.encode(errors="replace") for each in (key.strip(), self._key or ""))
        if wanted and not (scheme.lower() == "bearer" and secrets.compare_digest(given, wanted)):
            raise Refusal(401, "The API key is missing or wrong.", "invalid_api_key")

    async def _share(self, request: web.Request, response: web.StreamResponse) -> None:
        if (origin := request.headers.get("Origin", "")) in self._origins:
            response.headers["Access-Control-Allow-Origin"] = origin

    async def _list_models(self, _: web.Request) -> web.Response:
        await self.tab.first_start.wait()
        return web.json_response({"object": "list", "data": list(map(self._card, self.tab.models))})

    async def _describe_model(self, request: web.Request) -> web.Response:
        place = await self._place_of(request.match_info["name"], must_match=True)
        return web.json_response(self._card(self.tab.models[place]))

    def _card(self, model: Json) -> Json:
        card = {"id": model["name"], "object": "model", "created": self._started}
        return card | {"owned_by": "tablm", "max_model_len": model["context"]}

    async def _place_of(self, name: Any, *, must_match: bool) -> int:
        await self.tab.first_start.wait()
        names = [model["name"] for model in self.tab.models]
        for known in (self._aliases, names):
            if name in known:
                return known.index(name)
        if must_match:
            message = f"There is no model {name!r:.80}. The models are {', '.join(names)}."
            raise Refusal(404, message, "model_not_found")
        return 0

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        body = await _body_of(request)
        model = await self._place_of(body.get("model"), must_match=len(self._aliases) > 1)
        async with self.tab.job(model, request.match_info["route"], body) as job:
            if parts := await job.new_parts():
                return await _stream(request, job, parts)
        if refusal := _refusal_in(job):
            raise refusal
        return web.json_response(job.outcome and job.outcome["result"])


async def _body_of(request: web.Request) -> Json:
    def refuse_constant(name: str) -> NoReturn:
        raise ValueError(f"{name} is no JSON")

    try:
        body = json.loads(await request.read(), parse_constant=refuse_constant)
    except (ValueError, RecursionError, web.RequestPayloadError) as error:
        raise Refusal(400, f"The request's body is not JSON: {error!s:.200}") from None
    if not isinstance(body, dict):
        raise Refusal(400, "The request's body must be a JSON object.")
    level: list[Any] = [body]
    for _ in range(MOST_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise Refusal(400, f"The request is nested more than {MOST_DEPTH} deep.")
    return body


async def _stream(request: web.Request, job: Job, parts: list[Json]) -> web.StreamResponse:
    """As server-sent events. All that has come since the last write goes in one."""
    headers = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-store"}
    response = web.StreamResponse(headers=headers)
    with contextlib.suppress(ConnectionError):  # the client has left
        await response.prepare(request)
        while not (job.outcome and not job.parts):
            await response.write(_events(map(json.dumps, parts)))
            parts = await job.new_parts()
        last = json.dumps(refusal.body) if (refusal := _refusal_in(job)) else "[DONE]"
        await response.write_eof(_events([*map(json.dumps, parts), last]))
    return response


def _events(texts: Iterable[str]) -> bytes:
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def _refusal_in(job: Job) -> Refusal | None:
    if not (failure := job.outcome and job.outcome.get("failure")):
        return None
    name, message = failure["name"], failure["message"]
    if "traceback" in failure:
        say(failure["traceback"])
        message = f"{name}: {message}"
    return Refusal(_STATUSES.get(name, 500), message, _CODES.get(name))
