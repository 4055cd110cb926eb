import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from priorflow.estimators import Beta
from priorflow.estimators.outcomes import outcome

YES = [True, 1, 1.0, "true", "T", " yes ", "Y", "ON", "1", "1.0", np.True_, np.int8(1), Decimal(1)]
NO = [False, 0, 0.0, "false", "F", " no\t", "N", "Off", "0", "0.0", np.False_, np.float32(0), -0.0]
NEITHER = [2, -1, 0.5, 256, "maybe", "", "2", math.nan, math.inf, None, pd.NA, [1], {}, b"1"]


@pytest.mark.parametrize(("values", "meaning"), [(YES, True), (NO, False)])
def test_every_spelling_counts_the_same_by_every_way_in(values, meaning):
    expected = (2, 1) if meaning else (1, 2)
    for value in values:
        single, batch = Beta(), Beta()
        single.update(value)
        batch.update_many([value])
        assert outcome(value) is meaning
        assert (single.alpha, single.beta) == (batch.alpha, batch.beta) == expected


@pytest.mark.parametrize("value", NEITHER, ids=repr)
def test_anything_else_is_refused_and_changes_nothing(value):
    rate = Beta()
    rate.update(True)
    for call in (outcome, rate.update, rate.revert, lambda x: rate.update_many([1, 0, x])):
        with pytest.raises(ValueError, match="neither yes"):
            call(value)
    assert (rate.alpha, rate.beta, rate.n_samples) == (2, 1, 1)


@pytest.mark.parametrize("container", [list, tuple, iter, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize(
    "values", [[True, False, False], [1, 0, 0], [1.0, 0.0, 0.0], ["yes", "0", "false"], []]
)
def test_batches_come_in_any_container(container, values):
    rate = Beta()
    rate.update_many(container(values))
    assert (rate.alpha, rate.beta) == ((2, 3) if values else (1, 1))


@pytest.mark.parametrize(
    "batch",
    [
        np.array([1, 2]),
        np.array([1.0, np.nan]),
        np.ones((2, 2)),
        np.ma.array([1, 0], mask=[False, True]),
        pd.Series([True, None], dtype="boolean"),
        pd.Series([1, None], dtype="Int64"),
        pd.DataFrame({"x": [1, 0]}),
        pl.Series([True, None]),
        pl.Series([1, None]),
        "10",
        {1: 5, 0: 3},
        1,
        None,
    ],
)
def test_a_bad_batch_counts_nothing(batch):
    rate = Beta()
    with pytest.raises(ValueError):
        rate.update_many(batch)
    assert rate.n_samples == 0
