"""This module lays out posteriors as a table for people."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from rich.cells import cell_len

from priorflow.stream.cli.terminal import printable

Truth = Callable[[str, str, str | None], float | None]
_WIDEST = 48


def table(records: Iterable[bytes], truth: Truth | None = None) -> str:
    """Return a table with a row for each rate, category and arm.

    `truth` adds a column of true rates, and leaves `unseen` out.
    """
    decoded = list(map(msgspec.json.decode, records))
    bandits = any(record["kind"] == "bandit" for record in decoded)
    rows = [
        ["model", "key", "outcome", "n", "estimate" if truth else "probability", "95% interval"]
    ]
    rows[0] += ["truth"] * bool(truth) + ["share"] * bandits
    for record in decoded:
        key, bandit = record["key"], record["kind"] == "bandit"
        name = ", ".join(key) if isinstance(key, list) else key or "(all)"
        for part, fields in _parts(record):
            unseen = fields is record.get("unseen")
            if truth and unseen:
                continue
            low, high = fields["interval"]
            label = "(unseen)" if unseen else part or "yes"
            row = [record["model"], name, label, f"{(fields if bandit else record)['n']:,}"]
            row += [_rate(fields["probability"]), f"{_rate(low)} to {_rate(high)}"]
            if truth:
                rate = truth(record["model"], key, part)
                row.append("" if rate is None else _rate(rate))
            if bandits:
                won = "winner " if record.get("winner") == part else ""
                row.append(f"{won}{fields['share']:.1%}" if bandit else "")
            rows.append(row)
    return columns(rows, right=range(3, 8))


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Align the cells, to the right in the columns that `right` lists.

    rich's `Table` takes 100 times as long, which is half a second for 1,000 rows.
    """
    cells = [[shorten(printable(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, cell: str) -> str:
        room = " " * (widths[number] - cell_len(cell))
        return room + cell if number in right else cell + room

    roomy = sum(widths) + 2 * len(widths)
    gap = " " if sys.stdout.isatty() and shutil.get_terminal_size().columns < roomy else "  "
    return "\n".join(gap.join(map(padded, range(len(row)), row)).rstrip() for row in cells)


def shorten(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 16]}...{text[-13:]}"


def _parts(record: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
    if record["kind"] == "binary":
        yield None, record
        return
    mix = record["kind"] == "categorical"
    parts = record["categories" if mix else "arms"]
    yield from sorted(parts.items(), key=lambda item: -item[1]["probability"])
    if mix and "unseen" in record:
        yield None, record["unseen"]


def _rate(rate: float) -> str:
    return f"{rate:.4f}" if rate >= 0.001 or rate == 0 else f"{rate:.1e}"
