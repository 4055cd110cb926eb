"""A worker's probes, and its vitals as Prometheus metrics. They are built only when scraped."""

from collections.abc import Iterator
from itertools import accumulate

from fastapi import FastAPI
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.utils import floatToGoString

from priorflow.stream.kafka.vitals import COMMIT_BUCKETS, Vitals
from priorflow.stream.serve.probes import family, probes

_PREFIX = "priorflow_worker_"


def create_app(vitals: Vitals) -> FastAPI:
    def collect() -> list[Metric]:
        with vitals.lock:
            return list(_families(vitals))

    app = FastAPI(openapi_url=None)
    app.include_router(probes(vitals.problem, collect, fault=vitals.stuck))
    return app


def _families(vitals: Vitals) -> Iterator[Metric]:
    paused = {model: bool(reason) for model, reason in vitals.paused.items()}
    for kind, name, labels, values, text in [
        (Counter, "events", "model topic outcome", vitals.events, "Events read"),
        (Counter, "rejections", "model reason", vitals.rejections, "Events rejected"),
        (Counter, "alerts", "model type", vitals.alerts, "Alerts published"),
        (Counter, "unmatched", "model kind", vitals.unmatched, "Events that a join dropped"),
        (Counter, "recoveries", "", vitals.recoveries, "Fresh starts from the last commit"),
        (Gauge, "ready", "", vitals.problem() is None, "Whether /readyz passes"),
        (Gauge, "paused", "model", paused, "Whether the model cannot read its input"),
        (Gauge, "lag", "topic partition", vitals.lags, "Offsets past the last commit"),
        (Gauge, "shards", "", vitals.shards, "Shards owned"),
        (Gauge, "keys", "model", vitals.keys, "Keys in the shards owned"),
        (Gauge, "open_impressions", "model", vitals.pending, "Impressions that await a reward"),
        (Gauge, "restore_ratio", "", vitals.restored, "How far the latest restore has come"),
        (Gauge, "last_commit_timestamp_seconds", "", vitals.last_commit or {}, "The last commit"),
    ]:
        yield family(kind, _PREFIX + name, labels, values, text)
    buckets = zip(map(floatToGoString, COMMIT_BUCKETS), accumulate(vitals.commits), strict=True)
    text = "The time that a commit took, learning and publishing included"
    yield Histogram(_PREFIX + "commit_seconds", text, list(buckets), vitals.commit_seconds)
