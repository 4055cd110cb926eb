"""Noticing that topics were deleted, made again or changed under a running worker."""

import time
from collections.abc import Iterable

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.envelope import LostRecords
from priorflow.stream.kafka.adapter.admin import Admin, TopicInfo
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.topics.inputs import Inputs, survey

_SECONDS = 1


class OwnTopics:
    """What a worker remembers of the service's topics, from one session to the next.

    Reads and writes go by name, so they would carry on in a topic that was deleted and made again.
    Its id gives it away. On a cluster with no ids, its end does, by going back.
    """

    def __init__(self, config: Config) -> None:
        self._topics = config.topics
        self._ids: dict[str, str] = {}
        self._ends: dict[TopicPartition, int] = {}
        self.output_lost = False
        """Whether every key has to be published again, although no id says so."""

    def begin(self, admin: Admin, found: dict[str, TopicInfo]) -> None:
        """Take the topics of a new session, and raise if one that holds state is another now."""
        topics = self._topics
        remade, ends = self._remade(admin, found)
        for topic in sorted(remade & {topics.state, topics.control, topics.shuffle}):
            raise LostRecords("it was deleted under a running worker").within(topic)
        if not found[topics.posteriors].id:
            empty = not any(end for at, end in ends.items() if at.topic == topics.posteriors)
            self.output_lost |= empty or topics.posteriors in remade
        self._ids, self._ends = {name: info.id for name, info in found.items()}, ends

    def check(self, admin: Admin) -> None:
        remade, ends = self._remade(admin, admin.topics(self._topics))
        for topic in sorted(remade):
            raise RetriableError(f"the topic {topic} was deleted")
        self._ends = ends

    def _remade(
        self, admin: Admin, found: dict[str, TopicInfo]
    ) -> tuple[set[str], dict[TopicPartition, int]]:
        unnamed = {name: info for name, info in found.items() if not info.id}
        ends = admin.ends(Inputs(unnamed, {}).places)
        remade = {at.topic for at, end in ends.items() if end < self._ends.get(at, 0)}
        for name, known in self._ids.items():
            if name not in found or (known and found[name].id not in (known, "")):
                remade.add(name)
        return remade, ends


class TopicWatch:
    """Looks for changes to the input topics and the service's own while a worker runs."""

    def __init__(self, config: Config, admin: Admin, own: OwnTopics, inputs: Inputs) -> None:
        self._names, self._admin, self._own = config.inputs, admin, own
        self._barred, self.inputs = inputs.barred.keys(), inputs
        self._looked = time.monotonic()

    def inputs_changed(self) -> bool:
        """Look at all the topics, if it is time, and tell whether the inputs are others now."""
        if time.monotonic() - self._looked < _SECONDS:
            return False
        self._looked = time.monotonic()
        self._own.check(self._admin)
        return survey(self._admin, self._names) != self.inputs

    def refresh(self) -> Inputs:
        """Make sure that what was just restored came from the right topics, and find the inputs."""
        self._own.check(self._admin)
        self.inputs = survey(self._admin, self._names)
        if self.inputs.barred.keys() != self._barred:
            # The group's subscription has to change too, which takes a new session.
            raise RetriableError("the permissions on the input topics have changed")
        return self.inputs

    def confirm(self, topics: Iterable[str]) -> None:
        """Raise unless these inputs are still the ones that the checkpoints belong to."""
        wanted = sorted(topics)
        found = survey(self._admin, wanted).readable
        for topic in wanted:
            if topic not in found or found[topic].id != self.inputs.readable[topic].id:
                raise RetriableError(f"the topic {topic} was deleted, or may no longer be read")
