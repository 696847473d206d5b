"""The OpenAPI description, made from the types that decode the requests, and its page."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec

from slatewise.logs.requests import Feedback, RankReply, RankRequest

ASSETS = str(files("swagger_ui") / "static")
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>slatewise API</title>
<link rel="icon" href="data:,"><link rel="stylesheet" href="docs/assets/swagger-ui.css">
<div id="api"></div><script src="docs/assets/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null})</script></html>
"""


class Stored(msgspec.Struct):
    event_id: str


class Refusal(msgspec.Struct):
    error: str


_REFUSALS = {
    400: "A field is wrong or past a limit; `error` names it",
    401: "The token is missing or wrong",
    408: "The body stopped arriving",
    413: "The body is too large",
    503: "The store is full, down or busy; send the same call again",
}
_RANK_EXAMPLE = {
    "event_id": "e-1",
    "k": 2,
    "user": {"id": "u7", "session": "v31", "features": {"device": "phone", "age": 31}},
    "items": [{"id": "a", "features": {"topic": "sport", "minutes": 4}}, {"id": "b"}, {"id": "c"}],
    "exclude": ["c"],
}


def describe_api() -> dict[str, Any]:
    types = (RankRequest, RankReply, Feedback, Stored, Refusal)
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )

    def content(kind: type, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[types.index(kind)], **more}}}

    def post(
        summary: str, takes: type, gives: type, example: Any, refusals: dict[int, str]
    ) -> dict[str, Any]:
        responses = {"200": {"description": "Stored for good", **content(gives)}}
        for status, description in sorted((_REFUSALS | refusals).items()):
            responses[str(status)] = {"description": description, **content(Refusal)}
        body = {"required": True, **content(takes, example=example)}
        return {"post": {"summary": summary, "requestBody": body, "responses": responses}}

    def get(summary: str, **more: Any) -> dict[str, Any]:
        return {"get": {"summary": summary, "responses": {"200": {"description": "OK"}}, **more}}

    clash = {409: "The event_id was used for another request"}
    missed = {404: "The event is unknown", 410: "The event's wait has ended"}
    click = {"event_id": "e-1", "clicked": ["b"], "reward": 2.5, "left": False}
    return {
        "openapi": "3.1.0",
        "info": {"title": "slatewise", "version": version("slatewise")},
        "paths": {
            "/v1/rank": post("Choose a slate", RankRequest, RankReply, _RANK_EXAMPLE, clash),
            "/v1/feedback": post("Say what became of a slate", Feedback, Stored, click, missed),
            "/v1/health": get("200 while the server can rank, else 503", security=[]),
            "/metrics": get("Metrics for Prometheus"),
            "/status": get("The status page"),
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}, {}],
    }
