"""Finding input that Kafka has lost before a model read it, and moving past the loss."""

from collections.abc import Collection, Mapping

from priorflow.stream.engine.checkpoints import Pause, Progress, TopicPartition
from priorflow.stream.engine.messages import OffsetRange

REMADE = "remade"
"""The value that replaces a checkpoint's landmark once the topic is found to be another one."""

_ACCEPT = "start once with `priorflow run --accept-loss`"


def landmark(offset: int, timestamp: int) -> str:
    """Name an event that was read. It stands in for the topic's id on clusters that have none."""
    return f"{offset}@{timestamp}"


def parse_landmark(topic_id: str) -> tuple[int, int] | None:
    offset, _, timestamp = topic_id.partition("@")
    try:
        return int(offset), int(timestamp)
    except ValueError:
        return None


def same_topic(stored: str, present: str) -> bool:
    """Tell whether two ids may belong to one topic.

    An empty id or a landmark passes, since only a read from Kafka can check a landmark.
    """
    unknown = not stored or not present or parse_landmark(stored) is not None
    return stored != REMADE and (unknown or stored == present)


def loss(place: TopicPartition, progress: Progress, extent: OffsetRange) -> str | None:
    if not same_topic(progress.topic_id, extent.topic_id):
        return f"the topic {place.topic} was deleted and made again"
    if progress.offset < extent.earliest:
        return f"{extent.earliest - progress.offset:,} offsets of {place} were deleted unread"
    if progress.offset > extent.latest:
        return f"{place} has lost its last {progress.offset - extent.latest:,} offsets"
    return None


def accept(progress: Progress, extent: OffsetRange) -> None:
    """Move a checkpoint past its loss, to what the partition holds now."""
    cut = same_topic(progress.topic_id, extent.topic_id) and progress.offset > extent.latest
    progress.offset = extent.latest if cut else extent.earliest
    progress.topic_id, progress.began = extent.topic_id, min(progress.began, progress.offset)


def pause_for(
    topics: Collection[str],
    stored: Mapping[TopicPartition, Progress],
    extents: Mapping[TopicPartition, OffsetRange],
) -> Pause | None:
    """Say why a model that reads these topics cannot go on from its checkpoints, if it cannot."""
    present, read = {place.topic for place in extents}, {place.topic for place in stored}
    for place, progress in sorted(stored.items()):
        if place in extents and (lost := loss(place, progress, extents[place])):
            return Pause(f"{lost}. To keep what it learned and read on, {_ACCEPT}.")
    missing = sorted(set(topics) - present)
    for topic in filter(read.__contains__, missing):
        return Pause(f"the topic {topic} was deleted. Make it again, then {_ACCEPT}.")
    return Pause(f"the topic {missing[0]} does not exist yet", "skip") if missing else None
