"""The alarms that release 0.1.0 stored, which `keep_alarms` has kept, in this release."""

import json
from pathlib import Path

import pytest

from tests.components import eventually
from tests.service.monitoring.monitored import MonitoredModel
from tests.service.running import run

KEPT = Path(__file__).with_name("kept_alarms")
FIRING = {"firing", "expired", "blind"}
NAMES = [*FIRING, "calm", "reset", "one-sided"]


def test_records_and_alarms_survive_an_upgrade(store, start):
    run("restore", KEPT, **store.settings).check_returncode()
    before = store.rows()
    name_of = {row["version_id"]: row["model"] for row in before["streams"]}
    then = {name_of[row["version_id"]]: json.loads(row["state"]) for row in before["watches"]}
    server = start()
    models = {name: MonitoredModel(server, name) for name in NAMES}

    # No request or outcome has to wake it.
    eventually(lambda: models["blind"].gauge("alarm") == 1)
    alarms = {name: model.get()["alarm"] for name, model in models.items()}

    assert store.rows()["predictions"] == before["predictions"]
    assert {name for name in NAMES if alarms[name]["firing"]} == FIRING
    for name in set(NAMES) - {"blind"}:
        assert alarms[name]["n"] == then[name]["progress"]["alarm"]["n"]
    for name in ("firing", "expired"):
        assert alarms[name]["fired_at"] == then[name]["progress"]["alarm"]["fired_at"]
    assert alarms["firing"]["onset"] and alarms["firing"]["direction"] == "too_low"
    assert alarms["expired"]["onset"] is None
    assert models["one-sided"].get()["waiting"]["one_sided"]
    assert "It fired at outcome" in server.http.get("/ui/models/expired/calibration").text

    for name, model in models.items():
        model.traffic(50, seed=7, ids=[f"later-{row}" for row in range(50)])
        alarm = model.get()["alarm"]
        assert (alarm["n"], alarm["firing"]) == (alarms[name]["n"] + 50, name in FIRING)
    models["calm"].traffic(300, shift=-3, seed=8, ids=[f"last-{row}" for row in range(300)])
    assert models["calm"].get()["alarm"]["direction"] == "too_high"


@pytest.mark.setups("folder")
def test_a_state_that_the_earlier_release_rewrites_loses_no_alarm(store, start):
    """It runs beside this one during an upgrade, and drops the fields that it does not know."""
    run("restore", KEPT, **store.settings).check_returncode()
    server = start()
    alarms = {name: MonitoredModel(server, name).get()["alarm"] for name in NAMES}
    server.kill()
    rows = store.rows()
    for row in rows["watches"]:
        state = json.loads(row["state"])
        del state["alarm"]
        row["state"] = json.dumps(state)
    store.replace_rows(rows)

    server = start()

    for name in NAMES:
        assert MonitoredModel(server, name).get()["alarm"] == pytest.approx(alarms[name])
