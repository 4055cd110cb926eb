"""Finding the header of a delimited file, and with it the delimiter."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from priorflow.stream.events.files.names import loose

DELIMITERS = ",;\t|"

_LINES = 200  # how far down the header may be
_SAMPLE = 20
_HEAD_BYTES = 1 << 20


class Header(NamedTuple):
    delimiter: str
    cells: list[str]
    text: bytes
    """The header as it stands in the file."""
    lines: int
    """How many lines come before the first row."""
    size: int
    """And how many bytes."""
    sample: list[list[str]]
    """The first rows."""

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def padded(self) -> bool:
        """Whether a space follows every delimiter, as people type it."""
        rows = [self.cells, *self.sample]
        return all(len(row) > 1 and all(c[:1] in " " for c in row[1:]) for row in rows) and all(
            cell.startswith(" ") for cell in self.cells[1:]
        )


def find_header(head: bytes, paths: Sequence[str]) -> Header | None:
    """The first line that names the most of `paths`, and is shaped like the rows below it."""
    raw = head[:_HEAD_BYTES].splitlines(keepends=True)[: _LINES + 5 * _SAMPLE]
    lines = [line.decode(errors="replace") for line in raw]
    wanted = set(map(loose, paths))
    best, best_rank = None, None
    for first in range(min(len(lines), _LINES)):
        for delimiter in DELIMITERS:
            records = _records(lines[first:], delimiter)
            cells, count = next(records, ([], 0))
            if not _filled(cells):
                continue
            named = len(wanted.intersection(map(loose, cells)))
            if best_rank and named < best_rank[0]:
                continue
            below = list(islice((row for row, _ in records if _filled(row)), _SAMPLE))
            alike = [row for row in below if len(row) == len(cells)]
            comment = cells[0].startswith("#") and (cells[0] != "#" or len(cells) == 1)
            fits = 2 * len(alike) > len(below)
            # A spreadsheet pads a title to the table's width, with empty cells.
            rank = (named, fits and _filled(cells) > 1, not comment, _filled(cells) > 1, -first)
            if best_rank is None or (*rank, fits, len(cells)) > best_rank:
                best_rank, end = (*rank, fits, len(cells)), first + count
                text = b"".join(raw[first:end]).rstrip(b"\r\n")
                best = Header(delimiter, cells, text, end, sum(map(len, raw[:end])), alike)
    return best


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each record, and the count of lines up to its end, for as long as quotes are in order."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    with suppress(csv.Error):
        for cells in reader:
            yield cells, reader.line_num


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
