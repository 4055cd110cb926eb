import re
from pathlib import Path

import pytest

from priorflow.stream.cli import demo, main
from priorflow.stream.config import load, parse


def test_the_demo_shows_its_change_and_then_the_new_rate(capsys):
    assert main(["demo", "--seconds", "1"]) == 0
    out = capsys.readouterr().out
    [found] = re.findall(r"alert: errors cards went up .* n = ([\d,]+)", out)
    assert 5000 < int(found.replace(",", "")) < 8000
    [row] = [line.split() for line in out.splitlines() if line.startswith("errors")]
    assert float(row[4]) == pytest.approx(0.15, abs=0.05)


def test_the_example_config_has_the_models_of_the_demo():
    example = load(Path(__file__).parents[3] / "examples" / "shop.toml")
    assert example.models == parse({"name": "demo", "models": demo._MODELS}).models
