"""The frame round every stored record: a format version, the body, and a checksum of the body."""

from typing import Any, TypeVar

import msgspec
import numpy as np

from priorflow.stream.columns.murmur import murmur2
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.errors import Failure

VERSION = 1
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


def check_version(version: int) -> None:
    if version > VERSION:
        raise Unreadable(
            f"has format {version}, so it is damaged or needs a newer priorflow "
            f"(this one reads format {VERSION})"
        )


def seal(bodies: Texts) -> Texts:
    return concat(bytes([VERSION]), bodies, Texts.rows(murmur2(bodies).astype("<u4")))


def unseal(values: Texts) -> Texts:
    if (values.sizes < 5).any():
        raise Unreadable
    versions, bodies = values.data[values.starts], values.trim(1, 4)
    check_version(int(versions.max(initial=0)))
    sums = concat(Texts(values.data, bodies.ends, values.ends)).data.view("<u4")
    if (versions != VERSION).any() or not np.array_equal(sums, murmur2(bodies)):
        raise Unreadable
    return bodies


def pack(*structs: Any) -> Texts:
    """Encode each struct as MessagePack, and seal it with the version and a checksum."""
    return seal(Texts.of([msgspec.msgpack.encode(struct) for struct in structs]))


def unpack(values: Texts, kind: type[T]) -> list[T]:
    try:
        return [msgspec.msgpack.decode(body, type=kind) for body in unseal(values)]
    except (ValueError, RecursionError):
        raise Unreadable from None
