"""Finding the header of a delimited file, and with it the delimiter."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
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
    """How many bytes come before the first row."""
    sample: list[list[str]]
    """The first rows."""

    @property
    def names(self) -> list[str]:
        return [unpadded(cell).strip() for cell in self.cells]

    @property
    def padded(self) -> bool:
        """Whether a space follows the delimiters, in the header and below it, as people type."""
        spaced = [cell[0] == " " for row in self.sample for cell in row[1:] if cell]
        return all(cell[:1] == " " for cell in self.cells[1:]) and 2 * sum(spaced) > len(spaced)


def unpadded(cell: str) -> str:
    """Strip a cell's leading spaces, and then the quotes that those hid from the parser."""
    text = cell.lstrip(" ")
    quoted = text != cell and len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"') if quoted else text


def find_header(head: bytes, paths: Sequence[str]) -> Header | None:
    """Return the first line that names the most of `paths` and is shaped like the rows below."""
    raw = head[:_HEAD_BYTES].splitlines(keepends=True)[: _LINES + 5 * _SAMPLE]
    lines = [line.decode(errors="replace") for line in raw]
    wanted = set(map(loose, paths))
    best: Header | None = None
    best_rank: tuple[int, ...] = (0,)
    tabular: dict[tuple[str, int], list[int]] = defaultdict(list)  # lines, by their shape
    for first, delimiter in product(range(min(len(lines), _LINES)), DELIMITERS):
        records = _records(lines[first:], delimiter)
        cells, count = next(records, ([], 0))
        if not _filled(cells):
            continue
        named = len(wanted.intersection(map(loose, cells)))
        comment = cells[0].startswith("#") and (cells[0] != "#" or len(cells) == 1)
        several = _filled(cells) > 1  # A spreadsheet pads a title with empty cells.
        above = tabular[delimiter, len(cells)]
        # A path that the header lacks may well be a value further down, such as "click".
        within = named < 2 and (len(above) > 1 or above == [first - 1])
        if not comment and (several or len(cells) == 1):
            above.append(first)
        if within or named < best_rank[0]:
            continue
        below = list(islice((row for row, _ in records if _filled(row)), _SAMPLE))
        alike = [row for row in below if len(row) == len(cells)]
        fits = 2 * len(alike) >= len(below)
        rank = (named, fits and several, not comment, several, -first, fits, len(cells))
        if rank > best_rank:
            best_rank, end = rank, first + count
            text = b"".join(raw[first:end]).rstrip(b"\r\n")
            best = Header(delimiter, cells, text, end, sum(map(len, raw[:end])), alike)
    return best


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yield each record and the count of lines up to its end. It stops at a misplaced quote."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    with suppress(csv.Error):
        for cells in reader:
            yield cells, reader.line_num


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
