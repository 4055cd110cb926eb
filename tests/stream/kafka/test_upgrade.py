"""Workers of the released code beside, and before, those of this one."""

import io
import json
import os
import subprocess
import tarfile

import pytest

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
        pytest.skip(f"the git history lacks {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(folder / root) for root in roots)}


def test_a_rolling_upgrade_keeps_every_count_and_open_window(service, released, tmp_path):
    clicks, producer, shown = f"{service.name}-clicks", service.peer.producer(), []
    service.peer.create(clicks, 1)
    service.rate |= {"time": "day", "time_format": "%d/%m/%Y"}
    join = {"topic": clicks, "id": "id", "window": "1h"}
    service.models["joined"] = {"kind": "binary", "topic": service.input, "join": join}

    def traffic():
        """Click on half of the last round's impressions, and show as many again."""
        for id in shown[-100::2]:
            producer.produce(clicks, json.dumps({"id": id}))
        assert producer.flush(PATIENCE) == 0
        for id in range(len(shown), len(shown) + 100):
            shown.append(id)
            service.emit(f"k{id % 7}", id % 3 == 0, id % 2, id=id, day="02/01/2020")
        service.flush()

    def caught_up():
        clicked = (len(shown) - 100) // 2
        wanted = {"n": clicked, "alpha": 1 + clicked, "pending": len(shown) - clicked}
        service.until(lambda: wanted.items() <= service.posteriors("joined").get(None, {}).items())
        service.caught_up()

    def old(*words, **options):
        return subprocess.run([*COMMAND, *words, "-c", service.path()], env=released, **options)

    traffic()
    old("run", "--until-idle", check=True)
    export = old("state", "export", check=True, capture_output=True).stdout
    assert b"time_format" not in export  # So it is the release that runs.
    running = service.spawn(env=released)
    service.settled(1)
    for turn in range(6):
        if turn == 2:
            service.start()
            service.settled(2)
        traffic()
        caught_up()
    running.terminate()
    assert running.wait(PATIENCE) == 0
    traffic()
    caught_up()

    service._workers[-1].stop()
    (tmp_path / "backup").write_bytes(export)
    for model in service.models:
        assert service.cli("state reset", model).status == 0
    assert service.cli("state import", tmp_path / "backup").status == 0
    service.drain()
    caught_up()
