"""The frame round every stored record: a format version, the body, and a checksum of the body."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np

from priorflow.stream.columns import Bytes, Mask
from priorflow.stream.columns.murmur import murmur2
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.errors import Failure

VERSION = 2
"""This release writes this format, and reads all up to it."""

T = TypeVar("T")


class Unreadable(Failure):
    """A stored record that this release must neither skip nor overwrite."""

    def __init__(self, problem: str = "is damaged") -> None:
        super().__init__(f"a stored record {problem}")
        self.problem = problem

    def within(self, place: str) -> Failure:
        cure = "Nothing was changed; see 'A record cannot be read' in docs/operations.md"
        return Failure(f"a record in {place} {self.problem}.\n{cure}.")


class LostRecords(Failure):
    """One of the service's own topics no longer holds all that was committed to it."""

    def within(self, place: str) -> Failure:
        cure = "Start again under a new name; see 'A record cannot be read' in docs/operations.md"
        return Failure(f"{place} has lost records: {self}.\n{cure}.")


def too_new(what: str) -> Unreadable:
    return Unreadable(f"has {what}, so it is damaged or needs a newer priorflow")


def check_version(version: int) -> None:
    if version > VERSION:
        raise too_new(f"format {version}")
    if version < 1:
        raise Unreadable


def seal(*pieces: Texts | bytes) -> Texts:
    """Join the pieces of each body, and wrap it. Since format 2 the checksum covers the version."""
    sealed = concat(bytes([VERSION]), *pieces)
    return concat(sealed, Texts.rows(murmur2(sealed).astype("<u4")))


def unseal(values: Texts) -> tuple[Bytes, Texts]:
    """Check each value, and return its version and its body."""
    if (values.sizes < 5).any():
        raise Unreadable
    versions = values.data[values.starts]
    check_version(int(versions.max(initial=1)))
    if not intact(values).all():
        raise Unreadable
    return versions, values.trim(1, 4)


def intact(values: Texts) -> Mask:
    """Mark the values that have a known version and the right checksum. None is under 5 bytes."""
    versions, ends = values.data[values.starts], values.ends - 4
    sums = concat(Texts(values.data, ends, values.ends)).data.view("<u4")
    covered = Texts(values.data, values.starts + (versions == 1), ends)
    return np.asarray((versions >= 1) & (versions <= VERSION) & (sums == murmur2(covered)))


def pack(*structs: Any) -> Texts:
    """Encode each struct as MessagePack, and seal it."""
    return seal(Texts.of([msgspec.msgpack.encode(struct) for struct in structs]))


def unpack[T](values: Texts, kind: type[T], upgrade: Callable[[bytes], bytes] = bytes) -> list[T]:
    """Decode sealed structs. `upgrade` turns a body of format 1 into one of the present format."""
    versions, bodies = unseal(values)
    try:
        return [
            msgspec.msgpack.decode(body if version == VERSION else upgrade(body), type=kind)
            for version, body in zip(versions.tolist(), bodies, strict=True)
        ]
    except ValueError, RecursionError:
        raise Unreadable from None
