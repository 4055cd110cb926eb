"""The peers are regressions on one-hot features. Each predicts an event before it learns it.

By default a peer's features are the parent and the whole key. Tuning may add the child alone, which
shares evidence between parents in a way that priorflow's chain does not.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import vowpalwabbit
from river import linear_model, optim

from benchmarks.predictions.streams import Stream, log_loss
from priorflow.estimators.numerics.arrays import Ints

# Vowpal Wabbit's default is -l 0.5 --power_t 0.5. With a lower power it goes on adapting.
_VW_RATES = {
    0.5: (0.03, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16),
    0.25: (0.03, 0.1, 0.25, 0.5, 1, 2),
    0: (0.003, 0.01, 0.03, 0.06, 0.1, 0.25, 0.5),
}
_RIVER_RATES = (0.003, 0.03, 0.06, 0.1, 0.3)  # Its default is 0.01.


class Result(NamedTuple):
    default: float
    tuned: float
    best: str
    """The settings that gave `tuned`."""


def vowpal_wabbit(stream: Stream) -> Result:
    tunings = [f"-b 22 -l {rate} --power_t {t}" for t, rates in _VW_RATES.items() for rate in rates]
    tunings += ["-b 22 --coin", "-b 22 --ftrl"]
    labels = 2 * stream.outcomes - 1 if stream.kinds == 2 else stream.outcomes + 1
    columns = (column.tolist() for column in (labels, *_features(stream)))
    with TemporaryDirectory() as name:
        examples = Path(name) / "examples"
        examples.write_text(
            "".join(map("{} |p p{} |k k{} |c c{}\n".format, *columns, strict=False))
        )
        options = [f"{t} {c}".strip() for t, c in product(["", *tunings], ["--ignore c", ""])]
        return _result({each: _run_vw(stream, examples, each) for each in options})


def river(stream: Stream) -> Result:
    losses = {"default": _run_river(stream, 0.01, False)}
    for rate in _RIVER_RATES:
        losses[f"rate {rate}"] = _run_river(stream, rate, False)
    best = (0.01, *_RIVER_RATES)[int(np.argmin(list(losses.values())))]
    losses[f"rate {best}, with the child"] = _run_river(stream, best, True)
    return _result(losses)


def _result(losses: dict[str, float]) -> Result:
    """Sum up the losses of some settings, of which the first is the default."""
    best = min(losses, key=losses.__getitem__)
    return Result(next(iter(losses.values())), losses[best], best)


def _features(stream: Stream) -> tuple[Ints, Ints, Ints]:
    """Number the parents, the keys and the children."""
    parents, children = (np.unique(names, return_inverse=True)[1] for names in stream[:2])
    return parents, parents * (children.max() + 1) + children, children


def _run_vw(stream: Stream, examples: Path, options: str) -> float:
    out = examples.with_name("predictions")
    task = "--link logistic" if stream.kinds == 2 else f"--oaa {stream.kinds} --probabilities"
    arguments = f"--quiet --loss_function logistic {task} {options}".split()
    # Given a file, a workspace learns all of it as it starts.
    vowpalwabbit.Workspace(arg_list=[*arguments, "-d", str(examples), "-p", str(out)]).finish()
    words = out.read_text().split()
    if stream.kinds == 2:
        chances = np.array(words, np.float64)
        return log_loss(np.where(stream.outcomes, chances, 1 - chances))
    chances = np.array([word.partition(":")[2] for word in words], np.float64)
    return log_loss(chances[np.arange(0, len(words), stream.kinds) + stream.outcomes])


def _run_river(stream: Stream, rate: float, with_child: bool) -> float:
    columns = [(3 * column + n).tolist() for n, column in enumerate(_features(stream))]
    if stream.kinds == 2:
        model = linear_model.LogisticRegression(optim.SGD(rate), intercept_lr=rate)
    else:
        model = linear_model.SoftmaxRegression(optim.SGD(rate))
        columns.insert(0, [-1] * len(stream.outcomes))  # It has no intercept of its own.
        for kind in range(stream.kinds):  # An event with no features names a class, and no more.
            model.learn_one({}, kind)
    chances = []
    columns = columns if with_child else columns[:-1]
    for y, *active in zip(stream.outcomes.tolist(), *columns, strict=True):
        x = dict.fromkeys(active, 1.0)
        chances.append(model.predict_proba_one(x)[y])
        model.learn_one(x, y)
    return log_loss(np.array(chances))
