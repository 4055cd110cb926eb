"""A real Prometheus scrapes the server, and answers the Grafana dashboard's queries."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

import httpx
import pytest

from priorflow.stream.serve.app import create_app
from priorflow.stream.serve.http.server import listening
from tests.manual import ROOT
from tests.stream.kafka.peer import PATIENCE, wait_for
from tests.stream.serve.troubled import Troubled

pytestmark = pytest.mark.slow

DASHBOARD = json.loads((ROOT / "deploy" / "grafana" / "priorflow.json").read_text("utf-8"))
TOKEN = "a-token-for-the-tests"
ODD_KEYS = [
    'say "hi"', "back\\slash\\", "\\n", "two\nlines", "a\rb\tc", "nul\0", "商品 😀 \u202eש\u2028",
    '"} 1\nup{job="x', " # HELP ", "w" * 4096,
]  # fmt: skip


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """This yields a function that asks a Prometheus, once that has scraped two servers twice."""
    if not (program := shutil.which("prometheus")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no prometheus on PATH")
    troubled, folder = Troubled(), tmp_path_factory.mktemp("prometheus")
    troubled.break_each_kind()
    troubled.calls(dict.fromkeys(ODD_KEYS, 10), 1)
    troubled.send("requests", [{"service": "odd", "region": k, "status": k} for k in ODD_KEYS[:-1]])
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("PRIORFLOW_TOKEN", TOKEN)
        apps = [create_app(troubled.backend) for _ in range(2)]
        urls = [stack.enter_context(listening(app, "127.0.0.1", 0)) for app in apps]
        for url in urls:  # The first answer may have to compile, which takes longer than a scrape.
            headers = {"Authorization": f"Bearer {TOKEN}"}
            httpx.get(f"{url}/metrics", headers=headers, timeout=PATIENCE, trust_env=False)
        job = {
            "job_name": "priorflow",
            "scrape_interval": "2s",
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": [url.removeprefix("http://") for url in urls]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                   "--web.listen-address=127.0.0.1:0"]  # fmt: skip
        log = folder / "log"
        process = subprocess.Popen(command, cwd=folder, stderr=stack.enter_context(log.open("w")))
        stack.enter_context(process)
        stack.callback(process.kill)

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r'"Listening on" address=(127\.0\.0\.1:[1-9]\d*)\s', log.read_text())

        client = httpx.Client(
            base_url=f"http://{wait_for(address)[1]}", timeout=PATIENCE, trust_env=False
        )
        stack.enter_context(client)
        wait_for(lambda: client.get("/-/ready").is_success)

        def ask(query, **moment):
            answer = client.get("/api/v1/query", params={"query": query, **moment})
            assert answer.is_success, answer.text
            return answer.json()["data"]["result"]

        def settled():
            """Return a time at which both were up, and which no slow scrape can still change."""
            times = [each["value"][1] for each in ask("timestamp(up)")]
            scraped = "count(up == 1 and sum_over_time(up[1m]) >= 2) == 2"
            time = min(times, key=float) if len(times) == 2 else None
            return time and ask(scraped, time=time) and time

        yield partial(ask, time=wait_for(settled))


def test_key_text_stays_text_in_a_label(prometheus):
    found = prometheus('priorflow_probability{model="errors"}')
    assert {each["metric"]["key"] for each in found} == {"a", "b", *ODD_KEYS}
    found = prometheus('priorflow_successes_total{model="status", key_1="odd"} > 0')
    pairs = {(each["metric"]["key_2"], each["metric"]["category"]) for each in found}
    assert pairs == {(key, key) for key in ODD_KEYS[:-1]}
    assert {each["metric"]["job"] for each in prometheus("up")} == {"priorflow"}


def test_prometheus_sees_an_incident_and_its_rate(prometheus):
    [found] = prometheus(
        'max by (key) (priorflow_recent_probability{model="errors"}'
        " > 2 * priorflow_expected_probability)"
    )
    assert found["metric"] == {"key": "a"}
    assert float(found["value"][1]) == pytest.approx(0.6, abs=0.06)


def test_every_query_of_the_grafana_dashboard_finds_each_series_once(prometheus):
    answers = {}
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$model", ".+").replace("$__rate_interval", "2m")
            answers[panel["title"]] = found = prometheus(query)
            assert found, query
            assert not any("instance" in each["metric"] for each in found), query
    counts = {each["metric"]["type"]: each["value"][1] for each in answers["Open incidents"]}
    assert counts == {"drift": "3", "threshold": "1", "silence": "0"}
    troubled = answers["Recent and expected rate, in an incident"]
    assert {each["metric"].get("key") for each in troubled} == {"a", "s", None}

    [variable] = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert len({each["metric"][label] for each in prometheus(metric)}) == 4
