"""Seeded simulations of bandits, as Markdown tables of means and their standard errors.

The whole takes about a quarter of an hour of one core. `live` needs a JDK 25, and Maven.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.bandits import delays, first_window, live, regret, winners

SECTIONS: dict[str, Callable[[], Iterator[list[str]]]] = {
    "regret": regret.made_up,
    "delays": delays.delayed,
    "first-window": first_window.coverage,
    "false-winners": winners.false_winners,
    "decisions": winners.decisions,
    "publishing": live.publishing,
    "live": live.live,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bandits", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument(
        "--upworthy",
        type=Path,
        metavar="CSV",
        help="adds the section upworthy: a row for each arm, with test_id, impressions and clicks",
    )
    args = parser.parse_args()
    sections = SECTIONS | {"upworthy": partial(regret.upworthy, args.upworthy)}
    known = list(sections if args.upworthy else SECTIONS)
    if unknown := set(args.sections) - set(known):
        parser.error(f"no section {min(unknown)}; see --help")
    for name in args.sections or known:
        rows = sections[name]()
        header = next(rows)
        print(f"\n## {name}\n\n| {' | '.join(header)} |\n| --- {'| --: ' * (len(header) - 1)}|")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
