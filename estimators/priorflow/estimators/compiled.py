"""The `kernel` decorator compiles a function with numba, and caches the result on disk.

`_Cache` uses private names of numba, whose minor version is pinned, because no public setting does
either of its two jobs.

The first is to notice a change in another file. `cache=True` watches only a kernel's own file, so
after an upgrade it would run stale copies of the kernels that it calls. NUMBA_CACHE_LOCATOR_CLASSES
could change that, but for all of the application's numba code, and a locator is written against
private classes too.

The second is to start quickly. Before it loads cached code numba imports its whole compiler, which
makes the first call take about 0.5 s of CPU in place of 0.04 s.
"""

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
from numba.core.runtime import rtsys
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use. As in numpy, dividing by zero gives inf or NaN."""
    return _compiled(function)


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that only other kernels call, and that neither makes nor returns an array.

    It then counts no references to its arrays, which can take ten times as long as its own work,
    and it has no wrapper for Python to compile. numba has no public name for the first option.
    """
    return _compiled(
        function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
    )


def _compiled[F: Callable[..., Any]](function: F, **options: bool) -> F:
    compiled = numba.njit(function, error_model="numpy", nogil=True, **options)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        # numba found no folder to write to. The cache holds code, so a shared one would be unsafe.
        _warn_uncached()
    return cast(F, compiled)


def plain[F: Callable[..., Any]](function: F) -> F:
    """Return the Python function behind a kernel, which has nothing to compile or load."""
    return cast(F, cast(Any, function).py_func)


class _Cache(FunctionCache):  # type: ignore[misc]
    """This cache adds `_digest` to a kernel's key, and loads it without the compiler."""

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
    """Hash all that a module's kernels may have compiled in from other modules.

    The walk follows global names: to a kernel's module, and to any module or package of ours, whose
    own names are followed in turn. A constant does not know where it was imported from, so public
    numbers count by their value. Private ones are not imported, and may be random seeds.
    """
    parts, seen, waiting = [], set(), [module, __name__]
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        names = vars(sys.modules[name])
        if file := names.get("__file__"):  # A namespace package has none.
            parts.append(Path(file).read_bytes())
        for alias, value in list(names.items()):
            if is_jitted(value):
                waiting.append(value.py_func.__module__)
                parts.append(f"{name}.{alias} = {value.py_func.__qualname__}".encode())
            elif inspect.ismodule(value) and value.__name__.partition(".")[0] == "priorflow":
                waiting.append(value.__name__)
            elif alias[0].isupper() and isinstance(value, int | float):
                parts.append(f"{name}.{alias} = {value!r}".encode())
    return hashlib.sha256(b"\0".join(sorted(parts))).hexdigest()
