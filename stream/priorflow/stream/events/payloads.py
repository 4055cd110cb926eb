"""JSON payloads to columns. Only the fields that some model names become Python objects."""

import io
import json
from collections.abc import Callable, Iterable
from functools import cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.batch import Column

Tree = dict[str, "Tree"]

NOT_UTF8 = "the payload is not UTF-8 text"
NUMERALS = "$numbers"
"""The field in which a row that had decimal commas carries its numbers, by path."""


class JsonDecoder:
    """
    >>> columns, unreadable = JsonDecoder(["a.b"]).decode(Texts.of([b'{"a": {"b": 1}}', b"[]"]))
    >>> columns["a.b"].values, unreadable
    ([1, None], {1: 'the payload is not a JSON object'})
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._tree: Tree = {NUMERALS: {}}
        self._paths = sorted(set(paths))
        for path in self._paths:
            self._tree.setdefault(path, {})
            branch = self._tree
            for name in path.split("."):
                branch = branch.setdefault(name, {})
        self._event = _struct(self._tree)
        self._decode = msgspec.json.Decoder(self._event).decode

    def decode(self, payloads: Texts) -> tuple[dict[str, Column], dict[int, str]]:
        """A column for each path, and the reason for each row that could not be read."""
        long = payloads.sizes > limits.PAYLOAD_BYTES
        if long.any():
            payloads = Texts(payloads.data, payloads.starts, np.where(long, 0, payloads.ends))
        events: list[Any] = []
        unreadable = {}
        # Each payload is decoded by itself, so a bad one cannot shift or spoil its neighbours.
        # After an error, `extend` has kept the earlier events and `decoded` goes on with the next.
        lines = payloads.as_lines().tobytes()
        decoded = map(self._decode, io.BytesIO(lines))
        while len(events) < len(payloads):
            try:
                events.extend(decoded)
            except (ValueError, RecursionError):
                row = len(events)
                event, reason = self._lenient(payloads[row])
                events.append(event)
                if long[row]:
                    reason = f"the payload is over {limits.PAYLOAD_BYTES >> 20} MiB"
                if reason:
                    unreadable[row] = reason
        columns = {path: Column(self._column(events, path)) for path in self._paths}
        if NUMERALS[0].encode() in lines and any(tables := self._column(events, NUMERALS)):
            columns = {path: _with_numerals(columns[path], path, tables) for path in columns}
        return columns, unreadable

    def _lenient(self, payload: bytes) -> tuple[Any, str | None]:
        """Python and JavaScript write NaN and halves of surrogate pairs, which msgspec refuses."""
        try:
            event = msgspec.convert(json.loads(payload.decode("utf-8-sig")), self._event)
            msgspec.json.encode(event)
        except UnicodeError:
            reason = NOT_UTF8
        except msgspec.ValidationError:
            reason = "the payload is not a JSON object"
        except json.JSONDecodeError as error:
            reason = f"the payload is not JSON: {error.msg} (character {error.pos + 1})"
        except ValueError:
            reason = "the payload holds a number with too many digits"
        except RecursionError:
            reason = "the payload is nested too deeply"
        else:
            return event, None
        return self._event(), reason

    def _column(self, events: list[Any], path: str) -> list[Any]:
        whole = _picker(_attribute(self._tree, path))(events)
        if "." not in path:
            return whole
        attributes, branch = [], self._tree
        for name in path.split("."):
            attributes.append(_attribute(branch, name))
            branch = branch[name]
        try:
            nested = _picker(".".join(attributes))(events)
        except AttributeError:  # Some event has no object on the way.
            nested = events
            for attribute in attributes:
                nested = list(map(getattr, nested, repeat(attribute), repeat(None)))
        if whole.count(None) == len(whole):
            return nested
        return [inner if top is None else top for top, inner in zip(whole, nested, strict=True)]


def _with_numerals(column: Column, path: str, tables: list[Any]) -> Column:
    numerals = [
        table.get(path, value) if isinstance(table, dict) else value
        for table, value in zip(tables, column.values, strict=True)
    ]
    return Column(column.values, None, numerals)


def _attribute(tree: Tree, name: str) -> str:
    return f"f{list(tree).index(name)}"


@cache
def _picker(attribute: str) -> Callable[[list[Any]], list[Any]]:
    """Twice as fast as `attrgetter`. The name is from `_attribute`, never from a user."""
    return eval(f"lambda events: [event.{attribute} for event in events]")  # type: ignore[no-any-return]


def _struct(tree: Tree) -> Any:
    """A type that takes any object, and keeps only the fields in `tree`."""
    other = list[Any] | str | int | float | bool | None
    return msgspec.defstruct(
        "Event",
        [
            (_attribute(tree, n), _struct(sub) | other if sub else Any, None)
            for n, sub in tree.items()
        ],
        rename={_attribute(tree, name): name for name in tree},
        gc=False,
    )
