"""Fast SQL for monitoring's bulk rows and per-request statements. All else uses SQLAlchemy Core.

Rows go in as one table expression, and come out as one JSON array per column. That takes about half
the CPU time of `executemany` and `fetchall`. It also keeps the SQLite driver from releasing the GIL
for each row, and then waiting for a busy event loop to give it back.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.numerics.arrays import AnyArray

ColumnType: TypeAlias = Literal["integer", "real", "text", "bytes", "json"]
Rows: TypeAlias = dict[str, AnyArray]
"""Columns by name. A null is NaN among reals, -1 among integers, and otherwise None."""

_ARRAY_TYPES: dict[ColumnType, str] = {
    "integer": "bigint",
    "real": "float8",
    "text": "text",
    "bytes": "bytea",
    "json": "text",
}
# The driver keeps a compiled statement for each number of rows, so they must stay small.
_SQLITE_CHUNK_ROWS = 200
# SQLite prints a real slowly, and a cast to text would keep only 15 digits. Times this power of
# two, most probabilities are whole numbers.
_SCALE = 2**62
_SCALED = f"{{0}} * {_SCALE}.0"
_SQLITE_REAL = (
    f"CASE WHEN {_SCALED} = CAST({_SCALED} AS INTEGER) THEN CAST({_SCALED} AS INTEGER) "
    f"WHEN {{0}} IS NOT NULL THEN quote(max(-1e308, min({_SCALED}, 1e308))) END"
)
_AS_JSON: dict[ColumnType, tuple[str, str]] = {
    "integer": ("coalesce({0}, -1)", "coalesce({0}, -1)::text"),
    "real": (_SQLITE_REAL, "{0}::text"),
    "text": ("'\"' || {0} || '\"'",) * 2,
    "bytes": ("'\"' || nullif(hex({0}), '') || '\"'", "'\"' || encode({0}, 'hex') || '\"'"),
    "json": ("{0}",) * 2,
}
_DTYPES: dict[ColumnType, type] = {"integer": np.int64, "real": np.float64}


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


def or_fail(connection: sa.Connection) -> str:
    """Spares SQLite a copy of each page that a statement changes. A failure undoes all anyway."""
    return "OR FAIL" if is_sqlite(connection) else ""


def execute(connection: sa.Connection, sql: str, *values: Any) -> Any:
    """Run SQL whose parameters are written `?`, and return the driver's cursor.

    SQLAlchemy's own work on a statement would double the cost of a small commit.
    """
    driver: Any = connection.connection.driver_connection
    return driver.execute(sql if is_sqlite(connection) else sql.replace("?", "%s"), values)


def scalar(connection: sa.Connection, sql: str, *values: Any) -> Any:
    """The first value of the first row, or None."""
    rows = execute(connection, sql, *values).fetchall()
    return rows[0][0] if rows else None


def values_table(
    connection: sa.Connection, types: tuple[ColumnType, ...], rows: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[str, list[Any]]]:
    """For each chunk of rows, a table expression of column1, column2…, and its parameters."""
    if is_sqlite(connection):
        for start in range(0, len(rows), _SQLITE_CHUNK_ROWS):
            part = rows[start : start + _SQLITE_CHUNK_ROWS]
            marks = ",".join(["(" + ",".join("?" * len(types)) + ")"] * len(part))
            yield f"(VALUES {marks}) AS params", list(chain.from_iterable(part))
    elif rows:
        arrays = ", ".join(f"%b::{_ARRAY_TYPES[column_type]}[]" for column_type in types)
        names = ", ".join(f"column{index + 1}" for index in range(len(types)))
        columns = [list(column) for column in zip(*rows, strict=True)]
        yield f"unnest({arrays}) AS params ({names})", columns


def in_clause(
    connection: sa.Connection, column_type: ColumnType, values: Sequence[Any]
) -> Iterator[tuple[str, list[Any]]]:
    """For each chunk of values, an `IN` clause to follow a column's name, and its parameters."""
    if is_sqlite(connection):
        for table, part in values_table(connection, (column_type,), [(value,) for value in values]):
            yield f"IN (SELECT column1 FROM {table})", part
    elif values:
        yield f"= ANY (%b::{_ARRAY_TYPES[column_type]}[])", [list(values)]


def index_join(
    connection: sa.Connection, table: str, condition: str, *, keep_unmatched: bool = False
) -> str:
    """A join that searches a table's index once for each row before it.

    Left to choose, PostgreSQL would compare every row with every other while its statistics lag.
    """
    if is_sqlite(connection):
        return f"{'LEFT' if keep_unmatched else 'CROSS'} JOIN {table} ON {condition}"
    found = f"(SELECT * FROM {table} WHERE {condition} OFFSET 0) AS {table}"
    return f"{'LEFT' if keep_unmatched else ''} JOIN LATERAL {found} ON true"


def fetch_columns(
    connection: sa.Connection, types: Mapping[str, ColumnType], query: str, *values: Any
) -> Rows:
    """These columns of a query's result, in no set order. Bytes come as hexadecimal text."""
    aggregates = _aggregates(is_sqlite(connection), tuple(types.items()))
    sql = f"SELECT {aggregates} FROM ({query}) AS found"
    (texts,) = execute(connection, sql, *values).fetchall()
    rows: Rows = {}
    for (name, column_type), text in zip(types.items(), texts, strict=True):
        cells = msgspec.json.decode(f"[{text}]") if text else ()
        rows[name] = np.array(cells, _DTYPES.get(column_type, object))
        if column_type == "real" and is_sqlite(connection):
            rows[name] /= float(_SCALE)
    return rows


def take(rows: Rows, selection: AnyArray | slice) -> Rows:
    return {name: column[selection] for name, column in rows.items()}


def concatenate(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@lru_cache
def _aggregates(for_sqlite: bool, columns: tuple[tuple[str, ColumnType], ...]) -> str:
    function, dialect = ("group_concat", 0) if for_sqlite else ("string_agg", 1)
    return ", ".join(
        f"{function}(coalesce({_AS_JSON[column_type][dialect].format(name)}, 'null'), ',')"
        for name, column_type in columns
    )
