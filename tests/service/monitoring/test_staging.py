"""A batch of outcomes that takes several transactions, with something happening between two."""

from contextlib import closing, contextmanager, suppress
from itertools import count

import pytest

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Conflict, NotFound, Unavailable
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.outcomes import Outcomes
from chartwise_service.monitoring.store import MonitoringStore
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids
from tests.service.running import expect, expect_problem

# The first opens the batch, and the next three check it. The fourth also accepts it.
N_IDS, BEFORE_ACCEPTING, AFTER_ACCEPTING = 4500, 4, 5


@pytest.fixture
def database(server):
    folder, url = str(server.settings["data_dir"]), server.settings.get("database_url")
    with closing(Database(Settings(data_dir=folder, database_url=url))) as database:
        yield database


def n_batches(database, condition):
    with database.read() as connection:
        query = f"SELECT count(*) FROM outcome_batches WHERE {condition}"
        return connection.exec_driver_sql(query).scalar()


@pytest.fixture
def batch(server, name, database):
    """A model, its ids, and a call that labels them 0, with an event before one transaction."""
    model, ids = MonitoredModel(server, name, LOGISTIC), new_ids(N_IDS)
    model.predict(ids)

    def send(transaction, event):
        numbers = count(1)

        class Interrupted(MonitoringStore):
            @contextmanager
            def locked(self, *models, **options):
                if next(numbers) == transaction:
                    event()
                with super().locked(*models, **options) as connection:
                    yield connection

        return Outcomes(Interrupted(database)).add(name, ids, [0] * N_IDS, overwrite=False)

    yield model, ids, send
    eventually(lambda: n_batches(database, "state != 'open'") == 0)


def outage():
    raise Unavailable("The database is down.")


@pytest.mark.parametrize("row", [0, -1], ids=["checked", "unchecked"])
def test_a_racing_contradiction_rejects_all_of_it(batch, row):
    model, ids, send = batch
    with pytest.raises(Conflict) as raised:
        send(BEFORE_ACCEPTING, lambda: model.label([ids[row]], [1]))

    assert (raised.value.code, model.get()["n"]) == ("conflicting_outcome", 1)


def test_a_racing_request_that_agrees_rejects_nothing(batch):
    model, ids, send = batch
    send(BEFORE_ACCEPTING, lambda: model.label(ids[:2500], [0] * 2500))

    assert model.get()["n"] == model.get()["alarm"]["n"] == N_IDS


def test_an_outage_before_it_is_accepted_stores_nothing(batch):
    model, ids, send = batch
    with suppress(Unavailable):
        send(BEFORE_ACCEPTING, outage)

    assert model.get()["n"] == 0
    assert model.label(ids, [1] * N_IDS)["accepted"] == N_IDS


def test_after_a_later_outage_another_process_stores_the_rest(batch):
    model, _, send = batch
    assert send(AFTER_ACCEPTING + 1, outage).accepted == N_IDS

    eventually(lambda: model.gauge("outcomes") == N_IDS)


def test_once_accepted_it_stands_before_later_requests(batch):
    model, ids, send = batch

    def event():
        reply = model.send("POST", "outcomes", {"ids": ids[:1], "y": [1]})
        expect_problem(409, "conflicting_outcome", reply)
        model.label(ids[1:2], [1], overwrite=True)
        assert model.get()["n"] == N_IDS

    send(AFTER_ACCEPTING, event)

    assert model.label(ids[:2], [0, 1])["repeated"] == 2


def test_the_deletion_of_its_model_clears_it_away(batch, server, name, database):
    *_, send = batch

    def event():
        expect(204, server.http.delete(f"/v1/models/{name}", params={"force": True}))
        eventually(lambda: n_batches(database, f"model = '{name}'") == 0)

    with pytest.raises(NotFound):
        send(BEFORE_ACCEPTING, event)


@pytest.mark.setups("folder")
def test_an_erasure_reaches_staged_outcomes(batch):
    model, ids, send = batch

    def event():
        model.erase(ids=ids[:1])
        model.predict(ids[:1])

    send(BEFORE_ACCEPTING, event)

    assert (model.get()["n"], model.get()["pending"]) == (N_IDS - 1, 1)
