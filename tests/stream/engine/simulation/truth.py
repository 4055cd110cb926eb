"""The models, their events, and a plain count of what the workers must publish."""

import json
import math
from collections import Counter, defaultdict
from datetime import datetime

from priorflow.estimators.priors import selection
from priorflow.stream.engine.checkpoints import TopicPartition
from tests.stream.engine.simulation.world import EPOCH

HALF_LIFE_MS, WINDOW_MS, RETAIN_MS = 700, 300, 3000
_TRIALS, _ALERT_DELAY = 1000, 3
_COMMON = {"topic": "events", "key": "key", "time": "ts"}
_ONCE = _COMMON | {"where": {"repeat": False}}
_JOIN = {"topic": "rewards", "id": "id", "window": f"{WINDOW_MS}ms", "retain": f"{RETAIN_MS}ms"}
_ARMS = ["red", "green", "blue"]
_BANDIT = {"kind": "bandit", "arm": "colour", "prior": [1, 1]}
_BACKLOG_MS, _STEP_MS = 60_000, 4000
MODELS = {
    "arms": _COMMON
    | _BANDIT
    | {"value": "ok", "where": {"repeat": False, "colour": _ARMS, "ok": [True, False]}},
    "joined arms": _COMMON | _BANDIT | {"join": _JOIN, "where": {"colour": _ARMS}},
    # Its one key is never silent for that long.
    "expiring": {"topic": "events", "time": "ts", "where": {"repeat": False}}
    | {"kind": "binary", "value": "weight", "success": 1, "expire_after": "30s"},
    "rate": _ONCE
    | {"kind": "binary", "value": "ok", "weight": "weight", "half_life": f"{HALF_LIFE_MS}ms"},
    "pooled": _ONCE
    | {"kind": "binary", "value": "ok", "key": ["weight", "key"], "parent": "weight"}
    | {"where": {"repeat": False, "ok": [True, False]}, "half_life": "auto"},
    "pooled mix": _ONCE
    | {"kind": "categorical", "value": "colour", "key": ["weight", "key"], "parent": "weight"}
    | {"where": {"repeat": False, "colour": _ARMS}},
    "mix": _ONCE | {"kind": "categorical", "value": "colour"},
    "joined": _COMMON | {"kind": "binary", "join": _JOIN, "where": {"id": {"min": 0}}},
    "watched": _COMMON
    | {"kind": "binary", "key": "gauge"}
    | {"value": "hits", "trials": "of", "where": {"of": _TRIALS}, "alert": {"above": 0.3}},
}

POOLED = {"pooled": ("ok", [True, False]), "pooled mix": ("colour", _ARMS)}


class Truth:
    def __init__(self, kafka, models):
        self._kafka, self._world, self._random = kafka, kafka.world, kafka.world.random
        self._models, self._events, self._rewards = models, [], defaultdict(list)
        self._rejections = Counter()
        # Each gauge's rate steps from 0.1 to 0.9, after so many readings: often between two bursts,
        # where a detector that forgot its past would miss it.
        self._steps = {gauge: 10 * self._random.randint(2, 6) for gauge in "xy"}
        self._readings = 0
        self._joins = any("join" in MODELS[model] for model in models)

    def send_backlog(self):
        """Two servers' logs, one after the other, and then their rewards. One clock is fast."""
        random, now = self._random, EPOCH * 1000
        times = [*range(now - _BACKLOG_MS, now, _STEP_MS)] * 2
        for number in range(self._kafka.partitions["events"]):  # All the models pass over it.
            self._send("events", json.dumps({"ts": now - 1000}).encode(), number)
        events = [self._send_event(time + random.randrange(100)) for time in times]
        for event in sorted(random.sample(events, 12), key=lambda event: event["ts"]):
            self._send("rewards", self._reward(event, random.choice([0, WINDOW_MS, WINDOW_MS + 1])))
        self._world.happened["backlog out of order"] += 1

    def send_burst(self):
        random, now = self._random, int((EPOCH + self._world.now) * 1000)
        for _ in range(random.randint(1, 8)):
            event = self._send_event(now - random.randrange(200))
            if self._joins:
                self._plan_join(event)
        self._send_readings(10 * random.randint(1, 3))

    def _send_event(self, time):
        random = self._random
        event = {
            "id": len(self._events),
            "repeat": False,
            "ts": time,
            "key": random.choice("abcde"),
            "ok": random.choice([True, True, False, False, "maybe"]),
            "weight": random.choice([1, 0.5, 3]),
            "colour": random.choice([*_ARMS, "red", None]),
        }
        if random.random() < 0.1:
            self._rejections[None, *self._send("events", b"{broken")] += 1
        where = self._send("events", json.dumps(event).encode())
        self._events.append(event)
        for model, bad in (("rate", event["ok"] == "maybe"), ("mix", not event["colour"])):
            self._rejections[model, *where] += bad and model in self._models
        return event

    def send_rest(self):
        self._send_readings(max(100 - self._readings, 0))

    def check(self, topics, pools):
        """Compare all that is committed with the count."""
        last = {}
        for record in self._published(topics.posteriors):
            key = (
                record["model"],
                str(record["key"]) if record["model"] in POOLED else record["key"],
            )
            assert record["n"] >= last.get(key, record)["n"], f"n of {key} went down"
            last[key] = record
        expected = {
            (model, key): getattr(self, f"_{model.replace(' ', '_')}")(
                [event for event in self._events if key in (None, event["key"])]
            )
            for model in set(self._models) - {"watched", *POOLED}
            for key in ("abcde" if "key" in MODELS[model] else [None])
        }
        if "watched" in self._models:
            expected |= {("watched", key): (self._readings * _TRIALS, {}) for key in self._steps}
        for key, (n, fields) in sorted(expected.items()):
            found = last.get(key, {"n": 0})
            assert found["n"] <= n, f"{key} counted an event twice"
            assert found["n"] == n, f"{key} lost an event"
            if key[0] == "rate" and n:  # Its evidence is faded on to `as_of`, under a pooled prior.
                own, as_of = (datetime.fromisoformat(found[name]) for name in ("time", "as_of"))
                left = 0.5 ** (max((as_of - own).total_seconds(), 0) * 1000 / HALF_LIFE_MS)
                fields = {
                    name: prior + (fields[name] - 1) * left
                    for name, prior in zip(("alpha", "beta"), found["prior"], strict=True)
                }
            found |= {name: each["alpha"] for name, each in found.get("categories", {}).items()}
            for arm, each in found.get("arms", {}).items():
                found |= {f"{name} of {arm}": value for name, value in each.items()}
            for name, value in fields.items():
                assert math.isclose(found[name], value, rel_tol=1e-9), f"{key} has the wrong {name}"
        for model in POOLED.keys() & self._models:
            self._check_pooled(
                model, {k: r for (m, k), r in last.items() if m == model}, pools[model]
            )
        rejected = self._published(topics.rejected)
        found = Counter((r["model"], r["partition"], r["offset"]) for r in rejected)
        assert found == self._rejections, "a rejection was lost or doubled"
        if "watched" in self._models:
            self._check_alerts(
                [a for a in self._published(topics.alerts) if a["model"] == "watched"]
            )

    def _check_pooled(self, model, records, pool):
        """Keys have their exact counts, and the shards' summaries have each event once."""
        field, outcomes = POOLED[model]
        events = [event for event in self._events if event[field] in outcomes]
        due = Counter((str([f"{e['weight']:g}", e["key"]]), e[field]) for e in events)
        found = Counter()
        for key, record in records.items():
            if field == "ok":
                found.update(
                    {
                        (key, True): record["successes"],
                        (key, False): record["n"] - record["successes"],
                    }
                )
            else:
                found.update(
                    {(key, name): each["n"] for name, each in record["categories"].items()}
                )
        assert +found == due, f"{model} lost an event or counted an event twice"
        ladder, scores = pool.total(0), pool.standing.scores
        assert ladder[1] + ladder[1 + len(ladder) // 2] == len(events), "a summary is wrong"
        assert scores[selection.KEYS] == len(records), "a summary is wrong"
        assert scores[selection.SCORED] == len(events), "a score was lost or doubled"

    def _check_alerts(self, alerts):
        """One alert of each type for each step, in the place that the arithmetic allows."""
        found = sorted((alert["key"], alert["type"]) for alert in alerts)
        wanted = [(key, kind) for key in self._steps for kind in ("drift", "threshold")]
        assert found == wanted, f"an alert was lost or doubled: {found}"
        for alert in alerts:
            step, at = self._steps[alert["key"]], alert["n"] / _TRIALS
            assert step < at <= step + _ALERT_DELAY, f"an alert is out of place: {alert}"

    def _rate(self, events):
        events = [event for event in events if event["ok"] != "maybe"]
        fields = {"alpha": 1, "beta": 1} if events else {}
        for event in events:
            age = max(other["ts"] for other in events) - event["ts"]
            worth = event["weight"] * 0.5 ** (age / HALF_LIFE_MS)
            fields["alpha" if event["ok"] else "beta"] += worth
        return len(events), fields

    def _mix(self, events):
        counts = Counter(event["colour"] for event in events if event["colour"])
        return counts.total(), {colour: 1 + count for colour, count in counts.items()}

    def _joined(self, events):
        wins = sum(map(self._rewarded, events))
        fields = {"alpha": 1 + wins, "beta": 1 + len(events) - wins, "pending": 0}
        return len(events), fields if events else {}

    def _arms(self, events):
        return _by_arm([(e["colour"], e["ok"]) for e in events if e["ok"] != "maybe"])

    def _joined_arms(self, events):
        return _by_arm([(event["colour"], self._rewarded(event)) for event in events])

    def _expiring(self, events):
        return len(events), {"alpha": 1 + sum(event["weight"] == 1 for event in events)}

    def _rewarded(self, event):
        return any(time <= event["ts"] + WINDOW_MS for time in self._rewards[event["id"]])

    def _reward(self, event, delay):
        self._rewards[event["id"]].append(event["ts"] + delay)
        return json.dumps({"id": event["id"], "ts": event["ts"] + delay}).encode()

    def _plan_join(self, event):
        """Rewards come twice, ahead of their impression, after its window has closed, or never."""
        random = self._random
        for _ in range(random.choice([0, 0, 1, 1, 2])):
            delay = random.choice([-50, 0, 100, WINDOW_MS, WINDOW_MS + 1])
            reward = self._reward(event, delay)
            wait = 0 if delay <= 0 else random.choice([delay / 1000, 0.6])
            self._world.later(wait, lambda reward=reward: self._send("rewards", reward))
        if random.random() < 0.2:  # The impression again. The other models pass over it.
            repeat = json.dumps(event | {"repeat": True}).encode()
            self._world.later(random.uniform(0, 0.6), lambda: self._send("events", repeat))

    def _send_readings(self, count):
        """All to one partition, since alerts depend on the order of arrival."""
        if "watched" not in self._models:
            return
        for reading in range(self._readings, self._readings + count):
            for gauge, step in self._steps.items():
                hits = _TRIALS // 10 * (1 if reading < step else 9)
                event = {"ts": EPOCH * 1000 + reading, "gauge": gauge, "hits": hits, "of": _TRIALS}
                self._send("events", json.dumps(event).encode(), 0)
        self._readings += count

    def _send(self, topic, payload, number=None):
        if number is None:
            number = self._random.randrange(self._kafka.partitions[topic])
        log = self._kafka.logs[TopicPartition(topic, number)]
        log.append(None, payload)
        return number, log.end - 1

    def _published(self, topic):
        logs = [
            self._kafka.logs[TopicPartition(topic, n)] for n in range(self._kafka.partitions[topic])
        ]
        records = [record[2] for log in logs for record in log.committed()]
        assert None not in records, "a busy key has expired"
        return list(map(json.loads, records))


def _by_arm(pulls):
    fields = Counter()
    for arm, won in pulls:
        if arm:
            fields.update({f"n of {arm}": 1, f"alpha of {arm}": won, f"beta of {arm}": not won})
    n = sum(arm is not None for arm, _ in pulls)
    return n, {name: count + (not name.startswith("n ")) for name, count in fields.items()}
