"""The service's own topics: how they are made, and what must hold of them."""

from collections.abc import Iterator, Mapping

from priorflow.stream import limits
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin, NewTopic, TopicInfo
from priorflow.stream.kafka.adapter.client import RetriableError, with_retries
from priorflow.stream.kafka.topics import sizes
from priorflow.stream.kafka.topics.inputs import survey

# Kafka compacts and deletes only closed segments, so small ones keep restores short. The second
# values are for clusters that set a minimum, such as Confluent Cloud's 50 MiB.
_SEGMENTS = {"segment.bytes": (16 << 20, 50 << 20), "segment.ms": (600_000, 4 * 3_600_000)}
_COMPACT = {"cleanup.policy": "compact"}
_DELETE = {"cleanup.policy": "delete"}
_UNTIL_READ = _DELETE | {"retention.ms": "-1", "retention.bytes": "-1"}
_BATCH_LIMITS = ("max.message.bytes", "segment.bytes")


def prepare(admin: Admin, config: Config) -> dict[str, TopicInfo]:
    """Create the topics that are missing, and refuse to work with any that would lose data."""
    if len(admin.topics(config.own_topics)) < len(config.own_topics):
        # The dry run comes first, since a topic that is made wrongly would have to be deleted.
        verify(admin, config, Control())
        admin.create(_missing(admin, config, _needs(admin, config, Control())))
    found = with_retries(lambda: _all(admin, config.own_topics))
    verify(admin, config, Control())  # Another worker, or the broker, may have made them.
    return {name: found[name] for name in config.topics}


def verify(admin: Admin, config: Config, control: Control) -> None:
    """Raise the first of the `problems`."""
    for problem in problems(admin, config, control):
        raise Failure(problem)


def problems(admin: Admin, config: Config, control: Control) -> Iterator[str]:
    """Say what is wrong with the service's topics. One that is missing is made in a dry run."""
    topics, shards = config.topics, config.kafka.shards
    found, needs = admin.topics(config.own_topics), _needs(admin, config, control)
    for name in (topics.shuffle, topics.state):
        if name in found and found[name].partitions != shards:
            yield (
                f"{name} has {found[name].partitions} partitions, but shards = {shards}. "
                f"Shards are fixed once the topics are made; set shards = {found[name].partitions}."
            )
    told = admin.settings(found)
    if hidden := [name for name in found if name not in told]:
        yield f"no permission to DESCRIBE_CONFIGS the topic {hidden[0]}"
    for name, settings in told.items():
        yield from _faults(name, settings, _protective(config).get(name, {}), needs[name])
    for name, topic in _missing(admin, config, needs).items():
        try:
            settings = admin.create({name: topic}, only_try=True).get(name, {})
        except Failure as failure:
            yield str(failure)
        else:
            yield from _faults(name, settings, topic.settings, needs[name])


def record_room(admin: Admin, config: Config) -> int:
    """Return the bytes that the topics have for one key's posterior or state."""
    settings = admin.settings([config.topics.posteriors, config.topics.state]).values()
    taken = [int(each[name]) for each in settings for name in _BATCH_LIMITS if name in each]
    return min([limits.RECORD_BYTES, *taken]) - sizes.FRAME


def _protective(config: Config) -> dict[str, dict[str, str]]:
    """Return the settings without which each topic would lose data."""
    topics = config.topics
    return {
        topics.rejected: _DELETE,
        topics.shuffle: _UNTIL_READ,
        topics.state: _COMPACT,
        topics.control: _COMPACT,
    } | ({config.notify_topic: _COMPACT} if config.notify else {})


def _needs(admin: Admin, config: Config, control: Control) -> dict[str, sizes.Need]:
    inputs = survey(admin, config.inputs).readable
    partitions = {name: info.partitions for name, info in inputs.items()}
    return sizes.needs(config, partitions, control)


def _missing(admin: Admin, config: Config, needs: Mapping[str, sizes.Need]) -> dict[str, NewTopic]:
    """Describe how to make each topic that does not exist."""
    topics, found, wanted = config.topics, admin.topics(config.own_topics), {}
    settings = _protective(config) | {topics.posteriors: _COMPACT, topics.priors: _COMPACT}
    for name in (name for name in config.own_topics if name not in found):
        sharded = name in (topics.posteriors, topics.shuffle, topics.state)
        segments = {} if name in (topics.alerts, topics.rejected) else _SEGMENTS
        # The first size leaves room for a later config, and the second is the least that will do.
        size = needs[name].size
        tuning = {"max.message.bytes": (max(limits.RECORD_BYTES, size), size), **segments}
        wanted[name] = NewTopic(
            config.kafka.shards if sharded else 1, settings.get(name, {}), tuning
        )
    return wanted


def _faults(
    name: str, settings: Mapping[str, str], protective: Mapping[str, str], need: sizes.Need
) -> Iterator[str]:
    """Judge the settings that the cluster reports. A hosted one may lack some of Kafka's."""
    for setting, value in protective.items():
        if settings.get(setting, value) != value:
            yield (
                f"{name} has {setting}={settings[setting]}, which would lose data. "
                f"Set {setting}={value} on it."
            )
    for setting in _BATCH_LIMITS:
        if int(settings.get(setting, need.size)) < need.size:
            yield (
                f"{name} needs {setting} of at least {need.size}, not {settings[setting]}. "
                f"Raise it{need.remedy and ', or '}{need.remedy}."
            )


def _all(admin: Admin, names: list[str]) -> dict[str, TopicInfo]:
    found = admin.topics(names)
    if len(found) < len(names):
        raise RetriableError("a new topic is not known to every broker yet")
    return found
