"""Workers of the released code beside, and before, those of this one."""

import io
import json
import os
import subprocess
import tarfile

import pytest

from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.worker.session import Session
from tests.manual import ROOT
from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.service import COMMAND

RELEASE = "171d69b"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `priorflow` is the release."""
    folder, roots = tmp_path_factory.mktemp("release"), ["stream", "estimators"]
    done = subprocess.run(["git", "archive", RELEASE, *roots], cwd=ROOT, capture_output=True)
    if done.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the git history lacks {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(folder / root) for root in roots)}


class Upgrade:
    """A service with a model of every layout that format 1 has."""

    def __init__(self, service, released):
        self.service, self.released, self.shown = service, released, 0
        self.clicks, self._producer = f"{service.name}-clicks", service.peer.producer()
        service.peer.create(self.clicks, 1)
        service.rate |= {"time": "day", "time_format": "%d/%m/%Y", "prior": [1, 1]}
        common = {"topic": service.input, "key": "k", "prior": [1, 1]}
        join = {"join": {"topic": self.clicks, "id": "id", "window": "1h"}}
        service.models |= {
            "weighed": common
            | {"kind": "binary", "value": "v", "weight": "w", "alert": {"above": 0.1}},
            "mix": common | {"kind": "categorical", "value": "arm", "prior": {"a": 1}},
            "arms": common | {"kind": "bandit", "value": "v", "arm": "arm"},
            "joined": common | {"kind": "binary", **join},
            "joined arms": common | {"kind": "bandit", "arm": "arm", "weight": "w", **join},
        }

    def traffic(self):
        """Click on half of the last round's impressions, and show as many again."""
        for id in range(self.shown - 200, self.shown, 2) if self.shown else ():
            self._producer.produce(self.clicks, json.dumps({"id": id}))
        assert self._producer.flush(PATIENCE) == 0
        for id in range(self.shown, self.shown + 200):
            fields = {"id": id, "day": "02/01/2020", "arm": "ab"[id // 7 % 2], "w": 2}
            self.service.emit(f"k{id % 7}", id % 3 == 0, id % 2, **fields)
        self.shown += 200
        self.service.flush()

    def old(self, *words, check=True):
        command = [*COMMAND, *words, "-c", self.service.path()]
        return subprocess.run(command, env=self.released, check=check, capture_output=True)

    def shuffle_only(self):
        """Run the release until its sources have sent all on, with shards that take nothing."""
        service = self.service
        deaf = "import priorflow.stream.engine.shard as s; s.Shard.receive = lambda *_: None; "
        command = [*COMMAND[:2], deaf + COMMAND[2], "run", "-c", service.path()]

        def read_all():
            offsets = service.peer.offsets(service.name, service.input).values()
            clicks = service.peer.offsets(service.name, self.clicks).values()
            return (sum(offsets), sum(clicks)) == (self.shown, self.shown // 2 - 100)

        with subprocess.Popen(command, env=self.released) as worker:
            try:
                service.until(read_all)
            finally:
                worker.terminate()

    def assert_whole(self):
        """Compare every model with a plain count of what was sent."""
        service, ids = self.service, range(self.shown)
        service.assert_exact()
        found = {name: service.posteriors(name) for name in service.models}
        for key, n in service.trials.items():
            own = [id for id in ids if f"k{id % 7}" == key]
            clicked = [id for id in own if id % 2 == 0 and id < self.shown - 200]
            joined, weighed = found["joined"][key], found["weighed"][key]
            assert (joined["n"], joined["pending"]) == (len(clicked), n - len(clicked))
            assert 1 <= joined["alpha"] <= 1 + len(clicked)  # Open windows may count for less.
            assert (weighed["n"], weighed["alpha"]) == (n, 1 + 2 * service.successes[key])
            for number, name in enumerate("ab"):
                pulls = {id for id in own if id // 7 % 2 == number}
                arm, waiting = (
                    found[model][key]["arms"][name] for model in ("arms", "joined arms")
                )
                assert found["mix"][key]["categories"][name]["alpha"] == 1 + len(pulls)
                assert (arm["n"], arm["alpha"]) == (
                    len(pulls),
                    1 + sum(id % 3 == 0 for id in pulls),
                )
                assert waiting["pending"] == len(pulls - {*clicked})
                assert waiting["n"] == len(pulls & {*clicked})
                assert 1 <= waiting["alpha"] <= 1 + 2 * waiting["n"]

    def versions(self, role):
        """The format of the last record of each key in one of the service's topics."""
        messages = self.service.peer.read(self.service.topic(role))
        last = {(m.partition(), m.key() or m.offset()): m.value() for m in messages}
        return {key: value[0] for key, value in last.items() if value}


@pytest.fixture
def upgrade(service, released):
    upgrade = Upgrade(service, released)
    for _ in range(2):
        upgrade.traffic()
    upgrade.old("run", "--until-idle")
    assert set(upgrade.versions("state").values()) == {1}  # So it is the release that ran.
    return upgrade


def test_topics_and_exports_of_the_release_open_whole(upgrade, tmp_path):
    service, backup = upgrade.service, tmp_path / "backup"
    backup.write_bytes(upgrade.old("state", "export").stdout)
    upgrade.traffic()
    service.drain()
    upgrade.assert_whole()
    # A monitor's state came along too: each key was past the line before, and says so only once.
    alerts = [json.loads(each.value()) for each in service.peer.read(service.topic("alerts"))]
    assert sorted(a["key"] for a in alerts if a["type"] == "threshold") == sorted(service.trials)

    for model in service.models:
        assert service.cli("state reset", model).status == 0
    assert service.cli("state import", backup).status == 0
    upgrade.traffic()
    service.drain()
    upgrade.assert_whole()


def test_blocks_that_the_release_left_in_the_shuffle_or_parked_are_applied(upgrade):
    service, models = upgrade.service, upgrade.service.models
    upgrade.traffic()
    upgrade.shuffle_only()
    service.models = {name: models[name] for name in ("rate", "joined")}
    upgrade.old("run", "--until-idle")
    assert any(key.startswith(b"parked") for _, key in upgrade.versions("state"))
    service.models = models
    upgrade.traffic()
    upgrade.shuffle_only()
    assert sum(n for n, *_ in service.counts().values()) == upgrade.shown - 200
    service.drain()
    upgrade.assert_whole()


def test_a_crash_after_any_commit_of_the_upgrade_loses_nothing(upgrade, monkeypatch):
    """Each session dies inside its second transaction, so every first one is the last to land."""
    service, commit, crashes = upgrade.service, Session.commit, []

    def crashing(session, work):
        def writes():
            yield from work.writes
            if len(crashes) < 6 and hasattr(session, "has_committed"):
                crashes.append(set(upgrade.versions("state").values()))
                upgrade.traffic()
                raise RetriableError("crashed")

        commit(session, work._replace(writes=writes()))
        session.has_committed = True

    monkeypatch.setattr(Session, "commit", crashing)
    upgrade.traffic()
    worker = service.start()
    service.until(lambda: len(crashes) == 6)
    worker.stop()
    assert {1, 2} in crashes  # The topic held both formats at once.
    service.drain()
    upgrade.assert_whole()


def test_an_old_worker_beside_or_after_a_new_one_stops_and_spoils_nothing(upgrade):
    service = upgrade.service
    old = service.enter_context(
        subprocess.Popen(
            [*COMMAND, "run", "-c", service.path()], env=upgrade.released, stderr=subprocess.PIPE
        )
    )
    service.callback(old.kill)
    service.settled(1)
    new = service.start()

    def has_stopped():
        upgrade.traffic()
        return old.poll() is not None

    service.until(has_stopped)
    assert old.returncode == 1
    assert b"newer priorflow" in old.stderr.read()
    new.stop()
    upgrade.traffic()
    again = upgrade.old("run", "--until-idle", check=False)
    assert again.returncode == 1
    assert b"newer priorflow" in again.stderr
    service.drain()
    upgrade.assert_whole()
