"""The service's own topics: how they are made, and what must hold of them."""

from collections.abc import Iterator

from priorflow.stream import limits
from priorflow.stream.config import Config
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin, NewTopic, TopicInfo
from priorflow.stream.kafka.adapter.batch import BATCH_BYTES
from priorflow.stream.kafka.adapter.client import Setback, patiently
from priorflow.stream.models import models_of

# Kafka compacts and deletes only closed segments, so small ones keep restores short.
_SEGMENTS = {"segment.bytes": str(16 << 20), "segment.ms": str(600_000)}
_KEYED = {"cleanup.policy": "compact", "max.message.bytes": str(limits.RECORD_BYTES), **_SEGMENTS}
_UNTIL_READ = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


def wanted(config: Config) -> dict[str, NewTopic]:
    topics, shards = config.topics, config.kafka.shards
    return {
        topics.posteriors: NewTopic(shards, _KEYED),
        topics.alerts: NewTopic(1),
        topics.rejected: NewTopic(1),
        topics.shuffle: NewTopic(shards, _UNTIL_READ | _SEGMENTS),
        topics.state: NewTopic(shards, _KEYED),
        topics.control: NewTopic(1, _KEYED),
    }


def prepare(admin: Admin, config: Config) -> dict[str, TopicInfo]:
    """Create the topics that are missing, and refuse to work with any that would lose data."""
    topics = wanted(config)
    found = admin.topics(topics)
    for problem in problems(admin, config, found):
        raise Failure(problem)
    if missing := {name: topic for name, topic in topics.items() if name not in found}:
        admin.create(missing)
        found = patiently(lambda: _all(admin, list(topics)))
        for problem in problems(admin, config, found):
            raise Failure(problem)  # Another worker, or the broker, made it differently.
    return found


def problems(admin: Admin, config: Config, found: dict[str, TopicInfo]) -> Iterator[str]:
    """What is wrong with those of the service's topics that exist."""
    topics, shards = config.topics, config.kafka.shards
    for name in (topics.shuffle, topics.state):
        if name in found and found[name].partitions != shards:
            yield (
                f"{name} has {found[name].partitions} partitions, but shards = {shards}. "
                f"Shards are fixed once the topics are made; set shards = {found[name].partitions}."
            )
    told = admin.settings(found)
    if hidden := [name for name in found if name not in told]:
        yield f"no permission to DESCRIBE_CONFIGS the topic {hidden[0]}"
    largest = max(BATCH_BYTES, *(model.largest_record for model in models_of(config).values()))
    needed = {name: {"cleanup.policy": "compact"} for name in (topics.state, topics.control)}
    needed |= {topics.shuffle: _UNTIL_READ, topics.rejected: {"cleanup.policy": "delete"}}
    for name, settings in told.items():
        for setting, value in needed.get(name, {}).items():
            if settings[setting] != value:
                yield (
                    f"{name} has {setting}={settings[setting]}, which would lose data. "
                    f"Set {setting}={value} on it."
                )
        size = largest if name in (topics.posteriors, topics.state) else BATCH_BYTES
        if int(settings["max.message.bytes"]) < size + 1024:
            yield f"{name} needs max.message.bytes of at least {size + 1024}. Raise it."


def _all(admin: Admin, names: list[str]) -> dict[str, TopicInfo]:
    found = admin.topics(names)
    if len(found) < len(names):
        raise Setback("a new topic is not known to every broker yet")
    return found
