"""These river drift detectors run the kernels that the streaming service uses."""

from collections.abc import Hashable

import numpy as np
from river.base import BinaryDriftAndWarningDetector, DriftAndWarningDetector

from priorflow.estimators import arguments
from priorflow.estimators.monitors import mix_drift, overdispersion, rate_drift
from priorflow.estimators.numerics.arrays import Floats
from priorflow.estimators.outcomes import outcome

_WARNING_SCORE = 0.5  # the score at which the warning zone starts
_MAX_TRIALS = 10**12
_FIRST, _NO_INTS, _NO_FLOATS = np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0)


class _Detector(DriftAndWarningDetector):
    """This base checks the settings, and turns a kernel's findings into river's two flags."""

    def __init__(self, false_alarm_every: float = 1_000_000, min_effect: float = 0.05) -> None:
        super().__init__()
        run_length = arguments.positive("false_alarm_every", false_alarm_every)
        if run_length < rate_drift.MIN_RUN_LENGTH:
            raise ValueError(f"false_alarm_every must be at least 1,000 trials, not {run_length:g}")
        if (effect := arguments.probability("min_effect", min_effect)) == 1:
            raise ValueError("min_effect must be below 1")
        self.false_alarm_every, self.min_effect = false_alarm_every, min_effect
        self._terms = (
            np.array([run_length]),
            effect,
            np.zeros(len(overdispersion.POOL_FIELDS)),
            _WARNING_SCORE,
        )
        self._reset()

    def _reset(self) -> None:
        super()._reset()
        self._terms[2][:] = 0

    def _set_flags(self, findings: Floats, stepped: bool) -> None:
        """Set the flags from an update's findings. A warning stands until the windows move."""
        score = findings[:, rate_drift.SCORE].max() if len(findings) else 0.0
        self._drift_detected = bool(score >= 1)
        if stepped:
            self._warning_detected = bool(_WARNING_SCORE <= score < 1)


class RateDrift(_Detector, BinaryDriftAndWarningDetector):
    """Detect a change in the rate of yes-or-no outcomes, which may come in bursts.

    The detector holds one row of the state that the service keeps for each key, and passes each
    update to `monitors.rate_drift`. That compares windows of the latest outcomes with all that came
    before them, by a likelihood ratio that is discounted for bursts. After an alarm it learns the
    rate afresh.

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
        self._rows = np.zeros(1, rate_drift.FIELDS)
        self.before: float | None = None
        self.after: float | None = None

    def update(self, x: object) -> None:
        """Observe a yes or a no."""
        self._watch(outcome(x), 1)

    def update_counts(self, successes: int, trials: int) -> None:
        """Observe a row of counts."""
        hits, size = arguments.count("successes", successes), arguments.count("trials", trials)
        if not hits <= size <= _MAX_TRIALS:
            raise ValueError(f"expected successes ≤ trials ≤ 1e12, not {hits} and {size}")
        self._watch(hits, size)

    def _watch(self, successes: int, trials: int) -> None:
        counts = np.array([[successes], [trials]], np.int64)
        findings = rate_drift.detect(self._rows, _FIRST, counts[0], counts[1], *self._terms)
        state = self._rows[0]
        stepped = trials > 0 and not (state["held_successes"] or state["held_failures"])
        self._set_flags(findings, stepped)
        if self._drift_detected:
            self.before, self.after = findings[0, [rate_drift.BEFORE, rate_drift.AFTER]].tolist()


class CategoryDrift(_Detector):
    """Detect a change in the mix of categories, which may come in bursts.

    The detector numbers the categories as they come, and passes each update to
    `monitors.mix_drift`. That watches each category's rate against the rest as `RateDrift` would,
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
        self._rows = np.zeros(1, mix_drift.KEY_FIELDS)
        self._categories = np.zeros(0, mix_drift.CATEGORY_FIELDS)
        self._chains = _FIRST, _FIRST, _NO_INTS
        self._cells: dict[Hashable, int] = {}
        self.moved: dict[Hashable, tuple[float, float]] = {}

    def update(self, x: Hashable) -> None:
        """Observe a category."""
        x, count = arguments.category(x), len(self._cells)
        if x not in self._cells and count < self.max_categories:
            self._cells[x] = count
            self._categories = np.append(self._categories, np.zeros(1, self._categories.dtype))
            self._chains = _FIRST + count + 1, _FIRST + count, np.arange(count + 1) - 1
        findings = mix_drift.detect(
            self._rows, _FIRST, self._categories, np.array([self._cells.get(x, -1)]), self._chains,
            _NO_FLOATS, _NO_INTS, *self._terms,
        )  # fmt: skip
        self._set_flags(findings, self._rows[0]["round"] == 1)
        if self._drift_detected:
            names = list(self._cells)
            self.moved = {
                names[int(cell)]: (before, after)
                for _, cell, score, before, after, _ in mix_drift.largest_first(findings).tolist()
                if score != mix_drift.NEW_CATEGORY
            }
