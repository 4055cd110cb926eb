"""The pooled prior across workers, on a real broker."""

import csv
import gzip
import json
import math
import os
import time
from itertools import batched, islice

import pytest

from priorflow.stream import LiveView
from priorflow.stream.kafka.output import Output
from priorflow.stream.kafka.priors import Priors
from priorflow.stream.live.present import Present
from priorflow.stream.models import models_of
from tests.stream.kafka.peer import PATIENCE

FLIGHTS = int(os.environ.get("PRIORFLOW_TEST_FLIGHTS", 5000))


@pytest.mark.main_job
def test_two_workers_share_one_prior_and_a_reset_forgets_it(service):
    for _ in range(2):
        service.start()
    service.settled(2)
    service.feed(3000, keys=60)
    service.caught_up()
    with LiveView(service.config()) as view:

        def agreed():
            """The topic's records come to be under the prior that readers have."""
            unseen = view.posterior("rate", "new")
            means = [a / (a + b) for a, b in (r["prior"] for r in service.posteriors().values())]
            near = means == pytest.approx([unseen["probability"]] * 60, abs=0.01)
            return near and sum(unseen["prior"]) > 100

        service.until(agreed)
        assert view.posterior("rate", "new")["probability"] == pytest.approx(0.3, abs=0.03)
    for worker in service._workers:
        worker.stop()
    assert service.cli("state reset", "rate").status == 0
    last = {each.key(): each.value() for each in service.peer.read(service.topic("priors"))}
    assert last and not any(last.values())


def test_two_workers_predict_real_flights_nearly_as_well_as_replay(service, public_data, tmp_path):
    """Each ten flights are predicted as a reader would, sent, and waited for."""
    with gzip.open(public_data / "nyc_flights_2013.csv.gz", "rt") as file:
        rows = islice((row for row in csv.DictReader(file) if row["cancelled"] == "0"), FLIGHTS)
        flights = [row | {"late": float(row["dep_delay"]) > 15} for row in rows]
    service.rate |= {"key": ["origin", "dest"], "parent": "origin", "value": "late"}
    service.rate |= {"time": "ts", "half_life": "auto"}
    service.kafka |= {"shards": 4, "commit_interval": "10ms"}
    (tmp_path / "in.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in flights))
    assert service.cli("replay", tmp_path / "in.jsonl", "--out", tmp_path).status == 0
    replayed = json.loads((tmp_path / "models.jsonl").read_text())["score"]["log_loss"]

    for _ in range(2):
        service.start()
    service.settled(2)
    config, producer, loss, sent = service.config(), service.peer.producer(), 0.0, 0
    model = models_of(config)["rate"]
    with Output(config) as output, Priors(config, [model]) as priors:
        records = dict(output.current())
        for some in batched(flights, 10, strict=False):
            priors.read()
            present = Present(model, priors.pools["rate"])
            for flight in some:
                key = [flight["origin"], flight["dest"]]
                encoded = json.dumps(key, separators=(",", ":")).encode()
                published = records.get(model.prefix + encoded + b"]")
                record = present.record(published) if published else present.unseen(key, encoded)
                chance = json.loads(record)["probability"]
                loss -= math.log(chance if flight["late"] else 1 - chance)
                producer.produce(service.input, json.dumps(flight))
            assert producer.flush(PATIENCE) == 0
            sent, deadline = sent + len(some), time.monotonic() + PATIENCE
            while sum(json.loads(each)["n"] for each in records.values()) < sent:
                assert time.monotonic() < deadline
                records |= output.changes(0.01)
    print(f"log loss {loss / sent:.4f} on Kafka, and {replayed:.4f} in replay")
    assert loss / sent <= 1.02 * replayed
