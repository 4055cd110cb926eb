"""The benchmark's own input and check, on which every published figure rests."""

import json
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from functools import reduce

import pytest

from benchmarks import expected, report
from benchmarks.cluster import Cluster
from benchmarks.events import CHUNK, make_chunk, payloads
from benchmarks.feed import Input
from benchmarks.peers import records
from benchmarks.plan import Row
from benchmarks.systems import SYSTEMS
from benchmarks.trial import trial
from benchmarks.workloads import CLIFFS, KEYED, THROUGHPUT
from priorflow.stream.broker import LocalCluster
from priorflow.stream.errors import Failure


def learn_from_json(workload, events):
    """The posteriors of a workload's binary model, from the payloads alone, one at a time."""
    (model,) = workload.models
    seen = defaultdict(list)
    for payload in payloads(workload, events).to_pylist():
        try:
            event = json.loads(payload)
            key, value = (
                reduce(dict.__getitem__, workload.path(column).split("."), event)
                for column in (model.key, model.value)
            )
        except ValueError, KeyError:
            continue
        if isinstance(value, bool):
            when = datetime.fromisoformat(event["ts"]) if workload.iso_times else None
            seen[key].append((when, value))
    posteriors = {}
    for key, outcomes in seen.items():
        alphas = {True: 1, False: 1}
        for when, value in outcomes:
            age = (outcomes[-1][0] - when).total_seconds() / model.half_life_seconds if when else 0
            alphas[value] += 0.5**age
        posteriors[key] = records.binary(alphas[True], alphas[False])
    return posteriors


def check(workload, events, posteriors):
    published = [("ctr", key, json.dumps(record)) for key, record in posteriors.items()]
    expected.check(workload, [(events, 1)], published)


@pytest.mark.parametrize("name", ["clean", "bad", "nested", "wide", "fading", "non-ascii"])
def test_the_check_passes_what_the_payloads_say_and_nothing_else(name):
    workload = CLIFFS[name]
    events = make_chunk(workload, 3)
    posteriors = learn_from_json(workload, events)
    check(workload, events, posteriors)

    key = min(posteriors)
    posteriors[key]["beta"] += 1e-3
    with pytest.raises(Failure, match=f"beta of {key}"):
        check(workload, events, posteriors)
    del posteriors[key]
    with pytest.raises(Failure, match="1 keys missing"):
        check(workload, events, posteriors)


@pytest.fixture(scope="module")
def cluster(local_kafka, tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("kafka")) as local:
        yield Cluster(int(local.bootstrap_servers.rpartition(":")[2]))


def test_a_worker_is_measured_on_events_that_come_round_again(cluster):
    workload = replace(THROUGHPUT["three-models"], zstd=True, max_events=CHUNK)
    with trial(cluster, SYSTEMS["loop"], Input(workload)) as running:
        running.drain(1)
        drain = running.drain(1)
    assert drain.events == CHUNK
    assert 140 < drain.payload_bytes / drain.events < 160
    assert drain.cpu_seconds > 0


def test_output_after_the_clock_stopped_does_not_count(cluster):
    with pytest.raises(Failure, match="ctr: "), trial(cluster, SYSTEMS["loop"], Input(KEYED)) as t:
        t.drain(1)
        early = t.published
        t.drain(1)
        t.published = early


def test_a_table_gives_the_median_the_range_and_the_lead():
    def runs(*seconds):
        return [{"seconds": s, "cpu_seconds": 1, "peak_mb": 1234} for s in seconds]

    rows = [Row("csv", "priorflow", runs(1, 2, 9)), Row("csv", "loop", runs(25))]
    assert report.table("replay", rows).splitlines()[2:] == [
        "| csv | priorflow | 2.00 (1.00–9.00) |  | 1.00 | 1,230 |",
        "| csv | loop | 25.0 | 12.5x | 1.00 | 1,230 |",
    ]
