"""The models' metrics as they are exported. test_prometheus.py has them scraped."""

import math

import pytest
from prometheus_client.parser import text_string_to_metric_families

from priorflow.stream.serve import model_metrics
from priorflow.stream.serve.backends.backend import Freshness
from tests.stream.live import foreign
from tests.stream.serve.site import client_of
from tests.stream.serve.test_listing import put
from tests.stream.serve.troubled import MODELS, Troubled


def exported(troubled):
    """Return a function that gives a model's values of a metric, by the other labels' values."""
    with client_of(troubled.backend) as api:
        families = list(text_string_to_metric_families(api.get("/metrics").text))
    return lambda name, model: {
        tuple(value for label, value in sample.labels.items() if label != "model"): sample.value
        for family in families
        for sample in family.samples
        if (sample.name, sample.labels.get("model")) == (f"priorflow_{name}", model)
    }


def test_each_kind_has_the_figures_of_its_record():
    troubled = Troubled()
    troubled.break_each_kind()
    found, posterior = exported(troubled), troubled.backend.view.posterior
    rate, mix = posterior("errors", "a"), posterior("status", ["pay", "eu"])
    arm = posterior("routes", "s")["arms"]["new"]
    shares = mix["recent"]["probabilities"]["500"], mix["recent"]["expected"]["500"]
    for model, labels, leaf, recent in [
        ("errors", ("a",), rate, (rate["recent"]["probability"], rate["recent"]["expected"])),
        ("routes", ("new", "s"), arm, (arm["recent"]["probability"], arm["recent"]["expected"])),
        ("status", ("500", "pay", "eu"), mix["categories"]["500"], shares),
    ]:
        names = ["probability", "probability_lower", "probability_upper", "recent_probability",
                 "expected_probability", "successes_total"]  # fmt: skip
        figures = [leaf["probability"], *leaf["interval"], *recent, 1100]
        assert [found(name, model)[labels] for name in names] == pytest.approx(figures)
        assert set(found("trials_total", model).values()) == {6000}
    assert found("trials_total", "all") == {(): 12_000}
    assert found("recent_probability", "all") == {}
    assert found("arm_share", "routes")["new", "s"] == arm["share"]
    assert found("arm_p_best", "routes")["new", "s"] == arm["p_best"]
    types = {"drift": 1, "threshold": 1, "silence": 0}
    assert found("open_incidents", "errors") == {
        (host, type): count * (host == "a") for host in "ab" for type, count in types.items()
    }


def test_only_the_busiest_keys_are_exported_and_all_incidents_are_counted():
    plain = {name: value for name, value in MODELS["errors"].items() if name != "metrics"}
    troubled = Troubled({"two": plain | {"metrics": 2}, "none": plain})
    troubled.calls({"c": 10, "b": 10, "a": 10}, 50)
    troubled.calls({"c": 10, "quiet": 90}, 20)
    found = exported(troubled)
    assert found("trials_total", "two") == {("c",): 7000, ("a",): 5000}
    assert found("trials_total", "none") == found("open_incidents", "none") == {}
    for model in ("two", "none"):
        counts = {("drift",): 0, ("threshold",): 1, ("silence",): 0}
        assert found("serve_open_incidents", model) == counts


@pytest.mark.parametrize(("keys", "cells"), [(1, model_metrics.KEY_CELLS), (10_000, 2)])
def test_a_wide_key_exports_its_likeliest_categories_and_that_of_its_line(keys, cells):
    line = {"above": 0.5, "category": "1"}
    troubled = Troubled({"status": MODELS["status"] | {"metrics": keys, "alert": line}})
    statuses = [status for status in range(1, 41) for _ in range(status)]
    troubled.send("requests", [{"service": "s", "region": "r", "status": s} for s in statuses])
    shown = {int(category) for category, *_ in exported(troubled)("probability", "status")}
    assert shown == {1, *range(42 - cells, 41)}


def test_a_record_of_release_0_1_0_has_what_it_can_until_its_tombstone():
    troubled = Troubled({"m": MODELS["errors"]})
    store = troubled.backend.view.model_view("m").store
    put(store, [("k1", foreign.POSTERIOR | {"model": "m"})])
    found = exported(troubled)
    assert (found("probability", "m"), found("successes_total", "m")) == ({("k1",): 0.5}, {})
    assert set(found("open_incidents", "m").values()) == {0}
    put(store, [("k1", None)])
    assert exported(troubled)("probability", "m") == {}


def test_a_view_that_is_still_loading_does_not_say_that_all_is_well():
    troubled = Troubled()
    troubled.backend.view_freshness = Freshness(math.inf)
    assert exported(troubled)("serve_open_incidents", "errors") == {}
    with client_of(troubled.backend) as api:
        assert api.get("/v1/incidents").status_code == 503
