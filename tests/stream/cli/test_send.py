import json

import pytest

pytestmark = pytest.mark.main_job


def through_kafka(service, file):
    sent = service.cli("send", service.input, file)
    assert (sent.status, sent.out) == (0, "")
    service.drain()
    return [json.loads(line) for line in service.cli("show --json").out.splitlines()]


def test_the_open_bandit_log_gives_its_known_answers(service, public_data):
    service.rate.update(key="item_id", value="click", time="timestamp")
    found = {r["key"]: r for r in through_kafka(service, public_data / "obd_random_men.csv")}
    assert len(found) == 34
    assert sum(record["n"] for record in found.values()) == 10_000
    assert sum(record["successes"] for record in found.values()) == 46
    assert (found["0"]["n"], found["0"]["successes"]) == (272, 4)
    assert (found["5"]["n"], found["5"]["successes"]) == (313, 0)


def test_seattles_weather_gives_its_known_answers(service, public_data):
    service.models = {"sky": {"kind": "categorical", "topic": service.input, "value": "weather"}}
    (record,) = through_kafka(service, public_data / "seattle-weather.csv")
    days = {"rain": 641, "sun": 640, "fog": 101, "drizzle": 53, "snow": 26}
    assert (record["key"], record["n"]) == (None, 1461)
    assert {name: each["alpha"] - 1 for name, each in record["categories"].items()} == days
    assert record["categories"]["rain"]["probability"] == pytest.approx(642 / (1461 + 6))


def test_a_missing_topic_is_made_and_text_stays_text(service, tmp_path):
    service.peer.delete(service.input)
    file = tmp_path / "events.csv"
    file.write_text('k,v\n007,yes\n7,no\n"é,\n""",1\n', encoding="utf-8")
    found = {record["key"]: record["alpha"] for record in through_kafka(service, file)}
    assert found == {"007": 2, "7": 1, 'é,\n"': 2}


@pytest.mark.parametrize(
    ("topic", "text", "named"),
    [("other", "k,v\na,1\n", "other"), (None, None, "events.csv"), (None, "k,w\na,1\n", "'v'")],
    ids=["unread topic", "missing file", "missing column"],
)
def test_a_wrong_call_sends_nothing(service, tmp_path, topic, text, named):
    file = tmp_path / "events.csv"
    if text:
        file.write_text(text)
    status, _, error = service.cli("send", topic or service.input, file)
    assert status == 2
    assert named in error
    assert not service.peer.read(service.input)
