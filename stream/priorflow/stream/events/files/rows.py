"""Rows of a text file that have been told apart, and not yet parsed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream import limits
from priorflow.stream.columns import Bytes, Ints, Mask
from priorflow.stream.columns.texts import Texts

SPACE = b" \t\r\n"


class Rows(NamedTuple):
    texts: Texts
    lines: Ints
    """The line on which each row starts, counted from 1."""

    def take(self, rows: Mask) -> Rows:
        return self if rows.all() else Rows(self.texts.take(rows), self.lines[rows])


def whole_lines(blocks: Iterator[bytes], ends: bytes = b"\n") -> Iterator[bytes]:
    """Yield the same bytes in blocks that each stop at a line's end, one of the bytes in `ends`.

    A line that is over the payload limit is cut short, but stays over the limit.
    """
    rest = b""
    for block in blocks:
        # A carriage return at the very end may be half of a CRLF.
        last = len(block) - block.endswith(b"\r")
        cut = max(block.rfind(end, 0, last) for end in ends) + 1
        if cut:
            yield b"".join((rest, memoryview(block)[:cut]))
            rest = block[cut:]
        elif len(rest) <= limits.PAYLOAD_BYTES:
            rest += block
    if rest:
        yield rest + b"\n"


def filled(texts: Texts, filler: bytes) -> Mask:
    """Mark the texts that hold some byte which is not in `filler`."""
    ignored = np.zeros(256, np.bool_)
    ignored[list(filler)] = True
    return _filled(texts.data, texts.starts, texts.ends, ignored)


@kernel
def _filled(data: Bytes, starts: Ints, ends: Ints, ignored: Mask) -> Mask:
    out = np.empty(len(starts), np.bool_)
    for row in range(len(starts)):
        at = starts[row]
        while at < ends[row] and ignored[data[at]]:
            at += 1
        out[row] = at < ends[row]
    return out
