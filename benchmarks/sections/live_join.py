"""What a join costs on light traffic, and with none."""

import contextlib
import json
import random
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import Producer
from kafka import KafkaAdminClient

from benchmarks.cluster import Cluster
from benchmarks.plan import Plan, Row
from benchmarks.processes import Program, cpu_seconds, started
from benchmarks.systems import PRIORFLOW

_PER_SECOND, _CLICK_RATE, _SHORT = 200, 0.05, 10
_CONFIG = """
name = "{name}"
kafka = {{ bootstrap_servers = "{address}", shards = {shards} }}
[models.ctr]
kind = "binary"
topic = "{name}.shown"
key = "item"
time = "ts"
expire_after = "1h"
join = {{ topic = "{name}.clicks", id = "id", window = "{window}s" }}
"""


def live_join(plan: Plan) -> Iterator[Row]:
    for keys, window in ((100, _SHORT), (10_000, _SHORT), (10_000, 1800)):
        with _running(plan.cluster, 12, window) as (name, worker):
            _feed(plan.cluster, name, keys, 2 * _SHORT + 5)  # Short windows' ids are dropped too.
            runs = [_cost(plan, name, worker, keys) for _ in range(plan.runs)]
        yield Row(f"{keys:,} keys, a window of {window:,} s", "priorflow", runs)
    for shards in (12, 96):
        with _running(plan.cluster, shards, _SHORT) as (name, worker):
            time.sleep(5)
            runs = [_cost(plan, name, worker, keys=0) for _ in range(plan.runs)]
        yield Row(f"no input, {shards} shards", "priorflow", runs)


@contextlib.contextmanager
def _running(cluster: Cluster, shards: int, window: int) -> Iterator[tuple[str, Program]]:
    name = f"bench-{uuid.uuid4().hex[:8]}"
    cluster.create([f"{name}.shown", f"{name}.clicks"])
    with tempfile.TemporaryDirectory(prefix="priorflow-bench-") as folder:
        config = Path(folder) / "config.toml"
        settings = {"address": cluster.address, "shards": shards, "window": window}
        config.write_text(_CONFIG.format(name=name, **settings))
        try:
            with started([PRIORFLOW, "run", "-c", str(config)], Path(folder)) as worker:
                while "input partitions" not in worker.output():
                    worker.check_running()
                    time.sleep(0.1)
                yield name, worker
        finally:
            cluster.delete(name)


def _cost(plan: Plan, name: str, worker: Program, keys: int) -> dict[str, float]:
    seconds, cpu = 10 * plan.scale, cpu_seconds(worker.process)
    stored = _stored_bytes(plan.cluster, f"{name}.state")
    sent = _feed(plan.cluster, name, keys, seconds) if keys else time.sleep(seconds)
    worker.check_running()
    metrics = {"core_percent": 100 * (cpu_seconds(worker.process) - cpu) / seconds}
    if sent:
        metrics["state_per_input"] = (_stored_bytes(plan.cluster, f"{name}.state") - stored) / sent
    return metrics


def _feed(cluster: Cluster, name: str, keys: int, seconds: float) -> int:
    """Send impressions of evenly drawn keys, and their clicks. Return the payloads' bytes."""
    producer, began, sent = Producer({"bootstrap.servers": cluster.address}), time.time(), 0
    for number in range(int(seconds * _PER_SECOND)):
        time.sleep(max(began + number / _PER_SECOND - time.time(), 0))
        click = {"id": str(uuid.uuid4()), "ts": int(time.time() * 1000)}
        events = {"shown": click | {"item": f"item-{random.randrange(keys)}"}}
        for topic, event in (events | {"clicks": click}).items():
            if topic == "shown" or random.random() < _CLICK_RATE:
                payload = json.dumps(event, separators=(",", ":"))
                producer.produce(f"{name}.{topic}", payload)
                sent += len(payload)
    producer.flush()
    return sent


def _stored_bytes(cluster: Cluster, topic: str) -> int:
    """Return the size of a topic's log, with its batch headers and transaction markers."""
    with contextlib.closing(KafkaAdminClient(bootstrap_servers=cluster.address)) as admin:
        [broker] = admin.describe_log_dirs([topic])
    topics = (each for folder in broker["log_dirs"] for each in folder["topics"])
    return sum(part["partition_size"] for each in topics for part in each["partitions"])
