"""`python -m benchmarks.drift` prints the tables of docs/drift.md."""

import argparse
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

import numpy as np
from river.drift import ADWIN, PageHinkley

from benchmarks.drift import cost, detectors, fleet, real, streams
from benchmarks.drift.detectors import Detector
from benchmarks.drift.streams import Maker

PEERS: dict[str, Detector] = {
    "`ADWIN()`": partial(detectors.river, ADWIN),
    "`PageHinkley()`": partial(detectors.river, PageHinkley),
}
MILLION = 1_000_000
STEADY, CHANGED = 20_000, 60_000
FIRST_SEED = 2000  # The detector's constants were chosen on lower ones.


def false_alarms(makers: Mapping[str, Maker], runs: int) -> None:
    """Ours over `runs` streams of a million trials. A peer gets a million updates in all."""
    _head("false alarms a million trials", "priorflow", *PEERS)
    for name, make in makers.items():
        alarms = trials = 0
        for seed in range(runs):
            stream = make(np.random.default_rng(FIRST_SEED + seed), MILLION)
            alarms += len(list(detectors.priorflow(stream)))
            trials += stream.size
        cells = [f"{alarms / trials * MILLION:.2f}"]
        if len(stream.trials) or len(stream.keys):
            cells += ["" for _ in PEERS]
        else:
            stream = stream._replace(values=stream.values[: MILLION // max(stream.kinds, 1)])
            rates = (len(list(peer(stream))) / stream.size * MILLION for peer in PEERS.values())
            cells += [f"{rate:,.0f}" for rate in rates]
        _row(name, *cells)


def delays(changes: Mapping[str, tuple[Maker, Maker]], runs: int) -> None:
    """Events from a change to the first alarm after it. A miss counts as all that follow."""
    _head("mean delay ± standard error", "priorflow", *PEERS, "priorflow / ADWIN")
    ratios = []
    for name, (before, after) in changes.items():
        found: list[list[int]] = [[] for _ in range(1 + len(PEERS))]
        for seed in range(runs):
            random = np.random.default_rng(FIRST_SEED + seed)
            first, second = before(random, STEADY), after(random, CHANGED)
            stream = first._replace(values=np.concatenate([first.values, second.values]))
            # Page-Hinkley and wide mixes are slow in Python, so they get a tenth of the runs.
            count = 3 if seed < runs // 10 else 2 if stream.kinds < 10 else 1
            for waits, detect in zip(
                found[:count], [detectors.priorflow, *PEERS.values()], strict=False
            ):
                late = (event - STEADY + 1 for event in detect(stream) if event >= STEADY)
                waits.append(next(late, CHANGED))
        ratios.append(fmean(found[0]) / fmean(found[1]))
        _row(name, *map(_mean, found), f"{ratios[-1]:.2f}")
    _row("geometric mean", *[""] * len(found), f"{geometric_mean(ratios):.2f}")


def real_streams(folder: Path) -> None:
    methods = {"priorflow": real.priorflow, "`ADWIN()`": real.adwin, "p-chart": real.control_chart}
    _head("alarms; days flagged; of the 15 worst days", "days", *methods)
    for name, stream in real.streams(folder):
        days, cells = len(set(stream.days)), []
        worst = real.worst_days(stream) if len(stream.values) > 100 * days > 3000 else None
        for method in methods.values():
            alarms, flagged = method(stream)
            cells.append(
                f"{alarms}; {len(flagged):,}" + (f"; {len(flagged & worst)}" if worst else "")
            )
        _row(name, f"{days:,}", *cells)


def fleets(runs: int) -> None:
    quiet, waits, everywhere = [], {}, []
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        made = fleet.Fleet(seed)
        quiet.append(fleet.quiet(made))
        everywhere.append(fleet.everywhere(made))
        for name, found in fleet.delays(made).items():
            waits.setdefault(name, []).extend(found)
    _head("fault", "result")
    for name in quiet[0]:
        _row(f"none: {name}", ", ".join(str(each[name]) for each in quiet) + " incidents")
    for name, found in waits.items():
        _row(name, fleet.summary(found))
    for name in everywhere[0]:
        keys = [sum(type == "drift" for _, type in each[name]) for each in everywhere]
        twice = [len({key for (key, _), n in each[name].items() if n > 1}) for each in everywhere]
        _row(f"all keys: {name}", f"{sum(keys)} keys open an incident, {sum(twice)} a second")


def _mean(values: list[int]) -> str:
    return f"{fmean(values):,.0f} ± {stdev(values) / len(values) ** 0.5:,.0f}"


def _head(*cells: str) -> None:
    print()
    _row(*cells)
    _row(*["---"] * len(cells))


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _cost(rows: Iterable[tuple[str, float, float]]) -> None:
    _head("CPU ns an event, in memory", "`drift = false`", "default", "added")
    for name, off, on in rows:
        _row(name, f"{off:.0f}", f"{on:.0f}", f"{on / off - 1:.1%}")


def main() -> None:
    sections = {
        "real": lambda: real_streams(Path(data)),
        "fleet": lambda: fleets(args.fleets),
        "alarms": lambda: false_alarms(streams.TUNED, 30),
        "delays": lambda: [delays(each, 200) for each in (streams.CHANGES, streams.MIX_CHANGES)],
        "held-out": lambda: [
            false_alarms(streams.HELD_OUT, 30),
            delays(streams.HELD_OUT_CHANGES, 100),
        ],
        "cost": lambda: _cost(cost.measure()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections)
    parser.add_argument("--fleets", type=int, default=4, help="how many fleets to make up")
    args = parser.parse_args()
    data = os.environ.get("PRIORFLOW_TEST_DATA", "")
    if args.only in (None, "real") and not Path(data, "nyc_flights_2013.csv.gz").exists():
        parser.error("PRIORFLOW_TEST_DATA does not name a folder of the public data sets")
    for name in [args.only] if args.only else sections:
        sections[name]()


if __name__ == "__main__":
    main()
