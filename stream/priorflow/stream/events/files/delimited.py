"""CSV and TSV. Every cell is text."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from priorflow.stream import limits
from priorflow.stream.columns import Mask
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.errors import UsageError
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.column import Column
from priorflow.stream.events.files.byte_source import ByteSource
from priorflow.stream.events.files.decimals import Notation
from priorflow.stream.events.files.header import Header, find_header, unpadded
from priorflow.stream.events.files.names import event_fields, locate
from priorflow.stream.events.files.records import records
from priorflow.stream.events.files.rows import SPACE, Rows, filled
from priorflow.stream.events.files.tables import coded, objects
from priorflow.stream.events.payloads import NUMERALS

_AHEAD = 2
_STRAY = "a quote in the row is not closed, or has text after it; double a quote inside a cell"
_LONG = f"the row is over {limits.PAYLOAD_BYTES >> 20} MiB"


class Delimited:
    def __init__(self, source: ByteSource, head: bytes, blocks: Iterator[bytes]) -> None:
        self._source, self._head, self._blocks = source, head, blocks
        self.fields: list[str] = []

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]:
        header = self._header(paths)
        yield from self._read(header, locate(self._source.name, header.names, paths))

    def events(self, paths: Sequence[str]) -> Iterator[Texts]:
        header = self._header(paths)
        places = locate(self._source.name, header.names, paths)
        for batch in self._read(header, event_fields(header.names, places)):
            columns = batch.columns
            numerals = {path: columns[path].numeric for path in places if columns[path].numerals}
            extra = (f',"{NUMERALS}":'.encode(), objects(numerals)) if numerals else ()
            events = objects(columns, *extra)
            yield _with_unreadable(events, batch) if batch.unreadable else events

    def _header(self, paths: Sequence[str]) -> Header:
        header = find_header(self._head, paths)
        if header is None:
            raise UsageError(f"{self._source.name} has no header; start it with the columns' names")
        try:
            header.text.decode()
        except UnicodeDecodeError:
            raise self._source.not_utf8(header.lines) from None
        self.fields = header.names
        return header

    def _read(self, header: Header, places: dict[str, int]) -> Iterator[Batch]:
        blocks = chain([self._head[header.size :]], self._blocks)
        notations = Notation.each(header, sorted(set(places.values())))
        # pyarrow frees the GIL, so it parses while the next block is split and the last is used.
        parsing: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(_AHEAD) as pool:
            for rows, stray in records(self._source, blocks, header.delimiter, header.lines + 1):
                parsing.append(pool.submit(self._batch, header, places, notations, rows, stray))
                if len(parsing) > _AHEAD and (batch := parsing.popleft().result()):
                    yield batch
            yield from filter(None, (future.result() for future in parsing))

    def _batch(
        self, header: Header, places: dict[str, int], notations: dict[int, Notation], rows: Rows,
        stray: Mask,
    ) -> Batch:  # fmt: skip
        kept = filled(rows.texts, SPACE + b'"' + header.delimiter.encode()) | stray
        if len(header.cells) > 1:  # Files that were joined end to end repeat their header.
            kept &= ~(rows.texts.starts_with(header.text) & (rows.texts.sizes == len(header.text)))
        (texts, lines), stray = rows.take(kept), stray[kept]
        good = ~stray & (texts.sizes <= limits.PAYLOAD_BYTES)
        bad = np.flatnonzero(~good).tolist()
        unreadable = {row: _STRAY if stray[row] else _LONG for row in bad}
        columns = dict.fromkeys(notations, Column.of([]))
        if good.any():
            whole = kept.all() and good.all()
            data = texts.data if whole else concat(texts.take(good), b"\n").data
            parsed, ragged = _parse(data, header, notations)
            columns |= parsed
            if ragged:
                wrong = np.flatnonzero(good)[list(ragged)]
                unreadable.update(zip(wrong.tolist(), ragged.values(), strict=True))
        found = {path: _with(columns[at], dict.fromkeys(unreadable)) for path, at in places.items()}
        unreadable = dict(sorted(unreadable.items()))
        return Batch(self._source.name, None, lines, found, texts.__getitem__, unreadable)


def _parse(
    data: Any, header: Header, wanted: dict[int, Notation]
) -> tuple[dict[int, Column], dict[int, str]]:
    """Parse records with pyarrow, and return the wanted columns and the reasons for skipped rows.

    A row is skipped if it has more or fewer cells than the header.
    """
    ragged, names = {}, [str(at) for at in range(len(header.cells))]

    def skip(row: Any) -> str:
        cells = f"{row.actual_columns} cell{'s' * (row.actual_columns > 1)}"
        ragged[row.number - 1] = f"the row has {cells}, and the header has {len(names)}"
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=skip
        ),
        csv.ConvertOptions(
            check_utf8=False,
            include_columns=[names[at] for at in wanted or [0]],
            column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
        ),
    )
    padded = unpadded if header.padded else None
    return {
        at: notation.read(coded(table[names[at]].chunk(0), padded if at else None))
        for at, notation in wanted.items()
        if len(table)
    }, ragged


def _with(column: Column, values: dict[int, str | None]) -> Column:
    """Insert values at these rows, around which the column's own rows keep their order."""
    if not values:
        return column
    rows = np.array(list(values))
    others = np.delete(np.arange(len(column.spelled()) + len(rows)), rows)
    return Column.merge([(others, column), (rows, Column.of(values.values()))])


def _with_unreadable(events: Texts, batch: Batch) -> Texts:
    """Replace each unreadable row by its text as a JSON string, which a worker always rejects."""
    cut = {row: batch.payload(row)[: limits.REJECTED_PAYLOAD_BYTES] for row in batch.unreadable}
    good = Column(events.take(np.delete(np.arange(len(batch)), list(cut))))
    return _with(good, {row: text.decode(errors="ignore") for row, text in cut.items()}).spelled()
