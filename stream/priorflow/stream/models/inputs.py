"""An input reads one field of the events into a typed column, and rejects what it cannot read."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Array
from priorflow.stream.columns.digest import digests
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.config.models import ModelSettings, RateSettings
from priorflow.stream.events.labels import Labels
from priorflow.stream.events.reading import Reading
from priorflow.stream.models.events import SUCCESSES, TIME, TRIALS, WEIGHT, Events, Layout, Number

ID, ID2 = Number("id"), Number("id2")
"""The two halves of the digest of an id. The first chooses the shard on the way to a stage."""


class Input(NamedTuple):
    layout: Layout
    read: Callable[[Reading, Events], None]
    """A function that adds those columns to the events, with an item for each of `reading.rows`."""


def layout_of(inputs: Iterable[Input]) -> Layout:
    layout = Layout.of(TIME)
    for each in inputs:
        layout |= each.layout
    return layout


def number(column: Number, rule: Callable[[Reading, str], Array], path: str) -> Input:
    """Read a field by a method of `Reading`, such as `Reading.counts`."""

    def read(reading: Reading, events: Events) -> None:
        events[column] = rule(reading, path)

    return Input(Layout.of(column), read)


def label(name: str, path: str, allowed: Index | None = None) -> Input:
    """Read the name of a category or an arm. With `allowed`, any other is rejected."""

    def read(reading: Reading, events: Events) -> None:
        found = reading.labels(path, limits.CATEGORY_BYTES)
        if allowed:
            # Code each category by its index in the list, so that it need not be hashed again.
            found = Labels(allowed.texts, allowed.find(found.texts)[found.codes])
            reading.refuse(found.codes == ABSENT, path, "is not one of the model's categories")
        events.labels[name] = found

    return Input(Layout.of(name), read)


def outcomes(settings: RateSettings) -> list[Input]:
    """Read a yes or a no, or with `trials` a count of each. With no `value`, a stage gives them."""
    value, trials = settings.value, settings.trials
    if value is None:
        return []
    if trials is None:
        return [number(SUCCESSES, lambda found, at: found.outcomes(at, settings.success), value)]

    def read(reading: Reading, events: Events) -> None:
        events[SUCCESSES], events[TRIALS] = reading.successes_in(value, trials)

    return [Input(Layout.of(SUCCESSES, TRIALS), read)]


def evidence(settings: ModelSettings, own: Iterable[Input]) -> list[Input]:
    """Return a kind's own inputs, between the key and the weight that every kind has."""
    weight = [number(WEIGHT, Reading.amounts, settings.weight)] if settings.weight else []
    return [_key(settings.key), *own, *weight]


def by_topic(settings: ModelSettings, inputs: list[Input]) -> dict[str, list[Input]]:
    """Return what is read of each topic. A join reads an id of both, and no more of a reward."""
    if not settings.join:
        return {settings.topic: inputs}
    id = _id(settings.join.id)
    return {settings.topic: [*inputs, id], settings.join.topic: [_key(None), id]}


def _key(paths: str | list[str] | None) -> Input:
    def keys(reading: Reading) -> Labels:
        if paths is None:
            return Labels(Texts.of([b"null"]), np.zeros(len(reading.rows), np.int64))
        if isinstance(paths, str):
            return reading.labels(paths, limits.KEY_BYTES)
        parts = [reading.labels(path, limits.KEY_BYTES) for path in paths]
        pieces = [piece for part in parts for piece in (b",", part.spread())]
        return Labels.each(concat(b"[", *pieces[1:], b"]"))

    return Input(Layout.of("key"), lambda reading, events: events.labels.update(key=keys(reading)))


def _id(path: str) -> Input:
    def read(reading: Reading, events: Events) -> None:
        ids, codes = reading.labels(path, limits.KEY_BYTES)
        events[ID], events[ID2] = (half[codes] for half in digests(ids))

    return Input(Layout.of(ID, ID2), read)
