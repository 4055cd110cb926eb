import json

from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.proxy import END_TXN


def export(service, *arguments):
    status, out, error = service.cli("state export", *arguments)
    assert status == 0, error
    file = service.folder / f"export-{len(list(service.folder.iterdir()))}.jsonl"
    file.write_text(out, encoding="utf-8")
    return file


def done(service, command, *arguments):
    status, _, error = service.cli(command, *arguments)
    assert status == 0, error
    return error


def test_exports_under_load_each_restore_to_exact_counts(service):
    workers = [service.start(), service.start()]
    with service.traffic():
        service.settled(2)
        service.until(service.posteriors)
        files = [export(service) for _ in range(3)]
        for worker in workers:
            worker.stop()
    for file in files:
        done(service, "state reset", "rate")
        assert service.posteriors() == {}
        assert "reads on from where the export was taken" in done(service, "state import", file)
        assert 0 < sum(n for n, *_ in service.counts().values()) < service.trials.total()
        service.drain()
        service.assert_exact()


def test_an_export_moves_every_model_to_a_new_name_and_shard_count(service):
    service.models["mix"] = {"kind": "categorical", "topic": service.input, "value": "k"}
    service.rate |= {"half_life": "1h", "prior": [1, 1]}  # A pooled one is fitted again.
    service.emit('é"\n\\')
    service.feed()
    service.drain()
    before, file = [service.posteriors(name) for name in service.models], export(service)
    service.name, service.kafka["shards"] = f"{service.name}-new", 3
    done(service, "state import", file)
    assert [service.posteriors(name) for name in service.models] == before
    service.feed()
    service.drain()
    assert {key: n for key, (n, *_) in service.counts().items()} == service.trials
    assert service.posteriors("mix")[None]["n"] == service.trials.total()


def test_an_import_on_other_topics_adds_their_events_to_the_evidence(service):
    service.feed()
    service.drain()
    file = export(service, "rate")
    service.peer.delete(service.input)
    service.peer.create(service.input, 2)
    service.reconnect()
    service.name += "-new"
    service.feed()
    done(service, "state import", file)
    service.drain()
    service.assert_exact()


def test_an_import_over_a_model_that_went_on_says_how_to_count_the_rest(service):
    service.feed()
    service.drain()
    file, before = export(service), service.expected()
    assert "reads on from where" in done(service, "state import", file)
    service.feed()
    service.drain()
    assert "state reset" in done(service, "state import", file)
    assert service.counts() == before
    done(service, "state reset", "rate")
    done(service, "state import", file)
    service.drain()
    assert service.counts() == service.expected()


def test_a_key_that_is_set_reset_and_set_again_keeps_the_last(service):
    service.feed()
    service.drain()
    done(service, "state reset", "rate", "k1")
    del service.trials["k1"], service.successes["k1"]
    service.assert_exact()
    assert service.cli("state reset", "rate", "k1").status == 1
    for _ in range(2):
        service.feed()
        service.drain()
        service.assert_exact()


def test_a_reset_lets_a_model_change_its_meaning_and_spares_the_others(service):
    service.models["other"] = dict(service.rate)
    service.feed()
    service.drain()
    del service.rate["key"]
    done(service, "state reset", "rate")
    service.feed()
    service.drain()
    hits = service.successes.total()
    assert service.counts() == {None: (400, 1 + hits, 401 - hits)}
    service.assert_exact("other")


def test_a_reset_keeps_the_other_models_events_that_are_still_in_the_shuffle(service):
    service.models["other"] = dict(service.rate)
    proxy = service.proxy()
    trapped = proxy.trap_commit(service.topic("shuffle"), END_TXN)
    worker = service.start(via=proxy)
    service.feed()
    trap = trapped.result(PATIENCE)
    worker.worker.stop()
    trap.release()
    worker.wait()
    assert service.posteriors("other") == {}
    done(service, "state reset", "rate")
    service.drain()
    service.assert_exact()
    service.assert_exact("other")


def test_import_and_reset_refuse_while_a_worker_runs(service):
    service.start()
    service.feed()
    service.caught_up()
    file = export(service)
    for call in [("state import", file), ("state reset", "rate"), ("state reset", "rate", "k1")]:
        status, _, error = service.cli(*call)
        assert status == 1
        assert "Stop them first" in error
    service.feed()
    service.caught_up()


def test_a_bad_file_or_call_changes_nothing(service):
    assert "no worker has run" in service.cli("state export").err
    service.feed()
    service.drain()
    file = export(service)
    lines = file.read_text().splitlines(keepends=True)
    newer = json.dumps(json.loads(lines[2]) | {"format": 99}) + "\n"
    for text, words in [
        (lines[:-1], "cut short"),
        (lines[1:], "header"),
        ([*lines[:2], newer, *lines[3:]], "line 3 has format 99"),
        ([*lines[:2], lines[2].replace('"n":', '"n":-'), *lines[3:]], "line 3: n is below 0"),
    ]:
        file.write_text("".join(text))
        status, _, error = service.cli("state import", file)
        assert status == 1
        assert words in error
    assert service.cli("state import", file.with_suffix(".missing")).status == 2
    assert service.cli("state reset", "misspelt").status != 0
    service.assert_exact()
