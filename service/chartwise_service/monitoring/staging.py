"""Storing all of a large batch of outcomes, or none of it, in transactions that are each short.

One long transaction would keep predictions from being recorded. So the batch is checked and staged
in steps, accepted by the change of one row, and applied in steps. Once accepted it cannot fail, and
any replica finishes it.
"""

import math
import time
from collections.abc import Sequence

import sqlalchemy as sa

from chartwise.data.labels import as_outcomes
from chartwise.numerics.arrays import AnyArray
from chartwise_service.infrastructure.database.bulk import Rows
from chartwise_service.monitoring.labelling import STEP_IDS, Labelling
from chartwise_service.monitoring.store import clock, staged
from chartwise_service.monitoring.store.ledger import Ledger
from chartwise_service.monitoring.store.staged import StagedBatch
from chartwise_service.registry import store as registry_store


def claim(
    connection: sa.Connection,
    model: str,
    keys: Sequence[bytes],
    labels: AnyArray,
    own: int | None = None,
) -> None:
    """Settle what other batches say of these ids.

    An accepted batch came first, so its outcomes are applied. An open one that differs is refused.
    """
    for batch in staged.batches(connection, model):
        if batch.id == own or batch.state == "refused":
            continue
        theirs = staged.among(connection, batch.id, keys)
        if batch.state == "accepted":
            _unstage(connection, batch, theirs)
        else:
            ours = dict(zip(keys, labels.tolist(), strict=True))
            if [ours[key] for key in _keys(theirs)] != theirs["label"].tolist():
                staged.decide(connection, batch.id, "refused")


def finish(ledger: Ledger, model: str | None = None, deadline: float = math.inf) -> None:
    """Apply the accepted batches of a model, or of all, and clear away those that have failed."""
    with ledger.read() as connection:
        batches = staged.batches(connection, model)
        gone = {
            b.model for b in batches if not registry_store.model_index(connection, b.model).entries
        }
    for batch in batches:
        if batch.state != "open":
            _drain(ledger, batch, deadline)
        elif batch.expires_at < clock.now() or batch.model in gone:
            with ledger.locked(batch.model) as connection:
                staged.decide(connection, batch.id, "refused")


def _drain(ledger: Ledger, batch: StagedBatch, deadline: float) -> None:
    after = b""
    while time.monotonic() < deadline:
        with ledger.locked(batch.model, in_turns=True) as connection:
            rows = staged.following(connection, batch.id, after, STEP_IDS)
            _unstage(connection, batch, rows)
            if len(rows["id_key"]) < STEP_IDS:
                staged.close_batch(connection, batch.id)
                return
        after = max(_keys(rows))


def _unstage(connection: sa.Connection, batch: StagedBatch, rows: Rows) -> None:
    keys = _keys(rows)
    if keys and batch.state == "accepted":
        labels = as_outcomes(rows["label"].tolist())
        Labelling(connection, batch.model, keys, labels).write(batch.received_at)
    staged.remove(connection, batch.id, keys)


def _keys(rows: Rows) -> list[bytes]:
    return list(map(bytes.fromhex, rows["id_key"]))
