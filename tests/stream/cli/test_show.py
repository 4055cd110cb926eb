import json
import signal

from priorflow.stream.cli.table import table
from tests.stream.kafka.peer import PATIENCE
from tests.stream.live import foreign


def shown(service, *arguments):
    status, out, _ = service.cli("show --json", *arguments)
    assert status == 0
    return [json.loads(line) for line in out.splitlines()]


def test_it_shows_all_or_a_model_or_a_key(service):
    service.models["rate2"] = service.rate | {"key": ["k", "v"]}
    service.feed()
    service.drain()
    service.feed()
    service.drain()
    published = service.posteriors()
    assert shown(service, "rate") == [published[key] for key in sorted(published)]
    assert shown(service) == shown(service, "rate") + shown(service, "rate2")
    assert shown(service, "rate", "k1") == [published["k1"]]
    assert [r["n"] for r in shown(service, "rate2", "k1", "true")] == [service.successes["k1"]]
    assert shown(service, "rate", "k") == []
    printed = service.cli("show", "rate").out
    assert all(key in printed for key in published)


def test_it_says_what_is_missing(service):
    status, _, error = service.cli("show")
    assert status == 1
    assert "priorflow run" in error
    service.drain()
    assert service.cli("show") == (0, "", "no posteriors yet\n")
    assert service.cli("show", "nothing").status == 2
    assert service.cli("show", "rate", "a", "b").status == 2


def test_a_topic_of_other_messages_gets_a_clear_warning(service):
    service.kafka["output"] = topic = service.topic("other")
    service.peer.create(topic)
    service.peer.put(topic, b'{"card": "secret"}', b"secret-1")
    process = service.spawn("show")
    out, error = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out) == (0, "")
    assert f"passing over offset 0 of {topic}[0]" in error
    assert "no posteriors yet" in error
    assert "secret" not in error


def test_foreign_messages_change_nothing_that_it_shows(service):
    service.feed()
    service.drain()
    calls = [("show",), ("show --json",), ("show --json", "rate"), ("show --json", "rate", "k1")]
    before = [service.cli(*call)[:2] for call in calls]
    foreign.scatter(service)
    assert [service.cli(*call)[:2] for call in calls] == before


def test_the_table_ignores_fields_that_the_kind_does_not_have():
    further = foreign.POSTERIOR | {"arms": 1, "categories": 2, "share": "3"}
    assert table([json.dumps(further).encode()]) == table([json.dumps(foreign.POSTERIOR).encode()])


def test_it_follows_changes_until_it_is_stopped(service):
    service.start()
    service.feed(1, keys=1)
    service.caught_up()
    process = service.spawn("show", "--json", "--follow")
    assert json.loads(process.stdout.readline())["n"] == 1
    service.feed(1, keys=1)
    assert json.loads(process.stdout.readline())["n"] == 2
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
