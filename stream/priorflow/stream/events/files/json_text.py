"""JSON Lines, JSON arrays, and pretty-printed objects one after another."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream import limits
from priorflow.stream.columns import Bytes, Ints
from priorflow.stream.columns.texts import NEWLINE, Texts, view
from priorflow.stream.errors import Failure
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.files.byte_source import ENCODING_HINT, ByteSource
from priorflow.stream.events.files.rows import SPACE, Rows, filled, whole_lines
from priorflow.stream.events.payloads import NOT_UTF8, JsonDecoder

Splitter = Callable[[ByteSource, Iterator[bytes]], Iterator[Rows]]

_SAMPLE = 100
_HINT_DEPTH = 8
_HINT_BYTES = 1 << 20  # A longer event could take many times that as objects.
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST, _QUOTE, _ESCAPE, _COMMA, _BLANK, _RETURN = b'{}[]"\\, \r'


class JsonText:
    def __init__(self, source: ByteSource, rows: Iterator[Rows]) -> None:
        self._source, self._rows = source, rows
        self.fields: list[str] = []

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]:
        decoder = JsonDecoder(paths)
        for texts, lines in self._read():
            columns, unreadable = decoder.decode(texts)
            for row, reason in unreadable.items():
                if reason == NOT_UTF8:
                    unreadable[row] = f"{reason}; {ENCODING_HINT}"
            yield Batch(self._source.name, None, lines, columns, texts.__getitem__, unreadable)

    def events(self, paths: Sequence[str]) -> Iterator[Texts]:
        for texts, _ in self._read():
            # No broker would take an overlong event. Send its first byte, which is rejected too.
            long = texts.sizes > limits.PAYLOAD_BYTES
            yield Texts(texts.data, texts.starts, np.where(long, texts.starts + 1, texts.ends))

    def _read(self) -> Iterator[Rows]:
        for rows in self._rows:
            if len(rows.lines):
                self.fields = self.fields or _fields(rows.texts)
                yield rows


def splitter(name: str, head: bytes) -> Splitter | None:
    """Return the function that splits a file into events, or None if the file is not JSON.

    It goes by `head`, the file's first bytes, and as a last resort by the file's name.
    """
    lines = [found[0].strip() for found in islice(re.finditer(rb"\S.*", head), _SAMPLE)]
    if not lines:
        return _lines
    objects = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    if lines[0] != b"[" and 2 * objects >= len(lines):
        return _lines
    if re.match(rb'\s*\[\s*(?:[\[\]{"]|$)', head):
        return _values
    if re.match(rb'\s*\{\s*["}]', head):
        return _values if lines[0] == b"{" or _spans_lines(head) else _lines
    if re.search(r"\.(json|jsonl|ndjson)(\.gz)?$", name, re.IGNORECASE):
        return _values if lines[0].startswith(b"[") and not objects else _lines
    return None


def _spans_lines(head: bytes) -> bool:
    text = head.lstrip().decode(errors="replace")
    try:
        return "\n" in text[: json.JSONDecoder().raw_decode(text)[1]]
    except ValueError, RecursionError:
        return False


def _lines(source: ByteSource, blocks: Iterator[bytes]) -> Iterator[Rows]:
    line = 1
    for block in whole_lines(blocks):
        texts = Texts.split(block)
        texts.ends -= texts.data[texts.ends - 1] == _RETURN
        yield Rows(texts, np.arange(line, line + len(texts))).take(filled(texts, SPACE))
        line += len(texts)


def _values(source: ByteSource, blocks: Iterator[bytes]) -> Iterator[Rows]:
    """Yield the items of top-level arrays, and any other top-level values."""
    rest, line, inside, last = b"", 1, False, 0
    while True:
        block = next(blocks, None)
        data = rest + (b"\n" if block is None else block)
        starts, ends, lines, used, line, inside = _split(view(data), line, inside)
        if len(lines):
            # Positions must rise, so items that share a line take the numbers after it.
            steps = np.arange(len(lines))
            lines = np.maximum.accumulate(np.maximum(lines - steps, last + 1)) + steps
            last = int(lines[-1])
            yield Rows(Texts(data, starts, ends), lines)
        rest = data[used:]
        # Without lines to go by, nothing tells where the next event would start.
        if len(rest) > limits.PAYLOAD_BYTES or (block is None and rest):
            raise Failure(
                f"{source.name}: the JSON value that starts on line {line} is not closed, or is "
                f"over {limits.PAYLOAD_BYTES >> 20} MiB; look for a missing bracket or quote"
            )
        if block is None:
            break
    if inside:
        raise Failure(
            f"{source.name}: the JSON array is not closed; "
            f"the file is cut short, or a bracket is missing at or after event {last}"
        )


@kernel
def _split(data: Bytes, line: int, inside: bool) -> tuple[Ints, Ints, Ints, int, int, bool]:
    """Find the whole JSON values in `data`. `inside` says whether it begins in a top-level array.

    Returns their starts, ends and lines, and then the offset, line and `inside` at which to go on.
    """
    found = np.empty((3, len(data)), np.int64)
    count = at = 0
    while at < len(data):
        byte = data[at]
        if byte <= _BLANK or byte == _COMMA:
            line += byte == NEWLINE
            at += 1
        elif byte == (_CLOSE_LIST if inside else _OPEN_LIST):
            inside = not inside
            at += 1
        else:
            end, breaks = _end_of_value(data, at)
            if end < 0:
                break
            found[0, count], found[1, count], found[2, count] = at, end, line
            count, at, line = count + 1, end, line + breaks
    starts, ends, lines = found[0, :count], found[1, :count], found[2, :count]
    return starts.copy(), ends.copy(), lines.copy(), at, line, inside


@kernel
def _end_of_value(data: Bytes, start: int) -> tuple[int, int]:
    """Return where a value ends, or -1 if the data runs out, and the line breaks inside it.

    It looks only at brackets and quotes, and leaves it to the decoder to judge the rest.
    """
    at, depth, breaks = start, 0, 0
    while at < len(data):
        byte = data[at]
        closes = byte in (_CLOSE, _CLOSE_LIST)
        if depth == 0 and at > start and (closes or byte <= _BLANK or byte == _COMMA):
            return at, breaks
        at += 1
        if byte == _QUOTE:
            while at < len(data) and data[at] != _QUOTE and data[at] != NEWLINE:
                at += 2 if data[at] == _ESCAPE else 1
            if at < len(data) and data[at] == _QUOTE:
                at += 1
        elif byte in (_OPEN, _OPEN_LIST):
            depth += 1
        elif closes:
            depth -= 1
            if depth <= 0:
                return at, breaks
        elif byte == NEWLINE:
            breaks += 1
    return -1, 0


def _fields(texts: Texts) -> list[str]:
    seen: dict[str, None] = {}
    for text in islice(texts.take(texts.sizes <= _HINT_BYTES), _SAMPLE):
        with suppress(ValueError, RecursionError):
            seen.update(dict.fromkeys(_paths(json.loads(text))))
    return list(seen)


def _paths(value: Any, prefix: str = "", depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict) and depth < _HINT_DEPTH:
        for name, inner in value.items():
            if not isinstance(inner, dict):
                yield prefix + name
            yield from _paths(inner, f"{prefix}{name}.", depth + 1)
