"""Runs the programs under test, and reads their CPU time and memory from outside."""

import contextlib
import resource
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.systems import ROOT
from priorflow.stream.errors import Failure


def cpu_seconds(process: psutil.Process) -> float:
    """User and system time of all its threads, ended ones included."""
    times = process.cpu_times()
    return float(times.user + times.system)


class Program:
    def __init__(self, process: psutil.Popen, log: Path) -> None:
        self.process = process
        self._log = log

    def resident_mb(self) -> float:
        return float(self.process.memory_info().rss / 1e6)

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self, what: str) -> Failure:
        tail = "\n".join(self.output().splitlines()[-25:])
        return Failure(f"{Path(self.process.args[0]).name} {what}. Its last output:\n{tail}")


@contextlib.contextmanager
def started(command: Sequence[str], folder: Path) -> Iterator[Program]:
    log = folder / "output.log"
    with (
        log.open("wb") as out,
        psutil.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=out, stderr=out) as child,
    ):
        try:
            yield Program(child, log)
        finally:
            if child.poll() is None:
                child.kill()


def run_to_end(command: Sequence[str], folder: Path) -> dict[str, float]:
    """The cost of a whole command, its start-up included."""
    before, start, peak = _children_cpu_seconds(), time.perf_counter(), 0.0
    with started(command, folder) as program:
        # A child's ru_maxrss starts from its parent's, so memory is sampled instead.
        while program.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, program.resident_mb())
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        if program.process.returncode:
            raise program.failure(f"exited with status {program.process.returncode}")
    return {"seconds": seconds, "cpu_seconds": _children_cpu_seconds() - before, "peak_mb": peak}


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
