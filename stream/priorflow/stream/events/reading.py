"""One model's reading of a batch: typed columns, and a reason for each row that it refuses."""

import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Array, Floats, Ints, Mask
from priorflow.stream.events import values
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.column import Column
from priorflow.stream.events.labels import Labels, labels
from priorflow.stream.events.times import SECOND, times

_HOUR = 3600 * SECOND


class Reading:
    """Turns some rows of a batch into typed columns for one model, and collects the rejections.

    Each method such as `labels` or `times` reads a field, and returns a column with an item for
    each of `self.rows`. A row with an invalid value is not removed, so all the columns line up. It
    is cleared in `good` and gets an entry in `reasons`, and the caller filters by `good` once at
    the end.

    A row keeps the first reason that it gets. Reasons name the field and never quote the value.
    """

    def __init__(self, batch: Batch, rows: Ints) -> None:
        self.batch, self.rows = batch, rows
        self.good = np.ones(len(rows), np.bool_)
        self.reasons: dict[int, str] = {}

    def column(self, path: str) -> Column:
        column = self.batch.columns[path]
        return column if len(self.rows) == len(self.batch) else column.take(self.rows)

    def refuse(self, bad: Mask, path: str | None, why: str) -> None:
        """Reject the rows marked `bad`. A `path` of None stands for the Kafka timestamp."""
        if not bad.any():
            return
        rows = self.rows[bad & self.good]
        self.good &= ~bad
        if path is None:
            self.reasons.update(dict.fromkeys(rows.tolist(), f"the Kafka timestamp {why}"))
            return
        reasons = (f'field "{path}" {why}', f'field "{path}" is missing or empty')
        absent = values.missing(self.batch.columns[path].pick(rows))
        self.reasons.update(zip(rows.tolist(), (reasons[a] for a in absent.tolist()), strict=True))

    def labels(self, path: str, limit: int) -> Labels:
        texts, codes = labels(self.column(path))
        sizes = texts.sizes
        if len(sizes) and not 0 < sizes.min() <= sizes.max() <= limit + 2:
            long = sizes > limit + 2
            self.refuse((sizes == 0)[codes], path, "is not text, a number or a boolean")
            self.refuse(long[codes], path, f"is longer than {limit:,} bytes")
            texts = texts.only(~long)
        return Labels(texts, codes)

    def outcomes(self, path: str, success: object = None) -> Array:
        column = self.column(path)
        if success is not None:
            self.refuse(values.missing(column), path, "is missing or empty")
            return values.matches(column, success).view(np.uint8)
        found = values.outcomes(column)
        self.refuse(found == values.NEITHER, path, "is not a yes or a no, such as true or 0")
        return found

    def amounts(self, path: str) -> Floats:
        found = values.numbers(self.column(path))
        bad = ~((found >= 0) & (found <= limits.AMOUNT))
        if bad.any():
            why = "could have decimals or thousands; write it as 1234 or 1.2340"
            self.refuse(np.isnan(found) & values.two_ways(self.column(path)), path, why)
        self.refuse(bad, path, f"is not a number from 0 to {limits.AMOUNT:,.0f}")
        return np.where(bad, 0.0, found)

    def counts(self, path: str) -> Ints:
        found = self.amounts(path)
        self.refuse(found != np.floor(found), path, "is not a whole number")
        return found.astype(np.int64)

    def successes_in(self, value: str, trials: str) -> tuple[Ints, Ints]:
        """Return the counts of successes and of trials, and reject rows with too many successes."""
        successes, count = self.counts(value), self.counts(trials)
        self.refuse(successes > count, value, f'is above field "{trials}"')
        return successes, count

    def times(self, path: str | None, time_format: str | None, now: int) -> Ints | None:
        """Return the event times, capped at `now`, or None for a file with no time field."""
        if path is not None:
            found = times(self.column(path), time_format)
            why = "is not an ISO 8601 time or an epoch number; set time_format for other spellings"
            self.refuse(np.isnan(found), path, "does not fit time_format" if time_format else why)
        elif self.batch.timestamps is not None:
            found = self.batch.timestamps[self.rows].astype(np.float64) * 1000
            found[found < 0] = now  # A producer may leave the timestamp out.
        else:
            return None
        self.refuse(found > now + _HOUR, path, "is over an hour ahead of the clock")
        return np.fmin(found, now).astype(np.int64)
