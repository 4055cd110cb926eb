"""JSON payloads to columns. Only the fields that some model names become Python objects."""

import io
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import repeat
from typing import Any, TypedDict

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.batch import Column

Tree = dict[str, "Tree"]

NOT_UTF8 = "the payload is not UTF-8 text"
NUMERALS = "$numbers"
"""The field in which a row that had decimal commas carries its numbers, by path."""

_NO_OBJECT = "the payload is not a JSON object"
_DIGITS = "the payload holds a number with too many digits"
_OPEN, _CLOSE = b"{}"
_SCALAR = str | int | float | bool | None
_AS_IS = ()  # for a path that NUMERALS lacks, since null there is a number in doubt
_CROWD = 500_000  # values, of which Python's parser would make up to 100 MiB of objects


class JsonDecoder:
    """Decodes JSON payloads into a column for each dotted path.

    The paths are compiled into a msgspec struct, so all other fields are skipped without becoming
    Python objects. A batch is first decoded in one call. If any payload is bad, they are decoded
    one by one, and each that msgspec refuses gets a second try with a lenient parser before it is
    given a reason.

    >>> columns, unreadable = JsonDecoder(["a.b"]).decode(Texts.of([b'{"a": {"b": 1}}', b"[]"]))
    >>> columns["a.b"].values, unreadable
    ([1, None], {1: 'the payload is not a JSON object'})
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = sorted(set(paths))
        self._tree: Tree = {NUMERALS: {path: {} for path in self._paths}}
        for path in self._paths:
            self._tree.setdefault(path, {})
            branch = self._tree
            for name in path.split("."):
                branch = branch.setdefault(name, {})
        self._event, self._outline = _struct(self._tree), _outline(self._tree)
        self._decoder = msgspec.json.Decoder(self._event)

    def decode(self, payloads: Texts) -> tuple[dict[str, Column], dict[int, str]]:
        """Return a column for each path, and the reason for each row that could not be read."""
        long = payloads.sizes > limits.PAYLOAD_BYTES
        if long.any():
            payloads = Texts(payloads.data, payloads.starts, np.where(long, 0, payloads.ends))
        lines = payloads.as_lines().tobytes()
        events = self._together(payloads, lines)
        events, unreadable = (events, {}) if events else self._one_by_one(payloads, lines)
        for row in np.flatnonzero(long).tolist():
            unreadable[row] = f"the payload is over {limits.PAYLOAD_BYTES >> 20} MiB"
        columns = {path: Column(self._column(events, path)) for path in self._paths}
        if NUMERALS[0].encode() in lines and any(tables := self._column(events, NUMERALS)):
            for path in self._paths:
                attribute = _attribute(self._tree[NUMERALS], path)
                columns[path] = _with_numerals(columns[path], attribute, tables)
        return columns, unreadable

    def _together(self, payloads: Texts, lines: bytes) -> list[Any] | None:
        """Decode all the payloads in one call, or return None unless each is one good event.

        The payloads are joined with line feeds, which msgspec treats as any other space. So one
        payload could hold two events, or one event could span two payloads. The second cannot
        happen if each payload starts with `{` and ends with `}`, since no JSON value holds `}`, a
        line feed and `{` in a row. The first is ruled out if as many events come out as payloads
        went in.
        """
        data, starts, ends = payloads.data, payloads.starts, payloads.ends
        if (ends > starts).all() and ((data[starts] == _OPEN) & (data[ends - 1] == _CLOSE)).all():
            with suppress(ValueError, RecursionError):
                events: list[Any] = self._decoder.decode_lines(lines)
                return events if len(events) == len(payloads) else None
        return None

    def _one_by_one(self, payloads: Texts, lines: bytes) -> tuple[list[Any], dict[int, str]]:
        events: list[Any] = []
        unreadable = {}
        # After an error, `extend` has kept the earlier events and `decoded` goes on with the next.
        decoded = map(self._decoder.decode, io.BytesIO(lines))
        while len(events) < len(payloads):
            try:
                events.extend(decoded)
            except (ValueError, RecursionError):
                event, reason = self._lenient(payloads[len(events)])
                if reason:
                    unreadable[len(events)] = reason
                events.append(event)
        return events, unreadable

    def _lenient(self, payload: bytes) -> tuple[Any, str | None]:
        """Decode a payload that msgspec refused, and return the event and any reason to reject it.

        It accepts a list on a path, and JSON that is not strict: Python and JavaScript write NaN
        and halves of surrogate pairs, which only `json` takes.
        """
        try:
            text = payload.decode("utf-8-sig")
            if len(text) > _CROWD and sum(map(text.count, ",[{")) > _CROWD:
                outline = msgspec.json.decode(text, type=self._outline)
            else:
                outline = msgspec.convert(json.loads(text), self._outline)
            event = msgspec.convert(msgspec.to_builtins(outline), self._event)
            msgspec.json.encode(event)
        except UnicodeError:
            reason = NOT_UTF8
        except msgspec.ValidationError:
            reason = _DIGITS if text.lstrip().startswith("{") else _NO_OBJECT
        except msgspec.DecodeError as error:
            reason = f"the payload is not JSON: {error}"
        except json.JSONDecodeError as error:
            reason = f"the payload is not JSON: {error.msg} (character {error.pos + 1})"
        except ValueError:
            reason = _DIGITS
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


def _with_numerals(column: Column, attribute: str, tables: list[Any]) -> Column:
    given = map(getattr, tables, repeat(attribute), repeat(_AS_IS))
    numerals = [
        value if numeral is _AS_IS else numeral
        for numeral, value in zip(given, column.values, strict=True)
    ]
    return Column(column.values, None, numerals)


def _attribute(tree: Tree, name: str) -> str:
    return f"f{list(tree).index(name)}"


@cache
def _picker(attribute: str) -> Callable[[list[Any]], list[Any]]:
    """Compile a function that reads one attribute of every event, twice as fast as `attrgetter`.

    The name comes from `_attribute` and never from a user, so `eval` is safe.
    """
    return eval(f"lambda events: [event.{attribute} for event in events]")  # type: ignore[no-any-return]


def _struct(tree: Tree, absent: Any = None) -> Any:
    """Build a struct type that keeps only the fields in `tree`, and refuses lists of values there.

    No rule looks inside a list or an object, whose items take forty times their text in memory.
    """
    fields = []
    for name, branch in tree.items():
        inner = _struct(branch, _AS_IS if name == NUMERALS else None)
        fields.append((_attribute(tree, name), inner | list[None] | _SCALAR, absent))
    names = {_attribute(tree, name): name for name in tree}
    return msgspec.defstruct("Event", fields, rename=names, gc=False)


class _AnyList(msgspec.Struct, array_like=True):
    """Takes a list and drops its items. msgspec allows it in no union with another struct."""


def _outline(tree: Tree) -> Any:
    """Build a slower counterpart of `_struct`, which decodes to dicts and empties any list."""
    fields = {name: _outline(branch) | _AnyList | _SCALAR for name, branch in tree.items()}
    return TypedDict("Outline", fields, total=False)  # type: ignore[operator]
