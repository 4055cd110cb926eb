"""Whole commands that need no Kafka: `replay` beside a plain loop, and start-up times."""

import contextlib
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import expected
from benchmarks.events import CHUNK, Events, concatenate, contents, labels, make_chunk, payloads
from benchmarks.plan import Plan, Row
from benchmarks.processes import run_to_end
from benchmarks.systems import PRIORFLOW, SYSTEMS, Job, write_config
from benchmarks.workloads import KEYED

FORMATS = ("csv", "jsonl")


def replay(plan: Plan) -> Iterator[Row]:
    for suffix in plan.choose_workloads(FORMATS):
        # The smaller file shows whether memory grows with the rows.
        for rows, systems in ((1e6, ["priorflow"]), (10e6, ["priorflow", "loop"])):
            count = math.ceil(rows * plan.scale / CHUNK)
            chunks = [make_chunk(KEYED, index) for index in range(count)]
            with _file_of(chunks, suffix) as path:
                for name in plan.choose_systems(systems, able=systems):
                    if name == "priorflow":
                        _replay(name, path, chunks)  # fills the cache of compiled kernels
                    runs = [_replay(name, path, chunks) for _ in range(plan.runs)]
                    yield Row(f"{suffix}, {count * CHUNK:,} rows", SYSTEMS[name].title, runs)


def startup(plan: Plan) -> Iterator[Row]:
    whole = make_chunk(KEYED, 0)
    few = Events({name: values[:1000] for name, values in whole.columns.items()}, whole.bad[:1000])
    title = SYSTEMS["priorflow"].title
    with _file_of([few], "csv") as path:
        runs = [run_to_end([PRIORFLOW, "--help"], path.parent) for _ in range(plan.runs + 1)]
        yield Row("--help", title, runs[1:])
        runs = [_replay("priorflow", path, [few]) for _ in range(plan.runs + 1)]
        yield Row("replay of 1,000 rows, warm cache", title, runs[1:])


def _replay(system: str, path: Path, chunks: list[Events]) -> dict[str, float]:
    folder = path.parent
    output = folder / "posteriors.jsonl"
    output.unlink(missing_ok=True)
    if system == "priorflow":
        config = write_config(Job("bench", "localhost:9092", KEYED, commit_ms=0, folder=folder))
        command = [PRIORFLOW, "replay", "-c", str(config), str(path), "--out", str(folder)]
    else:
        command = [sys.executable, "-m", "benchmarks.peers.file_loop", str(path), str(output)]
    metrics = run_to_end(command, folder)
    lines = output.read_bytes().splitlines()
    records = zip(map(json.loads, lines), lines, strict=True)
    published = ((record["model"], record["key"], line) for record, line in records)
    expected.check(KEYED, [(events, 1) for events in chunks], published)
    return metrics


@contextlib.contextmanager
def _file_of(chunks: list[Events], suffix: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="priorflow-bench-") as folder:
        path = Path(folder, f"events.{suffix}")
        with path.open("wb") as file:
            if suffix == "csv":
                file.write(f"{','.join(chunks[0].columns)}\n".encode())
            for events in chunks:
                if suffix == "csv":
                    cells = (labels(KEYED, *column) for column in events.columns.items())
                    parts = [part for cell in cells for part in (",", cell)][1:]
                else:
                    parts = [payloads(KEYED, events)]
                file.write(contents(concatenate(*parts, "\n"))[0])
        yield path
