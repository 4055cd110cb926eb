"""A site that tests three headlines until one wins. Beside a broker and a worker:

priorflow run -c examples/bandit/news.toml &
python examples/bandit/headlines.py examples/bandit/news.toml
"""

import json
import random
import sys
import time
import uuid

from kafka import KafkaProducer

from priorflow.stream import LiveView

CLICK_RATES = {"plain": 0.05, "question": 0.1, "urgent": 0.2}  # which a real site does not know


def serve(view: LiveView, producer: KafkaProducer, reader: str) -> None:
    arm, propensity = view.choose("headline", "budget", arms=CLICK_RATES, unit=reader)
    impression = {"id": str(uuid.uuid4()), "ts": time.time()}
    shown = impression | {"story": "budget", "headline": arm, "propensity": propensity}
    producer.send("news-shown", json.dumps(shown).encode())
    if random.random() < CLICK_RATES[arm]:
        producer.send("news-clicks", json.dumps(impression).encode())


def main(config: str) -> None:
    with LiveView(config) as view:
        producer = KafkaProducer(bootstrap_servers=view.config.kafka.bootstrap_servers)
        while not (record := view.posterior("headline", "budget"))["winner"]:
            print({name: f"{arm['share']:.0%}" for name, arm in record["arms"].items()})
            for _ in range(1000):
                serve(view, producer, reader=str(uuid.uuid4()))
            time.sleep(1)
        producer.close()
    print(f"{record['winner']} won after {record['n']:,} impressions")


if __name__ == "__main__":
    main(sys.argv[1])
