"""The clients of `kafka.adapter` on the simulated Kafka. Any request may meet a fault."""

import numpy as np
from greenlet import GreenletExit, getcurrent

from priorflow.stream.columns.murmur import partition_of
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Fetch, OffsetRange
from priorflow.stream.kafka.adapter import reader
from priorflow.stream.kafka.adapter.admin import TopicInfo
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.member import Mark
from tests.stream.engine.simulation.kafka import Transaction

SESSION_SECONDS = 0.15
TRANSACTION_SECONDS = 0.5  # so that a transaction can outlive its worker's place in the group


class Process:
    """What the machine and the network do to one worker. Also stands in for its stop event."""

    def __init__(self, kafka, risk):
        self.kafka, self.world, self.risk = kafka, kafka.world, risk
        self.member = None
        self.dead = self._stopping = False

    def step(self, name, exposure=1):
        world = self.world
        world.sleep(0.002 * world.random.random())
        if world.random.random() >= self.risk() * exposure:
            return
        fault = world.random.choice(["crash", "pause", "error"])
        world.happened[f"{fault} {name}"] += 1
        if fault == "error":
            raise RetriableError("simulated")
        seconds, member = world.random.uniform(0, 1.2 * TRANSACTION_SECONDS), self.member
        if fault == "crash" or seconds > SESSION_SECONDS:
            world.later(SESSION_SECONDS, lambda: self.kafka.group.leave(member))
        if fault == "crash":
            self.dead = True
            raise GreenletExit
        world.sleep(seconds)

    def set(self):
        self._stopping = True

    def is_set(self):
        return self._stopping

    def wait(self, seconds):
        self.world.sleep(max(seconds, 0))


class Client:
    def __init__(self, *_, **__):
        self.process = getcurrent().process
        self.kafka, self.world, self.step = (
            self.process.kafka,
            self.process.world,
            self.process.step,
        )

    def close(self):
        pass


class Admin(Client):
    def topics(self, names):
        return {name: TopicInfo("id", self.kafka.partitions[name], frozenset()) for name in names}

    def places(self, names):
        return [
            TopicPartition(name, n) for name in names for n in range(self.kafka.partitions[name])
        ]

    def ends(self, places):
        self.step("in a request", 0.2)
        return {place: self.kafka.logs[place].end for place in places}

    def beginnings(self, places):
        return {place: self.kafka.logs[place].start for place in places}

    def extents(self, places):
        return {
            at: OffsetRange("id", self.kafka.partitions[at.topic], self.kafka.logs[at].start, end)
            for at, end in self.ends(places).items()
        }

    def delete_before(self, offsets):
        self.step("in a request")
        for place, offset in offsets.items():
            self.world.happened["shuffle trimmed"] += 1
            self.kafka.logs[place].delete_before(offset)


class Reader(Client):
    def __init__(self, *_, **__):
        super().__init__()
        self.positions, self.lags, self._held = {}, {}, set()

    def read_from(self, offsets):
        for place in self.positions.keys() ^ offsets.keys():
            self.kafka.logs[place].readers ^= {self}
        self.positions = dict(offsets)
        self.lags = {place: lag for place, lag in self.lags.items() if place in offsets}
        self._held &= offsets.keys()

    def hold(self, places):
        self._held = set(places)

    def poll(self, seconds):
        """A fetch may end anywhere, in the middle of a transaction too."""
        random = self.world.random
        if not self._ready():
            self.world.sleep(min(seconds, 0.05))
        self.step("in a fetch", 0.2)
        for place in self._ready():
            log, start = self.kafka.logs[place], self.positions[place]
            if start < log.start:  # The restore that follows tells whether anything was lost.
                raise RetriableError("offset out of range")
            if random.random() < 0.1:
                continue
            stop = log.stable if random.random() < 0.7 else random.randint(start + 1, log.stable)
            self.positions[place], self.lags[place] = stop, log.stable - stop
            found = log.committed(start, stop)
            offsets = np.array([record[0] for record in found], np.int64)
            records = Records(*(texts([record[part] for record in found]) for part in (1, 2)))
            yield Fetch(place, start, stop, offsets, np.zeros_like(offsets), records)

    until = reader.Reader.until

    def close(self):
        self.read_from({})

    def _ready(self):
        logs = self.kafka.logs
        return [
            at for at, n in self.positions.items() if n < logs[at].stable and at not in self._held
        ]


class Writer(Client):
    confirmed = throttled = 0

    def __init__(self, _, transactional_id, *__):
        super().__init__()
        self._id = transactional_id
        self.step("in a request", 0.2)
        if left_open := self.kafka.transactions.get(transactional_id):
            left_open.end("aborted")

    def set_timeout(self, _):
        pass

    def commit(self, writes, offsets, member, token):
        kafka, world = self.kafka, self.world
        transaction = kafka.transactions[self._id] = Transaction()
        world.later(TRANSACTION_SECONDS, lambda: transaction.end("aborted"))
        for write in writes:
            self._go_on(transaction, "while writing", 0.2)
            self._send(transaction, *write)
        self._go_on(transaction, "before the offsets")
        marks = {place: Mark(offset, token) for place, offset in offsets.items()}
        if marks and not kafka.send_offsets(transaction, marks, *member):
            world.happened["fenced"] += 1
            raise RetriableError("fenced")
        self._go_on(transaction, "before the commit")
        # From here the request is on its way, and may arrive after the worker has given up.
        world.later(0.004 * world.random.random(), lambda: transaction.end("committed"))
        self.step("with the outcome unknown")
        while transaction.state == "open":
            world.sleep(0.002)
        if transaction.state != "committed":
            raise RetriableError("timed out")
        world.happened["commit"] += 1
        world.happened["commit by an evicted worker"] += member[0] not in kafka.group.members

    def _go_on(self, transaction, *step):
        self.step(*step)
        if transaction.state != "open":
            self.world.happened["transaction timed out"] += 1
            raise RetriableError("timed out")

    def _send(self, transaction, topic, partition, records):
        keys, values = map(listed, records)
        if partition is None:
            numbers = partition_of(records.keys, self.kafka.partitions[topic]).tolist()
        else:
            numbers = [partition] * len(keys)
        for number, key, value in zip(numbers, keys, values, strict=True):
            self.kafka.logs[TopicPartition(topic, number)].append(key, value, transaction)


class Member(Client):
    def __init__(self, _, __, topics):
        super().__init__()
        self._topics, self._id, self.identity = topics, None, (None, -1)

    @property
    def stable(self):
        """Bad news may take a while, as it comes with a heartbeat."""
        group = self.kafka.group
        if self._id is None:
            return False
        if group.rebalancing or self.identity[1] != group.generation:
            self._told = self._told or self.world.random.random() < 0.5
        return not self._told

    def join(self, check):
        group = self.kafka.group
        self.step("in a rebalance")
        if self._id not in group.members:
            self._id = self.process.member = f"{self.world.random.random():.12f}"
        group.join(self._id, self._topics)
        while self._id in group.joining:
            check()
            self.world.sleep(0.02)
        if self._id not in group.assignment:
            raise RetriableError("evicted")
        self.identity, self._told = (self._id, group.generation), False
        places = sorted(group.assignment[self._id])
        self.step("in a rebalance")
        return places

    def committed(self, places, check):
        self.step("in a request", 0.2)
        if self.world.random.random() < 2 * self.process.risk():  # a slow coordinator
            self.world.sleep(0.2)
            check()
        while (marks := self.kafka.committed(places)) is None:
            self.world.happened["waited for another's transaction"] += 1
            self.world.sleep(0.02)
            check()
        return marks

    def close(self):
        if not self.process.dead:
            self.kafka.group.leave(self._id)


def texts(items):
    column = Texts.of([item or b"" for item in items])
    if None not in items:
        return column
    return Texts(column.data, column.starts, column.ends - [item is None for item in items])


def listed(column):
    data, spans = (
        column.data.tobytes(),
        zip(column.starts.tolist(), column.ends.tolist(), strict=True),
    )
    return [None if end < start else data[start:end] for start, end in spans]
