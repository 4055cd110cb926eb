import pytest

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.tasks import Side
from priorflow.stream.runtime.commit_schedule import CommitSchedule


def commits(busy, behind=False, taking=0.01, count=6):
    pace, now, made = CommitSchedule(KafkaSettings()), 0.0, []
    for _ in range(count):
        due, side = pace.due(busy, behind)
        began = max(now, due)
        pace.committed(side, began, now := began + taking)
        made.append((began, side))
    return made


@pytest.mark.parametrize("side", [Side.SOURCES, Side.SHARDS])
@pytest.mark.parametrize("alone", [False, True])
def test_each_stage_commits_once_an_interval(side, alone):
    times = [began for began, s in commits(side if alone else Side.BOTH, count=9) if s == side]
    assert times[-1] - times[-2] == pytest.approx(0.1)


def test_slow_commits_starve_neither_stage():
    stages = [side for _, side in commits(Side.BOTH, taking=0.5)]
    assert stages.count(Side.SOURCES) == stages.count(Side.SHARDS) == 3


def test_a_backlog_is_read_for_a_whole_long_interval_between_commits():
    assert commits(Side.BOTH, True, taking=2, count=2) == [(0, Side.BOTH), (3, Side.BOTH)]
