"""Where the records of a delimited file begin and end.

pyarrow parses the cells, but it tells neither a row's line nor its bytes, and it lets a stray
quote swallow the rows below. So it is given only records whose quotes are in order.
"""

from collections.abc import Iterator

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream import limits
from priorflow.stream.columns import Bytes, Ints, Mask
from priorflow.stream.columns.texts import NEWLINE, Texts, view
from priorflow.stream.events.files.byte_source import ByteSource
from priorflow.stream.events.files.rows import Rows, whole_lines

_QUOTE, _RETURN = b'"\r'


def records(
    source: ByteSource, blocks: Iterator[bytes], delimiter: str, line: int
) -> Iterator[tuple[Rows, Mask]]:
    """Yield runs of records, each with a mask of those that have a stray quote.

    `line` is the number of the line on which `blocks` begin.
    """
    rest, pieces = b"", whole_lines(blocks, b"\n\r")
    while True:
        piece = next(pieces, None)
        text = rest + (piece or b"")
        _check_utf8(source, text, line)
        # A quote that opens before this offset has had its chance to close.
        overdue = len(text) - (0 if piece is None else limits.PAYLOAD_BYTES)
        data = view(text)
        starts, ends, lines, stray, used, line = _split(
            data, _marks(text), ord(delimiter), line, overdue
        )
        yield Rows(Texts(data[:used], starts, ends), lines), stray
        rest = text[used:]
        if piece is None:
            return


def _check_utf8(source: ByteSource, text: bytes, line: int) -> None:
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        # A line past the limit has been cut, perhaps inside a character. It is rejected anyway.
        start = text.rfind(b"\n", 0, error.start) + 1
        if error.start - start < limits.PAYLOAD_BYTES:
            raise source.not_utf8(line + text.count(b"\n", 0, start)) from None
        _check_utf8(source, text[text.find(b"\n", start) + 1 or len(text) :], line + 1)


def _marks(text: bytes) -> Ints:
    """Return the offsets of line ends and quotes."""
    data = view(text)
    marked = data == NEWLINE
    for byte in (_RETURN, _QUOTE):
        if byte in text:
            marked |= data == byte
    return np.flatnonzero(marked)


@kernel
def _split(
    data: Bytes, marks: Ints, delimiter: int, line: int, overdue: int
) -> tuple[Ints, Ints, Ints, Mask, int, int]:
    """Find the whole records in `data`, which must end with a line break.

    Returns their starts, ends and lines, a mask of those with a stray quote, and the offset and
    line at which to go on.
    """
    starts, ends = np.empty(len(marks), np.int64), np.empty(len(marks), np.int64)
    lines, stray = np.empty(len(marks), np.int64), np.zeros(len(marks), np.bool_)
    count = start = mark = breaks = 0
    while mark < len(marks):
        at = marks[mark]
        mark += 1
        if data[at] != _QUOTE:
            starts[count], ends[count], lines[count] = start, at, line
            crlf = data[at] == _RETURN and at + 1 < len(data) and data[at + 1] == NEWLINE
            count, start, mark = count + 1, at + 1 + crlf, mark + crlf
            line, breaks = line + breaks + 1, 0
        elif not stray[count] and (at == start or data[at - 1] == delimiter):
            closing, inner = _closing(data, marks, mark)
            if closing == len(marks) and start >= overdue:
                break
            after = data[marks[closing] + 1] if closing < len(marks) else _QUOTE
            if after in (delimiter, NEWLINE, _RETURN):
                mark, breaks = closing + 1, breaks + inner
            else:
                stray[count] = True  # The record ends with this line, and the next starts afresh.
    return starts[:count], ends[:count], lines[:count], stray[:count], start, line


@kernel
def _closing(data: Bytes, marks: Ints, mark: int) -> tuple[int, int]:
    """Return the index in `marks` of the next undoubled quote, and the line breaks before it."""
    breaks = 0
    while mark < len(marks):
        at = marks[mark]
        if data[at] != _QUOTE:
            breaks += data[at] == _RETURN or data[at - 1] != _RETURN
        elif data[at + 1] == _QUOTE:
            mark += 1
        else:
            break
        mark += 1
    return mark, breaks
