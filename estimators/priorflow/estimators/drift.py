"""These river drift detectors run the kernels that the streaming service uses."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from river.base import BinaryDriftAndWarningDetector, DriftAndWarningDetector

from priorflow.estimators import arguments
from priorflow.estimators.monitors import findings, standalone, watch, windows
from priorflow.estimators.monitors.terms import Outcomes, Terms
from priorflow.estimators.numerics.arrays import Ints, Rows
from priorflow.estimators.outcomes import outcome

_WARNING_SCORE = 0.5  # the score at which the warning zone starts
_MAX_TRIALS = 10**12
_FIRST, _NONE = np.zeros(1, np.int64), np.zeros(0, np.int64)


class _Detector(DriftAndWarningDetector):
    """This base checks the settings, and turns a watch's findings into river's two flags."""

    def __init__(self, false_alarm_every: float = 1_000_000, min_effect: float = 0.05) -> None:
        super().__init__()
        run_length = arguments.positive("false_alarm_every", false_alarm_every)
        if run_length < windows.MIN_RUN_LENGTH:
            raise ValueError(f"false_alarm_every must be at least 1,000 trials, not {run_length:g}")
        if (effect := arguments.probability("min_effect", min_effect)) == 1:
            raise ValueError("min_effect must be below 1")
        self.false_alarm_every, self.min_effect = false_alarm_every, min_effect
        self._terms = np.array([run_length]), effect
        self._reset()

    def _reset(self) -> None:
        super()._reset()
        self._watch = standalone.Single()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle. One of release 0.1.0 has other rows, whose level and bursts carry over."""
        self.__dict__.update(state)
        if "_rows" in state:
            self._watch, rows = standalone.Single(), self.__dict__.pop("_rows")
            if self.__dict__.pop("_chains", None):
                rows = self.__dict__.pop("_categories")
                self._watch.widen(len(rows))
            self._watch.inherit(rows, state["_terms"][2])
            self._terms = state["_terms"][:2]

    def _observe(self, stream: int, successes: Ints, trials: Ints) -> Rows:
        """Show the watch one event, set the flags, and return the findings of a change."""
        outcomes = Outcomes(_FIRST, _FIRST + stream, successes, trials, run_lengths=self._terms[0])
        terms = Terms(True, self._terms[1], least_score=_WARNING_SCORE)
        found = watch.detect(lambda _: self._watch.state, outcomes, terms)
        self._drift_detected = bool(len(found) and found["change"].any())
        self._warning_detected = not self._drift_detected and self._watch.score >= _WARNING_SCORE
        return found[found["change"] | (found["what"] == findings.MOVED)] if len(found) else found


class RateDrift(_Detector, BinaryDriftAndWarningDetector):
    """Detect a change in the rate of yes-or-no outcomes, which may come in bursts.

    The detector holds one row of the state that the service keeps for each key, and passes each
    update to `monitors.watch`. That compares windows of the latest outcomes with all that came
    before them, by a likelihood ratio that is discounted for bursts. It fires at every change,
    returns included.

    Parameters
    ----------
    false_alarm_every
        On a steady stream, alarms are at least this many trials apart on average.
    min_effect
        The change to ignore, relative to min(p, 1 − p).

    Attributes
    ----------
    before, after
        The rates on the two sides of the last change. None until there is one.

    Examples
    --------
    >>> detector = RateDrift()
    >>> for event in range(4000):
    ...     detector.update(event % (20 if event < 3000 else 4) == 0)
    ...     if detector.drift_detected:
    ...         print(3000 < event < 3200, round(detector.before, 2), detector.after > 0.2)
    True 0.05 True
    """

    def _reset(self) -> None:
        super()._reset()
        self.before: float | None = None
        self.after: float | None = None

    def update(self, x: object) -> None:
        """Observe a yes or a no."""
        self._count(outcome(x), 1)

    def update_counts(self, successes: int, trials: int) -> None:
        """Observe a row of counts."""
        hits, size = arguments.count("successes", successes), arguments.count("trials", trials)
        if not hits <= size <= _MAX_TRIALS:
            raise ValueError(f"expected successes ≤ trials ≤ 1e12, not {hits} and {size}")
        self._count(hits, size)

    def _count(self, successes: int, trials: int) -> None:
        counts = np.array([[successes], [trials]], np.int64)
        if len(found := self._observe(0, counts[0], counts[1])):
            self.before, self.after = found[["expected", "seen"]][0].tolist()


class CategoryDrift(_Detector):
    """Detect a change in the mix of categories, which may come in bursts.

    The detector numbers the categories as they come, and passes each update to
    `monitors.watch`. That watches each category's rate against the rest as `RateDrift` would,
    and shares the budget of false alarms among them.

    Parameters
    ----------
    false_alarm_every
        On a steady stream, alarms are at least this many events apart on average.
    min_effect
        The change in a category's share p to ignore, relative to min(p, 1 − p).
    max_categories
        Later values count only as "none of the others".

    Attributes
    ----------
    moved
        The categories that moved most in the last change, each with its shares before and after.

    Examples
    --------
    >>> detector = CategoryDrift()
    >>> for status in [200, 200, 200, 404] * 1000 + [200, 500, 200, 404] * 100:
    ...     detector.update(status)
    >>> before, after = detector.moved[500]
    >>> before, after > 0.2
    (0.0, True)
    """

    def __init__(
        self,
        false_alarm_every: float = 1_000_000,
        min_effect: float = 0.05,
        max_categories: int = 256,
    ) -> None:
        if arguments.count("max_categories", max_categories) < 1:
            raise ValueError("max_categories must be at least 1")
        self.max_categories = max_categories
        super().__init__(false_alarm_every, min_effect)

    def _reset(self) -> None:
        super()._reset()
        self._watch.widen(0)
        self._cells: dict[Hashable, int] = {}
        self.moved: dict[Hashable, tuple[float, float]] = {}

    def update(self, x: Hashable) -> None:
        """Observe a category."""
        x, count = arguments.category(x), len(self._cells)
        if x not in self._cells and count < self.max_categories:
            self._cells[x] = count
            self._watch.widen(count + 1)
        if len(found := self._observe(self._cells.get(x, -1), _NONE, _NONE)):
            names, order = list(self._cells), np.argsort(-abs(found["seen"] - found["expected"]))
            moves = found[order][["leaf", "expected", "seen"]].tolist()
            self.moved = {names[cell]: (before, after) for cell, before, after in moves}
