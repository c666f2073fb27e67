"""The tables, as the latest migration leaves them. Times are seconds since the epoch."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()

# A row outlives its model's deletion, so that no version number is used twice.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
    # Random, and new after every change. A counter could repeat after a restore.
    Column("revision", Text, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", Text, ForeignKey("models.name"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("digest", Text, nullable=False),
    Column("artifact_key", Text, nullable=False),
    Column("artifact_bytes", BigInteger, nullable=False),
    # JSON, which can hold any text of a user's. PostgreSQL's own text cannot hold NUL.
    Column("facts", Text, nullable=False),
    Column("summary", Text, nullable=False),
    UniqueConstraint("model", "version", name="versions_number"),
    sqlite_autoincrement=True,
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

alias_moves = Table(
    "alias_moves",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("alias", Text, nullable=False),
    Column("previous", Integer),
    Column("version", Integer),
    Column("forced", Boolean, nullable=False),
    Column("moved_at", Double, nullable=False),
    Index("alias_moves_by_alias", "model", "alias", "id"),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    Column("progress", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease", Text),
    Column("lease_until", Double),
    Column("version", Integer),
    Column("failure", Text),
    Column("created_at", Double, nullable=False),
    UniqueConstraint("model", "idempotency_key", name="jobs_idempotency"),
    Index("jobs_by_state", "state", "created_at"),
)

# Objects to delete. They are listed in the transaction that disowns them, so none is forgotten.
trash = Table(
    "trash",
    metadata,
    Column("key", Text, primary_key=True),
    Column("due_at", Double, nullable=False),
)

# Messages that wait for the webhook. The body is JSON.
outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
)

monitoring_settings = Table(
    "monitoring_settings",
    metadata,
    Column("model", Text, primary_key=True),
    Column("outcome_wait", Double, nullable=False),
    Column("window", Double, nullable=False),
    Column("retention", Double),
    Column("store_inputs", Boolean),
)

# A stream is the predictions of one version. No foreign key ties the tables below to the
# version, whose deletion must be quick: its records are swept afterwards, a few at a time.
# Their times are whole microseconds.
streams = Table(
    "streams",
    metadata,
    Column("version_id", Integer, primary_key=True, autoincrement=False),
    Column("model", Text, nullable=False),
    Column("last_at", BigInteger, nullable=False),
    # When its watch next needs attention.
    Column("due_at", BigInteger, nullable=False),
    Index("streams_by_model", "model"),
)

# JSON. It is kept apart from `streams`, which every recording rewrites.
watches = Table(
    "watches",
    metadata,
    Column("version_id", Integer, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
)

predictions = Table(
    "predictions",
    metadata,
    Column("version_id", Integer, primary_key=True),
    # Rises strictly within a stream, in the order of commits.
    Column("made_at", BigInteger, primary_key=True),
    Column("id_key", LargeBinary, nullable=False),
    Column("group_key", LargeBinary),
    # The monitored probability, or a regression's prediction. An abstention has none.
    Column("value", Double),
    # The index of the class that the probability refers to.
    Column("class_index", Integer),
    Column("status", Text, nullable=False),
    Column("fallback", SmallInteger, nullable=False),
    Column("out_of_support", SmallInteger),
    Column("standing", SmallInteger, nullable=False),
    # The outcome as JSON, and as the number that `value` is judged against.
    Column("label", Text),
    Column("outcome", Double),
    # Half the width of a regression's 95% prediction interval, which is centred on `value`.
    Column("margin", Double),
    # Ids in `segments`, and the row's cells as MessagePack. Whatever deletes a record takes both.
    Column("segments", Text),
    Column("inputs", LargeBinary),
    Index("predictions_by_id", "id_key", "version_id", unique=True),
    Index(
        "predictions_by_group",
        "group_key",
        "version_id",
        "made_at",
        sqlite_where=text("group_key IS NOT NULL"),
        postgresql_where=text("group_key IS NOT NULL"),
    ),
    sqlite_with_rowid=False,
)

segments = Table(
    "segments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("version_id", Integer, nullable=False),
    # Its name and value.
    Column("key", LargeBinary, nullable=False),
    # The records that are in it.
    Column("n_rows", BigInteger, nullable=False),
    Index("segments_by_version", "version_id"),
    sqlite_autoincrement=True,
)

# JSON: the alarms of all of a version's segments, once they have passed the records up to `at`.
segment_checkpoints = Table(
    "segment_checkpoints",
    metadata,
    Column("version_id", Integer, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    Column("state", Text, nullable=False),
)

# What a version's counts are compared with, so that no report has to load its artifact.
column_references = Table(
    "column_references",
    metadata,
    Column("version_id", Integer, primary_key=True, autoincrement=False),
    # JSON, and two arrays of float64.
    Column("names", Text, nullable=False),
    Column("shares", LargeBinary, nullable=False),
    Column("effective_rows", LargeBinary, nullable=False),
)

# The rows that a version answered in a period, counted by column and training bin.
column_counts = Table(
    "column_counts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("version_id", Integer, nullable=False),
    Column("first_at", BigInteger, nullable=False),
    Column("last_at", BigInteger, nullable=False),
    Column("n_rows", BigInteger, nullable=False),
    Column("squared_weights", Double, nullable=False),
    # An array of float32.
    Column("cells", LargeBinary, nullable=False),
    Index("column_counts_by_time", "version_id", "first_at", "last_at"),
)

# A batch of outcomes that is too large for one transaction. Its row goes after its last outcome.
outcome_batches = Table(
    "outcome_batches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("received_at", BigInteger, nullable=False),
    # If it is still open then, its request has died.
    Column("expires_at", BigInteger, nullable=False),
    sqlite_autoincrement=True,
)

staged_outcomes = Table(
    "staged_outcomes",
    metadata,
    Column("batch_id", Integer, primary_key=True),
    Column("id_key", LargeBinary, primary_key=True),
    Column("label", Text, nullable=False),
    sqlite_with_rowid=False,
)
