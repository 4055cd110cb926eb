"""Which column of a table a path means."""

import difflib
import re
from collections.abc import Sequence

from priorflow.stream.errors import UsageError

_SHOWN = 12


def loose(name: str) -> str:
    """Normalise a column's name, so that case, separators and a leading `#` do not matter.

    >>> loose(" Item ID "), loose("# item-id")
    ('item_id', 'item_id')
    """
    return re.sub(r"[\s_-]+", "_", name.strip().removeprefix("#").strip(' "').casefold())


def locate(source: str, names: Sequence[str], paths: Sequence[str]) -> dict[str, int]:
    """Return the index of each path's column, matching names exactly or else by `loose`."""
    loosely = [loose(name) for name in names]
    places = {}
    for path in paths:
        found = [at for at, name in enumerate(names) if name == path]
        found = found or [at for at, name in enumerate(loosely) if name == loose(path)]
        if len(found) > 1:
            raise UsageError(
                f"{source}: columns {found[0] + 1} and {found[1] + 1} are both named {path!r}; "
                "rename one of them"
            )
        if not found:
            near = difflib.get_close_matches(loose(path), loosely, n=1)
            hint = f"did you mean {names[loosely.index(near[0])]!r}?" if near else _listed(names)
            raise UsageError(f"{source} has no column {path!r}; {hint}")
        places[path] = found[0]
    return places


def event_fields(names: Sequence[str], places: dict[str, int]) -> dict[str, int]:
    """Map a distinct JSON field name to each column.

    A column that a path names is spelled as the path.
    """
    fields = {}
    for at, name in enumerate(names):
        spellings = [path for path, place in places.items() if place == at]
        if not spellings:
            while not name or name in fields or name in places:
                name = f"{name or 'column'}_{at + 1}"
        fields.update(dict.fromkeys(spellings or [name], at))
    return fields


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:_SHOWN])
    return f"it has {shown}{' and more' if len(names) > _SHOWN else ''}"
