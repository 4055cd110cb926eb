"""A replay that also notes which settings fit no row of its files."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from priorflow.stream.config import Config
from priorflow.stream.config.models import MESSAGE_KEY
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.files.names import loose
from priorflow.stream.events.values import matches, missing


class Sample(Replay):
    def __init__(self, config: Config, arguments: Sequence[str], encoding: str = "utf-8") -> None:
        super().__init__(config, arguments, encoding)
        self._fields: dict[str, set[str]] = defaultdict(set)
        self._present: set[tuple[str, str]] = set()
        self._matched: set[tuple[str, str]] = set()

    def hints(self, name: str) -> Iterator[str]:
        """Yield a hint for each path that no row has, and each match that no row fits.

        Call it after `run`.
        """
        model = self._config.models[name]
        for topic, paths in model.paths.items():
            for path in dict.fromkeys(paths):
                if topic in self._fields and (topic, path) not in self._present:
                    yield f'no row has a value at "{path}"{_nearest(path, self._fields[topic])}'
        for setting, (path, _) in model.matches.items():
            if (model.topic, path) in self._present and (name, setting) not in self._matched:
                yield f'no value at "{path}" fits {setting}'

    def _batches(self, number: int) -> Iterator[Batch]:
        for batch in super()._batches(number):
            for place in self._places[number]:
                self._fields[place.topic].update(self.files[number].fields)
                self._note(place.topic, batch)
            yield batch

    def _note(self, topic: str, batch: Batch) -> None:
        for path, column in batch.columns.items():
            if (topic, path) not in self._present and not missing(column).all():
                self._present.add((topic, path))
        for name, model in self._config.models.items():
            for setting, (path, match) in model.matches.items():
                if model.topic == topic and matches(batch.columns[path], match).any():
                    self._matched.add((name, setting))


def _nearest(path: str, fields: set[str]) -> str:
    """Return the end of a hint that suggests the field which `path` may have meant, or "".

    >>> _nearest("merged", {"pull.merged", "merger"}), _nearest("clikced", {"id", "clicked"})
    ('; did you mean "pull.merged"?', '; did you mean "clicked"?')
    """
    if path == MESSAGE_KEY:
        return "; a file has no message keys"
    if path in fields:
        return ""
    names = {loose(field): field for field in sorted(fields)}
    deeper = [name for name in names if f".{name}".endswith(f".{loose(path)}")]
    near = sorted(deeper, key=len) or difflib.get_close_matches(loose(path), names, n=1)
    return f'; did you mean "{names[near[0]]:.200}"?' if near else ""
