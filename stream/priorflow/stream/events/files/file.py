"""Opening a file, and telling its form from its first bytes."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Protocol, Self

from priorflow.stream.columns.texts import Texts
from priorflow.stream.errors import UsageError
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.files.byte_source import ByteSource
from priorflow.stream.events.files.json_text import JsonText, splitter

_PARQUET = b"PAR1\x15"  # the magic number, and the first byte of a page header or of the footer
# Zip (and so Excel), older Excel, zstd, xz, bzip2 and Avro.
_OTHERS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY", b"Obj\1")


class Form(Protocol):
    fields: list[str]

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]: ...
    def events(self, paths: Sequence[str]) -> Iterator[Texts]: ...


class EventFile:
    """One pass over a file, or over standard input where the name is `-`."""

    def __init__(self, name: str, encoding: str = "utf-8", twice: bool = False) -> None:
        self._source = ByteSource(name, encoding, twice)
        self._form: Form | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    @property
    def size(self) -> int | None:
        """The file's size in bytes as stored, or None for a pipe."""
        return self._source.size

    @property
    def position(self) -> int:
        """The number of stored bytes that have been read."""
        return self._source.counter.position

    @property
    def fields(self) -> list[str]:
        """The columns' names, or the paths in the first JSON events. Empty before reading."""
        return self._form.fields if self._form else []

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]:
        """Yield the rows in batches, with a column for each path."""
        return self._open().batches(paths)

    def events(self, paths: Sequence[str]) -> Iterator[Texts]:
        """Yield the rows as JSON payloads, in which `paths` find what `batches` would give."""
        return self._open().events(paths)

    def rewind(self) -> None:
        """Go back to the start of a file that was opened to be read `twice`."""
        self._source.rewind()

    def _open(self) -> Form:
        self._form = _form(self._source)
        return self._form


def _form(source: ByteSource) -> Form:
    # pyarrow is slow to import, so only the forms that need it do.
    if source.starts_with(_PARQUET):
        from priorflow.stream.events.files.parquet import Parquet

        return Parquet(source)
    if source.starts_with(_OTHERS):
        raise UsageError(
            f"{source.name} is a workbook, an archive or another binary file; "
            "unpack it, or save it as CSV, JSON or Parquet"
        )
    blocks = source.blocks()
    head = next(blocks)
    if b"\0" in head[:4]:  # as in UTF-16 and UTF-32
        raise source.not_utf8(1)
    if split := splitter(source.name, head):
        return JsonText(source, split(source, chain([head], blocks)))
    from priorflow.stream.events.files.delimited import Delimited

    return Delimited(source, head, blocks)
