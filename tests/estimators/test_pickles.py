import pickle
from pathlib import Path

import pytest

from priorflow import estimators
from tests.estimators.pickled import AFTER, examples, use

RELEASED = Path(__file__).parent / "golden" / "0.1.0.pickle"
CLASSES = [name for name in estimators.__all__ if isinstance(getattr(estimators, name), type)]
CLASSES.remove("PooledClassifier")  # It came after that release.


@pytest.fixture(scope="module")
def fresh():
    return examples()


@pytest.mark.parametrize("name", CLASSES)
def test_a_pickle_of_the_first_release_goes_on_where_it_stopped(name, fresh):
    loaded = pickle.loads(RELEASED.read_bytes())[name]
    assert type(loaded) is getattr(estimators, name)
    answers, expected = use(name, loaded, AFTER), use(name, fresh[name], AFTER)
    if name.endswith(
        "Drift"
    ):  # Its rounds begin afresh, so it finds the change a few events apart.
        [at], [due] = (
            [n for n, (_, fired) in enumerate(each) if fired] for each in (answers, expected)
        )
        assert abs(at - due) < 50
    else:
        assert answers == expected
