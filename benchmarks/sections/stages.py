"""What each stage of the worker costs, in one process and with no broker."""

import struct
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import wire
from benchmarks.events import labels, make_chunk, payloads
from benchmarks.plan import Plan, Row
from benchmarks.systems import Job, write_config
from benchmarks.workloads import KEYED, PARTITIONS
from priorflow.stream.cli import heap
from priorflow.stream.config import load
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import Fetch, OffsetRange
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.kafka.adapter.batch import batches
from priorflow.stream.kafka.adapter.unbatch import Batches
from priorflow.stream.models import models_of

_FETCH = 6000  # events, which about fill a partition's megabyte
_FETCHES = 240  # in one commit: about a second's work


def stages(plan: Plan) -> Iterator[Row]:
    heap.tune()
    with tempfile.TemporaryDirectory() as folder:
        job = Job("bench", "localhost:9092", KEYED, 0, Path(folder))
        config = load(write_config(job))
    tasks = Tasks(config, models_of(config))
    extents = {
        TopicPartition(job.topic, n): OffsetRange("", PARTITIONS, 0, 0) for n in range(PARTITIONS)
    }
    tasks.adopt_sources(extents, Control())
    for number in range(config.kafka.shards):
        tasks.adopt_shard(tasks.new_shard(number))
    fetched = [_fetched(index) for index in range(PARTITIONS)]
    runs = [_commit(tasks, job.topic, fetched) for _ in range(plan.runs + 1)][1:]
    for stage in runs[0]:
        yield Row(stage, "priorflow", [{"ns": run[stage] / _FETCH / _FETCHES} for run in runs])


def _fetched(index: int) -> bytes:
    events, rows = make_chunk(KEYED, index), np.arange(_FETCH)
    keys, values = labels(KEYED, "item", events.columns["item"]), payloads(KEYED, events)
    encoded = wire.encode_batches(keys.take(rows), values.take(rows), np.full(60, 100), False)
    return b"".join(struct.pack(">q", 100 * n) + batch[8:] for n, batch in enumerate(encoded))


def _commit(tasks: Tasks, topic: str, fetched: list[bytes]) -> Counter[str]:
    spent: Counter[str] = Counter()
    source, now = tasks.sources[topic], time.time_ns() // 1000

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        began = time.thread_time_ns()
        yield
        spent[name] += time.thread_time_ns() - began

    for number in range(_FETCHES):
        place = TopicPartition(topic, number % PARTITIONS)
        [start] = source.offsets(place)
        with stage("check and split record batches"):
            [(_, (offsets, *rest))] = Batches(fetched[place.partition], []).pieces(0)
        with stage("decode JSON"):
            batch = source.decode(Fetch(place, start, start + _FETCH, offsets + start, *rest))
        with stage("read keys and outcomes"):
            source.read(place, start, start + _FETCH, batch, now)
            del batch
    with stage("shuffle: sort, encode and decode blocks"):
        for name, shard, records in list(tasks.commit().writes):
            if name == tasks.config.topics.shuffle:
                offsets = np.arange(len(records.keys))
                tasks.receive(
                    Fetch(TopicPartition(name, shard or 0), 0, 0, offsets, offsets, records), now
                )
    with stage("update, and watch for drift"):
        commit = tasks.commit()
    with stage("write posteriors and state"):
        for write in commit.writes:
            list(batches(write.records, 0))
    return spent
