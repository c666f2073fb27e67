"""Copying the database's rows to another of either kind, whatever tables the schema has."""

import sqlalchemy as sa

from chartwise_service.storage.schema import metadata, trash

_BATCH_ROWS = 2_000
_SEQUENCES = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def replace_rows(source: sa.Connection, target: sa.Connection) -> None:
    # The trash describes one object store, so it stays with that store's database.
    tables = [table for table in metadata.sorted_tables if table is not trash]
    for table in reversed(tables):
        target.execute(table.delete())
    for table in tables:
        rows = source.execute(table.select().execution_options(yield_per=_BATCH_ROWS))
        for batch in rows.partitions():
            target.execute(table.insert(), [row._asdict() for row in batch])
        if (column := table.autoincrement_column) is not None:
            # Records may still name a deleted version, so no id that either side used comes again.
            _set_last_id(target, column, max(_last_id(each, column) for each in (source, target)))


def _last_id(connection: sa.Connection, column: sa.Column[int]) -> int:
    if connection.dialect.name == "sqlite":
        query = sa.select(_SEQUENCES.c.seq).where(_SEQUENCES.c.name == column.table.name)
    else:
        query = sa.select(sa.func.pg_sequence_last_value(_sequence_of(column)))
    return connection.scalar(query) or 0


def _set_last_id(connection: sa.Connection, column: sa.Column[int], last: int) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(_SEQUENCES.delete().where(_SEQUENCES.c.name == column.table.name))
        connection.execute(_SEQUENCES.insert().values(name=column.table.name, seq=last))
    elif last:
        connection.execute(sa.select(sa.func.setval(_sequence_of(column), last)))


def _sequence_of(column: sa.Column[int]) -> sa.Function[str]:
    return sa.func.pg_get_serial_sequence(column.table.name, column.name)
