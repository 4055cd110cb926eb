from functools import partial

import pytest

from priorflow.stream.cli import main
from priorflow.stream.demo import headlines


@pytest.mark.slow
def test_the_demos_traffic_moves_to_the_best_headline(capsys, monkeypatch):
    monkeypatch.setattr(headlines, "Headlines", partial(headlines.Headlines, seed=1))
    assert main(["demo", "--seconds", "8"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = {row[2]: row for row in rows if row[:1] == ["headline"]}
    counted = {arm: int(row[3].replace(",", "")) for arm, row in rows.items()}
    assert counted["urgent"] > max(counted["plain"], counted["question"])
    assert float(rows["urgent"][-1].removesuffix("%")) > 70
