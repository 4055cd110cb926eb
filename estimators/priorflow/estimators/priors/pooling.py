"""A bandit's arms share a prior that is learned from all of them."""

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats


@kernel
def pooled_prior(
    successes: Floats, failures: Floats, usual: tuple[float, float] = (0.0, 0.0)
) -> tuple[float, float]:
    """Return a weak Beta prior centred on the typical arm's rate. Before any data, it is flat.

    A flat prior expects a new arm to succeed half the time, so among rates near 1% each newcomer
    takes all the traffic for a while. Here an arm's weight in the typical rate levels off at about
    100 trials, lest the favourite decide it alone, and the rarer outcome gets a prior count of 2.
    The other's is at most 2 more than was seen, or a few failures would pass for a hundred.

    `usual` has the successes and failures of other bandits, which count as one more arm.

    >>> import numpy as np
    >>> [round(x) for x in pooled_prior(np.array([100.0, 300.0]), np.array([9900.0, 9700.0]))]
    [2, 87]
    """
    yes, no = usual[0] / (sum(usual) + 100.0), usual[1] / (sum(usual) + 100.0)
    most_yes, most_no = 2.0 + usual[0], 2.0 + usual[1]
    for arm in range(len(successes)):
        weight = 1.0 / (successes[arm] + failures[arm] + 100.0)
        yes += successes[arm] * weight
        no += failures[arm] * weight
        most_yes, most_no = most_yes + successes[arm], most_no + failures[arm]
    if yes + no == 0.0:
        return 1.0, 1.0
    yes, no = yes + 0.005, no + 0.005
    return min(2.0 * yes / min(yes, no), most_yes), min(2.0 * no / min(yes, no), most_no)
