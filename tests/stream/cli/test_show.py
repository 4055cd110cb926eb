import json
import signal

from tests.stream.kafka.peer import PATIENCE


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
    table = service.cli("show", "rate").out
    assert all(key in table for key in published)


def test_it_says_what_is_missing(service):
    status, _, error = service.cli("show")
    assert status == 1
    assert "priorflow run" in error
    service.drain()
    assert service.cli("show") == (0, "", "no posteriors yet\n")
    assert service.cli("show", "nothing").status == 2
    assert service.cli("show", "rate", "a", "b").status == 2


def test_a_topic_of_other_messages_gets_a_clear_error(service):
    service.kafka["output"] = topic = service.topic("other")
    service.peer.create(topic)
    service.peer.put(topic, b"{}", b"order-1")
    status, _, error = service.cli("show")
    assert status == 1
    assert "kafka.output" in error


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
