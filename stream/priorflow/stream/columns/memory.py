"""Moves of several bytes at once, for kernels. The caller checks the bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _copy(_: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to = _address(context, builder, target, args[0], args[1])
        origin = _address(context, builder, source, args[2], args[3])
        cgutils.raw_memcpy(builder, to, origin, args[4], 1)

    return types.void(target, types.intp, source, types.intp, types.intp), emit


def _word(_: Any, source: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        origin = _address(context, builder, source, *args)
        return builder.load(builder.bitcast(origin, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(source, types.intp), emit


copy = intrinsic(_copy)
"""`copy(target, at, source, start, size)`. numba's slice assignment is several times slower."""

word = intrinsic(_word)
"""`word(source, at)`: eight bytes as one unsigned integer, in the machine's byte order."""
