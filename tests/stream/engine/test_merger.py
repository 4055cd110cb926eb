import json

import numpy as np

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.merger import Merger
from priorflow.stream.engine.messages import Fetch, OffsetRange
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.events.files import EventFile
from priorflow.stream.models import models_of

START = 1_700_000_000
NOW = (START + 10**6) * 10**6
DENSE, SPARSE = TopicPartition("t", 0), TopicPartition("t", 1)


class Backlog:
    def __init__(self):
        model = {"kind": "binary", "topic": "t", "value": "v", "time": "ts"}
        config = parse({"name": "x", "models": {"m": model}})
        self.tasks = Tasks(config, models_of(config))
        self.tasks.adopt_sources(
            dict.fromkeys([DENSE, SPARSE], OffsetRange("", 2, 0, 9999)), Control()
        )
        self.merger = Merger(self.tasks)
        self.merger.expect([DENSE, SPARSE], NOW)

    def deliver(self, place, start, seconds, more=True):
        payloads = Texts.of([json.dumps({"v": 1, "ts": START + t}).encode() for t in seconds])
        offsets = start + np.arange(len(payloads))
        fetch = Fetch(place, start, offsets[-1] + 1, offsets, offsets, Records.unkeyed(payloads))
        self.merger.add(*fetch[:3], fetch, more, NOW)

    def offsets(self, now=NOW):
        self.merger.release(now, cut=True)
        assert self.tasks.sources["t"].tallies["m"].counted == sum(
            offset for [offset] in self.tasks.offsets().values()
        )
        return [self.tasks.offsets()[place][0] for place in (DENSE, SPARSE)]


def test_a_partition_is_read_only_as_far_in_time_as_the_slowest():
    backlog = Backlog()
    backlog.deliver(SPARSE, 0, range(0, 4000, 10), more=False)
    assert backlog.offsets() == [0, 0]
    backlog.deliver(DENSE, 0, range(1000))
    assert backlog.offsets() == [1000, 100]
    backlog.deliver(DENSE, 1000, range(1000, 2000))
    assert backlog.offsets() == [2000, 200]
    backlog.deliver(DENSE, 2000, range(2000, 2100), more=False)
    assert backlog.offsets() == [2100, 400]


def test_one_wrong_clock_does_not_move_a_partition():
    backlog = Backlog()
    backlog.deliver(SPARSE, 0, range(0, 4000, 10))
    backlog.deliver(DENSE, 0, [*range(999), 500_000])
    assert backlog.offsets() == [1000, 100]


def test_a_partition_that_delivers_nothing_holds_up_no_other():
    backlog = Backlog()
    backlog.deliver(SPARSE, 0, range(400))
    assert backlog.offsets(NOW + 3 * 10**6) == [0, 400]


def test_files_are_merged_by_times_that_have_decimal_commas(tmp_path):
    backlog = Backlog()
    for place, step in ((SPARSE, 10), (DENSE, 1)):
        rows = "".join(f"1;{START + step * n},5\n" for n in range(400))
        (tmp_path / "events.csv").write_text(f"v;ts\n{rows}")
        with EventFile(str(tmp_path / "events.csv")) as file:
            [batch] = file.batches(["v", "ts"])
        backlog.merger.add(place, 0, 402, batch, True, NOW)
    backlog.merger.release(NOW, cut=True)
    assert backlog.tasks.sources["t"].tallies["m"].counted == 400 + 40
