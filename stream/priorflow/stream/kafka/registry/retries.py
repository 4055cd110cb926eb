"""A cache whose failed look-ups are tried again in the background."""

import copy
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import TypeVar

from priorflow.stream.errors import SchemaUnavailable

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class RetryingCache[K: Hashable, V]:
    """Keeps what `load` returns for each key, except None. One thread calls `get`.

    A key's first load runs in the caller's thread. Once it has raised `SchemaUnavailable`, `get`
    raises the newest error at once, and starts another load unless one is under way. So the caller
    sets the pace, and nothing is asked once it stops calling. Each load has a daemon thread of its
    own, since a pool's threads would hold up the exit of the process.
    """

    def __init__(self, load: Callable[[K], V | None]) -> None:
        self._load = load
        self._values: dict[K, V] = {}
        self._errors: dict[K, SchemaUnavailable] = {}
        self._retries: dict[K, Future[V | None]] = {}

    def get(self, key: K) -> V | None:
        if key in self._values:
            return self._values[key]
        if key not in self._errors or (key in self._retries and self._retries[key].done()):
            retry = self._retries.pop(key, None)
            self._errors.pop(key, None)
            try:
                value = retry.result() if retry else self._load(key)
            except SchemaUnavailable as error:
                self._errors[key] = copy.copy(error)  # without the frames, which hold a batch
                if not retry:
                    raise
            else:
                if value is not None:
                    self._values[key] = value
                return value
        if key not in self._retries:
            future = self._retries[key] = Future()
            threading.Thread(
                target=self._retry, args=(key, future), name="registry-retry", daemon=True
            ).start()
        # Raise a copy, since an error's traceback grows each time that it is raised.
        raise copy.copy(self._errors[key])

    def _retry(self, key: K, future: Future[V | None]) -> None:
        try:
            future.set_result(self._load(key))
        except Exception as error:  # `get` raises it in the caller's thread.
            future.set_exception(error)
