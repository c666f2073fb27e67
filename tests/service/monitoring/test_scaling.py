"""Work must follow the rows at hand, not all that are stored. SQLite counts its own steps."""

from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa

import chartwise
from chartwise_service.infrastructure.database import bulk
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.prediction_log import PredictionBatch, write_batches
from chartwise_service.monitoring.reports import TimeRange
from chartwise_service.monitoring.store import MonitoringStore, clock, predictions, streams
from chartwise_service.registry.records import as_time
from chartwise_service.services import Services
from tests.service.monitoring.monitored import LOGISTIC, new_ids, outcomes, rows
from tests.service.running import labelled_rows


def test_no_operation_on_new_rows_grows_with_the_old_ones(tmp_path):
    services, steps = Services(Settings(data_dir=str(tmp_path))), []
    monitoring, counting = services.monitoring, []

    # An erasure that finds a stale copy of a key rewrites the file, by design.
    def leave_out_vacuum(statement):
        if not statement.startswith("--"):
            counting[:] = [1] * (statement != "VACUUM")

    @sa.event.listens_for(services.database.engine, "connect")
    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.extend(counting), 100)
        connection.set_trace_callback(leave_out_vacuum)

    services.prepare_database()
    model = chartwise.fit(LOGISTIC, **labelled_rows())
    for _ in range(2):
        services.versions.add("risk", model, "")

    def live(n):
        ids, outputs, now = new_ids(n), model.predict(rows(n)), clock.now()
        answers = outputs, ids, new_ids(n // 2) * 2, range(n)
        entries = services.catalog.refresh_model("risk").entries.values()
        write_batches(
            monitoring.store, [PredictionBatch(entry, now, *answers) for entry in entries]
        )
        monitoring.outcomes.add("risk", ids, outcomes(outputs["probability"]), overwrite=False)
        for entry in entries:
            monitoring.scheduler.catch_up(entry.id)
        return ids

    def costs():
        since = as_time(clock.now() / 1e6)
        counts = [len(steps)]
        ids = live(100)
        counts.append(len(steps))
        monitoring.scheduler.run_due()
        counts.append(len(steps))
        monitoring.reports.comparison("risk", 1, 2, TimeRange(since=since))
        counts.append(len(steps))
        monitoring.eraser.erase("risk", "ids", ids)
        monitoring.eraser.erase("risk", "groups", ["nobody"])
        return np.diff([*counts, len(steps)])

    # Its outcome never comes, so the alarm has every later row to go back over.
    for entry in services.catalog.refresh_model("risk").entries.values():
        lone = PredictionBatch(entry, clock.now(), model.predict(rows(1)), ["lone"], None, [0])
        write_batches(monitoring.store, [lone])

    found = []
    for n_old in (10_000, 10_000):
        live(n_old)
        found.append(costs())
    services.database.close()

    assert (found[1] <= 1.2 * found[0] + 5).all(), found


@pytest.mark.setups("shared")
def test_postgresql_reads_only_the_ids_at_hand_though_it_has_no_statistics(store):
    keys = [predictions.as_key(text) for text in new_ids(5000)]
    records = [(1, at, key, None, 0.5, 1, "", 0, 0, 0, None, None) for at, key in enumerate(keys)]
    with closing(Database(Settings(database_url=store.settings["database_url"]))) as database:
        database.migrate()
        with MonitoringStore(database).locked("risk") as connection:
            predictions.insert(connection, records)
            streams.extend(connection, 1, "risk", 5000, 0)
            found = predictions.find(
                connection, "risk", "id_key", keys[:1000], ["value"], include_deleted=True
            )
            sql = "SELECT pg_stat_get_xact_tuples_returned('predictions_by_id'::regclass)"
            assert len(found["value"]) == bulk.scalar(connection, sql) == 1000
