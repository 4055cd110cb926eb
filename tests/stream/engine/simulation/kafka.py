"""The part of Kafka that the guarantee rests on: logs, transactions and one consumer group."""

from collections import defaultdict
from dataclasses import dataclass, field

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.kafka.adapter.assignor import share


@dataclass(eq=False)
class Transaction:
    state: str = "open"
    logs: dict = field(default_factory=dict)

    def end(self, state):
        """Whether it ended that way. It may have ended before."""
        if self.state == "open":
            self.state = state
            for log in self.logs:
                del log.open[self]
                log.end += 1  # the marker
        return self.state == state


PLAIN = Transaction("committed")


class Log:
    def __init__(self):
        self.start = self.end = 0
        self.records = []  # offset, key, value, transaction
        self.open = {}  # the first offset of each open transaction
        self.readers = set()

    @property
    def stable(self):
        return min(self.open.values(), default=self.end)

    def append(self, key, value, transaction=PLAIN):
        if transaction is not PLAIN:
            self.open.setdefault(transaction, self.end)
            transaction.logs[self] = None
        self.records.append((self.end, key, value, transaction))
        self.end += 1

    def committed(self, start=0, stop=float("inf")):
        return [r for r in self.records if start <= r[0] < stop and r[3].state == "committed"]

    def compact(self, stop):
        """Tombstones go too, unless that could hide one from a reader that is under way."""
        latest = {record[1]: record for record in self.committed(0, stop)}
        kept = sorted(r for r in latest.values() if r[2] is not None or self.readers)
        self.records = kept + [record for record in self.records if record[0] >= stop]

    def delete_before(self, offset):
        self.start = max(self.start, offset)
        self.records = [record for record in self.records if record[0] >= offset]


class Group:
    """The classic protocol: a generation begins once every member has joined, or been evicted."""

    def __init__(self, kafka):
        self.generation, self.rebalancing = 0, False
        self.members, self.joining, self.assignment = {}, set(), {}
        self._kafka = kafka

    def join(self, member, topics):
        self.members[member], self.rebalancing = topics, True
        self.joining.add(member)
        self._complete()

    def leave(self, member):
        if self.members.pop(member, None):
            self.joining.discard(member)
            self.rebalancing = True
            self._complete()

    def admits(self, member, generation, places):
        if member not in self.members or generation != self.generation:
            return False
        # Kafka would take these. Only the worker can keep to its own partitions.
        assert set(places) <= set(self.assignment[member]), "committed another's partition"
        return True

    def _complete(self):
        if not self.members or len(self.joining) < len(self.members):
            return
        self.generation, self.rebalancing, self.joining = self.generation + 1, False, set()
        random, before = self._kafka.world.random, self.assignment
        if random.random() < 0.5:
            before = {}  # Stickiness is no part of the guarantee.
        self.assignment = {member: [] for member in self.members}
        for topic, count in self._kafka.partitions.items():
            owned = {
                member: [at.partition for at in before.get(member, ()) if at.topic == topic]
                for member, topics in self.members.items()
                if topic in topics
            }
            shares = share(count, owned, random.randrange(6)) if owned else {}
            for member, numbers in shares.items():
                self.assignment[member] += [TopicPartition(topic, number) for number in numbers]


class Kafka:
    def __init__(self, world, partitions):
        self.world, self.partitions = world, partitions
        self.logs = defaultdict(Log)
        self.group = Group(self)
        self.transactions = {}
        """The last one of each transactional id."""
        self._offsets = defaultdict(list)

    def send_offsets(self, transaction, marks, member, generation):
        """The only place where a former owner is fenced. Ending a transaction checks nothing."""
        if not self.group.admits(member, generation, marks):
            return False
        for place, mark in marks.items():
            self._offsets[place].append((transaction, mark))
        return True

    def committed(self, places):
        """The group's offsets, or None while an open transaction holds one of them."""
        sent = [(place, *entry) for place in places for entry in self._offsets[place]]
        if any(transaction.state == "open" for _, transaction, _ in sent):
            return None
        return {place: mark for place, each, mark in sent if each.state == "committed"}
