"""A real Alertmanager takes the alerts, and pages a mock."""

import json
import os
import re
import shutil
import subprocess
import time
from datetime import datetime

import httpx
import pytest

from priorflow.stream.notify.receivers.alertmanager import LEASE_SECONDS, Alertmanager
from tests.stream.kafka.peer import wait_for
from tests.stream.notify.desk import Desk
from tests.stream.notify.samples import alert, drift, old_style, resolved, threshold

HOLD = int(Alertmanager.shortest_incident) + 5


@pytest.fixture
def alertmanager(hook, tmp_path):
    program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    if not program:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Alertmanager is not installed; Debian has it as prometheus-alertmanager")
    route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    receivers = [{"name": "hook", "webhook_configs": [{"url": hook.url}]}]
    (config := tmp_path / "am.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
    command = [
        program, f"--config.file={config}", f"--storage.path={tmp_path}",
        "--web.listen-address=127.0.0.1:0", "--cluster.listen-address=",
    ]  # fmt: skip
    log = tmp_path / "am.log"
    with log.open("w") as out, subprocess.Popen(command, stderr=out) as process:
        try:

            def listening():
                assert process.poll() is None, log.read_text()
                return re.search(r"address=(127\.0\.0\.1:[1-9]\d*)\s", log.read_text())

            yield f"http://{wait_for(listening)[1]}"
        finally:
            process.kill()


def desk_for(url, ago=0):
    table = {"to": "alertmanager", "url": url, "group_for": "1s"}
    return Desk(table, real=True, now=time.time() - ago), table


def firing(url):
    return httpx.get(f"{url}/api/v2/alerts", trust_env=False, timeout=60).json()


def test_an_incident_pages_and_is_resolved_after_a_restart(alertmanager, hook):
    desk, table = desk_for(alertmanager, ago=HOLD)
    desk.publish(drift(key=["eu", "<!channel>\n"]))
    desk.wait(2)
    [page] = wait_for(lambda: hook.bodies)[0]["alerts"]
    assert page["status"] == "firing"
    assert page["labels"] == {
        "alertname": "PriorflowDrift", "service": "shop", "model": "rate", "type": "drift",
        "incident": "a1", "direction": "up", "key_1": "eu", "key_2": "＜!channel>\\n",
    }  # fmt: skip
    assert "rose to 50%" in page["annotations"]["summary"]
    desk.restart(table)
    desk.publish(resolved(key=["eu", "<!channel>\n"]))
    desk.wait(HOLD)
    assert firing(alertmanager) == []
    [end] = wait_for(lambda: [b for b in hook.bodies if b["status"] == "resolved"])[0]["alerts"]
    assert end["labels"] == page["labels"]
    assert "back to what is expected" in end["annotations"]["resolution"]


def test_an_incident_that_ended_before_it_was_sent_still_pages(alertmanager, hook):
    desk, _ = desk_for(alertmanager, ago=HOLD)
    desk.publish(drift(), resolved())
    desk.wait(2)
    assert len(firing(alertmanager)) == 1
    assert wait_for(lambda: hook.bodies)[0]["status"] == "firing"
    desk.wait(HOLD)
    assert firing(alertmanager) == []


def test_an_open_incident_is_kept_alive(alertmanager):
    desk, _ = desk_for(alertmanager, ago=LEASE_SECONDS + 100)
    desk.publish(drift())
    desk.wait(2)
    assert (desk.stats[0].delivered, firing(alertmanager)) == (1, [])
    desk.now = time.time()
    desk.wait(1)
    [alive] = firing(alertmanager)
    assert datetime.fromisoformat(alive["endsAt"]).timestamp() > desk.now + LEASE_SECONDS - 5


def test_every_shape_of_alert_is_taken(alertmanager):
    desk, _ = desk_for(f"{alertmanager}/api/v2/alerts", ago=HOLD)
    desk.publish(
        drift(), resolved(outcome="new_level"), drift("a2"),
        threshold(key=None), old_style("threshold", probability=0.4), old_style("drift"),
        drift("f1", key="future", since="9999-01-01T00:00:00Z"),
        drift("f2", key="past", since="0001-01-01T00:00:00Z"),
        drift("f3", key="timeless", since=None, time=None),
        alert("new_category", category='\x00"\\'), alert("winner", arm="b"),
    )  # fmt: skip
    desk.wait(HOLD)
    found = {each["labels"].get("incident") for each in firing(alertmanager)}
    assert (desk.stats[0].failures, len(firing(alertmanager))) == (0, 9)
    assert "a2" in found
    assert "a1" not in found
    desk.ledger.forget("rate", desk.now)
    desk.wait(2)
    assert len(firing(alertmanager)) == 3
