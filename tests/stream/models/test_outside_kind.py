"""A kind that another package adds works through every command. `test_kinds` checks it too."""

import json
from pathlib import Path

import pytest
from scipy import stats

from priorflow.stream.cli import main
from priorflow.stream.config import parse
from priorflow.stream.errors import UsageError

pytestmark = pytest.mark.usefixtures("outside_kind")


def test_it_takes_under_100_lines():
    assert len((Path(__file__).with_name("outside") / "poisson.py").read_text().splitlines()) < 100


def test_it_replays_to_the_gamma_posterior(tmp_path, capsys):
    config, events = tmp_path / "config.toml", tmp_path / "orders.csv"
    config.write_text('name = "x"\n[models.m]\nkind = "poisson"\ntopic = "t"\nvalue = "items"\n')
    events.write_text("items\n3\n0\n8\n")
    assert main(["replay", "-c", str(config), str(events), "--out", str(tmp_path)]) == 0
    record = json.loads((tmp_path / "posteriors.jsonl").read_text())
    assert (record["n"], record["total"], record["mean"]) == (3, 11, 3)
    assert record["interval"] == pytest.approx(stats.gamma(12, scale=1 / 4).interval(0.95))
    assert capsys.readouterr().out.split()[4] == "mean"


def test_its_settings_are_checked():
    with pytest.raises(UsageError, match="did you mean 'prior'"):
        parse({"name": "x", "models": {"m": {"kind": "poisson", "topic": "t", "priors": [1, 1]}}})


def test_it_runs_restores_and_moves_on_kafka(service):
    service.rate |= {"kind": "poisson", "value": "items"}
    for total in (40, 80):
        for number in range(20):
            service.emit("a", partition=number % 2, items=number % 5)
        service.flush()
        service.drain()
        assert service.posteriors()["a"]["total"] == total
    before, backup = service.posteriors(), service.folder / "backup"
    backup.write_text(service.cli("state export").out)
    assert service.cli("state reset", "rate").status == 0
    assert service.cli("state import", backup).status == 0
    service.drain()
    assert service.posteriors() == before
    assert json.loads(service.cli("show", "--json").out) == before["a"]
