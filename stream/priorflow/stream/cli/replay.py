"""`priorflow replay` runs the models over files, with no Kafka, and writes the results."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from priorflow.stream.cli import heap
from priorflow.stream.cli.progress import progress_bar
from priorflow.stream.cli.table import table
from priorflow.stream.cli.terminal import printable
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import load
from priorflow.stream.embedded.predictions import PredictingReplay
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.engine.source import EventCounts
from priorflow.stream.errors import Failure, UsageError

_SHOWN = 20
_NAMES = ("posteriors", "alerts", "rejected", "models")


def main(args: Namespace) -> None:
    config = load(args.config)
    heap.tune()
    with ExitStack() as stack:
        replay = stack.enter_context(
            (PredictingReplay if args.predictions else Replay)(config, args.files, args.encoding)
        )
        # Under other names until the end, so that a failed replay spoils no earlier results.
        drafts = {
            name: args.out / f".{name}.jsonl.part"
            for name in (*_NAMES, *["predictions"] * args.predictions)
        }
        out = _open(stack, args.out, drafts)
        with progress_bar(replay.files) as advance:
            for results in replay.run():
                _write(out["alerts"], results.alerts)
                _write(out["rejected"], results.rejected)
                if isinstance(replay, PredictingReplay):
                    _write(out["predictions"], replay.take())
                advance()
        _write(out["posteriors"], replay.posteriors())
        out["models"].write(msgspec.json.Encoder().encode_lines(replay.models()))
        for name, draft in drafts.items():
            out[name].close()
            draft.replace(args.out / f"{name}.jsonl")
    with (args.out / "posteriors.jsonl").open("rb") as records:
        print(table(islice(records, _SHOWN)))
        if records.readline():
            print(f"... and more keys in {args.out / 'posteriors.jsonl'}")
    for name, (repeats, strays) in replay.unmatched.items():
        print(f"{name}: dropped {repeats:,} repeats and {strays:,} stray rewards", file=sys.stderr)
    _report(replay.tallies, args.out / "rejected.jsonl")


def _open(stack: ExitStack, folder: Path, drafts: dict[str, Path]) -> dict[str, BinaryIO]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for draft in drafts.values():
            stack.callback(draft.unlink, missing_ok=True)
        return {name: stack.enter_context(draft.open("wb")) for name, draft in drafts.items()}
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from None


def _write(file: BinaryIO, columns: Iterable[Texts]) -> None:
    for records in columns:
        file.write(records.as_lines().data)


def _report(tallies: dict[str, EventCounts], rejected: Path) -> None:
    for name, tally in tallies.items():
        print(f"{name}: {counts(tally)}", file=sys.stderr)
    refuse_if_most_rejected(tallies, f"See {rejected}.")


def counts(tally: EventCounts) -> str:
    return f"{tally.counted:,} counted, {tally.passed:,} passed over, {tally.rejected:,} rejected"


def refuse_if_most_rejected(tallies: dict[str, EventCounts], advice: str) -> None:
    for name, tally in tallies.items():
        if tally.rejected > tally.counted + tally.passed:
            reason = printable(tally.reasons.most_common(1)[0][0])
            raise Failure(f"model {name!r} rejected most rows: {reason}.\n{advice}")
