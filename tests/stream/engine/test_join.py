import json
import random
from datetime import datetime

import mmh3
import numpy as np
import pytest

from priorflow.stream.columns.digest import digests
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.errors import UsageError

START = 1_700_000_000
WINDOW = 320


class Shop:
    """A joined model in memory. Times are seconds after START."""

    def __init__(self, **settings):
        join = {"topic": "clicks", "id": "id", "window": f"{WINDOW}s", **settings.pop("join", {})}
        model = {"kind": "binary", "topic": "shown", "key": "k", "time": "t", "join": join}
        model |= {} if "kind" in settings else {"prior": [1, 1]}
        self.service = Embedded(parse({"name": "t", "models": {"m": model | settings}}), clock=None)
        self.rejected = []

    def send(self, topic, *events):
        payloads = [json.dumps({**event, "t": START + event["t"]}).encode() for event in events]
        self.service.send(topic, Texts.of(payloads))
        self.rejected += [json.loads(r) for found in self.service.learn().rejected for r in found]

    def show(self, id, t, **fields):
        self.send("shown", {"id": id, "t": t, "k": "a", **fields})

    def click(self, id, t):
        self.send("clicks", {"id": id, "t": t})

    def pass_to(self, t):
        self.show(f"tick {t}", t, k="clock", w=1)
        self.click(f"tock {t}", t)

    def records(self):
        found = [json.loads(r) for records in self.service.posteriors() for r in records]
        return {record["key"]: record for record in found}

    def counts(self):
        record = self.records()["a"]
        return record["n"], record["alpha"] - 1, record["beta"] - 1, record["pending"]


def test_digests_are_murmur3():
    texts = [random.Random(size).randbytes(size) for size in range(50)]
    assert digests(Texts.of(texts)).T.tolist() == [list(mmh3.hash64(text)) for text in texts]


def test_a_reward_counts_at_once_and_silence_when_the_window_closes():
    shop = Shop()
    shop.show(1, 0)
    shop.show(2, 0)
    shop.click(1, 0)
    # No delay is known, so one of two trials is in doubt: an error of a half, at 1 / (1 + ¼).
    assert shop.counts() == pytest.approx((1, 0.8, 0.8, 1))
    shop.pass_to(WINDOW + 1)
    assert shop.counts() == (2, 1, 1, 0)


@pytest.mark.parametrize("reward_first", [False, True])
@pytest.mark.parametrize(("delay", "success"), [(-50, 1), (0, 1), (WINDOW, 1), (WINDOW + 1, 0)])
def test_a_reward_counts_up_to_the_end_of_the_window(reward_first, delay, success):
    shop = Shop()
    steps = [lambda: shop.show(7, 100), lambda: shop.click("7", 100 + delay)]
    for step in reversed(steps) if reward_first else steps:
        step()
    shop.pass_to(500)
    assert shop.counts() == (1, success, 1 - success, 0)


def test_repeats_count_once():
    shop = Shop()
    for _ in range(3):
        shop.show(1, 0)
        shop.click(1, 5)
    shop.pass_to(WINDOW + 1)
    shop.show(1, 0)
    shop.click(1, 5)
    assert shop.counts() == (1, 1, 0, 0)
    assert shop.service.unmatched["m"][0] == 6


def test_of_two_early_rewards_the_one_in_time_counts():
    shop = Shop()
    shop.click(1, WINDOW + 50)
    shop.click(1, 10)
    shop.show(1, 0)
    assert shop.counts() == (1, 1, 0, 0)


@pytest.mark.parametrize(("now", "success"), [(WINDOW + 100, 1), (WINDOW + 101, 0)])
def test_a_late_delivery_turns_a_failure_while_it_is_retained(now, success):
    shop = Shop(join={"retain": "100s"})
    shop.show(1, 0)
    shop.pass_to(now)
    assert shop.counts() == (1, 0, 1, 0)
    shop.click(1, 10)
    assert shop.counts() == (1, success, 1 - success, 0)


def test_old_events_that_arrive_together_still_meet():
    shop = Shop()
    shop.pass_to(100 * WINDOW)
    shop.show(1, 0)
    shop.click(2, 10)
    shop.click(1, 10)
    shop.show(2, 0)
    assert shop.counts() == (2, 2, 0, 0)


def test_a_topic_that_lags_holds_windows_open():
    shop = Shop()
    shop.click("other", 0)
    shop.show(1, 0)
    shop.show(2, 50 * WINDOW)
    assert shop.counts() == (0, 0, 0, 2)
    shop.click(1, 3)
    assert shop.counts()[::3] == (1, 1)


def teach_delays(shop):
    """Close windows in which 30% of rewards come after 5 s, and the others after 200 s."""
    shop.send("shown", *({"id": n, "t": 100, "k": "b", "w": 1} for n in range(1, 2001)))
    shop.send("clicks", *({"id": n, "t": 105 if n <= 600 else 300} for n in range(1, 2001)))
    shop.pass_to(1000)


def test_a_waiting_impression_weighs_the_share_of_rewards_due_by_its_age():
    shop = Shop()
    shop.show(0, 0)
    shop.pass_to(WINDOW // 4)
    assert shop.counts() == (0, 0, 0, 1)  # With no delays seen, its silence says nothing.
    teach_delays(shop)
    shop.show("late", 1000)
    shop.pass_to(1100)
    assert shop.counts() == (1, 0, pytest.approx(1.3, abs=0.002), 1)
    assert shop.records()["a"]["ml"] == 0


def test_where_applies_to_impressions_and_both_sides_need_an_id():
    shop = Shop(where={"live": True})
    shop.show(1, 0, live=False)
    shop.show(2, 0, live=True)
    shop.show(None, 0, live=True)
    for id in (1, 2, None):
        shop.click(id, 1)
    assert shop.counts() == (1, 1, 0, 0)
    assert [(r["source"], r["reason"]) for r in shop.rejected] == [
        (topic, 'field "id" is missing or empty') for topic in ("shown", "clicks")
    ]


@pytest.mark.parametrize("seed", range(8))
def test_any_delivery_gives_the_plain_join(seed):
    rng, half_life, end = random.Random(seed), 1000, 6000
    shown = [
        {
            "id": n,
            "t": rng.randrange(end),
            "k": f"k{rng.randrange(5)}",
            "w": rng.choice([0.5, 1, 3]),
        }
        for n in range(3000)
    ]
    clicks = [{"id": e["id"], "t": e["t"] + rng.randint(-20, 400)} for e in rng.sample(shown, 900)]
    clicks = [click for click in clicks if click["t"] < end]
    queue = [("shown", e) for e in shown + shown[:200]] + [
        ("clicks", e) for e in clicks + clicks[:99]
    ]
    # Each is delivered up to a window late.
    queue.sort(key=lambda item: item[1]["t"] + rng.randrange(WINDOW))
    shop = Shop(weight="w", half_life=f"{half_life}s")
    while queue:
        size = rng.randint(1, 300)
        for topic in rng.sample(["shown", "clicks"], 2):
            shop.send(topic, *(event for name, event in queue[:size] if name == topic))
        del queue[:size]
    shop.pass_to(end + WINDOW)
    rewarded = {c["id"] for c in clicks if c["t"] <= shown[c["id"]]["t"] + WINDOW}
    records = shop.records()
    for key in {event["k"] for event in shown}:
        own = [event for event in shown if event["k"] == key]
        newest = datetime.fromisoformat(records[key]["as_of"]).timestamp() - START
        assert newest >= max(event["t"] for event in own)
        weights = np.array([e["w"] * 2 ** ((e["t"] - newest) / half_life) for e in own])
        won = np.array([event["id"] in rewarded for event in own])
        assert (records[key]["n"], records[key]["pending"]) == (len(own), 0)
        assert records[key]["alpha"] == pytest.approx(1 + weights[won].sum(), rel=1e-9)
        assert records[key]["beta"] == pytest.approx(1 + weights[~won].sum(), rel=1e-9)


def test_waiting_weight_fades_like_evidence():
    shop = Shop(weight="w", half_life="100s")
    teach_delays(shop)
    shop.show("old", 1000, w=3)
    shop.pass_to(1040)
    shop.show("new", 1100, w=1)
    shop.pass_to(1250)
    assert shop.counts()[2] == pytest.approx(3 * 0.5 + 0.3, abs=0.005)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"value": "v"}, "leave value"),
        ({"trials": "n"}, "leave value"),
        ({"join": {"topic": "shown"}}, "another topic"),
        ({"kind": "categorical", "value": "v"}, "only binary and bandit"),
    ],
)
def test_settings_that_do_not_go_with_a_join(settings, message):
    with pytest.raises(UsageError, match=message):
        Shop(**settings)


def test_impressions_that_share_a_time_are_no_drift():
    shop, rng, alerts = Shop(), random.Random(0), []
    for step in range(12):
        ids, now = range(3000 * step, 3000 * (step + 1)), START + 200 * step
        for topic, own in (("shown", ids), ("clicks", [n for n in ids if rng.random() < 0.1])):
            events = [json.dumps({"id": n, "k": "a", "t": now}).encode() for n in own]
            shop.service.send(topic, Texts.of(events))
            alerts += [alert for found in shop.service.learn().alerts for alert in found]
    assert shop.counts()[0] > 30_000
    assert alerts == []
