"""One schedule: a storm of faults under traffic, then `--until-idle`, then the comparison."""

import functools
from types import SimpleNamespace

from priorflow.stream.config.file import parse
from priorflow.stream.engine import blocks, learner, merger, tasks, watermarks
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.kafka.topics import own_topics
from priorflow.stream.kafka.worker import (
    commit_size,
    kafka_log,
    session,
    stats,
    topic_watch,
    worker,
)
from priorflow.stream.models import models_of
from priorflow.stream.runtime import clock, lookahead, loop
from tests.stream.engine.golden import records_of
from tests.stream.engine.simulation import clients
from tests.stream.engine.simulation.kafka import Kafka
from tests.stream.engine.simulation.truth import MODELS, POOLED, Truth
from tests.stream.engine.simulation.world import World

_MODELS_OF = {}
# With these, a few events are enough to split blocks, pause sources, and publish in parts.
_LIMITS = [
    (module, name, getattr(module, name), small)
    for module, name, small in [
        (blocks, "MOST_EVENTS", 12),
        (learner, "_WIDE", 0),
        (tasks, "_TURN_CELLS", 1),
        (learner, "_SLICE", 1),
        (learner, "_REPUBLISHED", 1),
        (tasks, "_MOST_INBOX", 500),
        (lookahead, "STRETCH", 2),
        (watermarks, "STRETCH", 2),
        (loop, "_SHUFFLE_LAG", 1),
    ]
]


@functools.cache
def _config(models, shards, other_prior=False):
    chosen = {name: MODELS[name] for name in models}
    for name in set(models) - POOLED.keys() if other_prior else ():
        chosen[name] = chosen[name] | ({"concentration": 2} if name == "mix" else {"prior": [2, 2]})
    config = parse({"name": "sim", "kafka": {"shards": shards}, "models": chosen})
    _MODELS_OF[id(config)] = models_of(config)
    return config


def install(patch):
    for module in (session, worker):
        for name in ("Admin", "Member", "Reader", "Writer"):
            if hasattr(module, name):
                patch.setattr(module, name, getattr(clients, name))
    patch.setattr(own_topics, "prepare", lambda admin, config: admin.topics(config.topics))
    patch.setattr(own_topics, "verify", lambda *_: None)
    patch.setattr(own_topics, "record_room", lambda *_: 1 << 20)
    patch.setattr(merger, "_LEAST_BYTES", 500)
    patch.setattr(kafka_log, "_PURGE_SECONDS", 0.2)
    # These only cost time.
    patch.setattr(worker, "models_of", lambda config: _MODELS_OF[id(config)])
    patch.setattr(worker, "warm_up", lambda _: None)
    patch.setattr(worker, "gc", SimpleNamespace(collect=lambda: None))
    for module in (kafka_log, worker, lookahead, stats):
        patch.setattr(module.log, "disabled", True)


class Schedule:
    def __init__(self, seed):
        self.world = World(seed)
        random = self._random = self.world.random
        models = tuple(random.sample(sorted(MODELS), random.choice([1, 1, 1, 2])))
        shards = random.choice([1, 2, 2, 3])
        # Workers with an older config come and go until the end of the storm. It has only the first
        # model, and perhaps another prior.
        self._configs = [
            _config(models[:1], shards, random.random() < 0.3),
            _config(models, shards),
        ]
        self._topics = self._configs[0].topics
        partitions = dict.fromkeys(self._topics, 1) | {"events": random.randint(1, 2), "rewards": 1}
        partitions |= dict.fromkeys([self._topics.shuffle, self._topics.state], shards)
        self._kafka = Kafka(self.world, partitions)
        self._truth = Truth(self._kafka, models)
        self._risk = random.choice([0.03, 0.1, 0.2])
        self._workers = []

    def run(self, patch):
        """Gives what happened, or raises where the guarantee was broken."""
        for module in (clock, topic_watch, worker):
            patch.setattr(module, "time", self.world)
        tiny = self._random.random() < 0.3
        for module, name, usual, small in _LIMITS:
            patch.setattr(module, name, small if tiny else usual)
        patch.setattr(commit_size, "_LARGEST", self._random.choice([1 << 30, 1 << 30, 150, 2000]))
        self.world.run(self._script, 60)
        summaries = Summaries(_MODELS_OF[id(self._configs[1])].values())
        log = self._kafka.logs[TopicPartition(self._topics.priors, 0)]
        summaries.read(records_of([record[1:3] for record in log.committed()]))
        self._truth.check(self._topics, summaries.pools)
        return self.world.happened

    def _script(self):
        world, random = self.world, self._random
        if random.random() < 0.3:
            self._truth.send_backlog()
        for turn in range(random.randint(2, 5)):
            running = [each for each, actor in self._workers if not actor.dead]
            if len(running) > 1 and random.random() < 0.3:
                random.choice(running).stop()
            elif len(running) < 2 or (len(running) < 3 and random.random() < 0.3):
                self._start(random.choice(self._configs[: turn + 1]))
            if random.random() < 0.1:
                self._kafka.partitions["events"] += 1
                self._kafka.group.rebalancing = True
                world.happened["partition added"] += 1
            self._truth.send_burst()
            world.sleep(random.uniform(0.05, 0.35))
            self._compact()
        self._risk = 0
        self._truth.send_rest()
        for each, _ in self._workers:
            each.stop()
        world.sleep(3)  # Windows end, and whoever was paused wakes up.
        self._compact()
        last = self._start(self._configs[1], until_idle=True)
        while not last.dead:
            world.sleep(0.1)

    def _start(self, config, until_idle=False):
        each = worker.Worker(config, until_idle)
        actor = self.world.spawn(each.run)
        actor.process = each._stop = clients.Process(self._kafka, lambda: self._risk)
        self._workers.append((each, actor))
        return actor

    def _compact(self):
        for topic in (self._topics.state, self._topics.control, self._topics.priors):
            for number in range(self._kafka.partitions[topic]):
                log = self._kafka.logs[TopicPartition(topic, number)]
                log.compact(self._random.randint(0, log.stable))
