"""`priorflow evaluate` estimates from a log of choices what another policy would have earned."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from priorflow.estimators.bandit.off_policy import (
    MIN_PROPENSITY,
    Evaluation,
    evaluate_amounts,
    evaluate_policy,
)
from priorflow.stream import limits
from priorflow.stream.cli.numeric_rows import read_rows
from priorflow.stream.cli.table import columns
from priorflow.stream.cli.terminal import printable
from priorflow.stream.columns import Array
from priorflow.stream.columns.index import Index
from priorflow.stream.errors import UsageError
from priorflow.stream.events import values
from priorflow.stream.events.reading import Reading

_Shares = dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
_FEW = 3
_ROUNDING = 0.0101  # Three shares of 0.33 are a policy.
_STRAY_AMOUNTS = 0.1  # Up to this many for each yes, other numbers are taken for bad rows.


def main(args: Namespace) -> None:
    if (args.rewards is None) != (args.id is None):
        raise UsageError("--rewards FILE and --id COL go together")
    if args.reward is not None and args.amount is not None:
        raise UsageError("give --reward COL or --amount COL, and not both")
    if args.reward is None and args.amount is None and args.rewards is None:
        raise UsageError("give --reward COL, --amount COL or --rewards FILE")
    policy, arms = _policy(args.policy), Index()
    read = _own_rewards if args.amount is None else _own_amounts
    shown, chances, rewards = (read if args.id is None else _joined_rewards)(args, arms)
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
    if args.amount is not None and not rewards.any():
        print("warning: every amount is 0, so the interval says nothing", file=sys.stderr)
    evaluate = evaluate_policy if args.amount is None else evaluate_amounts
    result = evaluate(rewards, chances, shares[shown])
    _warn(result, len(shown), float(np.mean(shares[shown] / chances)))
    print(json.dumps(result._asdict()) if args.json else _table(result))


def _own_rewards(args: Namespace, arms: Index) -> list[Array]:
    """Return each row's arm, propensity and reward.

    A column of amounts is refused as a whole. Row by row, only its zeros would be left.
    """

    def outcomes(reading: Reading) -> Array:
        found = values.outcomes(column := reading.column(args.reward))
        if (bad := found == values.NEITHER).any():
            bad &= values.by_distinct(column, _has_digits) == 0
            reading.refuse(bad, args.reward, "is not a yes or a no, such as true or 0")
        return found

    shown, chances, rewards = _read_log(args, arms, args.reward, outcomes)
    kept = rewards != values.NEITHER
    if amounts := len(kept) - int(kept.sum()):
        name = printable(args.reward)
        found = f'field "{name}" has a number other than 0 or 1 in {amounts:,} of the rows'
        if amounts > _STRAY_AMOUNTS * np.count_nonzero(rewards == 1):
            raise UsageError(f"{found}, and --reward takes a yes or a no; use --amount {name}")
        print(f"warning: {found}, which are left out; --amount counts them", file=sys.stderr)
    return [shown[kept], chances[kept], rewards[kept]]


def _has_digits(value: object) -> bool:
    return isinstance(value, str | int | float) and bool(re.search(r"\d", str(value)))


def _own_amounts(args: Namespace, arms: Index) -> list[Array]:
    """Return each row's arm, propensity and amount."""
    return _read_log(args, arms, args.amount, lambda reading: reading.amounts(args.amount))


def _joined_rewards(args: Namespace, arms: Index) -> list[Array]:
    """Return the arm, propensity and reward of each id's first row.

    A row is rewarded if the rewards file has its id, and earns the amount of the first there.
    """
    if str(args.file) == str(args.rewards) == "-":
        raise UsageError("only one of the two files can be standard input")
    ids = Index()

    def numbered(reading: Reading) -> Array:
        texts, codes = reading.labels(args.id, limits.KEY_BYTES)
        return np.take(ids.add(texts), codes)

    def earned(reading: Reading) -> list[Array]:
        if args.amount is None:
            return [numbered(reading), np.ones(len(reading.rows))]
        return [numbered(reading), reading.amounts(args.amount)]

    shown, chances, rows = _read_log(args, arms, args.id, numbered)
    paths = [args.id] if args.amount is None else [args.id, args.amount]
    found = read_rows(args, paths, earned, args.rewards) or [rows[:0], np.zeros(0)]
    rewarded, earliest = np.unique(found[0], return_index=True)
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
    amounts = np.zeros(ids.size)
    amounts[rewarded] = found[1][earliest]
    return [shown[firsts], chances[firsts], amounts[logged]]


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
