"""A schema lists a record's fields once, for its JSON, its checks, OpenAPI and tables."""

from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np

from priorflow.stream.columns import Array, Ints, bounds_of
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.records import render

_NUMBER_BYTES = 24  # as in -1.2345678901234567e-308
_NO_BOUNDS = np.zeros(0, np.int64)
_ENCODER = msgspec.json.Encoder()

Pieces = list[Texts | bytes]


class Field(NamedTuple):
    name: str
    type: Any
    doc: str
    optional: bool = False


MakeType = Callable[[str, list[Field]], Any]
"""A function that builds a msgspec or pydantic class from a name and fields."""


class Repeated(NamedTuple):
    """Rows of numbers that repeat: row `i` is `distinct[which[i]]`. Each is spelled only once."""

    distinct: Array
    which: Ints


class Group:
    """Fields that stand together in a record, and get their values together.

    This class itself is one field, whose value is JSON already: `Texts`, or bytes for all rows.
    """

    def __init__(self, *fields: Field) -> None:
        self.fields = fields
        self._template = b'"%b":' % fields[0].name.encode()

    @property
    def most_bytes(self) -> int:
        """The most bytes that it takes in a record, beside any names of keys or cells."""
        return 1 + len(self._template) + _NUMBER_BYTES * max(self._template.count(b"@"), 2)

    def render(self, lead: bytes, value: Any) -> Pieces:
        """Return its JSON for each row, after the bytes `lead`, as pieces for `concat`."""
        return [lead + self._template, value]

    def read(self, records: list[Any]) -> Any:
        """Return its value in records that `Recall` has decoded."""
        return Texts.split(_ENCODER.encode_lines(_column(records, self.fields[0].name)))

    def typed(self, make: MakeType) -> list[Field]:
        """Return its fields as a reader sees them, with classes from `make` for nested objects."""
        return list(self.fields)

    def words(self, lead: bytes) -> list[bytes]:
        """Return the texts that it writes between its values, after the bytes `lead`."""
        return [word for word in (lead + self._template).split(b"@") if len(word) > 1]

    def objects(self, record: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
        """Yield the objects that it nests in a decoded record, each with its name if it has one."""
        return iter(())


class Numbers(Group):
    """Fields whose values are the columns of one array. A pair takes two columns."""

    def __init__(self, *fields: Field) -> None:
        super().__init__(*fields)
        holes = (b"[@,@]" if get_args(each.type) == (float, float) else b"@" for each in fields)
        self._template = b",".join(
            b'"%b":%b' % (field.name.encode(), hole)
            for field, hole in zip(fields, holes, strict=True)
        )

    def render(self, lead: bytes, value: Array | Repeated) -> Pieces:
        if isinstance(value, Repeated):
            return [render.fill(lead + self._template, value.distinct).take(value.which)]
        return [render.fill(lead + self._template, value)]

    def read(self, records: list[Any]) -> Array:
        columns = [np.array(_column(records, each.name)) for each in self.fields]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]


class Sheet(dict[Group, Any]):
    """The values of some records: for each group of fields, a column with a row for each record.

    `names` has each row's key. If the records have categories or arms, `cells` is a sheet of its
    own for those. In it, record `i` has the rows from `bounds[i]` up to `bounds[i + 1]`.

    A sheet of records that were published before has those, decoded, as its `source`. It reads a
    group from them when that is first asked for.
    """

    def __init__(
        self, names: Texts, bounds: Ints = _NO_BOUNDS, source: list[Any] | None = None
    ) -> None:
        self.names, self.bounds, self.source = names, bounds, source
        self.cells: Sheet | None = None

    def __missing__(self, group: Group) -> Any:
        if self.source is None:
            raise KeyError(group.fields[0].name)
        self[group] = group.read(self.source)
        return self[group]

    def has(self, group: Group) -> bool:
        return group in self or bool(self.source and hasattr(self.source[0], group.fields[0].name))

    @property
    def leaves(self) -> Sheet:
        """The sheet with a row for each posterior: that of the cells, or else this one."""
        return self if self.cells is None else self.cells

    def numbers(self, group: Numbers) -> Array:
        value = self[group]
        return value.distinct[value.which] if isinstance(value, Repeated) else value


class Schema:
    """The groups of fields in a JSON object, in order. A sheet may lack the `optional` ones."""

    def __init__(self, name: str, *groups: Group, optional: Collection[Group] = ()) -> None:
        self.name, self.groups, self.optional = name, groups, optional

    def __contains__(self, field: Field) -> bool:
        return any(field in group.fields for group in self.groups)

    @property
    def most_bytes(self) -> int:
        return 2 + sum(group.most_bytes for group in self.groups)

    def render(self, sheet: Sheet) -> Texts:
        """Return the JSON object of each row of a sheet."""
        pieces: Pieces = []
        for group in self.groups:
            if sheet.has(group) or group not in self.optional:
                pieces += group.render(b"," if pieces else b"{", sheet[group])
        return concat(*pieces, b"}")

    def words(self, lead: bytes = b"{") -> list[bytes]:
        return [w for n, group in enumerate(self.groups) for w in group.words(b"," if n else lead)]

    def fields(self, make: MakeType, **narrowed: Any) -> list[Field]:
        """Return the fields as a reader sees them, with the `narrowed` types in place of theirs."""
        return [
            field._replace(
                type=narrowed.get(field.name, field.type), optional=group in self.optional
            )
            for group in self.groups
            for field in group.typed(make)
        ]


class Nested(Group):
    """A field that holds an object. Its value is a sheet with a row for each record."""

    def __init__(self, name: str, schema: Schema, doc: str) -> None:
        super().__init__(Field(name, dict, doc))
        self.name, self.schema = name, schema

    @property
    def most_bytes(self) -> int:
        return super().most_bytes + self.schema.most_bytes

    def render(self, lead: bytes, value: Sheet) -> Pieces:
        return super().render(lead, self.schema.render(value))

    def read(self, records: list[Any]) -> Sheet:
        return Sheet(Texts.nulls(len(records)), source=_column(records, self.name))

    def typed(self, make: MakeType) -> list[Field]:
        return [self.fields[0]._replace(type=make(self.schema.name, self.schema.fields(make)))]

    def words(self, lead: bytes) -> list[bytes]:
        return super().words(lead) + self.schema.words(b'":{')

    def objects(self, record: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
        return iter([(None, record[self.name])] if self.name in record else ())


class Members(Nested):
    """A field that holds an object for each category or arm. Its value is the sheet of cells."""

    def render(self, lead: bytes, value: Sheet) -> Pieces:
        members = concat(b",", value.names, b":", self.schema.render(value))
        return [lead + self._template + b"{", members.merged(value.bounds).trim(1, 0), b"}"]

    def read(self, records: list[Any]) -> Sheet:
        tables = _column(records, self.name)
        bounds = bounds_of(np.array(list(map(len, tables))))
        names = render.names(name for table in tables for name in table)
        return Sheet(names, bounds, [cell for table in tables for cell in table.values()])

    def typed(self, make: MakeType) -> list[Field]:
        [field] = super().typed(make)
        return [field._replace(type=dict[str, field.type])]  # type: ignore[name-defined]

    def objects(self, record: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
        yield from record[self.name].items()


class Nullable(Nested):
    """A field that holds an object or null. Its value is a mask of the rows that have one, and a
    sheet for those.
    """

    def render(self, lead: bytes, value: Any) -> Pieces:
        if not isinstance(value, Texts):
            present, sheet = value
            value = render.or_null(self.schema.render(sheet), present) if present.any() else b"null"
        return Group.render(self, lead, value)

    def read(self, records: list[Any]) -> Any:
        return Group.read(self, records)

    def typed(self, make: MakeType) -> list[Field]:
        [field] = super().typed(make)
        return [field._replace(type=field.type | None)]

    def objects(self, record: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
        return iter(())


def _column(records: list[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), records))
