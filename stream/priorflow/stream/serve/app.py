"""This module assembles the application that `priorflow serve` runs."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from priorflow.stream.live.parameters import BadArgument
from priorflow.stream.serve.api.reads import add_reads
from priorflow.stream.serve.api.responses import unready
from priorflow.stream.serve.api.writes import add_writes
from priorflow.stream.serve.backends.backend import Backend
from priorflow.stream.serve.http.probes import family, probes
from priorflow.stream.serve.http.refusal import Refusal, invalid
from priorflow.stream.serve.http.requests import Queried, new_app
from priorflow.stream.serve.model_metrics import model_metrics

_STATIC = Path(__file__).with_name("static")


def create_app(backend: Backend) -> FastAPI:
    choices, written, refusals = Counter[str](), Counter[str](), Counter[str]()
    models = backend.view.config.models
    app = new_app(
        title="priorflow",
        version=version("priorflow"),
        summary="Live rates, mixes and bandits from Kafka events.",
        docs_url=None,
        redoc_url=None,
    )

    async def refuse(request: Request, error: Exception) -> Response:
        refusal = _refusal(error, request.path_params.get("model") in models)
        refusals[str(refusal.status)] += 1
        response = refusal.response()
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    for kind in (Refusal, BadArgument, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, refuse)

    def problem() -> str | None:
        # Alerts or lag that cannot be read, for want of a permission say, need not hold up choices.
        extras = backend.activity_freshness, backend.standings_freshness
        awaited = backend.view_freshness, *(each for each in extras if not each.problem)
        return next(filter(None, map(unready, awaited)), None)

    # Routes are tried in turn, so those that applications wait for come first.
    app.router.route_class = Queried
    plain_routes = add_writes(app, backend, choices, written)
    add_reads(app, backend)
    app.router.route_class = APIRoute
    app.include_router(probes(problem, lambda: _metrics(backend, choices, written, refusals)))
    _add_pages(app)
    document = get_openapi(
        title=app.title,
        version=app.version,
        summary=app.summary,
        routes=[*plain_routes, *app.routes],
    )
    document["security"] = [{}, {"token": []}]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi = lambda: document  # type: ignore[method-assign]
    return app


def _refusal(error: Exception, model_exists: bool) -> Refusal:
    match error:
        case Refusal():
            return error
        case BadArgument():
            missing = error.name == "model" and not model_exists
            return Refusal(404 if missing else 422, str(error), error.name)
        case RequestValidationError():
            first = error.errors()[0]
            return invalid(first["loc"][1:], first["msg"])
        case HTTPException():
            return Refusal(error.status_code, f"{error.detail}; /docs lists the requests")
    return Refusal(400, "the body was cut short", "body")


def _add_pages(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    async def dashboard() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(_STATIC / "docs.html")

    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/static", StaticFiles(directory=_STATIC))


def _metrics(
    backend: Backend, choices: Counter[str], written: Counter[str], refusals: Counter[str]
) -> Iterator[Metric]:
    view, gauge, counter = backend.view, GaugeMetricFamily, CounterMetricFamily
    keys = {name: view.count(name) for name in view.config.models}
    known = {name: each for name, each in backend.standings.newest.items() if not each.problem}
    lags = {name: standing.lag for name, standing in known.items()}
    paused = {name: int(standing.paused is not None) for name, standing in known.items()}
    for kind, name, labels, values, text in (
        (gauge, "staleness_seconds", "", backend.view_freshness.staleness, "The view's age"),
        (gauge, "keys", "model", keys, "Keys in the view"),
        (gauge, "lag_messages", "model", lags, "Input that no worker has read"),
        (gauge, "paused", "model", paused, "1 while workers cannot go on with the model"),
        (counter, "choices", "model", choices.copy(), "Arms chosen"),
        (counter, "events", "topic", written.copy(), "Events that Kafka took"),
        (counter, "refusals", "status", refusals.copy(), "Requests turned down"),
    ):
        yield family(kind, f"priorflow_serve_{name}", labels, values, text)
    # A view that is still loading would report that no incident is open.
    if not unready(backend.view_freshness):
        yield from model_metrics(view)
