"""A worker serves probes, and its stats as Prometheus metrics, which are built when scraped."""

import time
from collections.abc import Callable, Iterator
from itertools import accumulate

from fastapi import FastAPI
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.utils import floatToGoString

from priorflow.stream.kafka.worker.stats import COMMIT_BUCKETS, WorkerStats
from priorflow.stream.notify.stats import DeliveryStats, ReceiverStats
from priorflow.stream.serve.http.probes import family, probes

_PREFIX = "priorflow_worker_"


def create_app(stats: WorkerStats) -> FastAPI:
    def collect() -> list[Metric]:
        with stats.lock:
            return list(_families(stats))

    app = FastAPI(openapi_url=None)
    app.include_router(probes(stats.problem, collect, fault=stats.stuck))
    return app


def _families(stats: WorkerStats) -> Iterator[Metric]:
    paused = {model: bool(reason) for model, reason in stats.paused.items()}
    for kind, name, labels, values, text in [
        (Counter, "events", "model topic outcome", stats.events, "Events read"),
        (Counter, "rejections", "model reason", stats.rejections, "Events rejected"),
        (Counter, "alerts", "model type", stats.alerts, "Alerts published"),
        (Counter, "unmatched", "model kind", stats.unmatched, "Events that a join dropped"),
        (Counter, "recoveries", "", stats.recoveries, "Fresh starts from the last commit"),
        (Gauge, "ready", "", stats.problem() is None, "Whether /readyz passes"),
        (Gauge, "paused", "model", paused, "Whether the model cannot read its input"),
        (Gauge, "lag", "topic partition", stats.lags, "Offsets past the last commit"),
        (Gauge, "shards", "", stats.shards, "Shards owned"),
        (Gauge, "keys", "model", stats.keys, "Keys in the shards owned"),
        (Gauge, "open_impressions", "model", stats.pending, "Impressions that await a reward"),
        (Gauge, "restore_ratio", "", stats.restored, "How far the latest restore has come"),
        (Gauge, "last_commit_timestamp_seconds", "", stats.last_commit or {}, "The last commit"),
    ]:
        yield family(kind, _PREFIX + name, labels, values, text)
    buckets = zip(map(floatToGoString, COMMIT_BUCKETS), accumulate(stats.commits), strict=True)
    text = "The time that a commit took, learning and publishing included"
    yield Histogram(_PREFIX + "commit_seconds", text, list(buckets), stats.commit_seconds)
    if stats.delivery.receivers:
        yield from _delivery(stats.delivery)


def _delivery(stats: DeliveryStats) -> Iterator[Metric]:
    now = time.time()
    yield family(Gauge, _PREFIX + "delivering", "", stats.delivering, "Whether it delivers alerts")
    text = "Fresh starts of delivery, after trouble with Kafka"
    yield family(Counter, _PREFIX + "delivery_recoveries", "", stats.errors, text)
    figures: list[tuple[type[Metric], str, Callable[[ReceiverStats], float], str]] = [
        (Counter, "delivered_alerts", lambda each: each.delivered, "Alerts that a receiver took"),
        (Counter, "delivery_failures", lambda each: each.failures, "Requests that failed"),
        (Gauge, "undelivered_alerts", lambda each: each.waiting, "Alerts that wait to be sent"),
        (Gauge, "undelivered_seconds", lambda each: each.waited(now), "The longest such wait"),
        (Gauge, "held_alerts", lambda each: each.held, "Alerts that await a backfill's end"),
    ]
    for kind, name, figure, text in figures:
        values = {receiver: figure(each) for receiver, each in stats.receivers.items()}
        yield family(kind, _PREFIX + name, "receiver", values, text)
