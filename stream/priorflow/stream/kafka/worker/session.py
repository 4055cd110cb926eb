"""One stretch of work: connections and tasks that live and are dropped together."""

import logging
import threading
import time
import uuid
import zlib
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Self

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.envelope import LostRecords
from priorflow.stream.engine.shard import Shard
from priorflow.stream.engine.tasks import Commit, Tasks
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.member import Mark, Member
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.adapter.writer import Writer
from priorflow.stream.kafka.state.reader import OnProgress, StateReader, unwatched
from priorflow.stream.kafka.topics import own_topics
from priorflow.stream.kafka.topics.inputs import survey
from priorflow.stream.kafka.worker.topic_watch import OwnTopics, TopicWatch

log = logging.getLogger(__name__)


class Stopped(Exception):
    """A stop was asked for in the middle of a wait."""


class Rebalancing(RetriableError):
    """The group moved on in the middle of a wait."""


def new_transactional_id(config: Config) -> str:
    return f"{config.name}.{uuid.uuid4().hex[:12]}"


class Session:
    """A worker's Kafka clients and its tasks, which are made together and dropped together.

    Making one creates and checks the service's topics, takes up the transactional id, and checks
    the config against the stored checkpoints, all before it joins the group. `join` then takes part
    in a rebalance, `restore_shards` reads the state of new shards, and `commit` writes a
    transaction.

    Each commit stores a random token with its offsets. If the group still has that token for a
    shard after a rebalance, nobody else has committed to the shard, and it stays in memory with no
    restore.

    Nothing in a session is reused after an error. Start-up and recovery both make a new one.
    """

    def __init__(
        self, tasks: Tasks, transactional_id: str, timeout: float, stop: threading.Event,
        restoring: OnProgress = unwatched, own: OwnTopics | None = None,
    ) -> None:  # fmt: skip
        self.tasks, self.config, self._stop = tasks, tasks.config, stop
        self._own = own or OwnTopics(self.config)
        self._marks: dict[TopicPartition, Mark] = {}
        self._tokens: dict[TopicPartition, str | None] = {}
        """The token of the last commit that each shard in memory includes."""
        self._aside: dict[TopicPartition, Shard] = {}
        kafka = self.config.kafka
        with ExitStack() as stack:
            self.admin = stack.enter_context(closing(Admin(kafka)))
            found, output = (
                own_topics.prepare(self.admin, self.config),
                self.config.topics.posteriors,
            )
            self._own.begin(self.admin, found)
            room = own_topics.record_room(self.admin, self.config)
            for model in tasks.models.values():
                model.record_room = room
                # An output topic that is new, or was made again, gets every key.
                model.output_fingerprint["output"] = zlib.crc32(
                    (found[output].id or output).encode()
                )
            self.writer = stack.enter_context(closing(Writer(kafka, transactional_id, timeout)))
            if tasks.hops > 1:  # A join's rows and checkpoints are large, and mostly zeros.
                self.writer.compressed = self.config.topics.state
            self.reader = stack.enter_context(closing(Reader(kafka, max_wait=0.4)))
            self.side_reader = stack.enter_context(closing(Reader(kafka)))
            # Before joining, so that a worker with a wrong config disturbs no other.
            control = StateReader(self.config, self.admin, self.side_reader, self._awake).control()
            for model in tasks.models.values():
                control.check(model, kafka.shards)
            if tasks.models:  # A reset has none, and is the cure for too many checkpoints.
                own_topics.verify(self.admin, self.config, control)
            inputs = survey(self.admin, self.config.inputs)
            self.watch = TopicWatch(self.config, self.admin, self._own, inputs)
            subscribed = [self.config.topics.shuffle]
            subscribed += [topic for topic in self.config.inputs if topic not in inputs.barred]
            self.member = stack.enter_context(closing(Member(kafka, self.config.name, subscribed)))
            self.state_reader = StateReader(
                self.config, self.admin, self.side_reader, self.check, restoring
            )
            self.resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def open_reader(self) -> Reader:
        """Return one more reader, which lasts as long as the session."""
        return self.resources.enter_context(closing(Reader(self.config.kafka)))

    def join(self) -> list[TopicPartition]:
        """Rebalance, and wait out the last owners' transactions. Commit everything first."""
        # Kafka takes any partition's offset from a current member. So if this is cut short, no
        # shard may be left in the tasks, to be committed after it has gone to another worker.
        self._aside |= self.tasks.shards
        self.tasks.shards.clear()
        places = self.member.join(self._awake)
        # A former owner that has not sent its offsets yet is fenced. One that has, we wait for.
        marks = self._marks = self.member.committed(places, self.check)
        tokens = {place: marks[place].token if place in marks else None for place in places}
        for place, shard in self._aside.items():
            if place in tokens and tokens[place] == self._tokens[place]:
                self.tasks.shards[place] = shard
        self._tokens, self._aside = tokens, {}
        return places

    def restore_shards(self, places: Iterable[TopicPartition]) -> None:
        """Restore the shards among `places` that are not in memory.

        An unfinished restore is thrown away.
        """
        numbers = [
            place.partition
            for place in places
            if place.topic == self.config.topics.shuffle and place not in self.tasks.shards
        ]
        shards, started = list(map(self.tasks.new_shard, numbers)), time.monotonic()
        # Asked first: if this worker is paused meanwhile, a new owner may trim past its checkpoint.
        earliest = self.admin.beginnings(shard.place for shard in shards)
        self.state_reader.restore(shards)
        self.state_reader.summaries(self.tasks)
        latest = self.admin.ends(shard.place for shard in shards)
        for shard in shards:
            self._check_whole(shard, earliest[shard.place], latest[shard.place])
            self.tasks.adopt_shard(shard)
            for each in shard.models.values() if self._own.output_lost else ():
                each.learner.republish()
        if shards:
            keys = sum(each.table.count for shard in shards for each in shard.models.values())
            seconds = time.monotonic() - started
            log.info("restored shards %s: %s keys in %.2f s", numbers, f"{keys:,}", seconds)

    def commit(self, commit: Commit) -> None:
        token = uuid.uuid4().hex[:16]
        self.writer.commit(commit.writes, commit.offsets, self.member.identity, token)
        self._tokens.update(dict.fromkeys(commit.offsets, token))
        if self.tasks.shards and not any(shard.moved for shard in self.tasks.shards.values()):
            self._own.output_lost = False  # Their checkpoints now say what is left to publish.

    def check(self) -> None:
        """Raise if the worker was stopped or the group is rebalancing. Long waits call this."""
        self._awake()
        if not self.member.stable:
            raise Rebalancing("the group is rebalancing")

    def _awake(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _check_whole(self, shard: Shard, earliest: int, latest: int) -> None:
        """Raise unless a restored checkpoint fits its shuffle partition and the group's offset."""
        state, offset = self.config.topics.state, shard.checkpoint.offset
        if not earliest <= offset <= latest:
            cause = f"the checkpoint stands at offset {offset}, which the shuffle does not hold"
            raise LostRecords(cause).within(f"{shard.place} or {state}")
        # Workers commit such an offset only together with a checkpoint.
        mark = self._marks.get(shard.place)
        if not shard.stored and mark and mark.token and 0 < mark.offset <= latest:
            raise LostRecords(f"the checkpoint of shard {shard.number} is gone").within(state)
