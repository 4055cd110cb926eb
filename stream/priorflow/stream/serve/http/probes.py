"""These routes answer what an orchestrator and Prometheus ask of a process."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.registry import Collector

Problem = Callable[[], str | None]
Collect = Callable[[], Iterable[Metric]]


class _Metrics(Collector):
    def __init__(self, collect: Collect) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return [*self._collect(), *PROCESS_COLLECTOR.collect()]


def probes(problem: Problem, collect: Collect, fault: Problem = lambda: None) -> APIRouter:
    """Return the routes for health, readiness and metrics.

    `problem` says why the process is not ready, and `fault` why it should be restarted.
    """
    router = APIRouter(tags=["operations"], default_response_class=PlainTextResponse)

    @router.get("/healthz", summary="Whether the process is alive")
    async def health() -> Response:
        return _verdict(fault())

    @router.get(
        "/readyz", summary="Whether it is ready", responses={503: {"description": "Why not"}}
    )
    async def readiness() -> Response:
        return _verdict(problem())

    @router.get("/metrics", summary="Metrics for Prometheus")
    def metrics() -> Response:
        return Response(generate_latest(_Metrics(collect)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def family(kind: Callable[..., Any], name: str, labels: str, values: Any, text: str) -> Metric:
    """Build a metric. `labels` holds the names of its labels, with spaces between them.

    `values` is one number, or maps the labels' values to numbers.
    """
    metric = kind(name, text, labels=labels.split())
    for key, value in (values if isinstance(values, Mapping) else {(): values}).items():
        metric.add_metric([key] if isinstance(key, str) else list(map(str, key)), value)
    return cast(Metric, metric)


def _verdict(trouble: str | None) -> Response:
    return PlainTextResponse(f"{trouble or 'ok'}\n", 503 if trouble else 200)
