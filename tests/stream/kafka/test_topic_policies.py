"""A broker with a topic policy, and with the `message.max.bytes` that Kafka once had by default."""

import json

import pytest

from priorflow.stream.broker import LocalCluster
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import Write
from priorflow.stream.kafka.adapter.batch import BATCH_BYTES
from priorflow.stream.kafka.adapter.writer import Writer
from tests.stream.kafka.service import Service

OLD_DEFAULT = 1_000_012
COMPACT = {"cleanup.policy": "compact"}
UNTIL_READ = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
PROTECTIVE = {"posteriors": COMPACT, "shuffle": UNTIL_READ, "state": COMPACT, "control": COMPACT}


@pytest.fixture(scope="module")
def address(kafka_plugins, tmp_path_factory):
    settings = {"create.topic.policy.class.name": "HostedPolicy", "message.max.bytes": OLD_DEFAULT}
    folder = tmp_path_factory.mktemp("hosted")
    with LocalCluster(folder, settings=settings, plugins=kafka_plugins) as cluster:
        yield cluster.bootstrap_servers


@pytest.fixture
def hosted(address, tmp_path):
    with Service(address, tmp_path) as service:
        yield service


@pytest.fixture
def own_topics(hosted):
    """The user has made the service's topics, and left their size limit to the broker."""
    for role in ("alerts", "rejected", *PROTECTIVE):
        hosted.peer.create(hosted.topic(role), 2, PROTECTIVE.get(role))
    return hosted


def works(service):
    assert service.cli("check").status == 0
    service.drain()
    service.assert_exact()
    assert service.cli("check").status == 0


def both_refuse(service, *words):
    for command in ("check", "run --until-idle"):
        status, _, error = service.cli(command)
        assert status == 1
        assert all(each in error for each in words), error


@pytest.mark.parametrize(
    ("rules", "tuning"),
    [
        ("free", (16 << 20, 600_000, 8 << 20)),
        ("confluent", (50 << 20, 14_400_000, 8 << 20)),
        ("serverless", (1 << 30, 604_800_000, 8 << 20)),
        ("small", (16 << 20, 600_000, 1_000_000)),
        ("fixed", (16 << 20, 600_000, OLD_DEFAULT)),
    ],
)
def test_topics_are_made_with_the_tuning_that_the_policy_allows(hosted, rules, tuning):
    hosted.name = f"{rules}-{hosted.name}"
    hosted.feed()
    works(hosted)
    for role, protective in PROTECTIVE.items():
        settings = hosted.peer.settings(hosted.topic(role))
        assert protective.items() <= settings.items()
        names = ("segment.bytes", "segment.ms", "max.message.bytes")
        assert tuple(int(settings[name]) for name in names) == tuning


def test_a_setting_that_protects_data_is_never_given_up(hosted):
    hosted.name = f"forgetful-{hosted.name}"
    both_refuse(hosted, f"create the topic {hosted.topic('shuffle')}: retention.ms may not be -1")
    assert not any(map(hosted.peer.describe, hosted.config().topics))


def test_a_model_that_no_allowed_topic_could_hold_is_refused_before_any_is_made(hosted):
    hosted.name = f"small-{hosted.name}"
    hosted.rate |= {"kind": "bandit", "arm": "arm", "max_arms": 4096}
    both_refuse(hosted, f"{hosted.topic('posteriors')} needs max.message.bytes", "model 'rate'")
    assert not any(map(hosted.peer.describe, hosted.config().topics))


def test_the_users_own_topics_do(own_topics):
    own_topics.models["mix"] = own_topics.rate | {"kind": "categorical"}
    own_topics.feed()
    works(own_topics)


def test_a_full_batch_fits_the_old_default(own_topics):
    topic, writer = own_topics.topic("rejected"), Writer(own_topics.config().kafka)
    own_topics.callback(writer.close)
    # Two records share a batch as long as they fit it, so one of these pairs fills it.
    sizes = range(BATCH_BYTES // 2 - 24, BATCH_BYTES // 2 - 21)
    for size in sizes:
        writer.send(Write(topic, 0, Records.unkeyed(Texts.of([b"x" * size] * 2))))
    writer.flush()
    assert own_topics.peer.ends(topic)[0] == 2 * len(sizes)


def test_a_lowered_max_categories_fits_topics_that_only_the_new_one_was_checked_for(hosted):
    mix = {"kind": "categorical", "value": "c", "max_categories": 2000, "drift": False}
    hosted.models["mix"] = hosted.rate | mix
    for number in range(2000):
        hosted.emit("a", c=str(number).ljust(1000, "x"))
    hosted.flush()
    hosted.drain()
    for role in ("posteriors", "state"):
        hosted.peer.alter(hosted.topic(role), {"max.message.bytes": str(OLD_DEFAULT)})
    both_refuse(hosted, "needs max.message.bytes", "model 'mix'")
    hosted.models["mix"]["max_categories"] = 256
    hosted.emit("a", c="one more")
    hosted.flush()
    works(hosted)
    record = hosted.posteriors("mix")["a"]
    evidence = [each["alpha"] - 1 for each in [*record["categories"].values(), record["unseen"]]]
    assert sum(evidence) == record["n"] == 2001
    assert len(json.dumps(record)) > 700_000


def test_more_models_than_a_checkpoint_holds_are_refused(own_topics):
    own_topics.models = {f"m{number}": own_topics.rate for number in range(400)}
    both_refuse(own_topics, "needs max.message.bytes", "fewer models")


def test_check_counts_the_models_that_left_the_config(own_topics):
    own_topics.drain()
    control, place = Control(), TopicPartition(own_topics.input, 0)
    for message in own_topics.peer.read(own_topics.topic("control")):
        control.read(Records.of(message.key(), message.value()))
    control[place] |= {f"m{number}": control[place]["rate"] for number in range(400)}
    for key, value in zip(*control.records(), strict=True):
        own_topics.peer.put(own_topics.topic("control"), value, key)
    status, _, error = own_topics.cli("check")
    assert status == 1
    assert "counts until it is reset" in error
