"""A reader's record of an idle key, beside the one that a worker would publish for it now."""

import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.live import record_store
from priorflow.stream.live.posterior_view import PosteriorView
from priorflow.stream.models import models_of
from priorflow.stream.models.published import Posteriors
from priorflow.stream.serve.listing import listing
from tests.stream.live import foreign

START = 1_700_000_000
BASE = {"topic": "t", "key": ["group", "item"], "time": "ts"}
RATE = BASE | {"kind": "binary", "value": "won"}
MIX = BASE | {"kind": "categorical", "value": "label"}
CLOSED = MIX | {"categories": list("abcdef")}
BANDIT = RATE | {"kind": "bandit", "arm": "label"}
JOIN = {"value": None, "join": {"topic": "rewards", "id": "id", "window": "5m"}}
PARENT, FADING, AUTO = {"parent": "group"}, {"half_life": "20m"}, {"half_life": "auto"}
EXACT = {
    "rate": RATE,
    "rate, parent": RATE | PARENT,
    "rate, fading": RATE | FADING,
    "rate, parent, fading, weighted": RATE | PARENT | FADING | {"weight": "weight"},
    "rate, long faded": RATE | {"half_life": "20s"},
    "rate, fixed": RATE | {"prior": [0.3, 7]},
    "rate, fixed, fading": RATE | FADING | {"prior": [0.3, 7]},
    "rate, join": RATE | JOIN,
    "rate, join, parent, fading": RATE | JOIN | PARENT | FADING,
    "mix": MIX,
    "mix, parent, fading": MIX | PARENT | FADING,
    "mix, long faded": MIX | {"half_life": "20s"},
    "mix, full": MIX | {"max_categories": 3},
    "mix, fixed": MIX | {"concentration": 0.5},
    "mix, fixed, fading": MIX | FADING | {"concentration": 0.5},
    "closed mix": CLOSED,
    "closed mix, parent, fading": CLOSED | PARENT | FADING,
    "bandit": BANDIT,
    "bandit, fading": BANDIT | FADING | {"arms": ["a", "z"], "retired": ["b"]},
    "bandit, fixed": BANDIT | {"prior": [1, 3]},
    "bandit, join, fading": BANDIT | JOIN | FADING,
}


class Scene:
    """A worker, and a view that hears all its summaries but only the records that it is given."""

    def __init__(self, settings):
        settings = {name: value for name, value in settings.items() if value is not None}
        config = parse({"name": "t", "models": {"m": settings}})
        self.worker, self.joined = Embedded(config, clock=None, publish=True), "join" in settings
        self.view = PosteriorView(config, new_store=listing.Listing)
        self.summaries, self.random = Summaries(models_of(config).values()), random.Random(0)
        self.model_view, self.published, self.second = self.view.model_view("m"), {}, 0

    def play(self, items, count, rate, labels="abc", seconds=1800):
        events = []
        for n in range(count):
            item, time = self.random.choice(items), START + self.second + seconds * n / count
            chance = rate * (1 + item % 3) * (0.5 + item % 7 / 7)
            events.append(
                {"group": f'g"{item % 3}', "item": item, "id": time, "ts": time,
                 "won": self.random.random() < chance, "weight": self.random.random(),
                 "label": self.random.choice(labels + labels[item % 3] * 2)}
            )  # fmt: skip
        self.second += seconds
        self.worker.send("t", Texts.of([json.dumps(each).encode() for each in events]))
        if self.joined:
            won = [each for each in events if each["won"]]
            self.worker.send("rewards", Texts.of([json.dumps(each).encode() for each in won]))
        return self

    def hear(self):
        for records in self.worker.finish().priors:
            self.summaries.read(records)
        self.view.hear(self.summaries.pools)
        return self

    def publish(self):
        for key, record in self.due().items():
            self.put(key, record)
        return self

    def put(self, key, record):
        self.published[key] = record
        message_key = json.dumps(["m", key], separators=(",", ":")).encode()
        self.model_view.store.put(Records.of(message_key, record))

    def due(self):
        return by_key(record for chunk in self.worker.posteriors() for record in chunk)

    def go_idle(self, items=60):
        """Publish some keys, and then have others move the prior and the time."""
        self.play(range(items), 25 * items, 0.05).hear()
        if self.joined:  # Until their windows have closed, keys are not idle.
            self.play(range(1000, 1040), 100, 0.05).hear()
        self.publish().play(range(1000, 1040), 3000, 0.15, "abcde").hear()
        return [key for key in self.published if int(key[1]) < 1000]


def by_key(records):
    return {tuple(json.loads(record)["key"]): record for record in records}


def flat(value, path=()):
    value = json.loads(value) if isinstance(value, bytes) else value
    if not isinstance(value, dict | list):
        return {path: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: x for name, each in pairs for at, x in flat(each, (*path, name)).items()}


def same(record):
    return {
        at: pytest.approx(value, rel=1e-6, abs=1e-9) if isinstance(value, float) else value
        for at, value in flat(record).items()
    }


@pytest.mark.parametrize("settings", EXACT.values(), ids=EXACT)
def test_an_idle_key_is_as_a_worker_would_publish_it(settings):
    scene = Scene(settings)
    idle, due, listed = scene.go_idle(), scene.due(), by_key(scene.view.records("m"))
    page = by_key(scene.model_view.store.page(limit=999, present=scene.model_view.present).records)
    assert len(idle) == 60
    for key in idle:
        assert flat(scene.published[key]) != same(due[key])
        for found in (scene.view.record("m", key), listed[key], page[key]):
            assert flat(found) == same(due[key])


@pytest.mark.parametrize("settings", EXACT.values(), ids=EXACT)
def test_an_unseen_key_is_as_a_worker_would_have_it(settings):
    scene = Scene(settings)
    scene.go_idle()
    part = scene.worker._shard.models["m"]
    for key in [('g"0', "[]"), ('g"2', "?"), ('g"2', "new"), ("new", "new")]:
        table = part.model.table(part.table.pool)
        slots = table.slots(Texts.of([json.dumps(key, separators=(",", ":")).encode()]))
        part.model.prepare(table, slots)
        assert flat(scene.view.record("m", key)) == same(part.model.records(table, slots)[0])


def test_an_unseen_key_has_its_parents_rate():
    scene = Scene(RATE | PARENT).play(range(300), 30_000, 0.1).hear()
    rates = [scene.view.posterior("m", [f'g"{n}', "new"])["probability"] for n in range(3)]
    assert rates == pytest.approx([0.1 * n * (0.5 + 3 / 7) for n in (1, 2, 3)], rel=0.1)


@pytest.mark.parametrize("settings", [RATE, RATE | PARENT, MIX, CLOSED | PARENT])
def test_under_an_automatic_half_life_it_is_near(settings):
    scene = Scene(settings | AUTO)
    for turn in range(8):
        scene.play(range(60), 3000, (0.05, 0.2)[turn % 2], ("abc", "cde")[turn % 2]).hear()
    scene.publish()
    assert scene.model_view.present.description["half_life"]
    for key, record in scene.published.items():
        assert flat(scene.view.record("m", key)) == same(record)
    due = scene.play(range(30, 60), 1000, 0.05, seconds=600).hear().due()
    listed, errors = by_key(scene.view.records("m")), []
    for key in (key for key in due if int(key[1]) < 30):
        assert flat(scene.view.record("m", key)) == same(listed[key])
        wanted, *found = (flat(each[key]) for each in (due, listed, scene.published))
        places = [at for at in wanted if at[-1] == "probability"]
        errors += [[abs(each.get(at, 0) - wanted[at]) for each in found] for at in places]
    refreshed, published = np.mean(errors, axis=0)
    print(refreshed, published)
    assert refreshed < min(0.02, published / 2)


@pytest.mark.parametrize("settings", [RATE | FADING, MIX, BANDIT, RATE | {"prior": [1, 1]}])
def test_records_stay_as_published_with_no_summary_or_from_another_release(settings):
    scene = Scene(settings)
    one, other, third, *_ = scene.go_idle()
    older = {k: v for k, v in json.loads(scene.published[one]).items() if k != "as_of"}
    scene.put(one, json.dumps(older).encode())
    scene.put(other, scene.published[other][:-1] + b',"later":1}')
    listed = by_key(scene.view.records("m"))
    for key in (one, other):
        assert scene.view.record("m", key) == listed[key] == scene.published[key]
    assert flat(listed[third]) == same(scene.due()[third])
    for pools in ({}, Summaries([scene.model_view.model]).pools):
        scene.view.hear(pools)
        assert by_key(scene.view.records("m")) == scene.published
        assert scene.view.record("m", third) == scene.published[third]


def test_a_record_that_comes_before_its_summary_keeps_its_own_time():
    scene = Scene(RATE | FADING | {"prior": [1, 1]}).play(range(20), 500, 0.1).hear()
    scene.play(range(10), 500, 0.1).publish()
    listed = by_key(scene.view.records("m"))
    for key, record in scene.published.items():
        assert flat(scene.view.record("m", key)) == same(record)
        assert flat(listed[key]) == same(record)


def absurd(value):
    """Yield the record with each field, at any depth, left out or changed within its type."""
    if isinstance(value, dict):
        yield {}
        for name, each in value.items():
            yield {k: v for k, v in value.items() if k != name}
            if name not in ("model", "kind", "key"):
                yield from (value | {name: changed} for changed in absurd(each))
    elif isinstance(value, list):
        yield from ([x, y] for x in (0, -1, 1e-100, 1e100) for y in (0, 1e-100, 1e100, 1e308))
    elif isinstance(value, str):
        yield from ("2023-11-15T03:00:00+05:30", "0001-01-01T00:00:00+23:00", None)
        yield "9999-12-31T23:59:59-23:00"
    elif isinstance(value, int):
        yield from (0, -1, 2**63 - 1, 10**30)
    else:
        yield from (0, -1, 5e-324, 1e-100, 1e100, 1e308, None)


@pytest.mark.parametrize(
    "settings", [RATE | PARENT | AUTO, RATE | JOIN | FADING, MIX | FADING, CLOSED, BANDIT | FADING]
)
def test_absurd_numbers_crash_no_reader(settings, monkeypatch):
    monkeypatch.setattr(listing, "_BLOCK", 4)
    scene = Scene(settings)
    key, other, *_ = scene.go_idle(12)
    store, present, due = (
        scene.model_view.store,
        scene.model_view.present,
        scene.view.record("m", other),
    )
    shape, tried = Posteriors([scene.model_view.model]), 0
    message_key = json.dumps(["m", key], separators=(",", ":")).encode()
    for record in map(foreign.spelt, filter(None, absurd(json.loads(scene.published[key])))):
        if shape.sound(Records.of(message_key, record))[0]:
            scene.put(key, record)
            listed, tried = by_key(scene.view.records("m")), tried + 1
            assert flat(listed[other]) == same(due)
            assert scene.view.posterior("m", key)["key"] == list(key)
            assert shape.sound(Records.of(message_key, listed[key]))[0], record
            assert len(store.page(store.sorts[-1], limit=999, present=present).records) == len(
                listed
            )
            if settings["kind"] == "bandit":
                assert 0 < scene.view.choose("m", key, arms=["a", "b"]).propensity <= 1
    assert tried > 50


@pytest.mark.parametrize("settings", [RATE, RATE | PARENT | FADING, RATE | PARENT | AUTO])
def test_pages_are_in_the_order_of_what_they_show(settings, monkeypatch):
    monkeypatch.setattr(listing, "_BLOCK", 64)
    scene = Scene(settings)
    for turn in range(4):
        scene.play(range(turn * 100, 500), 4000, (0.05, 0.2)[turn % 2]).hear()
    key, *_ = scene.go_idle(200)
    scene.put(key, scene.published[key][:-1] + b',"later":1}')
    store, present = scene.model_view.store, scene.model_view.present
    shown = sorted(map(json.loads, scene.view.records("m")), key=lambda record: record["key"])
    for sort, at in [
        ("probability", ("probability",)),
        ("lower", ("interval", 0)),
        ("upper", ("interval", 1)),
    ]:
        for descending in (False, True):
            pages = [store.page(sort, descending, "", n, 50, present) for n in range(0, 600, 50)]
            found = [json.loads(record) for page in pages for record in page.records]
            wanted = sorted(shown, key=lambda record, at=at: flat(record)[at], reverse=descending)
            assert found[:50] == wanted[:50]
            assert sorted(found, key=lambda record: record["key"]) == shown
            values = ([flat(record)[at] for record in each] for each in (found, wanted))
            assert next(values) == pytest.approx(next(values), rel=0.005)
    total, page = store.page("lower", True, '"1, 4', 2, 5, present)
    matching = [each for each in shown if '"1, 4' in ", ".join(each["key"])]
    matching.sort(key=lambda record: -record["interval"][0])
    assert (total, list(map(json.loads, page))) == (len(matching), matching[2:7])


def test_the_order_outlasts_the_loss_of_most_keys(monkeypatch):
    monkeypatch.setattr(listing, "_BLOCK", 8)
    monkeypatch.setattr(record_store, "_CHUNK", 8)
    scene = Scene(RATE | PARENT | FADING)
    for key in scene.go_idle(200):
        if key[0] == 'g"0' or int(key[1]) % 2:
            scene.put(key, None)
    store = scene.model_view.store
    page = store.page("probability", True, limit=99, present=scene.model_view.present).records
    rates = [json.loads(record)["probability"] for record in page]
    assert store._keys.size < 200
    assert (len(rates), rates) == (store.count, sorted(rates, reverse=True))


def chances(scene, key):
    return dict(scene.view.choose("m", key) for _ in range(2000))


def shares(record):
    return {name: arm["share"] for name, arm in json.loads(record)["arms"].items()}


@pytest.mark.parametrize("settings", [BANDIT, BANDIT | FADING | {"prior": [1, 1]}])
def test_choices_follow_the_prior_and_the_fading(settings):
    scene = Scene(settings | {"floor": 0.1}).play(range(60), 1500, 0.05).hear().publish()
    key = ('g"2', "5")
    assert (before := chances(scene, key)) == pytest.approx(shares(scene.published[key]))
    lottery = scene.model_view._ready[key, None, 1].lottery
    scene.second -= 1
    scene.play([1], 1, 0, seconds=0).hear()
    assert chances(scene, key) == before
    scene.play(range(1000, 1040), 3000, 0.15).hear()
    assert chances(scene, key) == pytest.approx(shares(scene.due()[key]))
    assert chances(scene, key) != pytest.approx(before, abs=0.003)
    assert scene.model_view._ready[key, None, 1].lottery is not lottery


def test_threads_ask_while_summaries_come():
    scene = Scene(MIX | PARENT)
    keys = scene.go_idle()

    def ask():
        while not done:
            for key in [*keys[:5], ("new", "new")]:
                record = scene.view.posterior("m", key)
                parts = [*record["categories"].values(), record["unseen"]]
                assert math.fsum(each["probability"] for each in parts) == pytest.approx(1)

    done = False
    with ThreadPoolExecutor(2) as threads:
        askers = [threads.submit(ask) for _ in range(2)]
        try:
            for turn in range(10):
                scene.play(range(50), 100, 0.1, f"ab{turn}").hear()
        finally:
            done = True
    assert [each.result() for each in askers] == [None, None]
