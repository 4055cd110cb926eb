import json

import numpy as np
import pytest

from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.service import Service

SHARES = np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
RATES = np.array([0.02, 0.3, 0.05, 0.5, 0.1, 0.9])


def test_partitions_with_different_rates_are_no_drift_and_one_change_is_one_alert(
    bootstrap, tmp_path
):
    rng, count = np.random.default_rng(0), 240_000
    partitions = rng.choice(len(SHARES), count, p=SHARES)
    falls = rng.random(count) < 0.5
    rates = RATES[partitions] * np.where(falls & (np.arange(count) > count // 2), 0.5, 1)
    outcomes = rng.random(count) < rates
    with Service(bootstrap, tmp_path, partitions=len(SHARES)) as service:
        service.rate["time"] = "t"
        service.kafka |= {"commit_interval": "1ms", "max_commit_interval": "1ms"}
        producer = service.peer.producer()
        for partition in range(len(SHARES)):  # so that Kafka's timestamps tell nothing
            for n in np.flatnonzero(partitions == partition).tolist():
                key = "falls" if falls[n] else "steady"
                event = {"k": key, "v": bool(outcomes[n]), "t": 1_700_000_000 + n, "x": "x" * 60}
                producer.produce(service.input, json.dumps(event), partition=partition)
            assert producer.flush(PATIENCE) == 0
        service.drain()
        assert sum(record["n"] for record in service.posteriors().values()) == count
        alerts = [json.loads(m.value()) for m in service.peer.read(service.topic("alerts"))]
    assert [(alert["key"], alert["direction"]) for alert in alerts] == [("falls", "down")]
    assert alerts[0]["before"] == pytest.approx(SHARES @ RATES, rel=0.1)
