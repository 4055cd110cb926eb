"""`python -m benchmarks.drift` prints the tables of docs/drift.md."""

import argparse
from collections.abc import Iterable, Mapping
from functools import partial
from statistics import fmean, geometric_mean, stdev

import numpy as np
from river.drift import ADWIN, PageHinkley

from benchmarks.drift import cost, detectors, streams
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
    only = parser.parse_args().only
    for name in [only] if only else sections:
        sections[name]()


if __name__ == "__main__":
    main()
