"""The posteriors that numpy computes from the events, and a check of a system's against them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks.events import Events, labels
from benchmarks.workloads import Model, Workload
from priorflow.stream.errors import Failure

Sent = Sequence[tuple[Events, int]]


class Record(msgspec.Struct, gc=False):
    """The fields that all systems publish, of a posterior or of one of its categories."""

    alpha: float = np.nan
    beta: float = np.nan
    probability: float = np.nan
    variance: float = np.nan
    prior: tuple[float, float] | float | None = None
    """The peers publish none, and theirs is flat."""
    as_of: datetime | None = None
    categories: dict[str, Record] | None = None


def check(workload: Workload, sent: Sent, published: Iterable[tuple[str, str, bytes]]) -> None:
    """Raise unless the last of `published`, as (model, key, JSON), is right for every key."""
    decode = msgspec.json.Decoder(Record).decode
    latest: dict[str, dict[str, Record]] = {model.name: {} for model in workload.models}
    for name, key, text in published:
        latest[name][key] = decode(text)
    for model in workload.models:
        ids, evidence, newest = _evidence(model, sent)
        keys = labels(workload, model.key, ids).to_pylist()
        if strays := latest[model.name].keys() ^ keys:
            raise Failure(f"{model.name}: {len(strays)} keys missing or stray, as {min(strays)}")
        records = [latest[model.name][key] for key in keys]
        if model.half_life_seconds:
            ages = [r.as_of.timestamp() if r.as_of else 0 for r in records] - newest / 1000
            evidence *= 0.5 ** (np.maximum(ages, 0)[:, None] / model.half_life_seconds)
        if model.categories:
            parts = [(r.categories or {})[name] for r in records for name in model.categories]
            alphas = evidence + np.reshape([part.prior or 1 for part in parts], evidence.shape)
        else:
            alphas = evidence + np.array([r.prior or (1, 1) for r in records])[:, ::-1]
        total = alphas.sum(axis=1, keepdims=True)
        mean = alphas / total
        fields = {"alpha": alphas, "probability": mean, "variance": mean * (1 - mean) / (total + 1)}
        if not model.categories:
            parts = records
            fields = {name: both[:, 1:] for name, both in fields.items()} | {"beta": alphas[:, :1]}
        for field, wanted in fields.items():
            found = np.reshape([getattr(part, field) for part in parts], wanted.shape)
            for row, column in np.argwhere(~np.isclose(found, wanted, rtol=1e-9, atol=0))[:1]:
                raise Failure(
                    f"{model.name}: {field} of {keys[row]} is {found[row, column]}, "
                    f"and numpy has {wanted[row, column]}"
                )


def _evidence(model: Model, sent: Sent) -> tuple[NDArray[Any], NDArray[np.float64], NDArray[Any]]:
    """Return the keys seen, each one's evidence by outcome, and the time that it is faded to."""

    def column(name: str) -> NDArray[Any]:
        return np.concatenate([events.columns[name][~events.bad] for events, _ in sent])

    key = column(model.key).astype(np.int64)
    weight = np.concatenate([np.full((~events.bad).sum(), float(times)) for events, times in sent])
    newest = np.zeros(key.max() + 1, np.int64)
    if model.half_life_seconds:
        time = column("ts")
        np.maximum.at(newest, key, time)
        weight *= 0.5 ** ((newest[key] - time) / 1000 / model.half_life_seconds)
    width = len(model.categories) if model.categories else 2
    cells = np.bincount(key * width + column(model.value), weight, (key.max() + 1) * width)
    seen = np.flatnonzero(np.bincount(key))
    return seen, cells.reshape(-1, width)[seen], newest[seen]
