"""Impressions and rewards are built here, so that a model's own paths read them."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import msgspec

from priorflow.stream import limits
from priorflow.stream.config.models import MESSAGE_KEY, BanditSettings, ModelSettings
from priorflow.stream.events.column import Column
from priorflow.stream.events.paths import find
from priorflow.stream.events.values import matches
from priorflow.stream.live.choice import Choice
from priorflow.stream.live.parameters import BadArgument, Key, text
from priorflow.stream.serve.backends.backend import Message
from priorflow.stream.serve.http.refusal import Refusal


class EventBuilder:
    """A builder makes the events that `choose` and `reward` log for a model with a join.

    It puts the id, key, arm and time at the paths that the model's settings name. An impression
    must also pass the model's `where` and have its weight, so the builder works out a fitting value
    for each such path, and uses it where the caller gives none.
    """

    def __init__(self, settings: ModelSettings) -> None:
        assert settings.join
        self._settings, self._id = settings, settings.join.id
        self.impressions, self.rewards = settings.topic, settings.join.topic
        self._defaults = {path: _fitting(match) for path, match in settings.where.items()}
        if settings.weight:
            self._defaults.setdefault(settings.weight, 1)

    def impressions_of(
        self, choices: Mapping[str, Choice], key: Key, fields: dict[str, Any] | None
    ) -> list[Message]:
        """Return an impression for each choice, which is given under its id."""
        if not fields or len(choices) == 1:
            return [self._impression(id, key, choice, fields) for id, choice in choices.items()]
        if len(msgspec.json.encode(fields)) * len(choices) > limits.POSTED_EVENT_BYTES:
            limit = f"{limits.POSTED_EVENT_BYTES:,} bytes"
            raise Refusal(413, f"fields: once for each choice, they take at most {limit}", "fields")
        return [
            self._impression(id, key, choice, deepcopy(fields)) for id, choice in choices.items()
        ]

    def _impression(
        self, id: str, key: Key, choice: Choice, fields: dict[str, Any] | None
    ) -> Message:
        """Return the impression of a choice. It is built in `fields`, which is changed."""
        settings = self._settings
        assert isinstance(settings, BanditSettings)
        own: dict[str, Any] = {"propensity": choice.propensity, **self._stamp(id)}
        own[settings.arm] = choice.arm
        own.update(zip(settings.key_paths, key if isinstance(key, list) else [key], strict=False))
        for path in own if fields else ():
            if find([fields], path) != [None]:
                raise BadArgument(f"fields.{path}", "the server sets this field itself")
        for path, default in self._defaults.items():
            if path not in own and find([fields], path) == [None]:
                if default is None:
                    raise BadArgument(f"fields.{path}", "the model's `where` needs this field")
                own[path] = default
        return _message(fields or {}, own)

    def reward(self, id: Any) -> Message:
        return _message({}, self._stamp(id))

    def _stamp(self, id: Any) -> dict[str, Any]:
        path, spelling = self._settings.time, self._settings.time_format
        if path is None:
            return {self._id: id}
        now = datetime.now(UTC)
        return {self._id: id, path: now.strftime(spelling) if spelling else now}


def _message(event: dict[str, Any], values: Mapping[str, Any]) -> Message:
    """Put each value at its path in the event, and return the event as a message.

    A dotted path is nested, unless a plain value stands in its way.
    """
    event.update(item for item in values.items() if "." not in item[0])
    for path in sorted((path for path in values if "." in path), key=len):
        *branches, leaf = path.split(".")
        table = event
        for name in branches:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                table, leaf = event, path
                break
        table[leaf] = values[path]
    key = event.pop(MESSAGE_KEY, None)
    message_key = None if key is None else text(key, f"fields.{MESSAGE_KEY}").encode()
    return Message(message_key, msgspec.json.encode(event))


def _fitting(match: Any) -> Any:
    """Return a value that passes a `where` condition, or None.

    >>> [_fitting(match) for match in (["a", "b"], {"min": 3}, {"not": True}, {"not": {"max": 0}})]
    ['a', 3, False, 1]
    """
    values = [*_near(match), "other", 0]
    return next(compress(values, matches(Column.of(values), match)), None)


def _near(match: Any) -> Iterator[Any]:
    if isinstance(match, dict | list):
        for part in match.values() if isinstance(match, dict) else match:
            yield from _near(part)
    elif isinstance(match, bool):
        yield from (match, not match)
    else:
        yield from (match,) if isinstance(match, str) else (match, match + 1, match - 1)
