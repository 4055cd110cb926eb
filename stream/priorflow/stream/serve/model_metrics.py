"""The server exports each model's open incidents, and its busiest keys, as Prometheus metrics."""

import heapq
from collections.abc import Iterator
from typing import Any, cast

import msgspec
from prometheus_client import Metric

from priorflow.stream.live.posterior_view import PosteriorView
from priorflow.stream.models import Model
from priorflow.stream.records.alerts import OPENING
from priorflow.stream.serve.listing.incidents import described
from priorflow.stream.serve.listing.listing import Listing

KEY_CELLS, MODEL_CELLS = 20, 20_000
"""At most so many categories or arms are exported for one key, and for all of a model's keys."""

_HELP = {
    "serve_open_incidents": "Open incidents among all the model's keys",
    "open_incidents": "The key's open incidents",
    "probability": "The posterior mean",
    "probability_lower": "The lower end of the 95% credible interval",
    "probability_upper": "The upper end of the 95% credible interval",
    "recent_probability": "The rate among the latest events",
    "expected_probability": "The rate that is usual at this hour of the day and week",
    "trials_total": "Trials counted",
    "successes_total": "Successes among the trials, or a category's count",
    "arm_share": "The share of the traffic that the arm should get",
    "arm_p_best": "The probability that the arm is the best",
}

Labels = dict[str, str]
Record = dict[str, Any]
Samples = Iterator[tuple[str, Labels, float | None]]


def model_metrics(view: PosteriorView) -> list[Metric]:
    families = {name: _family(name, text) for name, text in _HELP.items()}
    for model in view.config.models:
        for name, labels, value in _of_model(view, model):
            if value is not None:
                families[name].add_sample(f"priorflow_{name}", labels, value)
    return [family for family in families.values() if family.samples]


def _family(name: str, text: str) -> Metric:
    stem = name.removesuffix("_total")
    return Metric(f"priorflow_{stem}", text, "gauge" if stem == name else "counter")


def _of_model(view: PosteriorView, name: str) -> Samples:
    model_view = view.model_view(name)
    model, listing = model_view.model, cast(Listing, model_view.store)
    for type, count in (dict.fromkeys(OPENING, 0) | listing.incident_counts()).items():
        yield "serve_open_incidents", {"model": name, "type": type}, count
    if keys := model.settings.metrics:
        for published in listing.busiest(keys):
            for record in model_view.present.records(published).views():
                yield from _of_key(model, msgspec.json.decode(record), MODEL_CELLS // keys)


def _of_key(model: Model, record: Record, room: int) -> Samples:
    labels = {"model": model.name} | _key_labels(record["key"])
    types = [each.type for each in described(record.get("open_incidents", ()))]
    for type in OPENING:
        yield "open_incidents", labels | {"type": type}, types.count(type)
    if not model.policy:
        yield "trials_total", labels, record["n"]
    if not model.cells:
        yield from _of_rate(labels, record, record.get("successes"), record.get("recent"))
        return
    for name, cell in _leading_cells(model, record, min(room, KEY_CELLS)):
        own = labels | {model.cells.label: name}
        if model.policy:
            yield from _of_rate(own, cell, cell.get("successes"), cell.get("recent"))
            yield "trials_total", own, cell.get("n")
            yield "arm_share", own, cell.get("share")
            yield "arm_p_best", own, cell.get("p_best")
        else:
            yield from _of_rate(own, cell, cell.get("n"), _recent_share(record, name))


def _of_rate(labels: Labels, leaf: Record, successes: int | None, recent: Record | None) -> Samples:
    lower, upper = leaf.get("interval", (None, None))
    yield "probability", labels, leaf.get("probability")
    yield "probability_lower", labels, lower
    yield "probability_upper", labels, upper
    yield "successes_total", labels, successes
    if recent:
        yield "recent_probability", labels, recent.get("probability")
        yield "expected_probability", labels, recent.get("expected")


def _key_labels(key: str | list[str] | None) -> Labels:
    if isinstance(key, list):
        return {f"key_{place}": part for place, part in enumerate(key, 1)}
    return {} if key is None else {"key": key}


def _leading_cells(model: Model, record: Record, count: int) -> list[tuple[str, Record]]:
    """Return the likeliest categories, after that of the alert line, or the arms most shown."""
    assert model.cells
    lined = model.settings.alert.category if model.settings.alert else None
    figure = "share" if model.policy else "probability"
    cells = record[model.cells.members.name].items()
    return heapq.nsmallest(
        count, cells, key=lambda each: (each[0] != lined, -each[1].get(figure, 0), each[0])
    )


def _recent_share(record: Record, category: str) -> Record:
    recent = record.get("recent") or {}
    return {
        "probability": recent.get("probabilities", {}).get(category),
        "expected": recent.get("expected", {}).get(category),
    }
