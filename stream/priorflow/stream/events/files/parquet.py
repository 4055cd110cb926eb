"""Parquet. The fields of a struct are columns with dotted names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw
from msgspec.json import encode
from pyarrow import parquet

from priorflow.stream.columns.texts import Texts
from priorflow.stream.errors import Failure
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.column import Column
from priorflow.stream.events.files.byte_source import ByteSource
from priorflow.stream.events.files.names import event_fields, locate
from priorflow.stream.events.files.tables import coded, objects

_BATCH_ROWS = 1 << 16
_BUFFER_BYTES = 1 << 20


class Parquet:
    def __init__(self, source: ByteSource) -> None:
        self._source = source
        with self._reading():
            self._file = parquet.ParquetFile(
                source.seekable(), buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
        self._routes = list(_routes(self._file.schema_arrow))
        self.fields = [".".join(route) for route in self._routes]

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]:
        yield from self._read(self._locate(paths))

    def events(self, paths: Sequence[str]) -> Iterator[Texts]:
        for batch in self._read(event_fields(self.fields, self._locate(paths))):
            yield objects(batch.columns)

    def _locate(self, paths: Sequence[str]) -> dict[str, int]:
        # A column that has dots in its own name comes before a struct's field.
        top = {route[0]: at for at, route in enumerate(self._routes) if len(route) == 1}
        dotted = {path: top[path] for path in paths if "." in path and path in top}
        others = [path for path in paths if path not in dotted]
        return locate(self._source.name, self.fields, others) | dotted

    def _read(self, places: dict[str, int]) -> Iterator[Batch]:
        source, done = self._source, 0
        names = sorted({self.fields[at] for at in places.values()})
        with self._reading():
            for table in self._file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                columns = {
                    path: _column(_field(table, self._routes[at])) for path, at in places.items()
                }
                positions = np.arange(done + 1, done + len(table) + 1)
                done += len(table)
                if source.size:
                    source.counter.position = source.size * done // self._file.metadata.num_rows
                yield Batch(source.name, None, positions, columns, partial(_payload, columns))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Failure(f"cannot read {self._source.name} as Parquet: {cause}") from None


def _payload(columns: dict[str, Column], row: int) -> bytes:
    """Spell a row as JSON, from the columns that were read. A row has no bytes of its own."""
    return encode({path: Raw(column.text(row)) for path, column in columns.items()})


def _routes(fields: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _routes(field.type, (*above, field.name))
        else:
            yield (*above, field.name)


def _field(table: Any, route: tuple[str, ...]) -> Any:
    array = table.column(route[0])
    for name in route[1:]:
        array = pc.struct_field(array, [name])
    return array


def _column(array: Any) -> Column:
    """Convert an Arrow array to a column of the values that JSON would have."""
    if isinstance(array, pa.ExtensionArray) and array.type.extension_name != "arrow.uuid":
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or isinstance(array, pa.ExtensionArray):
        return Column.of(array.to_pylist())
    if pa.types.is_floating(kind) and kind.bit_width < 64:
        # By way of the shortest decimal, so that 0.1 stays 0.1.
        array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(kind):
        array = array.cast(pa.timestamp(kind.unit))  # The values are in UTC in any zone.
    array = array.dictionary_encode(null_encoding="encode")
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        array = pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.string()))
    values = array.dictionary
    values.validate(full=True)  # Parquet's reader does not check that strings are UTF-8.
    if any(isinstance(value, bytes) for value in values[:2].to_pylist()):  # One at most is null.
        return coded(array, lambda value: value.decode(errors="backslashreplace"))
    return coded(array)
