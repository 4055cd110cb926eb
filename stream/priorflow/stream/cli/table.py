"""This module lays out posteriors as a table for people."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from rich.cells import cell_len

from priorflow.stream.cli.terminal import printable
from priorflow.stream.models import KINDS
from priorflow.stream.records.fields import ARMS, PROBABILITY

Truth = Callable[[str, str, str | None], float | None]
_WIDEST = 48


def table(records: Iterable[bytes], truth: Truth | None = None) -> str:
    """Return a table with a row for each rate, category and arm.

    `truth` adds a column of true rates, and leaves `unseen` out.
    """
    decoded = [(each, list(_parts(each))) for each in map(msgspec.json.decode, records)]
    estimates = {KINDS[record["kind"]].estimate.name for record, _ in decoded}
    heading = "estimate" if truth or len(estimates) > 1 else min(estimates, default="probability")
    shares = any(ARMS in KINDS[record["kind"]].record.groups for record, _ in decoded)
    rows = [["model", "key", "outcome", "n", heading, "95% interval"]]
    rows[0] += ["truth"] * bool(truth) + ["share"] * shares
    for record, parts in decoded:
        key, estimate = record["key"], KINDS[record["kind"]].estimate.name
        name = ", ".join(key) if isinstance(key, list) else key or "(all)"
        for label, part, fields in parts:
            if truth and part is None and fields is not record:
                continue
            low, high = fields["interval"]
            row = [record["model"], name, label, f"{fields.get('n', record['n']):,}"]
            row += [_rate(fields[estimate]), f"{_rate(low)} to {_rate(high)}"]
            if truth:
                rate = truth(record["model"], key, part)
                row.append("" if rate is None else _rate(rate))
            if shares:
                won = "winner " if record.get("winner") == part else ""
                row.append(f"{won}{fields['share']:.1%}" if "share" in fields else "")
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
    return "\n".join(
        gap.join(map(padded, range(len(row)), row, strict=False)).rstrip() for row in cells
    )


def shorten(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 16]}...{text[-13:]}"


def _parts(record: dict[str, Any]) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    """Yield the label, the name and the fields of each estimate in a record, the highest first."""
    schema, estimate, _ = KINDS[record["kind"]]
    if estimate.name in record:
        yield "yes" if estimate is PROBABILITY else "", None, record
    for group in schema.groups:
        for name, fields in sorted(group.objects(record), key=lambda each: -each[1][estimate.name]):
            yield name or f"({group.fields[0].name})", name, fields


def _rate(rate: float) -> str:
    return f"{rate:.4f}" if rate >= 0.001 or rate == 0 else f"{rate:.1e}"
