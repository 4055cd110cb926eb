import pytest

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.tasks import Stage
from priorflow.stream.kafka.worker.commit_schedule import CommitSchedule


def commits(busy, behind=False, taking=0.01, count=6):
    pace, now, made = CommitSchedule(KafkaSettings()), 0.0, []
    for _ in range(count):
        due, stage = pace.due(busy, behind)
        began = max(now, due)
        pace.committed(stage, began, now := began + taking)
        made.append((began, stage))
    return made


@pytest.mark.parametrize("stage", [Stage.SOURCES, Stage.SHARDS])
@pytest.mark.parametrize("alone", [False, True])
def test_each_stage_commits_once_an_interval(stage, alone):
    times = [began for began, s in commits(stage if alone else Stage.BOTH, count=9) if s == stage]
    assert times[-1] - times[-2] == pytest.approx(0.1)


def test_slow_commits_starve_neither_stage():
    stages = [stage for _, stage in commits(Stage.BOTH, taking=0.5)]
    assert stages.count(Stage.SOURCES) == stages.count(Stage.SHARDS) == 3


def test_a_backlog_is_read_for_a_whole_long_interval_between_commits():
    assert commits(Stage.BOTH, True, taking=2, count=2) == [(0, Stage.BOTH), (3, Stage.BOTH)]
