"""Makes up the examples' data from known rates: python examples/make_data.py examples"""

import csv
import random
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 1, 1, 10, tzinfo=UTC)

# A category's usual click rate, before and after the rain comes at 16:00.
CATEGORIES = {"coats": (0.1, 0.1), "hats": (0.04, 0.04), "rain": (0.03, 0.3), "shoes": (0.16, 0.16)}
# An item's category, its share of the views by Zipf's law, and its rate over the category's.
ITEMS = {
    f"{name}-{rank}": (name, 1 / rank, 0.7 + rank * 37 % 61 / 100)
    for name in CATEGORIES
    for rank in range(1, 76)
}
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
    for second in range(0, 12 * 3600, 8):
        [item] = luck.choices(list(ITEMS), [share for _, share, _ in ITEMS.values()])
        category, _, appeal = ITEMS[item]
        chance = appeal * CATEGORIES[category][second >= 6 * 3600]
        views.append((at(second), category, item, int(luck.random() < chance)))
    write(folder / "views.csv", "ts category item clicked", views)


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
