"""Commands that take no config read some columns of one file here."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

import numpy as np

from priorflow.stream.cli.terminal import printable
from priorflow.stream.columns import Array
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.events.files import EventFile
from priorflow.stream.events.reading import Reading


def read_rows(
    args: Namespace,
    paths: Sequence[str],
    read: Callable[[Reading], Sequence[Array]],
    extra: str | None = None,
) -> list[Array]:
    """Return the columns that `read` makes, and report and leave out the rows that it refuses.

    `extra` is a file to read in place of the command's own. It may be empty, and then gives [].
    """
    name = args.file if extra is None else extra
    if not all(paths):
        raise UsageError("a column's name cannot be empty")
    parts, rejected, first = [], 0, ""
    with EventFile(name, args.encoding) as file:
        for batch in filter(None, file.batches(sorted(set(paths)))):
            reading = Reading(batch, np.arange(len(batch)))
            columns = read(reading)
            reasons = reading.reasons | batch.unreadable
            reading.good[list(reasons)] = False
            parts.append([column[reading.good] for column in columns])
            rejected += len(reasons)
            if reasons and not first:
                first = f"line {batch.positions[min(reasons)]}: {printable(reasons[min(reasons)])}"
    counted = sum(len(part[0]) for part in parts)
    if rejected > counted:
        raise Failure(f"{name}: most rows were rejected; the first is {first}")
    if not counted and extra is None:
        raise Failure(f"{name} has no rows")
    if rejected:
        counts = f"{counted:,} counted, {rejected:,} rejected"
        print(f"{printable(str(name))}: {counts}; the first is {first}", file=sys.stderr)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
