"""Whole workers read one backlog on the simulated Kafka, and the learners' events are recorded."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest

from priorflow.stream.config.file import parse
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.engine import blocks, fronts, tasks
from priorflow.stream.engine.backlog import SAMPLE
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.inbox import Inbox
from priorflow.stream.engine.learner import Learner
from priorflow.stream.kafka.worker import commit_size, topic_watch, worker
from priorflow.stream.models import Model, models_of
from priorflow.stream.models.events import TIME
from priorflow.stream.runtime import clock
from tests.stream.engine.golden import records_of
from tests.stream.engine.simulation import clients, schedule
from tests.stream.engine.simulation.kafka import Kafka, Transaction
from tests.stream.engine.simulation.world import EPOCH, World

MODEL = {"kind": "binary", "topic": "events", "key": "k", "value": "v", "time": "ts"}
BEGAN = EPOCH - 100_000
FETCHED = 40  # events in one fetch of an input


class Applied(NamedTuple):
    time: float
    unordered: bool
    at: float


class Cluster:
    """Workers that fetch a few events at a time, each partition at a pace of its own."""

    def __init__(self, patch, partitions=2, shards=2, seed=0, **settings):
        self.world = World(seed)
        kafka = {"shards": shards, "commit_interval": "20ms", "max_commit_interval": "50ms"}
        self.config = parse({"name": "sim", "kafka": kafka, "models": {"m": MODEL | settings}})
        topics = self.config.topics
        counts = dict.fromkeys(topics, 1) | {"events": partitions}
        self.kafka = Kafka(self.world, counts | {topics.shuffle: shards, topics.state: shards})
        self.sent, self.workers, self.most_early = 0, [], 0
        self.applied = defaultdict(list)
        self.delays = {0: 0.01, 1: 0.04}
        """The seconds that a fetch of each partition takes."""
        self.stuck = set()
        schedule.install(patch)
        patch.setattr(worker, "models_of", models_of)
        for module in (clock, topic_watch, worker):
            patch.setattr(module, "time", self.world)
        self._slow_down(patch)
        self._record(patch)

    def send(self, partition, times, keys="abc"):
        for number, time in enumerate(times):
            event = {"k": keys[number % len(keys)], "v": True, "ts": time}
            log = self.kafka.logs[TopicPartition("events", partition)]
            log.append(None, json.dumps(event).encode())
            self.sent += 1

    def load(self, count=1200, keys="abc"):
        """Each partition gets events over the same span of time, the later ones fewer."""
        for number in range(self.kafka.partitions["events"]):
            step = 8 * (1 + number // 2)
            self.send(number, range(BEGAN + number, BEGAN + 8 * count, step), keys)

    def start(self, count=1, until_idle=False):
        """No input can be fetched until the group has all of these workers."""
        stuck, self.stuck = self.stuck, set(range(self.kafka.partitions["events"]))
        for _ in range(count):
            each = worker.Worker(self.config, until_idle)
            actor = self.world.spawn(each.run)
            actor.process = each._stop = clients.Process(self.kafka, lambda: 0)
            self.workers.append((each, actor))
        group, running = self.kafka.group, sum(not actor.dead for _, actor in self.workers)
        self.until(lambda: len(group.assignment) == running and not group.rebalancing)
        self.stuck = stuck

    def stop(self, count):
        stopped = [each for each in self.workers if not each[1].dead][:count]
        for each, _ in stopped:
            each.stop()
        self.until(lambda: all(actor.dead for _, actor in stopped))

    def until(self, condition):
        while not condition():
            self.world.sleep(0.01)

    def learn(self, share=1):
        self.until(lambda: len(self.events) >= share * self.sent)

    def run(self, script):
        self.world.run(script, 60)

    @property
    def events(self):
        return [event for events in self.applied.values() for event in events]

    @property
    def committing(self):
        return any(each.state == "open" for each in self.kafka.transactions.values())

    def blocks(self):
        logs = (self.kafka.logs[self.config.topics.shuffle, n] for n in range(2))
        pairs = [record[1:3] for log in logs for record in log.committed()]
        return blocks.read(records_of(pairs).values)

    def assert_in_order(self, slack=0):
        assert len(self.events) == self.sent
        assert not any(event.unordered for event in self.events)
        for events in self.applied.values():
            times = np.array([event.time for event in events])
            assert (np.maximum.accumulate(times) - times).max() <= slack

    def _slow_down(self, patch):
        cluster, poll, due = self, clients.Reader.poll, defaultdict(float)

        def slow(reader, seconds):
            held, now = reader._held, cluster.world.now
            inputs = [place for place in reader.positions if place.topic == "events"]
            late = {at for at in inputs if due[at] > now or at.partition in cluster.stuck}
            reader._held = held | late
            for fetch in poll(reader, min(seconds, 0.005)):
                place = fetch.place
                if place in inputs:
                    stop = reader.positions[place] = min(fetch.stop, fetch.start + FETCHED)
                    reader.lags[place] = cluster.kafka.logs[place].stable - stop
                    due[place] = now + cluster.delays.get(place.partition, 0.02)
                    fetch = fetch.take(slice(FETCHED))._replace(stop=stop)
                yield fetch
            reader._held = held

        patch.setattr(clients.Reader, "poll", slow)

    def _record(self, patch):
        cluster, learn, commit = self, Learner.learn, Inbox.commit

        def learning(learner, room):
            if learner.buffer.size:
                events = learner.buffer.events().by_time()
                keys, codes = events.labels["key"]
                assert 0 <= cluster.world.time_ns() // 1000 - learner.now < 10**6
                for key, time in zip(keys.take(codes), events[TIME].tolist(), strict=True):
                    event = Applied(time / 1e6, learner.unordered, cluster.world.now)
                    cluster.applied[key].append(event)
            learner.unordered = False
            return learn(learner, room)

        def committing(inbox):
            cluster.most_early = max(cluster.most_early, inbox.early)
            return commit(inbox)

        patch.setattr(Learner, "learn", learning)
        patch.setattr(Inbox, "commit", committing)


@pytest.mark.parametrize(
    ("workers", "partitions", "shards"), [(2, 2, 2), (2, 4, 3), (3, 4, 3), (2, 2, 1), (3, 2, 2)]
)
def test_workers_apply_a_backlog_in_time_order(monkeypatch, workers, partitions, shards):
    monkeypatch.setattr(blocks, "MOST_EVENTS", 25)
    cluster = Cluster(monkeypatch, partitions, shards)
    cluster.load()

    def script():
        cluster.start(workers, until_idle=True)
        cluster.until(lambda: all(actor.dead for _, actor in cluster.workers))

    cluster.run(script)
    cluster.assert_in_order()


def test_each_key_keeps_its_order_where_commits_have_little_room(monkeypatch):
    monkeypatch.setattr(commit_size, "_LARGEST", 3000)
    cluster = Cluster(monkeypatch)
    cluster.load(keys="abcdefghijklmnopqrstuvwxyz")
    cluster.run(lambda: (cluster.start(2), cluster.learn()))
    cluster.assert_in_order()


@pytest.mark.parametrize("seed", range(3))
def test_the_order_holds_while_workers_come_and_go(monkeypatch, seed):
    cluster = Cluster(monkeypatch, partitions=3, seed=seed)
    cluster.load(4000)

    def script():
        cluster.start(2)
        cluster.learn(0.2)
        cluster.start(1)
        cluster.learn(0.4)
        cluster.stop(3)
        cluster.start(2)
        cluster.learn(0.6)
        cluster.stop(1)
        cluster.learn()

    cluster.run(script)
    cluster.assert_in_order()


def test_held_events_outlive_a_crash(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.load(3000)

    def script():
        cluster.start(2)
        for share in (0.2, 0.5):
            cluster.learn(share)
            cluster.until(lambda: cluster.most_early and not cluster.committing)
            for _, actor in cluster.workers:
                actor.process.dead = True
                cluster.world.later(0, actor.throw)
                cluster.kafka.group.leave(actor.process.member)
            cluster.world.sleep(0.01)
            cluster.start(2)
        cluster.learn()

    cluster.run(script)
    cluster.assert_in_order()


def test_a_worker_that_joins_a_lone_one_keeps_the_order(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.load(3000)
    cluster.run(lambda: (cluster.start(), cluster.learn(0.2), cluster.start(), cluster.learn()))
    cluster.assert_in_order(slack=8 * SAMPLE)  # A lone worker's merger goes by a sample.


def test_older_events_that_are_loaded_after_a_quiet_time_keep_their_order(monkeypatch):
    cluster = Cluster(monkeypatch)

    def script():
        cluster.start(2)
        cluster.world.sleep(1)
        cluster.load()
        cluster.learn()

    cluster.delays = {0: 0.01, 1: 0.015}
    cluster.run(script)
    cluster.assert_in_order()


def test_an_idle_worker_answers_so_that_nothing_waits_for_it(monkeypatch):
    cluster = Cluster(monkeypatch)

    def script():
        cluster.start(2)
        cluster.world.sleep(1)
        cluster.send(0, range(BEGAN, BEGAN + 1000))
        cluster.learn()

    cluster.run(script)
    cluster.assert_in_order()
    assert cluster.world.now < 3


def test_live_events_wait_for_another_workers_backlog(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.send(1, range(BEGAN, BEGAN + 1000))

    def script():
        cluster.start(2)
        cluster.learn(0.2)
        cluster.send(0, [EPOCH] * 3)
        cluster.learn()

    cluster.run(script)
    cluster.assert_in_order()


def test_a_worker_that_is_far_ahead_stops_reading(monkeypatch):
    monkeypatch.setattr(tasks, "_MOST_LEAD", 2000)
    cluster = Cluster(monkeypatch)
    cluster.load(4000)
    cluster.run(lambda: (cluster.start(2), cluster.learn()))
    cluster.assert_in_order()
    assert 0 < cluster.most_early < 5000


def test_a_partition_that_stands_still_is_given_up_and_its_events_are_marked(monkeypatch):
    monkeypatch.setattr(fronts, "_PATIENCE", 10**6)
    monkeypatch.setattr(tasks, "_MOST_LEAD", 2000)
    cluster = Cluster(monkeypatch)
    cluster.load()

    def script():
        cluster.stuck = {1}
        cluster.start(2)
        cluster.learn(0.5)
        cluster.stuck = set()
        cluster.learn()
        assert np.mean([event.unordered for event in cluster.events]) > 0.95
        cluster.world.sleep(1)
        cluster.send(0, [EPOCH], "z")
        cluster.learn()

    cluster.run(script)
    assert not cluster.applied[b'"z"'][0].unordered


@pytest.mark.parametrize("cause", ["open transaction", "no leader"])
def test_a_partition_with_nothing_to_give_stops_no_learning_and_no_monitor(monkeypatch, cause):
    cluster = Cluster(monkeypatch, partitions=4)
    unfinished = [Transaction()] * (cause == "open transaction")
    cluster.kafka.logs[TopicPartition("events", 1)].append(None, b"{}", *unfinished)

    def script():
        cluster.stuck = set() if unfinished else {1}
        cluster.start(2)
        for second in range(18):
            for partition in (0, 2, 3):
                cluster.send(partition, [EPOCH + second])
            cluster.world.sleep(1)

    cluster.run(script)
    cluster.assert_in_order()


def test_a_crowded_inbox_lets_events_pass_and_marks_them(monkeypatch):
    monkeypatch.setattr(tasks, "_MOST_EARLY", 1000)
    cluster = Cluster(monkeypatch)
    cluster.load()
    cluster.run(lambda: (cluster.start(2), cluster.learn()))
    assert any(event.unordered for event in cluster.events)
    for events in cluster.applied.values():
        assert (np.diff([event.time for event in events if not event.unordered]) >= 0).all()


def test_unsorted_events_are_all_learned_without_a_wait(monkeypatch):
    monkeypatch.setattr(tasks, "_MOST_LEAD", 2000)
    cluster = Cluster(monkeypatch)
    for partition in range(2):
        cluster.send(partition, cluster.world.random.sample(range(BEGAN, EPOCH), 1500))
    cluster.run(lambda: (cluster.start(2), cluster.learn()))
    assert cluster.world.now < 5


@pytest.mark.parametrize(("workers", "settings"), [(1, {}), (2, {"drift": False})])
def test_a_lone_worker_and_a_model_with_no_monitor_are_never_held(monkeypatch, workers, settings):
    cluster = Cluster(monkeypatch, **settings)
    cluster.load()
    cluster.run(lambda: (cluster.start(workers), cluster.learn()))
    assert not cluster.most_early


def test_only_a_backlog_is_behind_and_live_traffic_costs_nothing_more(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.load(200)

    def script():
        cluster.start(2)
        cluster.learn()
        cluster.world.sleep(2)
        assert all(block.behind for block in cluster.blocks() if block.columns.labels)
        before, commits = cluster.blocks(), cluster.world.happened["commit"]
        cluster.world.sleep(3)
        assert cluster.world.happened["commit"] == commits
        cluster.stuck, began = {1}, cluster.world.now
        cluster.send(0, [EPOCH], "z")
        cluster.learn()
        assert cluster.applied[b'"z"'][0].at - began < 0.1
        [block] = [block for block in cluster.blocks() if block not in before]
        assert not block.behind

    cluster.run(script)


def test_a_model_may_need_watermarks_with_no_window_and_no_expiry(monkeypatch):
    monkeypatch.setattr(Model, "needs_watermarks", True)
    cluster = Cluster(monkeypatch)
    cluster.load()
    cluster.run(lambda: (cluster.start(2), cluster.learn()))
    cluster.assert_in_order()
    marks = [stamp.watermark for block in cluster.blocks() for stamp in block.stamps]
    assert any(BEGAN < mark / 1e6 < EPOCH - 1000 for mark in marks)


@pytest.mark.parametrize("joined", [False, True])
def test_files_are_behind_and_go_by_the_systems_clock(monkeypatch, tmp_path, joined):
    take, seen = Learner.take, []

    def taking(learner, block, *rest):
        seen.append((block.behind, learner.now >= began))
        return take(learner, block, *rest)

    monkeypatch.setattr(Learner, "take", taking)
    path, began = tmp_path / "events.csv", clock.SYSTEM.now()
    path.write_text("k,v,ts\n" + "".join(f"{n},1,{BEGAN + n}\n" for n in range(200)))
    model, files = dict(MODEL), [f"events={path}"]
    if joined:
        del model["value"]
        model["join"] = {"topic": "rewards", "id": "k", "window": "10s"}
        files.append(f"rewards={path}")
    with Replay(parse({"name": "x", "models": {"m": model}}), files) as replay:
        list(replay.run())
    assert set(seen) == {(True, True)}
