"""Recorded predictions with their outcomes, and what is kept up to date from them."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "monitoring_settings",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("outcome_wait", sa.Double, nullable=False),
        sa.Column("window", sa.Double, nullable=False),
        sa.Column("retention", sa.Double),
    )
    op.create_table(
        "streams",
        sa.Column("version_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Index("streams_by_model", "model"),
    )
    op.create_table(
        "watches",
        sa.Column("version_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("state", sa.Text, nullable=False),
    )
    grouped = sa.text("group_key IS NOT NULL")
    op.create_table(
        "predictions",
        sa.Column("version_id", sa.Integer, primary_key=True),
        sa.Column("made_at", sa.BigInteger, primary_key=True),
        sa.Column("id_key", sa.LargeBinary, nullable=False),
        sa.Column("group_key", sa.LargeBinary),
        sa.Column("value", sa.Double),
        sa.Column("class_index", sa.Integer),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("fallback", sa.SmallInteger, nullable=False),
        sa.Column("out_of_support", sa.SmallInteger),
        sa.Column("standing", sa.SmallInteger, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("outcome", sa.Double),
        sa.Index("predictions_by_id", "id_key", "version_id", unique=True),
        sa.Index(
            "predictions_by_group",
            "group_key",
            "version_id",
            "made_at",
            sqlite_where=grouped,
            postgresql_where=grouped,
        ),
        sqlite_with_rowid=False,
    )
