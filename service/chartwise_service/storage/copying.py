"""Copying the database's rows to another of either kind, whatever tables the schema has."""

import sqlalchemy as sa

from chartwise_service.storage.schema import metadata, trash

_BATCH_ROWS = 2_000


def replace_rows(source: sa.Connection, target: sa.Connection) -> None:
    # The trash describes one object store, so it stays with that store's database.
    tables = [table for table in metadata.sorted_tables if table is not trash]
    for table in reversed(tables):
        target.execute(table.delete())
    for table in tables:
        rows = source.execute(table.select().execution_options(yield_per=_BATCH_ROWS))
        for batch in rows.partitions():
            target.execute(table.insert(), [row._asdict() for row in batch])
        if target.dialect.name == "postgresql" and table.autoincrement_column is not None:
            _advance_sequence(target, table.autoincrement_column)


def _advance_sequence(connection: sa.Connection, column: sa.Column[int]) -> None:
    """Never backwards, as a running replica may still hold an id that the copy lacks."""
    sequence = sa.func.pg_get_serial_sequence(column.table.name, column.name)
    highest = sa.select(sa.func.max(column)).scalar_subquery()
    last = sa.func.greatest(highest, sa.func.nextval(sequence))
    connection.execute(sa.select(sa.func.setval(sequence, last)))
