import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chartwise
from chartwise.calibration import compute_report
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.monitor import RunningSums
from chartwise_service.services import Services
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, rows
from tests.service.running import CHART, expect, labelled_rows


def test_a_fresh_replica_shows_the_outcomes_that_it_took_before_its_first_scrape(start):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    model.predict(ids := new_ids(50))
    fresh = model.on(start(fit_workers=0))

    fresh.label(ids[:40], [0, 1] * 20)

    report = model.get()
    for replica in (fresh, model):
        eventually(lambda replica=replica: replica.gauge("outcomes") == 40)
        assert replica.gauge("brier") == pytest.approx(report["brier"])
        assert replica.gauge("coverage") == 0.8
        assert replica.gauge("age_seconds") < 15


def test_the_gauges_follow_the_window_as_it_narrows_and_widens(model):
    model.traffic(4500, ids=(ids := [f"row-{row}" for row in range(4500)]))
    eventually(lambda: model.gauge("outcomes") == 4500)

    assert model.configure(window=1) == {
        "outcome_wait": 14 * 86_400,
        "store_inputs": False,
        "window": 1,
        "retention": None,
    }
    eventually(lambda: model.gauge("outcomes") == 0)
    assert model.gauge("brier") is None
    model.label(ids[:500], [1] * 500, overwrite=True)
    model.configure(window=3600)
    model.get()
    model.erase(ids=ids[-100:])
    model.label(ids[500:1000], [1] * 500, overwrite=True)

    report = model.get()
    eventually(lambda: model.gauge("brier") == pytest.approx(report["brier"]))
    assert (model.gauge("outcomes"), model.gauge("pending")) == (4400, 0)
    assert model.gauge("miscalibration") == pytest.approx(report["miscalibration"])

    model.traffic(6000)
    report = model.get()
    eventually(lambda: model.gauge("brier") == pytest.approx(report["brier"]))
    assert model.gauge("outcomes") == 10_400
    assert model.gauge("miscalibration") == pytest.approx(report["miscalibration"], abs=3e-4)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 300), st.booleans())
def test_running_sums_with_rows_removed_agree_with_the_report_on_the_rest(seed, n, fractional):
    random = np.random.default_rng(seed)
    p, y = random.integers(0, 21, 2 * n) / 20, random.random(2 * n)
    y = y if fractional else y.round()
    sums, every = RunningSums(), {"value": p, "outcome": y, "standing": np.zeros(2 * n)}

    sums.add(every)
    sums.add({name: column[n:] for name, column in every.items()}, -1)

    report = compute_report(p[:n], y[:n])
    for name, value in sums.metrics()._asdict().items():
        assert value == pytest.approx(getattr(report, name), abs=1e-9)


@pytest.mark.setups("folder")
def test_the_series_stay_bounded_as_200_versions_come_and_go(start, store):
    def n_series():
        return server.http.get("/metrics").text.count('model="risk"')

    model = MonitoredModel(server := start(), "risk", LOGISTIC)
    model.traffic(5)
    eventually(lambda: model.gauge("outcomes") == 5)
    eventually(lambda: server.samples("chartwise_drift_rows"))
    of_one_version = n_series()
    fitted = chartwise.load(io.BytesIO(model.send("GET", "versions/1/artifact").content))
    services = Services(Settings(data_dir=str(store.folder)))

    for _ in range(200):
        model.predict(new_ids(1), version=services.versions.add("risk", fitted, ""))
    services.database.close()
    eventually(lambda: model.gauge("pending", version=201) == 1)
    assert n_series() <= 12 * of_one_version
    assert model.gauge("outcomes") == 5

    for version in range(2, 202):
        expect(204, model.send("DELETE", f"versions/{version}"))
    model.server.use("risk", "predict", X=rows(1))
    eventually(lambda: n_series() == of_one_version)


@pytest.mark.setups("folder")
def test_drift_is_held_against_the_versions_own_figures(server, name):
    far = np.add(rows(400), [1, 0, 0]).tolist()
    tuned = CHART | {"support_size": [20, 40]}
    for suffix, spec, signal in [("a", LOGISTIC, "probabilities"), ("b", tuned, "out_of_support")]:
        model = MonitoredModel(server, name + suffix, spec)
        model.predict(new_ids(400))
        assert not model.get("drift")["drifting"]
        model.predict(new_ids(400), far)
        assert model.get("drift")["signals"][signal]["drifting"]

    model = MonitoredModel(
        server, name, {"kind": "pca", "n_components": 2}, X=labelled_rows(300)["X"]
    )
    server.use(name, "project", X=rows(400))
    assert not model.get("drift")["drifting"]
    outliers = server.use(name, "project", X=np.multiply(far, 5).tolist())["diagnostics"]["outlier"]
    assert model.get("drift")["signals"]["outlier"]["drifting"]
    assert server.samples("chartwise_flagged_rows_total", model=name)[0].value >= sum(outliers)
    expect(422, model.send("POST", "outcomes", {"ids": ["a"], "y": [1]}))


def test_the_demo_has_a_healthy_and_a_drifting_model_and_is_seeded_once(start):
    start(demo=True).kill()
    server = start(demo=True)

    for name, drifts in [("demo", False), ("demo-drifting", True)]:
        model = MonitoredModel(server, name)
        (version,), report = model.get("versions")["items"], model.get()
        assert "Synthetic" in version["description"]
        assert report["n"] + report["pending"] == 7000
        assert report["alarm"]["firing"] is model.get("drift")["drifting"] is drifts
        assert len(model.get("calibration/history")["periods"]) > 28
