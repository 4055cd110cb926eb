"""These functions read the public data sets as streams of a parent, a child and an outcome.

The method's constants were set on `TUNED`. The streams of `HELD_OUT` and their keys were chosen
before any result on them was seen, and nothing may be tuned on them.
"""

import csv
import gzip
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from priorflow.estimators.numerics.arrays import Floats, Ints


class Stream(NamedTuple):
    """A key is a parent and a child. Each outcome is a number below `kinds`."""

    parents: tuple[str, ...]
    children: tuple[str, ...]
    outcomes: Ints
    times: tuple[str, ...]
    """ISO 8601 times, which are all empty if the data has none."""
    kinds: int

    def shuffled(self) -> Self:
        """Return the same keys and times, with outcomes that nothing can predict."""
        return self._replace(outcomes=np.random.default_rng(0).permutation(self.outcomes))


def log_loss(chances: Floats) -> float:
    """Return the mean loss in nats, from the probability that each outcome had been given."""
    return float(-np.log(np.maximum(chances, 1e-15)).mean())


def best_constant(stream: Stream) -> float:
    """Return the loss of the whole stream's shares, which no forecaster could have known."""
    return log_loss(np.bincount(stream.outcomes)[stream.outcomes] / len(stream.outcomes))


def running_rate(stream: Stream) -> float:
    """Return the loss of the shares so far, after one imagined event that is spread evenly."""
    events = np.arange(len(stream.outcomes))
    counts = np.eye(stream.kinds)[stream.outcomes].cumsum(axis=0)[events, stream.outcomes] - 1
    return log_loss((counts + 1 / stream.kinds) / (events + 1))


def flights(parent: str, child: str, folder: Path) -> Stream:
    """Whether each flight that left was over 15 minutes late."""
    return _stream(
        (row[parent], row[child], float(row["dep_delay"]) > 15, row["ts"])
        for row in _rows(folder / "nyc_flights_2013.csv.gz")
        if row["cancelled"] == "0"
    )


def clicks(name: str, folder: Path) -> Stream:
    """Whether each recommended item was clicked."""
    return _stream(
        (row["position"], row["item_id"], row["click"], row["timestamp"])
        for row in _rows(folder / name)
    )


def visits(folder: Path) -> Stream:
    """Whether each customer visited the shop, by the mail sent and the kind of customer."""
    traits = ("mens", "womens", "channel", "zip_code", "newbie")
    return _stream(
        (row["treatment"], "-".join(row[trait] for trait in traits), row["visit"], "")
        for row in _rows(folder / "hillstrom_emails.csv.gz")
    )


def weather(folder: Path) -> Stream:
    """Each day's weather, by that of the day before and the month."""
    return _stream(
        (before["weather"], day["date"][5:7], day["weather"], f"{day['date']}T00:00Z")
        for before, day in pairwise(_rows(folder / "seattle-weather.csv"))
    )


def github(folder: Path) -> Stream:
    """Each event's type, by its organisation, if any, and its repository."""
    events = map(json.loads, (folder / "github_events.jsonl").read_bytes().splitlines())
    return _stream(
        (e.get("org", {}).get("login", "none"), e["repo"]["name"], e["type"], e["created_at"])
        for e in events
    )


TUNED: dict[str, Callable[[Path], Stream]] = {
    "flights: carrier, tailnum": partial(flights, "carrier", "tailnum"),
    "flights: origin, dest": partial(flights, "origin", "dest"),
    "flights: carrier, flight": partial(flights, "carrier", "flight"),
    "clicks, Thompson: position, item": partial(clicks, "obd_bts_men.csv"),
}
HELD_OUT: dict[str, Callable[[Path], Stream]] = {
    "clicks, random: position, item": partial(clicks, "obd_random_men.csv"),
    "visits: mail, kind of customer": visits,
    "weather: yesterday's, month": weather,
    "GitHub: organisation, repository": github,
}


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        yield from csv.DictReader(file)


def _stream(events: Iterable[tuple[str, str, object, str]]) -> Stream:
    parents, children, labels, times = zip(*events, strict=True)
    kinds, outcomes = np.unique(labels, return_inverse=True)
    return Stream(parents, children, outcomes, times, len(kinds))
