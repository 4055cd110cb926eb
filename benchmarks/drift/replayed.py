"""Runs models over a table of events, as `priorflow replay` does, and pairs up their alerts."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from priorflow.stream.config import parse
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.records.alerts import CLOSING, OPENING

Alert = dict[str, Any]


class Incident(NamedTuple):
    alert: Alert
    opened: np.datetime64
    closed: np.datetime64
    """NaT while it is open."""

    def touches(self, start: np.datetime64, end: np.datetime64) -> bool:
        return bool(self.opened < end and not self.closed < start)


def alerts(events: pa.Table, **models: dict[str, Any]) -> list[Alert]:
    """Every model reads the column `ts` as its time."""
    common = {"topic": "events", "time": "ts"}
    config = parse({"name": "bench", "models": {n: common | m for n, m in models.items()}})
    with tempfile.TemporaryDirectory() as folder:
        parquet.write_table(events, file := Path(folder, "events.parquet"), compression="none")
        with Replay(config, [str(file)]) as replay:
            return [json.loads(a) for each in replay.run() for texts in each.alerts for a in texts]


def incidents(found: list[Alert], model: str, type: str = "drift") -> list[Incident]:
    def time(alert: Alert | None) -> np.datetime64:
        return np.datetime64(alert["time"].rstrip("Z") if alert else "NaT", "us")

    assert type in OPENING
    closing = {alert["incident"]: alert for alert in found if alert["type"] in CLOSING}
    opening = (alert for alert in found if (alert["model"], alert["type"]) == (model, type))
    return [Incident(each, time(each), time(closing.get(each["incident"]))) for each in opening]
