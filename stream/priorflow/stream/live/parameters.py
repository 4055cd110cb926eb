"""Callers' keys, arms and ids are read here by the same rules as an event's."""

import math
from collections.abc import Sequence
from typing import Any, cast

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.config.types import text_of
from priorflow.stream.models import Model

Label = str | int | float | bool
Key = Label | Sequence[Label] | None
PlainKey = str | tuple[str, ...] | None

MAX_COUNT = 100  # The work on a slate's propensities grows with its length, times the arms.
_SHORT = limits.CATEGORY_BYTES // 6  # No character takes more bytes than that in JSON.


class BadArgument(ValueError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name

    def __str__(self) -> str:
        return str(self.args[1])


def plain_key(model: Model, key: Key) -> PlainKey:
    wanted, name = model.settings.key, model.name
    if wanted is None:
        if key is not None:
            raise BadArgument("key", f"model {name!r} takes no key")
        return None
    if isinstance(wanted, str):
        return text(key, "key", f"the key of model {name!r}")
    if not isinstance(key, list | tuple) or len(key) != len(wanted):
        raise BadArgument("key", f"the key of model {name!r} is a list of {', '.join(wanted)}")
    return tuple(text(part, "key", "each part of a key") for part in key)


def arm_names(arms: tuple[Label, ...]) -> tuple[str, ...]:
    # Nearly always they are short texts, and then one look at them all will do.
    texts = cast(tuple[str, ...], arms)
    if set(map(type, arms)) == {str} and all(arms) and max(map(len, texts)) <= _SHORT:
        return texts
    return tuple(text(arm, "arms", "an arm", limits.CATEGORY_BYTES) for arm in arms)


def slate_length(count: Any) -> int:
    whole = isinstance(count, int | np.integer) and not isinstance(count, bool)
    if not (whole and 1 <= count <= MAX_COUNT):
        raise BadArgument("count", f"count must be a whole number from 1 to {MAX_COUNT}")
    return int(count)


def text(value: Any, name: str, what: str | None = None, limit: int = limits.KEY_BYTES) -> str:
    """Return a label as text, so that 7, 7.0 and "7" are all "7".

    An error calls the value `what`, or else by its `name`.
    """
    value = value.item() if isinstance(value, np.generic) else value
    usable = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    if not usable or value == "":
        raise BadArgument(
            name, f"{what or name} must be text, a number or a boolean, and not empty"
        )
    found = text_of(value)
    if len(msgspec.json.encode(found)) - 2 > limit:
        raise BadArgument(name, f"{what or name} must be at most {limit:,} bytes long")
    return found
