"""Makes up the examples' data from known rates: python examples/make_data.py examples"""

import csv
import random
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 1, 1, 10, tzinfo=UTC)

# An item's share of the views, and its click rate before and after the rain comes at 11:00.
ITEMS = {"boots": (0.59, 0.1, 0.1), "gloves": (0.01, 0.2, 0.2), "umbrella": (0.4, 0.02, 0.3)}
# A headline's share of the readers, and its click rate.
HEADLINES = {"plain": (0.5, 0.05), "question": (0.25, 0.1), "urgent": (0.25, 0.2)}
# The share of each status, in three half hours.
CALM = {200: 0.94, 404: 0.05, 500: 0.01}
OUTAGE = {200: 0.79, 404: 0.05, 500: 0.01, 503: 0.15}


def at(seconds: float) -> str:
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def write(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])


def rate(folder: Path, luck: random.Random) -> None:
    views = []
    for second in range(0, 7200, 3):
        [item] = luck.choices(list(ITEMS), [share for share, *_ in ITEMS.values()])
        _, dry, wet = ITEMS[item]
        views.append((at(second), item, int(luck.random() < (dry if second < 3600 else wet))))
    write(folder / "views.csv", "ts item clicked", views)


def bandit(folder: Path, luck: random.Random) -> None:
    shown, clicks = [], []
    for number in range(3000):
        [headline] = luck.choices(list(HEADLINES), [share for share, _ in HEADLINES.values()])
        share, chance = HEADLINES[headline]
        shown.append((at(number), number, "budget", headline, share))
        if luck.random() < chance:
            clicks.append((at(number + 5 * luck.random()), number))
    write(folder / "shown.csv", "ts id story headline propensity", shown)
    write(folder / "clicks.csv", "ts id", sorted(clicks))


def drift(folder: Path, luck: random.Random) -> None:
    mixes = [CALM] * 1800 + [OUTAGE] * 1800 + [CALM] * 1800
    statuses = [luck.choices(list(mix), list(mix.values()))[0] for mix in mixes]
    rows = [(at(second), "api", status) for second, status in enumerate(statuses)]
    write(folder / "responses.csv", "ts service status", rows)


def main(folder: Path) -> None:
    for example in (rate, bandit, drift):
        example(folder / example.__name__, random.Random(0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
