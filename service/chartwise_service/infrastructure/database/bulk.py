"""Many rows in and out of SQL, in few steps of the driver.

The SQLite driver gives up the GIL for each row, and beside a busy event loop it waits long to
get it back. So rows go in as one table expression, and come out as one text for each column.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.numerics.arrays import AnyArray

Kind: TypeAlias = Literal["integer", "real", "word", "bytes", "json"]
Rows: TypeAlias = dict[str, AnyArray]
"""Columns by name. A null is NaN among reals, -1 among integers, and otherwise None."""

_ARRAY_TYPES: dict[Kind, str] = {
    "integer": "bigint",
    "real": "float8",
    "word": "text",
    "bytes": "bytea",
    "json": "text",
}
# The driver keeps a compiled statement for each number of rows, so they must stay small.
_SQLITE_ROWS = 200
# SQLite prints a real slowly, and a cast to text would keep only 15 digits. Times this power of
# two, most probabilities are whole numbers.
_SCALE = 2**62
_SCALED = f"{{0}} * {_SCALE}.0"
_SQLITE_REAL = (
    f"CASE WHEN {_SCALED} = CAST({_SCALED} AS INTEGER) THEN CAST({_SCALED} AS INTEGER) "
    f"WHEN {{0}} IS NOT NULL THEN quote(max(-1e308, min({_SCALED}, 1e308))) END"
)
_AS_JSON: dict[Kind, tuple[str, str]] = {
    "integer": ("coalesce({0}, -1)", "coalesce({0}, -1)::text"),
    "real": (_SQLITE_REAL, "{0}::text"),
    "word": ("'\"' || {0} || '\"'",) * 2,
    "bytes": ("'\"' || nullif(hex({0}), '') || '\"'", "'\"' || encode({0}, 'hex') || '\"'"),
    "json": ("{0}",) * 2,
}
_DTYPES: dict[Kind, type] = {"integer": np.int64, "real": np.float64}


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


def or_fail(connection: sa.Connection) -> str:
    """Spares SQLite a copy of each page that a statement changes. A failure undoes all anyway."""
    return "OR FAIL" if is_sqlite(connection) else ""


def execute(connection: sa.Connection, sql: str, *values: Any) -> Any:
    """Run SQL whose parameters are written `?`, and return the driver's cursor.

    SQLAlchemy's own work on a statement would cost more than a small commit does.
    """
    driver: Any = connection.connection.driver_connection
    return driver.execute(sql if is_sqlite(connection) else sql.replace("?", "%s"), values)


def scalar(connection: sa.Connection, sql: str, *values: Any) -> Any:
    """The first value of the first row, or None."""
    rows = execute(connection, sql, *values).fetchall()
    return rows[0][0] if rows else None


def given(
    connection: sa.Connection, kinds: tuple[Kind, ...], rows: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[str, list[Any]]]:
    """The rows, in parts, as a table `given` of column1, column2…, each with its parameters."""
    if is_sqlite(connection):
        for start in range(0, len(rows), _SQLITE_ROWS):
            part = rows[start : start + _SQLITE_ROWS]
            marks = ",".join(["(" + ",".join("?" * len(kinds)) + ")"] * len(part))
            yield f"(VALUES {marks}) AS given", list(chain.from_iterable(part))
    elif rows:
        arrays = ", ".join(f"%b::{_ARRAY_TYPES[kind]}[]" for kind in kinds)
        names = ", ".join(f"column{index + 1}" for index in range(len(kinds)))
        columns = [list(column) for column in zip(*rows, strict=True)]
        yield f"unnest({arrays}) AS given ({names})", columns


def one_of(
    connection: sa.Connection, kind: Kind, values: Sequence[Any]
) -> Iterator[tuple[str, list[Any]]]:
    """The values, in parts, as a test to follow a column's name, each with its parameters."""
    if is_sqlite(connection):
        for table, part in given(connection, (kind,), [(value,) for value in values]):
            yield f"IN (SELECT column1 FROM {table})", part
    elif values:
        yield f"= ANY (%b::{_ARRAY_TYPES[kind]}[])", [list(values)]


def probe(
    connection: sa.Connection, table: str, condition: str, *, keep_unmatched: bool = False
) -> str:
    """A join that searches a table's index once for each row before it.

    Left to choose, PostgreSQL would compare every row with every other while its statistics lag.
    """
    if is_sqlite(connection):
        return f"{'LEFT' if keep_unmatched else 'CROSS'} JOIN {table} ON {condition}"
    found = f"(SELECT * FROM {table} WHERE {condition} OFFSET 0) AS {table}"
    return f"{'LEFT' if keep_unmatched else ''} JOIN LATERAL {found} ON true"


def fetch(connection: sa.Connection, kinds: Mapping[str, Kind], query: str, *values: Any) -> Rows:
    """These columns of a query's result, in no set order. Bytes come as hexadecimal text."""
    aggregates = _aggregates(is_sqlite(connection), tuple(kinds.items()))
    sql = f"SELECT {aggregates} FROM ({query}) AS found"
    (texts,) = execute(connection, sql, *values).fetchall()
    rows: Rows = {}
    for (name, kind), text in zip(kinds.items(), texts, strict=True):
        cells = msgspec.json.decode(f"[{text}]") if text else ()
        rows[name] = np.array(cells, _DTYPES.get(kind, object))
        if kind == "real" and is_sqlite(connection):
            rows[name] /= float(_SCALE)
    return rows


def take(rows: Rows, selection: AnyArray | slice) -> Rows:
    return {name: column[selection] for name, column in rows.items()}


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@lru_cache
def _aggregates(for_sqlite: bool, columns: tuple[tuple[str, Kind], ...]) -> str:
    function, dialect = ("group_concat", 0) if for_sqlite else ("string_agg", 1)
    return ", ".join(
        f"{function}(coalesce({_AS_JSON[kind][dialect].format(name)}, 'null'), ',')"
        for name, kind in columns
    )
