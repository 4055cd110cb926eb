"""Made-up shop events: as columns, which hold the truth, and as the JSON that systems read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmarks.workloads import ACTIONS, PAGES, USERS, Workload

CHUNK = 50_000
EPOCH_MS = 1_735_689_600_000  # the start of 2025

_USER_IDS = pa.array(np.random.default_rng(user).bytes(16).hex() for user in range(USERS))


@dataclass(frozen=True)
class Events:
    """Users, items, pages and actions are numbers here. `labels` gives their text."""

    columns: dict[str, NDArray[Any]]
    bad: NDArray[np.bool_]


def make_chunk(workload: Workload, index: int) -> Events:
    """The same `index` always gives the same events, whichever system they are for."""
    random = np.random.default_rng(index)
    serial = np.arange(index * CHUNK, (index + 1) * CHUNK)
    if workload.draw == "zipf":
        cumulative = np.cumsum(1 / np.arange(1, workload.items + 1))
        item = np.searchsorted(cumulative, random.random(CHUNK) * cumulative[-1])
    elif workload.draw == "uniform":
        item = random.integers(workload.items, size=CHUNK)
    else:
        item = serial % workload.items
    if workload.probe_every:
        probe, rest = np.divmod(serial, workload.probe_every)
        item = np.where(rest == 0, workload.items + probe, item)
    columns = {
        "ts": EPOCH_MS + serial,
        "user": random.integers(USERS, size=CHUNK, dtype=np.int16),
        "item": item,
        "page": random.integers(PAGES, size=CHUNK, dtype=np.int16),
        "action": random.integers(len(ACTIONS), size=CHUNK, dtype=np.int8),
        "clicked": random.random(CHUNK) < 0.02 + item % 29 / 100,
    }
    return Events(columns, bad=random.random(CHUNK) < workload.bad_share)


def labels(workload: Workload, column: str, values: NDArray[Any]) -> pa.Array:
    """The text that stands for a column's values in an event."""
    if column == "user":
        return _USER_IDS.take(values)
    if column == "action":
        return pa.array(ACTIONS).take(values)
    if column == "ts" and workload.iso_times:
        return pa.array(np.datetime_as_string(values.astype("datetime64[ms]"), timezone="UTC"))
    text = pa.array(values).cast(pa.string())
    prefix = {"item": workload.item_prefix, "page": "/catalog/section/"}.get(column)
    return concatenate(prefix, text) if prefix else text


def payloads(workload: Workload, events: Events) -> pa.Array:
    """One JSON object for each event, of about 150 bytes unless the workload pads it."""
    text = {name: labels(workload, name, values) for name, values in events.columns.items()}
    quote = '"' if workload.iso_times else ""
    view, outcome, close = ('"view":{', '"outcome":{', "}") if workload.nested else ("", "", "")
    padding = "".join(f'"attribute_{i:02}":"{"x" * 30}",' for i in range(workload.extra_fields))
    # fmt: off
    head = concatenate(
        f'{{"ts":{quote}', text["ts"], f'{quote},"user":"', text["user"],
        f'",{padding}{view}"item":"', text["item"], '","page":"', text["page"],
        f'"{close},{outcome}"action":"', text["action"],
    )
    # fmt: on
    tail = concatenate('","clicked":', text["clicked"], f"{close}}}")
    if events.bad.any():
        # In equal parts: not JSON, without the field, and with a value that is not yes or no.
        faults = pa.array(['","cli', f'"{close}}}', f'","clicked":"maybe"{close}}}'])
        tail = pc.if_else(events.bad, faults.take(events.columns["ts"] % len(faults)), tail)
    return concatenate(head, tail)


def concatenate(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def contents(strings: pa.Array) -> tuple[memoryview, NDArray[np.int32]]:
    """The bytes of a fresh array of strings, end to end, and where each starts."""
    _, offsets, data = strings.buffers()
    starts = np.frombuffer(offsets, np.int32, len(strings) + 1)
    return memoryview(data)[: starts[-1]], starts
