"""`priorflow fit-prior` fits a Beta prior to a file of successes and trials."""

import json
import sys
from argparse import Namespace

from priorflow.estimators.priors.empirical_bayes import fit_prior
from priorflow.stream.cli.numeric_rows import read_rows
from priorflow.stream.errors import Failure

_LIMITS = {
    "strongest": "the rows show no spread beyond chance, so the strength is capped at {:,.0f}",
    "weakest": "nearly every row is all successes or all failures, so the strength is held at {:g}",
}


def main(args: Namespace) -> None:
    paths = args.successes, args.trials
    successes, trials = read_rows(args, paths, lambda reading: reading.successes_in(*paths))
    # Of three rows or fewer, one may well be the sum of the others by chance.
    if len(trials) > 3 and all(2 * each[-1] == each.sum() for each in (successes, trials)):
        print("the last row is the total of the others, and was passed over", file=sys.stderr)
        successes, trials = successes[:-1], trials[:-1]
    try:
        alpha, beta, limit = fit_prior(successes, trials)
    except ValueError as error:
        raise Failure(f"{args.file}: {error}") from None
    if limit:
        print(_LIMITS[limit].format(alpha + beta), file=sys.stderr)
    if args.json:
        print(json.dumps({"alpha": alpha, "beta": beta}))
    else:
        print(f"# A rate of {alpha / (alpha + beta):.4g}, worth {alpha + beta:,.6g} trials")
        print(f"prior = [{alpha:.6g}, {beta:.6g}]")
