"""A key's state record is a run of tagged sections, each of which lists some items.

A section is the size of its tag in a byte, the tag, and the number of its items in two bytes. An
item is its size in two bytes, and then those bytes.
"""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Ints, memory
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts, view
from priorflow.stream.engine.envelope import Unreadable

NAMES = "names/1"
"""This is the tag of the section that names a key's categories or arms."""


class Section(NamedTuple):
    """The items that some records have under one tag, each with the number of its record."""

    tag: str
    owners: Ints
    items: Texts


def write(tag: str, items: Texts, bounds: Ints, blank: bytes = b"") -> Texts:
    """Return a section for each record, with the items between its bounds.

    An item loses the bytes at its end that equal those of `blank`. A section with nothing left in
    its items is left out.
    """
    spans = items.data, items.starts, items.ends
    return Texts.cut(*_write(view(tag.encode()), view(blank), *spans, bounds))


def read(bodies: Texts) -> list[Section]:
    """Return the sections of these records, gathered by tag."""
    heads, spans = _read(bodies.data, bodies.starts, bodies.ends)
    records, tag_starts, tag_ends, counts = np.ascontiguousarray(heads.T)
    tags, items = Index(), Texts(bodies.data, *np.ascontiguousarray(spans.T))
    numbers = np.repeat(tags.add(Texts(bodies.data, tag_starts, tag_ends)), counts)
    owners = np.repeat(records, counts)
    return [
        Section(tag.decode("latin-1"), owners[rows], items.take(rows))
        for number, tag in enumerate(tags.texts)
        for rows in [np.flatnonzero(numbers == number)]
    ]


@kernel
def _write(
    tag: Bytes, blank: Bytes, data: Bytes, starts: Ints, ends: Ints, bounds: Ints
) -> tuple[Bytes, Ints]:
    out = np.empty(len(bounds) * (len(tag) + 3) + (ends - starts + 2).sum(), np.uint8)
    stops, at = np.zeros(len(bounds), np.int64), 0
    for record in range(len(bounds) - 1):
        out[at], filled = len(tag), False
        memory.copy(out, at + 1, tag, 0, len(tag))
        at = _put(out, at + 1 + len(tag), bounds[record + 1] - bounds[record])
        for item in range(bounds[record], bounds[record + 1]):
            start, size = starts[item], ends[item] - starts[item]
            while 0 < size <= len(blank) and data[start + size - 1] == blank[size - 1]:
                size -= 1
            memory.copy(out, _put(out, at, size), data, start, size)
            at, filled = at + 2 + size, filled or size > 0
        at = stops[record + 1] = at if filled else stops[record]
    return out[:at], stops


@kernel
def _put(out: Bytes, at: int, number: int) -> int:
    out[at], out[at + 1] = number & 255, number >> 8
    return at + 2


@kernel
def _read(data: Bytes, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Return each section's record, the span of its tag and its count, and each item's span."""
    sections = items = 0
    for writing in (False, True):  # The first pass counts.
        heads, spans = np.empty((sections, 4), np.int64), np.empty((items, 2), np.int64)
        sections = items = 0
        for record in range(len(starts)):
            at, end = starts[record], ends[record]
            while at < end:
                tag, at = at + 1, at + 1 + data[at]
                count = _get(data, at, end)
                if writing:
                    heads[sections] = record, tag, at, count
                at, sections = at + 2, sections + 1
                for _ in range(count):
                    stop = at + 2 + _get(data, at, end)
                    if writing:
                        spans[items] = at + 2, stop
                    at, items = stop, items + 1
            if at > end:
                raise Unreadable
    return heads, spans


@kernel
def _get(data: Bytes, at: int, end: int) -> int:
    if at + 2 > end:
        raise Unreadable
    return np.int64(data[at]) + 256 * np.int64(data[at + 1])  # type: ignore[return-value]
