"""A classifier predicts each key's outcomes under a prior that it learns from all the keys."""

import datetime as dt
import math
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from river import base

from priorflow.estimators import arguments
from priorflow.estimators.arguments import LARGEST, UNSEEN
from priorflow.estimators.beta import Beta
from priorflow.estimators.dirichlet import Dirichlet
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.numerics.arrays import Floats
from priorflow.estimators.outcomes import outcome
from priorflow.estimators.priors import clock, hierarchy, ladder, learning, selection
from priorflow.estimators.priors.forest import Forest, Key
from priorflow.estimators.priors.hierarchy import ALPHA, HITS, MISSES, REST

Features = Mapping[Any, Any]

_SECOND = 1_000_000  # The kernels' times are in microseconds.
_LATEST = 253_402_300_800  # seconds from 1970 to the year 10000
_NONE = np.zeros(0)


class PooledClassifier(base.Classifier):
    """Predict a key's next outcome as the service does, with a pooled prior and no tuning.

    Each key has a Beta or Dirichlet posterior. Its prior is centred on its parent's posterior, or
    else on a typical key, and is as strong as the keys are alike. So a new key starts from what the
    others have shown. The prior is flat until there are 10 keys or, with a half-life, 100 events.

    Only the features named here are read. One that is missing counts as a value of its own.

    Parameters
    ----------
    key
        The feature, or a list of the features, whose values make up a key.
    parent
        Some of those features but not all, from coarse to fine.
    half_life
        How fast evidence fades: a number of seconds, a timedelta, or "auto" for whichever has
        predicted best. Left out, nothing fades.
    time
        The feature with each event's time: a datetime, a date, ISO 8601 text or seconds since 1970.
        Left out, each event takes one second, so that `half_life` is a number of events.
    categories
        Left out, labels are yes or no. Otherwise a closed list of labels, or "open" for any.

    Examples
    --------
    >>> model = PooledClassifier(key=["shop", "item"], parent="shop")
    >>> for event in range(4000):
    ...     shop, every = ("busy", 7) if event % 2 else ("quiet", 49)
    ...     model.learn_one({"shop": shop, "item": event % 40}, event % every == 0)
    >>> for shop in ("busy", "quiet"):
    ...     print(shop, round(model.predict_proba_one({"shop": shop, "item": "new"})[True], 2))
    busy 0.14
    quiet 0.02
    """

    def __init__(
        self,
        key: str | Sequence[Hashable],
        parent: str | Sequence[Hashable] | None = None,
        half_life: float | dt.timedelta | Literal["auto"] | None = None,
        time: Hashable | None = None,
        categories: Iterable[Hashable] | Literal["open"] | None = None,
    ) -> None:
        self.key, self.parent, self.half_life, self.time = key, parent, half_life, time
        self._features = _names("key", key)
        parents = [] if parent is None else _names("parent", parent)
        if not {*parents} < {*self._features}:
            raise ValueError(f"parent must name some of key's features and not all, not {parent!r}")
        if time is not None:
            arguments.category(time, "time")
        elif isinstance(half_life, dt.timedelta):
            raise ValueError("a timedelta as half_life needs `time`, to name a feature")

        # A rate has one leaf, None. A mix has one for each category, and UNSEEN if it is open.
        self.categories: list[Hashable] | Literal["open"] | None
        leaves: list[Hashable]
        if categories is None:
            self.categories, leaves, outcomes = None, [None], 2
        elif isinstance(categories, str):
            if categories != "open":
                raise ValueError(f'categories must be a list or "open", not {categories!r}')
            self.categories, leaves, outcomes = "open", [UNSEEN], None
        else:
            self.categories = leaves = Dirichlet(categories).categories or []
            outcomes = len(leaves)
        span = _span(half_life)
        self._rules = hierarchy.rules(len(parents), span, True, outcomes, categories is None)
        self._forest = Forest(self._rules, list(map(self._features.index, parents)), leaves)
        self._scores = selection.blank(self._rules)
        self._choice = selection.choose(self._scores, self._rules)
        self._newest, self._as_of = np.full(clock.KEPT, float(NEVER)), NEVER
        self._refit_at = 0.0

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Score the prediction for an event, and then observe it, worth `w` observations."""
        key, time, weight = self._key(x), self._time(x), arguments.amount("w", w)
        if time is None:
            raise ValueError(f"x has no time in the feature {self.time!r}")
        leaf, hit = (None, outcome(y)) if self.categories is None else (self._label(y), True)
        if not weight:
            return
        if time > self._newest[0]:
            clock.keep_newest(self._newest, np.array([time]), float(NEVER))
            self._as_of = clock.as_of(self._newest, self._scores[selection.EVENTS] + 1)
        place = self._forest.add(key, leaf)
        tree = self._forest.tree([key])
        keys, leaves, hits, trials, times = np.array([[0], [place], [hit], [1], [time]], np.int64)
        event = learning.Outcomes(keys, leaves, hits, trials, np.array([weight]), times)
        manner = learning.Manner(float(self._as_of), exact=True, feeds=True)
        # A mix is scored as it is predicted only if all its leaves are estimated.
        out = np.empty((len(tree.paths) * self._multiclass, hierarchy.COLUMNS))
        others = np.zeros(len(self._scores))
        learning.learn(tree, self._rules, self._scores, others, event, manner, out)
        if self._scores[selection.EVENTS] > self._refit_at:
            self._refit()
        self._choice = selection.choose(self._scores, self._rules)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each label. An open list gives them among those seen so far."""
        alphas = self._alphas(x, evidence=True)
        alphas.pop(UNSEEN, None)
        total = math.fsum(alphas.values())
        return {label: alpha / total for label, alpha in alphas.items()}

    def posterior(self, x: Features) -> Beta | Dirichlet:
        """Return a copy of the posterior of this key, faded to the time in `x` or else the newest.

        Its parameters hold both the prior and the evidence, so its own counts start from none.
        """
        return self._distribution(self._alphas(x, evidence=True))

    def prior(self, x: Features | None = None) -> Beta | Dirichlet:
        """Return the prior of this key. With no `x`, that of a new key in a new parent."""
        return self._distribution(self._alphas(x, evidence=False))

    @property
    def half_lives(self) -> list[float | None]:
        """Return the half-life of the model, each parent and the keys: seconds, None for never."""
        rungs, longest = self._rules.allowed.shape[1], self._rules.longest / _SECOND
        return [ladder.half_life(rung, rungs, longest) for rung in self._choice.rungs.tolist()]

    @property
    def score(self) -> dict[str, float | None] | None:
        """Return how well the events were predicted, each before it was learned.

        `log_loss` is in nats, and `baseline` is the same for one running rate. `predicted` and
        `observed` are the mean rates of a binary model. There is no score before the first event.
        """
        return selection.score(self._scores, self._rules)

    def _refit(self) -> None:
        """Build the nodes again from the keys, and judge how alike the keys are.

        That passes over all the leaves, so it waits for as many events as there are of those, but
        for no less than 1/64 more events than there have been, and no more than a quarter.
        """
        tree, events = self._forest.uprooted(), float(self._scores[selection.EVENTS])
        learning.pool(tree, self._rules, self._choice, float(self._as_of))
        learning.fit(tree, self._rules, self._choice, self._scores)
        self._refit_at = events + min(max(len(tree.paths), events / 64), events / 4)

    def _alphas(self, x: Features | None, evidence: bool) -> dict[Any, float]:
        key = (UNSEEN,) * len(self._features) if x is None else self._key(x)
        time = None if x is None else self._time(x)
        times = np.array([self._as_of if time is None else time], np.float64)
        keys, tree = self._scores[selection.KEYS], self._forest.tree([key])
        estimates: Floats = hierarchy.estimate(tree, times, self._rules, self._choice, keys, _NONE)
        rows = estimates.tolist()
        if self.categories is None:
            [row] = rows
            return {
                False: row[REST] + evidence * row[MISSES],
                True: row[ALPHA] + evidence * row[HITS],
            }
        leaves = zip(self._forest.leaves, rows, strict=True)
        return {label: row[ALPHA] + evidence * row[HITS] for label, row in leaves}

    def _distribution(self, alphas: dict[Any, float]) -> Beta | Dirichlet:
        alphas = {label: min(max(alpha, 1 / LARGEST), LARGEST) for label, alpha in alphas.items()}
        if self.categories is None:
            return Beta(alphas[True], alphas[False])
        if self.categories == "open":
            return Dirichlet(concentration=alphas.pop(UNSEEN), prior=alphas)
        return Dirichlet(self.categories, prior=alphas)

    def _key(self, x: Features) -> Key:
        values = map(arguments.mapping("x", x).get, self._features)
        return tuple(None if arguments.is_missing(v, "a part of a key") else v for v in values)

    def _label(self, y: Any) -> Hashable:
        label = arguments.category(y, "y")
        if self.categories != "open" and label not in self._forest.leaves:
            raise ValueError(f"y must be one of the categories, not {reprlib.repr(y)}")
        return label

    def _time(self, x: Features) -> int | None:
        """Return an event's time in microseconds, or None if it lacks the one that it needs."""
        if self.half_life is None:
            return NEVER
        if self.time is None:
            return int(self._scores[selection.EVENTS]) * _SECOND
        value = x.get(self.time)
        return None if arguments.is_missing(value, "a time") else _microseconds(value)

    @property
    def _multiclass(self) -> bool:
        return self.categories is not None

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        key = ["https", "is_popular", "long_url"]
        yield {"key": "https"}
        yield {"key": key, "parent": "https", "half_life": "auto"}
        yield {"key": [*key, "region-centroid-row"], "half_life": 100, "categories": "open"}


def _names(name: str, given: Any) -> list[Hashable]:
    listed = given if isinstance(given, list | tuple) else [given]
    names = [arguments.category(each, f"a feature in {name}") for each in listed]
    if not names or len({*names}) < len(names):
        raise ValueError(f"{name} must name at least one feature, and each only once")
    return names


def _span(half_life: object) -> float | None:
    """Return a half-life as `hierarchy.rules` takes it."""
    if half_life is None:
        return math.inf
    if isinstance(half_life, str | bool):
        if half_life != "auto":
            raise ValueError(f'half_life must be seconds, a timedelta or "auto", not {half_life!r}')
        return None
    seconds = half_life.total_seconds() if isinstance(half_life, dt.timedelta) else half_life
    return arguments.positive("half_life", seconds) * _SECOND


def _microseconds(value: Any) -> int:
    """Read a time. One with no zone is in UTC."""
    try:
        time = value
        if isinstance(time, str | dt.date | np.datetime64) and not isinstance(time, dt.datetime):
            time = dt.datetime.fromisoformat(str(time))
        if isinstance(time, dt.datetime):
            time = (time if time.tzinfo else time.replace(tzinfo=dt.UTC)).timestamp()
        if not isinstance(time, bool) and abs(seconds := arguments.number("time", time)) < _LATEST:
            return round(seconds * _SECOND)
    except ValueError:
        pass
    raise ValueError(
        "a time must be a datetime, a date, ISO 8601 text or seconds since 1970, "
        f"not {reprlib.repr(value)}"
    )
