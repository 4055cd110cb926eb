"""JSON payloads to columns. The fields that models name keep their text; the rest are skipped."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, TypedDict

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.column import NESTED, UNUSUAL, Column, encode_lines, typed
from priorflow.stream.events.paths import find, routes

Tree = dict[str, "Tree"]
Decoded = tuple[dict[str, Column], dict[int, str]]
"""A column for each path, and the reason for each row that could not be read."""

NOT_UTF8 = "the payload is not UTF-8 text"
NUMERALS = "$numbers"
"""The field in which a row that had decimal commas carries its numbers, by path."""

_NO_OBJECT = "the payload is not a JSON object"
_DIGITS = "the payload holds a number with too many digits"
_OPEN, _CLOSE = b"{}"
_SCALAR = str | int | float | bool | None
_VALUE: Any = msgspec.defstruct("AnyObject", [], gc=False) | list[None] | _SCALAR
_decode_values = msgspec.json.Decoder(_VALUE).decode_lines
_AS_IS = ()  # for a path that NUMERALS lacks, since null there is a number in doubt
_RUN = 2048  # payloads at a time; the objects of more would need fresh pages for every batch
_CROWD = 500_000  # values, of which Python's parser would make up to 100 MiB of objects


class JsonDecoder:
    """Decodes JSON payloads into a column for each dotted path.

    The paths are compiled into a msgspec struct, which skips all other fields and takes the wanted
    ones as `Raw` text. A batch is first decoded in one call. If any payload is bad, they are
    decoded one by one, and each that msgspec refuses gets a second try with a lenient parser before
    it is given a reason. If a `Raw` text turns out to be bad, a struct that checks its values reads
    the batch again, to find the row. That struct also reads the batches that have NUMERALS.

    >>> columns, unreadable = JsonDecoder(["a.b"]).decode(Texts.of([b'{"a": {"b": 1}}', b"[]"]))
    >>> columns["a.b"].values, unreadable
    ([1, None], {1: 'the payload is not a JSON object'})
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = sorted(set(paths))
        tree: Tree = {}
        for names in chain.from_iterable(map(routes, self._paths)):
            reduce(lambda branch, name: branch.setdefault(name, {}), names, tree)
        self._raw = msgspec.json.Decoder(_struct(tree, msgspec.Raw))
        tree.setdefault(NUMERALS, {}).update({path: {} for path in self._paths})
        self._event, self._outline = _struct(tree, _VALUE), _outline(tree)
        self._checked = msgspec.json.Decoder(self._event)

    def decode(self, payloads: Texts) -> Decoded:
        if (long := payloads.sizes > limits.PAYLOAD_BYTES).any():
            columns, unreadable = self.decode(payloads.only(~long))
            reason = f"the payload is over {limits.PAYLOAD_BYTES >> 20} MiB"
            return columns, unreadable | dict.fromkeys(np.flatnonzero(long).tolist(), reason)
        with suppress(ValueError, RecursionError):
            return self._decode(self._raw, payloads)
        return self._decode(self._checked, payloads)

    def _decode(self, decoder: msgspec.json.Decoder[Any], payloads: Texts) -> Decoded:
        parts: dict[str, list[tuple[bytes, bytes]]] = {path: [] for path in self._paths}
        unreadable: dict[int, str] = {}
        for first in range(0, len(payloads), _RUN):
            run = payloads.take(slice(first, first + _RUN))
            lines = run.as_lines().tobytes()
            numbered = b"$" in lines and NUMERALS.encode() in lines
            events, reasons = self._events(self._checked if numbered else decoder, run, lines)
            unreadable |= {first + row: reason for row, reason in reasons.items()}
            for path, part in parts.items():
                values = find(events, path, _follow)
                texts = numerals = encode_lines(values)
                if numbered:
                    given = zip(_follow(events, [NUMERALS, path], _AS_IS), values, strict=True)
                    numerals = encode_lines([old if new is _AS_IS else new for new, old in given])
                part.append((texts, numerals))
        return {path: _column(part) for path, part in parts.items()}, unreadable

    def _events(
        self, decoder: msgspec.json.Decoder[Any], payloads: Texts, lines: bytes
    ) -> tuple[list[Any], dict[int, str]]:
        """Decode the payloads in one call if each is one good event, and else one by one.

        msgspec treats the line feeds between them as any other space. So one payload could hold two
        events, or one event could span two payloads. The second cannot happen if each payload
        starts with `{` and ends with `}`, since no JSON value holds `}`, a line feed and `{` in a
        row. The first is ruled out if as many events come out as payloads went in.
        """
        data, starts, ends = payloads.data, payloads.starts, payloads.ends
        if (ends > starts).all() and ((data[starts] == _OPEN) & (data[ends - 1] == _CLOSE)).all():
            with suppress(ValueError, RecursionError):
                if len(events := decoder.decode_lines(lines)) == len(payloads):
                    return events, {}
        decoded = map(decoder.decode, io.BytesIO(lines))
        return collect(decoded, len(payloads), lambda row: self._lenient(payloads[row]))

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
            self._checked.decode(msgspec.json.encode(event))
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


def collect(
    results: Iterator[Any],
    count: int,
    instead: Callable[[int], tuple[Any, str | None]],
    errors: Any = (ValueError, RecursionError),
) -> tuple[list[Any], dict[int, str]]:
    """Return the `count` events of a `map`, and the reason for each row that is rejected.

    Where the `map` raises an error, `instead(row)` gives the event and any reason.
    """
    events: list[Any] = []
    reasons = {}
    while len(events) < count:
        try:
            events.extend(results)  # It keeps the earlier events, and `map` goes on with the next.
        except errors:
            event, reason = instead(len(events))
            if reason:
                reasons[len(events)] = reason
            events.append(event)
    return events, reasons


def _column(parts: list[tuple[bytes, bytes]]) -> Column:
    own, numerals = map(b"".join, zip((b"", b""), *parts, strict=True))
    return Column(_texts(own), None, None if own == numerals else _texts(numerals))


def _texts(lines: bytes) -> Texts:
    """Return lines of `Raw` values as a column's texts, or raise `ValueError` if one is not valid.

    msgspec has checked only their syntax. Those that could be spelled another way are decoded.
    """
    lines.decode()
    texts = Texts.split(lines)
    types, _ = typed(texts)
    if b"\\" in lines or ((types == UNUSUAL) | (types == NESTED)).any():
        return Column.of(_decode_values(lines)).texts
    return texts


def _follow(events: list[Any], names: list[str], absent: Any = None) -> list[Any]:
    """Return the nested field at `names` in each struct."""
    attributes = list(map(_attribute, names))
    with suppress(AttributeError):  # Some event has no object on the way.
        return list(map(attrgetter(".".join(attributes)), events))
    for attribute in attributes:
        events = list(map(getattr, events, repeat(attribute), repeat(absent)))
    return events


def _attribute(name: str) -> str:
    return f"f{name.encode().hex()}"


def _struct(tree: Tree, leaf: Any, absent: Any = None) -> Any:
    """Build a struct type that keeps only the fields in `tree`, and refuses lists on the way.

    No rule looks inside a list or an object, whose items take forty times their text in memory.
    """
    fields = []
    for name, branch in tree.items():
        inner = _struct(branch, leaf, _AS_IS if name == NUMERALS else None) | list[None] | _SCALAR
        fields.append((_attribute(name), inner if branch else leaf, absent))
    names = {_attribute(name): name for name in tree}
    return msgspec.defstruct("Event", fields, rename=names, gc=False)


class _AnyList(msgspec.Struct, array_like=True):
    """Takes a list and drops its items. msgspec allows it in no union with another struct."""


def _outline(tree: Tree) -> Any:
    """Build a slower counterpart of `_struct`, which decodes to dicts and empties any list."""
    fields = {name: _outline(branch) | _AnyList | _SCALAR for name, branch in tree.items()}
    return TypedDict("Outline", fields, total=False)  # type: ignore[operator]
