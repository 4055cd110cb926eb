"""The job in Quix Streams, exactly once.

Quix Streams caches state between commits but has no such cache for output, so it publishes a
posterior for every event.
"""

import json
import sys
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from quixstreams import Application, State

from benchmarks.peers import records


def main(job: dict[str, Any]) -> None:
    app = Application(
        broker_address=job["address"],
        consumer_group=job["name"],
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=job["commit_ms"] / 1000,
        consumer_poll_timeout=0.1,
        state_dir=job["state_dir"],
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 100},
    )
    events = app.dataframe(app.topic(job["topic"]))
    for model in job["models"]:
        # Only the key and the outcome go through the repartition topic.
        pairs = events.apply(itemgetter(model["key"], model["value"]))
        if not model["keyed"]:
            pairs = pairs.group_by(
                itemgetter(0), name=model["name"], key_serializer="str", key_deserializer="bytes"
            )
        pairs.apply(_updater(model["categories"]), stateful=True).to_topic(
            app.topic(model["output"])
        )
    app.run()


def _updater(categories: list[str] | None) -> Callable[[Any, State], dict[str, Any]]:
    names = categories or []
    places = {name: place for place, name in enumerate(names)}

    def binary(pair: Any, state: State) -> dict[str, Any]:
        alphas = state.get("alphas") or [1, 1]
        alphas[0 if pair[1] else 1] += 1
        state.set("alphas", alphas)
        return records.binary(*alphas)

    def categorical(pair: Any, state: State) -> dict[str, Any]:
        alphas = state.get("alphas") or [1] * len(names)
        alphas[places[pair[1]]] += 1
        state.set("alphas", alphas)
        return records.categorical(names, alphas)

    return categorical if categories else binary


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
