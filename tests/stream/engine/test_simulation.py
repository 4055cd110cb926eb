"""PRIORFLOW_TEST_SCHEDULES sets how many schedules run. A failure names its seed."""

import contextlib
import os
import re
from collections import Counter

import numpy as np
import pytest
from greenlet import getcurrent

from priorflow.stream.engine import key_records
from priorflow.stream.engine.model_shard import ModelShard
from priorflow.stream.engine.source import Source
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.kafka.worker.session import Session
from priorflow.stream.models.monitors.parts import STREAM
from tests.stream.engine.simulation import schedule
from tests.stream.engine.simulation.kafka import Group

SCHEDULES = int(os.environ.get("PRIORFLOW_TEST_SCHEDULES", 2000))
FIRST = 200
READ = Summaries.read
STEPS = [
    "in a rebalance",
    "in a request",
    "in a fetch",
    "while writing",
    "before the offsets",
    "before the commit",
    "with the outcome unknown",
]


def simulate(patch, stop, start=0):
    schedule.install(patch)
    happened = Counter()
    for seed in range(start, stop):
        try:
            happened.update(schedule.Schedule(seed).run(patch))
        except Exception as error:
            error.add_note(f"in the schedule with seed {seed}")
            raise
    return happened


def test_the_first_schedules_end_with_the_plain_count(monkeypatch):
    assert simulate(monkeypatch, FIRST)["commit"] > FIRST


@pytest.mark.slow
def test_the_other_schedules_do_too_and_try_every_fault(monkeypatch):
    happened = simulate(monkeypatch, SCHEDULES, FIRST)
    faults = [f"{fault} {step}" for fault in ("crash", "pause", "error") for step in STEPS]
    rare = ["fenced", "commit by an evicted worker", "transaction timed out", "shuffle trimmed"]
    rare += ["waited for another's transaction", "partition added", "backlog out of order"]
    for name in [*faults, *rare]:
        assert happened[name] >= SCHEDULES / 100, f"the schedules hardly try: {name}"


@pytest.mark.slow
def test_a_worker_that_sleeps_through_a_trim_of_the_shuffle_reports_no_loss(monkeypatch):
    restore = StateReader.restore

    def drowsy(self, shards, *rest):
        restore(self, shards, *rest)
        process = getcurrent().process
        if shards and process.risk() and process.world.random.random() < 0.4:
            process.kafka.group.leave(process.member)
            process.world.sleep(1.2)

    monkeypatch.setattr(StateReader, "restore", drowsy)
    assert simulate(monkeypatch, 200)["shuffle trimmed"]


def test_a_seed_always_gives_the_same_schedule(monkeypatch):
    assert simulate(monkeypatch, 10) == simulate(monkeypatch, 10)


def resume_at(shift):
    def plant(patch):
        adopt = Source.adopt

        def shifted(self, place, extent, control, accept_loss):
            for progress in control.get(place, {}).values():
                if 0 < progress.offset < extent.latest:
                    progress.offset += shift
            return adopt(self, place, extent, control, accept_loss)

        patch.setattr(Source, "adopt", shifted)

    return plant


def restore_the_first_record_of_a_key(patch):
    last = key_records.last_of_each
    patch.setattr(
        key_records, "last_of_each", lambda k: len(k) - 1 - last(k.take(slice(None, None, -1)))
    )


def forget_the_detectors(patch):
    load = key_records.load

    def forgetful(model, table, records):
        load(model, table, records)
        if STREAM in table.state:
            table.state[STREAM]["calm_successes"] = table.state[STREAM]["calm_failures"] = 0

    patch.setattr(key_records, "load", forgetful)


def go_on_after_a_failed_commit(patch):
    commit = Session.commit

    def hopeful(self, work):
        with contextlib.suppress(RetriableError):
            commit(self, work)

    patch.setattr(Session, "commit", hopeful)


def trust_the_newest_event(patch):
    learn = Source._learn

    def trusting(self, model, place, stop, batch, now, arrived):
        learn(self, model, place, stop, batch, now, arrived)
        for time in model.times(batch, np.arange(len(batch)), now)[1].tolist():
            self.reached(place, model, time)

    patch.setattr(Source, "_learn", trusting)


def drop_the_rest_of_a_cut_block(patch):
    take = ModelShard._take

    def careless(self, block, room):
        return block if take(self, block, room) is block else None

    patch.setattr(ModelShard, "_take", careless)


def forget_the_scores(patch):
    patch.setattr(Summaries, "read", lambda *_: None)
    patch.setattr(schedule, "Summaries", type("Reader", (Summaries,), {"read": READ}))


def fence_nobody(patch):
    patch.setattr(Group, "admits", lambda *_: True)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        pytest.param(resume_at(-1), "counted an event twice", id="count_twice"),
        pytest.param(resume_at(+1), "lost an event", id="lose"),
        (restore_the_first_record_of_a_key, "went down|lost an event"),
        (forget_the_detectors, "an alert was lost or doubled"),
        (go_on_after_a_failed_commit, "lost|was due"),
        (fence_nobody, "twice|doubled|went down|was due"),
        pytest.param(trust_the_newest_event, "wrong alpha", id="lose_a_reward"),
        pytest.param(trust_the_newest_event, "a busy key has expired", id="expire_a_busy_key"),
        (forget_the_scores, "a score was lost"),
        (drop_the_rest_of_a_cut_block, "lost an event"),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(monkeypatch, plant, symptom):
    plant(monkeypatch)
    schedule.install(monkeypatch)
    for seed in range(500):
        try:
            schedule.Schedule(seed).run(monkeypatch)
        except (AssertionError, Failure) as error:
            if re.search(symptom, str(error)):
                return
    pytest.fail("no schedule showed it")
