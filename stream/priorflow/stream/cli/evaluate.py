"""`priorflow evaluate` estimates from a log of choices what another policy would have earned."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from priorflow.estimators.bandit.off_policy import MIN_PROPENSITY, Evaluation, evaluate_policy
from priorflow.stream import limits
from priorflow.stream.cli.numeric_rows import read_rows
from priorflow.stream.cli.table import columns
from priorflow.stream.cli.terminal import printable
from priorflow.stream.columns import Array
from priorflow.stream.columns.index import Index
from priorflow.stream.errors import UsageError
from priorflow.stream.events.reading import Reading

_Shares = dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
_FEW = 3
_ROUNDING = 0.0101  # Three shares of 0.33 are a policy.


def main(args: Namespace) -> None:
    if (args.rewards is None) != (args.id is None):
        raise UsageError("--rewards FILE and --id COL go together")
    policy, arms = _policy(args.policy), Index()
    shown, chances, rewards = (_own_rewards if args.id is None else _joined_rewards)(args, arms)
    codes, counts = np.unique(shown, return_counts=True)
    logged = {msgspec.json.decode(arms.texts[code]): code for code in codes.tolist()}
    shares = np.zeros(arms.size)
    for arm, share in (policy or dict.fromkeys(logged, 1 / len(logged))).items():
        if arm not in logged:
            raise UsageError(
                f'the log never shows the arm "{printable(arm)}", so it cannot judge it'
            )
        shares[logged[arm]] = share
    rarest, rows = min(zip(logged, counts.tolist(), strict=True), key=lambda arm: arm[1])
    if policy is None and rows < _FEW:
        print(
            f'warning: "{printable(rarest)}" is one of the policy\'s {len(logged):,} arms, '
            f"but is in only {rows} of the rows; is it misspelt?",
            file=sys.stderr,
        )
    result = evaluate_policy(rewards, chances, shares[shown])
    _warn(result, len(shown), float(np.mean(shares[shown] / chances)))
    print(json.dumps(result._asdict()) if args.json else _table(result))


def _own_rewards(args: Namespace, arms: Index) -> list[Array]:
    """Return each row's arm, propensity and reward."""
    return _read_log(args, arms, args.reward, lambda reading: reading.outcomes(args.reward))


def _joined_rewards(args: Namespace, arms: Index) -> list[Array]:
    """Return the arm, propensity and reward of each id's first row.

    A row is rewarded if the rewards file has its id.
    """
    if str(args.file) == str(args.rewards) == "-":
        raise UsageError("only one of the two files can be standard input")
    ids = Index()

    def numbered(reading: Reading) -> Array:
        texts, codes = reading.labels(args.id, limits.KEY_BYTES)
        return np.take(ids.add(texts), codes)

    shown, chances, rows = _read_log(args, arms, args.id, numbered)
    found = read_rows(args, [args.id], lambda reading: [numbered(reading)], args.rewards)
    rewarded = np.unique(found[0] if found else rows[:0])
    logged, firsts = np.unique(rows, return_index=True)
    rewards = np.isin(logged, rewarded)
    repeats, strays = len(rows) - len(logged), len(rewarded) - int(rewards.sum())
    if repeats or strays:
        print(
            f"dropped {repeats:,} repeated impressions and {strays:,} stray rewards",
            file=sys.stderr,
        )
    if not rewards.any():
        print("warning: no impression's id is among the rewards", file=sys.stderr)
    return [shown[firsts], chances[firsts], rewards]


def _read_log(
    args: Namespace, arms: Index, path: str, column: Callable[[Reading], Array]
) -> list[Array]:
    """Return each row's arm, its propensity, and what `column` reads at `path`."""

    def read(reading: Reading) -> list[Array]:
        names, codes = reading.labels(args.arm, limits.CATEGORY_BYTES)
        third, chances = column(reading), reading.amounts(args.propensity)
        bad = (chances < MIN_PROPENSITY) | (chances > 1)
        reading.refuse(bad, args.propensity, "is not a probability above 0")
        return [arms.add(names)[codes], chances, third]

    return read_rows(args, (args.arm, path, args.propensity), read)


def _policy(text: str) -> dict[str, float] | None:
    """Return the share of each arm that has one, or None for the uniform policy."""
    if text == "uniform":
        return None
    if text.startswith("arm:"):
        return {text.removeprefix("arm:"): 1.0}
    try:
        shares = msgspec.json.decode(Path(text).read_text("utf-8-sig"), type=_Shares)
    except OSError as error:
        raise UsageError(
            f"--policy is uniform, arm:NAME or a JSON file; cannot read {text}: {error.strerror}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f'{text} must hold shares like {{"a": 0.8, "b": 0.2}}: {error}') from None
    total = sum(shares.values())
    if abs(total - 1) > _ROUNDING:
        raise UsageError(f"the shares in {text} sum to {total:g}, and must sum to 1")
    return {arm: share / total for arm, share in shares.items() if share}


def _warn(result: Evaluation, rows: int, mean_weight: float) -> None:
    size = result.effective_sample_size
    if size < max(100, min(rows / 10, 10_000)):
        print(
            f"warning: the effective sample is small, {size:,.0f} of {rows:,} rows, "
            "so go by the interval and not by the estimates",
            file=sys.stderr,
        )
    # True propensities make the weights average 1, with a relative error of about 1 / √size.
    if abs(np.log(mean_weight)) > 0.1 + 4 / np.sqrt(size):
        print(
            f"warning: the weights average {mean_weight:.3g} and should average 1; the "
            "propensities are wrong, or some arms were not always on offer",
            file=sys.stderr,
        )


def _table(result: Evaluation) -> str:
    return columns(
        [
            ["IPS", f"{result.ips:.6g}"],
            ["SNIPS", f"{result.snips:.6g}"],
            ["95% interval", "{:.6g} to {:.6g}".format(*result.interval)],
            ["effective sample size", f"{result.effective_sample_size:,.2f}"],
        ]
    )
