"""The posteriors that numpy computes from the events, and a check of a system's against them."""

from collections.abc import Iterable, Sequence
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
    categories: dict[str, "Record"] | None = None


def check(workload: Workload, sent: Sent, published: Iterable[tuple[str, str, bytes]]) -> None:
    """Raise unless the last of `published`, as (model, key, JSON), is right for every key."""
    decode = msgspec.json.Decoder(Record).decode
    latest: dict[str, dict[str, Record]] = {model.name: {} for model in workload.models}
    for name, key, text in published:
        latest[name][key] = decode(text)
    for model in workload.models:
        ids, alphas = _posteriors(model, sent)
        keys = labels(workload, model.key, ids).to_pylist()
        if strays := latest[model.name].keys() ^ keys:
            raise Failure(f"{model.name}: {len(strays)} keys missing or stray, as {min(strays)}")
        records = [latest[model.name][key] for key in keys]
        total = alphas.sum(axis=1, keepdims=True)
        mean = alphas / total
        fields = {"alpha": alphas, "probability": mean, "variance": mean * (1 - mean) / (total + 1)}
        if model.categories:
            parts = [(r.categories or {})[name] for r in records for name in model.categories]
        else:
            parts = records
            fields = {name: both[:, 1:] for name, both in fields.items()} | {"beta": alphas[:, :1]}
        for field, wanted in fields.items():
            found = np.reshape([getattr(part, field) for part in parts], wanted.shape)
            for row, column in np.argwhere(~np.isclose(found, wanted, rtol=1e-9, atol=0))[:1]:
                raise Failure(
                    f"{model.name}: {field} of {keys[row]} is {found[row, column]}, "
                    f"and numpy has {wanted[row, column]}"
                )


def _posteriors(model: Model, sent: Sent) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """The keys seen, and for each a row of Dirichlet parameters. A Beta's row is (β, α)."""

    def column(name: str) -> NDArray[Any]:
        return np.concatenate([events.columns[name][~events.bad] for events, _ in sent])

    key = column(model.key).astype(np.int64)
    weight = np.concatenate([np.full((~events.bad).sum(), float(times)) for events, times in sent])
    if model.half_life_seconds:
        time, newest = column("ts"), np.zeros(key.max() + 1, np.int64)
        np.maximum.at(newest, key, time)
        weight *= 0.5 ** ((newest[key] - time) / 1000 / model.half_life_seconds)
    width = len(model.categories) if model.categories else 2
    cells = np.bincount(key * width + column(model.value), weight, (key.max() + 1) * width)
    seen = np.flatnonzero(np.bincount(key))
    return seen, 1 + cells.reshape(-1, width)[seen]
