"""Records' intervals, segments and inputs, the webhook's outbox, and counts for drift."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Columns that may be null are added without rewriting the table.
    op.add_column("predictions", sa.Column("margin", sa.Double))
    op.add_column("predictions", sa.Column("segments", sa.Text))
    op.add_column("predictions", sa.Column("inputs", sa.LargeBinary))
    op.add_column("monitoring_settings", sa.Column("store_inputs", sa.Boolean))
    op.create_table(
        "segments",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("version_id", sa.Integer, nullable=False),
        sa.Column("key", sa.LargeBinary, nullable=False),
        sa.Column("n_rows", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("segments_by_version", "segments", ["version_id"])
    op.create_table(
        "segment_checkpoints",
        sa.Column("version_id", sa.Integer, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
    op.create_table(
        "column_references",
        sa.Column("version_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("names", sa.Text, nullable=False),
        sa.Column("shares", sa.LargeBinary, nullable=False),
        sa.Column("effective_rows", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "column_counts",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("version_id", sa.Integer, nullable=False),
        sa.Column("first_at", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.Column("n_rows", sa.BigInteger, nullable=False),
        sa.Column("squared_weights", sa.Double, nullable=False),
        sa.Column("cells", sa.LargeBinary, nullable=False),
    )
    op.create_index("column_counts_by_time", "column_counts", ["version_id", "first_at", "last_at"])
