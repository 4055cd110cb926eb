"""The input topics as they stand on the cluster."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from priorflow.stream.engine import losses
from priorflow.stream.engine.checkpoints import Control, Pause, TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin, TopicInfo
from priorflow.stream.kafka.adapter.reader import Reader


class Inputs(NamedTuple):
    """The input topics that can be read, and those that may not. One in neither does not exist."""

    readable: dict[str, TopicInfo]
    barred: dict[str, str]
    """A message for each topic that may not be read, which names the missing permission."""

    @property
    def places(self) -> list[TopicPartition]:
        found = self.readable.items()
        return [TopicPartition(name, n) for name, info in found for n in range(info.partitions)]


def described(admin: Admin, names: list[str]) -> Inputs:
    """Find the topics, and bar only those that Kafka hides."""
    try:
        return Inputs(admin.topics(names), {})
    except Failure as failure:
        if len(names) == 1:
            return Inputs({}, {names[0]: str(failure)})
        one, other = described(admin, names[::2]), described(admin, names[1::2])
        return Inputs(one.readable | other.readable, one.barred | other.barred)


def survey(admin: Admin, names: list[str]) -> Inputs:
    found, barred = described(admin, names)
    for name in (name for name, info in found.items() if "READ" in info.denied):
        barred[name] = f"no permission to READ the topic {name}"
    return Inputs({name: info for name, info in found.items() if name not in barred}, barred)


def adopt(
    tasks: Tasks, reader: Reader, inputs: Inputs, extents: Mapping[TopicPartition, OffsetRange],
    control: Control, owned: Iterable[TopicPartition], accept_loss: bool = False,
) -> list[str]:  # fmt: skip
    """Give the tasks these input partitions, and pause the models that cannot read on."""
    owned, stands = [place for place in owned if place in extents], identity(reader, extents)
    for place in owned:
        for progress in control.get(place, {}).values():
            if losses.parse_landmark(progress.topic_id) and not stands(place, progress.topic_id):
                progress.topic_id = losses.REMADE
    accepted = tasks.adopt_sources(extents, control, accept_loss, owned)
    for topic, reason in inputs.barred.items():
        tasks.pause((model.name for model in tasks.readers(topic)), Pause(reason))
    return accepted


def identity(
    reader: Reader, extents: Mapping[TopicPartition, OffsetRange]
) -> Callable[[TopicPartition, str], bool]:
    """Return a test of whether a partition is still the one that a stored id or landmark names."""

    @cache
    def stands(place: TopicPartition, stored: str) -> bool:
        extent, landmark = extents[place], losses.parse_landmark(stored)
        if landmark is None or landmark[0] < extent.earliest:
            return losses.same_topic(stored, extent.topic_id)
        if extent.earliest == extent.latest:
            return False
        offset, timestamp = landmark
        start = offset if offset < extent.latest else extent.earliest
        reader.read_from({place: start})
        fetch = next(reader.until({place: start + 1}))
        reader.read_from({})
        if offset >= extent.latest:  # A partition that has only lost its end begins as it did.
            return not len(fetch.offsets) or fetch.timestamps[0] <= timestamp
        # Compaction may have removed the event, which proves nothing.
        return bool((fetch.timestamps[fetch.offsets == offset] == timestamp).all())

    return stands
