"""The job as a plain kafka-python and river loop.

It has no transactions and saves no state, so it does less than the others: a crash loses it all.
"""

import json
import sys
import time
from collections import defaultdict
from typing import Any

import orjson
from kafka import KafkaConsumer, KafkaProducer
from river import proba

from benchmarks.peers import records


class Learner:
    def __init__(self, model: dict[str, Any]) -> None:
        self.key, self.value, self.output = model["key"], model["value"], model["output"]
        self.categories = model["categories"]
        self.posteriors: dict[str, Any] = defaultdict(
            (lambda: proba.Multinomial(self.categories)) if self.categories else proba.Beta
        )
        self.changed: set[str] = set()

    def learn(self, events: list[dict[str, Any]]) -> None:
        for event in events:
            key = event[self.key]
            self.posteriors[key].update(event[self.value])
            self.changed.add(key)

    def publish(self, producer: KafkaProducer) -> None:
        for key in self.changed:
            posterior = self.posteriors[key]
            if self.categories:
                alphas = [posterior.counts[name] for name in self.categories]
                record = records.categorical(self.categories, alphas)
            else:
                record = records.binary(posterior.alpha, posterior.beta)
            producer.send(self.output, key=key.encode(), value=orjson.dumps(record))
        self.changed.clear()


def main(job: dict[str, Any]) -> None:
    consumer = KafkaConsumer(
        job["topic"],
        bootstrap_servers=job["address"],
        group_id=job["name"],
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
        max_poll_records=5000,
    )
    producer = KafkaProducer(bootstrap_servers=job["address"], linger_ms=100, batch_size=1 << 18)
    learners = [Learner(model) for model in job["models"]]
    while True:
        due = time.monotonic() + job["commit_ms"] / 1000
        while time.monotonic() < due:
            for messages in consumer.poll(timeout_ms=100).values():
                events = [orjson.loads(message.value) for message in messages]
                for learner in learners:
                    learner.learn(events)
        if any(learner.changed for learner in learners):
            for learner in learners:
                learner.publish(producer)
            producer.flush()
            consumer.commit()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
