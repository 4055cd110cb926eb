"""These functions read what release 0.1.0 stored, as if it had been stored today.

Nothing is rewritten for the upgrade's sake. A record stays in format 1 until its key changes, so
there is no migration that a crash could interrupt.
"""

from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct
from msgspec.msgpack import decode, encode

from priorflow.estimators.compiled import kernel
from priorflow.estimators.delays import EDGES, STEPS
from priorflow.stream.columns import Bytes, Ints
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.engine.envelope import Unreadable
from priorflow.stream.engine.fingerprints import ANY, Fingerprint
from priorflow.stream.engine.join.curve import STATUSES, JoinCheckpoint
from priorflow.stream.engine.sections import NAMES, Section
from priorflow.stream.models.parts import Part

_JOINED = "@join"  # Format 1 had an empty topic for a join's blocks.


class _Block(Struct, array_like=True):
    model: str
    fingerprint: Fingerprint
    topic: str
    partitions: int
    stamps: Raw
    columns: Raw


class _Progress(Struct, array_like=True):
    fingerprint: Fingerprint
    topic_id: str
    partitions: int
    offset: int
    sent: list[int]
    watermark: int
    began: int


class _Join(Struct, array_like=True):
    sent: list[int]
    delays: Annotated[list[float], Meta(min_length=STEPS, max_length=STEPS)]
    curve: Annotated[list[float], Meta(min_length=STEPS + 1, max_length=STEPS + 1)]
    tick: int
    horizon: int
    segments: int


class _Intake(Struct, array_like=True):
    state: Fingerprint
    output: Fingerprint
    feeds: dict[str, Raw]
    totals: Raw
    join: _Join | None


class Layout(NamedTuple):
    """Format 1 had one row for a key and one for a cell: version 1 of these parts, end to end."""

    key: list[str]
    cell: list[str]


def fingerprint(stored: Fingerprint) -> Fingerprint:
    return stored | {"time_format": ANY}


def block(body: bytes) -> bytes:
    old = decode(body, type=_Block)
    if not old.topic:
        labels, numbers = decode(old.columns, type=tuple[Raw, dict[str, tuple[str, int, bytes]]])
        if "waiting" in numbers:
            zeros = "|u1", 0, bytes(len(numbers["waiting"][2]) // 8)
            old.columns = Raw(encode((labels, numbers | {"doubt": zeros, "pace": zeros})))
    old.fingerprint, old.topic = fingerprint(old.fingerprint), old.topic or _JOINED
    return encode(old)


def control(body: bytes) -> bytes:
    models = {}
    for name, old in decode(body, type=dict[str, _Progress]).items():
        old.fingerprint = fingerprint(old.fingerprint)
        # An import had sent nothing, but it wrote no count of partitions either.
        models[name] = (*msgspec.structs.astuple(old), any(old.sent) or not old.partitions)
    return encode(models)


def checkpoint(body: bytes) -> bytes:
    offset, intakes = decode(body, type=tuple[int, dict[str, _Intake]])
    models = {}
    for name, old in intakes.items():
        feeds = {topic or _JOINED: feed for topic, feed in old.feeds.items()}
        join = old.join
        sent, parts = ({_JOINED: join.sent}, {"join/2": _join(join)}) if join else ({}, {})
        models[name] = fingerprint(old.state), old.output, feeds, old.totals, sent, parts
    return encode((offset, models))


def layout(settings: ModelSettings) -> Layout:
    joined = bool(settings.join)
    rate = ["rate", *["open"] * joined]
    drift = [*["closed"] * joined, *["weighed"] * bool(settings.weight), "drift"]
    return {
        "binary": Layout([*rate, "threshold", *drift], []),
        "bandit": Layout(["trials", "contest"], [*rate, "contestant", *drift]),
        "categorical": Layout(["mix", "mix-drift"], ["category", "category-drift"]),
    }.get(settings.kind, Layout([], []))


def sections(bodies: Texts, settings: ModelSettings) -> list[Section]:
    """Cut up key records. Each is a row, and then for each cell a name's size, it and a row."""
    (key, cell), data = layout(settings), bodies.data
    found, ends = _cut(key, np.arange(len(bodies)), data, bodies.starts)
    if not key or (ends > bodies.ends if cell else ends != bodies.ends).any():
        raise Unreadable
    if cell:
        width = sum(Part.KNOWN[name].layouts[1].itemsize for name in cell)
        owners, starts, ends = _cells(data, ends, bodies.ends, width)
        names = Section(NAMES, owners, Texts(data, starts, ends))
        found += [names, *_cut(cell, owners, data, ends)[0]]
    return found


def nested(state: dict[str, Any], parts: list[str]) -> dict[str, Any]:
    """Move the fields of an exported row under the names of their parts, all but the first's."""
    for name in parts[1:]:
        prefix = "closed_" * (name == "closed")
        fields = [
            each for each in Part.KNOWN[name].layouts[1].names or () if prefix + each in state
        ]
        state[name] = {each: state.pop(prefix + each) for each in fields}
    return state


def _join(old: _Join) -> JoinCheckpoint:
    """Keep the weights that the keys hold. Each of the old curve's edges is one of today's."""
    delays = np.zeros(STATUSES, "<f4")
    with np.errstate(over="ignore"):  # The join refuses what is not finite.
        delays[1 : STEPS + 1] = old.delays
        curve = np.interp([*EDGES, 0], np.linspace(0, 1, STEPS + 1), old.curve).astype("<f4")
    doubt = bytes(2 * len(curve))
    return JoinCheckpoint(
        delays.tobytes(), curve.tobytes(), doubt, old.tick, old.horizon, old.segments
    )


def _cut(parts: list[str], owners: Ints, data: Bytes, at: Ints) -> tuple[list[Section], Ints]:
    found = []
    for name in parts:
        at, start = at + Part.KNOWN[name].layouts[1].itemsize, at
        found.append(Section(f"{name}/1", owners, Texts(data, start, at)))
    return found, at


@kernel
def _cells(data: Bytes, starts: Ints, ends: Ints, width: int) -> tuple[Ints, Ints, Ints]:
    """Return each cell's record, and the start and the end of its name."""
    found, size = np.empty((3, (ends - starts).sum() // (width + 2)), np.int64), 0
    for record in range(len(starts)):
        at = starts[record]
        while at < ends[record]:
            end = at + 2
            if end <= ends[record]:
                end += np.int64(data[at]) + 256 * np.int64(data[at + 1])
            if end + width > ends[record]:
                raise Unreadable
            found[0, size], found[1, size], found[2, size] = record, at + 2, end
            at, size = end + width, size + 1
    return found[0, :size].copy(), found[1, :size].copy(), found[2, :size].copy()
