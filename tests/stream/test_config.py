"""A config is read as written, and a wrong one is named with its setting."""

import json

import pytest

from priorflow.stream.config import load
from priorflow.stream.errors import UsageError
from priorflow.stream.events.column import Column
from priorflow.stream.events.labels import labels

TOP = 'name = "shop"\n'
MODEL = '[models.ctr]\nkind = "binary"\ntopic = "impressions"\nvalue = "clicked"\n'
BINARY = TOP + MODEL
CATEGORICAL = BINARY.replace("binary", "categorical")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "shop.toml").write_text(text, encoding)
        return load(tmp_path / "shop.toml")

    return read


def test_defaults(read):
    config = read(BINARY)
    assert config.topics[:3] == ("shop.posteriors", "shop.alerts", "shop.rejected")
    assert (config.kafka.bootstrap_servers, config.kafka.shards) == (["localhost:9092"], 12)
    assert (config.kafka.commit_interval, config.kafka.max_commit_interval) == (0.1, 1)
    assert (config.models["ctr"].prior, config.models["ctr"].start) == (None, "earliest")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("250ms", 0.25), ("30s", 30), ("15m", 900), ("12h", 43_200), ("7d", 604_800)],
)
def test_durations(read, text, seconds):
    assert read(f'{BINARY}half_life = "{text}"').models["ctr"].half_life == seconds


def test_a_model_lists_every_field_that_it_reads(read):
    model = read(BINARY + 'key = ["a", "b.c"]\ntime = "t"\nweight = "w"\nwhere = { live = true }')
    assert set(model.models["ctr"].paths["impressions"]) == {
        "a",
        "b.c",
        "clicked",
        "t",
        "w",
        "live",
    }


def test_numbers_and_booleans_name_categories_as_events_do(read):
    model = read(CATEGORICAL + 'categories = [200, 404.0, true, "007"]').models["ctr"]
    assert model.categories == ["200", "404", "true", "007"]


def test_a_listed_number_takes_the_events_that_have_it(read):
    model = read(CATEGORICAL + "categories = [0.00001, 1e-7, 1e23, 0.5]").models["ctr"]
    spelt = labels(Column.of([0.00001, 1e-7, 1e23, 0.5])).spread()
    assert model.categories == list(map(json.loads, spelt))


def test_a_secret_comes_from_the_environment_and_is_never_shown(read, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2")
    sasl = 'security_protocol = "SASL_SSL"\nsasl_mechanism = "PLAIN"\nsasl_plain_username = "u"\n'
    config = read(BINARY + "[kafka.client]\n" + sasl + 'sasl_plain_password = "${SHOP_PASSWORD}"')
    assert config.kafka.client.options()["sasl_plain_password"] == "hunter2"
    assert "hunter2" not in repr(config)
    with pytest.raises(UsageError, match="security_protocol") as caught:
        read(BINARY + '[kafka.client]\nsecurity_protocol = "${SHOP_PASSWORD}"')
    assert "hunter2" not in str(caught.value)


MISTAKES = {
    "name: this setting is required": MODEL,
    "models: this setting is required": TOP,
    "not valid TOML": "name = shop",
    "models.ctr: unknown setting 'halflife'; did you mean 'half_life'?": BINARY + "halflife = 1",
    "kafka: unknown setting 'shard'; did you mean 'shards'?": BINARY + "[kafka]\nshard = 1",
    "models.ctr.kind: expected one of": BINARY.replace("binary", "bniary"),
    "models.ctr.kind: this setting is required": BINARY.replace('kind = "binary"', ""),
    "models.ctr: value, or else join, is required": BINARY.replace('value = "clicked"', ""),
    "models.ctr.half_life: expected a duration": BINARY + "half_life = 7",
    "models.ctr.half_life: a duration must be from": BINARY + 'half_life = "0s"',
    "models.ctr.prior: input should be greater than 0": BINARY + "prior = [0, 1]",
    "models.ctr.prior: input should be a finite number": BINARY + "prior = [nan, 1]",
    "models.ctr.prior: too few items": BINARY + "prior = [1]",
    "models.ctr.key: ": BINARY + "key = []",
    "models.ctr.topic: a Kafka name": BINARY.replace("impressions", "a b"),
    "models.ctr.success: min is above max": BINARY + "success = { min = 2, max = 1 }",
    "models.ctr.where.a: a table here is": BINARY + "where = { a = { above = 1 } }",
    "leave success out": BINARY + 'trials = "n"\nsuccess = 1',
    "time_format needs time": BINARY + 'time_format = "%Y"',
    "lists a name twice": CATEGORICAL + 'categories = [1, "1"]',
    "prior names 'b'": CATEGORICAL + 'categories = ["a"]\nprior = { b = 2 }',
    "'shop.posteriors' has two uses": BINARY.replace("impressions", "shop.posteriors"),
    "kafka.bootstrap_servers: expected": BINARY + '[kafka]\nbootstrap_servers = "http://a:1"',
    'expected "HOST:PORT"': BINARY + '[kafka]\nbootstrap_servers = "a..b:9092"',
    "url: expected one URL": BINARY + '[kafka.schema_registry]\nurl = "http://.a:8081"',
    "is not valid TOML: Exceeds": BINARY + "success = " + "9" * 5000,
    "success: a table here is": BINARY + f"success = {{ min = {10**400} }}",
    "categories: expected a name": CATEGORICAL + "categories = [inf]",
    "only binary and bandit": CATEGORICAL + 'join = { topic = "c", id = "i", window = "1m" }',
    "kafka.shards: expected a number": BINARY + "[kafka]\nshards = true",
    "variable PRIORFLOW_UNSET is not set": BINARY + 'key = "${PRIORFLOW_UNSET}"',
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_in_one_line(read, message):
    with pytest.raises(UsageError) as caught:
        read(MISTAKES[message])
    assert message in str(caught.value)
    assert "shop.toml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_files_as_editors_save_them(read, tmp_path):
    assert read(BINARY.replace("\n", "\r\n"), "utf-8-sig").name == "shop"
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read(BINARY, "utf-16")
    with pytest.raises(UsageError, match="cannot read the config"):
        load(tmp_path / "absent.toml")
