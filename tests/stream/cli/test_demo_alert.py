import json
import re
from functools import partial
from pathlib import Path

import pytest

from priorflow.stream.cli import demo, main
from priorflow.stream.config import load, parse
from priorflow.stream.demo import payments


def test_the_demo_shows_its_change_and_then_the_new_rate(capsys, monkeypatch):
    monkeypatch.setattr(payments, "Payments", partial(payments.Payments, seed=1))
    assert main(["demo", "--seconds", "1"]) == 0
    out = capsys.readouterr().out
    [found] = re.findall(r"alert: errors cards went up .* n = ([\d,]+)", out)
    assert 5000 < int(found.replace(",", "")) < 8000
    [row] = [line.split() for line in out.splitlines() if line.startswith("errors")]
    assert float(row[4]) == pytest.approx(0.15, abs=0.05)


def test_the_example_config_has_the_models_of_the_demo():
    example = load(Path(__file__).parents[3] / "examples" / "shop.toml")
    assert example.models == parse({"name": "demo", "models": demo._MODELS}).models


def test_the_demo_words_a_return_and_passes_over_other_alerts():
    head = {"model": "errors", "key": "cards", "n": 1200}
    alerts = [
        {"type": "threshold", "direction": "up", "line": 0.1, "probability": 0.2},
        {"type": "resolved", "closes": "silence", "outcome": "back"},
        {"type": "resolved", "closes": "drift", "outcome": "back"},
    ]
    lines = payments.describe(json.dumps(head | alert).encode() for alert in alerts)
    assert lines == "\nalert: errors cards is back to what is expected, found at n = 1,200"
