"""The HTTP routes."""

import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec
import prometheus_client
from litestar import Litestar, MediaType, Request, Response, get, post, route
from litestar.exceptions import HTTPException
from litestar.response import Redirect
from litestar.response.base import ASGIResponse
from litestar.static_files import create_static_files_router

from slatewise.errors import InputError
from slatewise.serving import openapi
from slatewise.serving.access import check_access
from slatewise.serving.bodies import BodyReader
from slatewise.serving.calls import Call, read_feedback, read_rank
from slatewise.serving.limits import RefusedError
from slatewise.serving.service import Service
from slatewise.serving.status import StatusPage
from slatewise.serving.store import StoreUnavailableError

HEALTH = "/v1/health"
_COUNTED_ROUTES = {"/v1/rank", "/v1/feedback", HEALTH, "/metrics", "/status"}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="slatewise"'},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}

log = logging.getLogger(__name__)


def build_app(service: Service, token: str | None, lifespan: Any) -> Any:
    status_page = StatusPage(service.store)

    async def answer(request: Request, decode: Callable[[bytes], Call]) -> ASGIResponse:
        with BodyReader(service.body_budget) as reader:
            body = await reader.read_body(request.receive)
            async with service.body_budget.limit_decoding(len(body)):
                reply = await service.answer(decode(body))
        return ASGIResponse(body=reply, media_type=MediaType.JSON)

    @post("/v1/rank")
    async def rank(request: Request) -> ASGIResponse:
        return await answer(request, read_rank)

    @post("/v1/feedback")
    async def feedback(request: Request) -> ASGIResponse:
        try:
            return await answer(request, read_feedback)
        except RefusedError as refusal:
            if counter := service.metrics.refused_feedback.get(refusal.status):
                counter.inc()
            raise

    @route(HEALTH, http_method=["GET", "HEAD"])
    async def health() -> dict[str, Any]:
        if cause := service.get_refusal_cause():
            # The cause of a fault may name the store, and this route needs no token.
            failing = ", ".join(sorted(service.health.faults))
            raise RefusedError(503, f"unavailable: {failing or cause}")
        reply = {"status": "ok", "model": str(service.decider.version)}
        if degraded := sorted(service.health.degraded):
            return reply | {"status": "degraded", "failing": degraded}
        return reply

    @get("/metrics", media_type="text/plain; version=0.0.4", sync_to_thread=True)
    def metrics() -> bytes:
        return prometheus_client.generate_latest(service.metrics.registry)

    @get("/status", media_type=MediaType.HTML, sync_to_thread=True)
    def status() -> str:
        return status_page.render()

    @get("/")
    async def home() -> Redirect:
        return Redirect("status")

    @get("/openapi.json")
    async def description() -> dict[str, Any]:
        return openapi.describe_api()

    @get("/docs", media_type=MediaType.HTML)
    async def docs() -> str:
        return openapi.PAGE

    assets = create_static_files_router("/docs/assets", [openapi.ASSETS])
    app = Litestar(
        [rank, feedback, health, metrics, status, home, description, docs, assets],
        exception_handlers={Exception: lambda _, error: _refusal(error)},
        lifespan=[lifespan],
        openapi_config=None,
        logging_config=None,
    )
    return _guarded(app, service, token)


def _guarded(app: Litestar, service: Service, token: str | None) -> Any:
    """Check access and count replies outside the router, so that no path can miss either."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        started = time.perf_counter()
        path = scope["path"] if scope["path"] in _COUNTED_ROUTES else "other"

        async def counting_send(message: Any) -> None:
            if message["type"] == "http.response.start":
                service.metrics.requests(path, message["status"]).inc()
                service.metrics.seconds(path).observe(time.perf_counter() - started)
            await send(message)

        try:
            if path != HEALTH:
                check_access(dict(scope["headers"]), token)
        except RefusedError as error:
            refusal = _refusal(error).to_asgi_response(None, Request(scope))
            return await refusal(scope, receive, counting_send)
        await app(scope, receive, counting_send)

    return guarded


def _refusal(error: Exception) -> Response:
    match error:
        case RefusedError():
            status, message = error.status, str(error)
        case InputError():
            status, message = 400, str(error)
        case StoreUnavailableError():
            status, message = 503, str(error)
        case HTTPException():
            status, message = error.status_code, error.detail
        case _:
            log.error("a request failed", exc_info=error)
            status, message = 500, "the request failed; the server's log says why"
    body = msgspec.json.encode(openapi.Refusal(message))
    return Response(
        body, status_code=status, media_type=MediaType.JSON, headers=_HEADERS.get(status)
    )
