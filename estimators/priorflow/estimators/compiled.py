"""The decorator that turns a function into a compiled kernel, cached on disk."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use. As in numpy, dividing by zero gives inf or NaN."""
    compiled = numba.njit(function, error_model="numpy", nogil=True)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        # numba found no folder to write to. The cache holds code, so a shared one would be unsafe.
        _warn_uncached()
    return cast(F, compiled)


def plain(function: F) -> F:
    """The Python function behind a kernel: the same formula with nothing to compile or load."""
    return cast(F, cast(Dispatcher, function).py_func)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba watches only a kernel's own file, so it would run stale copies of imported kernels."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler. Finished code needs only the allocator.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), _digest(self._py_func.__module__))


@cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "compiled code cannot be kept, so every start is slow; "
        "set NUMBA_CACHE_DIR to a folder that only this user can write to"
    )


@cache
def _digest(module: str) -> str:
    """A hash of a module's source and, in turn, of the modules that it takes kernels from."""
    used = set()
    for value in vars(sys.modules[module]).values():
        if isinstance(value, Dispatcher):
            used.add(value.py_func.__module__)
        elif inspect.ismodule(value) and value.__name__.startswith("priorflow."):
            used.add(value.__name__)
    digest = hashlib.sha256(Path(inspect.getfile(sys.modules[module])).read_bytes())
    for name in sorted(used - {module}):
        digest.update(_digest(name).encode())
    return digest.hexdigest()
