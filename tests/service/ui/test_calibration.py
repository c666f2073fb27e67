from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from chartwise_service.ui.formats import when
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, outcomes
from tests.service.running import CHART, Server, expect, labelled_rows
from tests.service.ui.browsing import Visitor

pytestmark = pytest.mark.setups("folder")
DRIFTING = "/ui/models/demo-drifting/calibration"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with closing(Server(folder / "log", data_dir=folder / "data", demo=True)) as server:
        yield server


def predict(server, name, X):
    ids = [f"row-{number}" for number in range(len(X))]
    return ids, server.use(name, "predict", X=X, ids=ids)


def test_the_demo_shows_a_calibrated_model_and_a_drifting_one(demo, page):
    visitor = Visitor(page, demo)
    visitor.go("/ui/models/demo/calibration")
    visitor.inspect("calibration-calibrated")
    assert "Calibrated" in visitor.text("#alarm h2")

    visitor.go(f"{DRIFTING}?range=all")
    visitor.inspect("calibration-firing")
    assert "class 1 came true more often than predicted" in visitor.text("#alarm")
    assert "Synthetic data" in visitor.text()
    assert page.locator("figure img").count() == 4
    report = expect(200, demo.http.get("/v1/models/demo-drifting/calibration"))
    for figure in (f"{report['brier']:.3f}", f"{report['n']:,} of", f"{report['slope']:.2f}"):
        assert figure in visitor.text("#figures")

    visitor.click("Models")
    visitor.inspect("models")
    assert page.locator("#models td:last-child").all_inner_texts() == ["No alarm", "Alarm firing"]
    visitor.click("demo")
    visitor.click("Version 1")
    visitor.inspect("version-demo", audit=False)
    mended = expect(201, demo.http.post("/v1/models/demo/recalibrate"))
    visitor.go(f"/ui/models/demo/calibration?version={mended['version']}")
    assert "Synthetic data" in visitor.text()


def test_the_range_can_be_chosen(demo, page):
    visitor, since = Visitor(page, demo), datetime.now(UTC) - timedelta(days=20)
    visitor.go(DRIFTING)
    month = visitor.text("#statuses p")
    page.select_option("[name=range]", "7d")
    visitor.click("Show", "button")
    assert visitor.text("#statuses p") != month

    visitor.click("Exact times")
    page.fill("[name=since]", since := f"{since:%Y-%m-%dT%H:%M}")
    visitor.click("Show", "button")

    visitor.inspect("calibration-exact")
    report = expect(200, demo.http.get(f"/v1/models/demo-drifting/calibration?since={since}"))
    assert f"{report['n']:,} of" in visitor.text("#figures")
    visitor.go(f"{DRIFTING}?until=2001-01-01")
    assert "No predictions recorded in this range" in visitor.text("#empty")
    assert "firing" in visitor.text("#alarm h2")


def test_a_figure_needs_no_page_before_it(demo):
    """Behind a load balancer, another replica may have served the page."""
    reply = demo.http.get(f"{DRIFTING}/losses?version=1&until=2100-01-01")

    assert reply.headers["content-type"].startswith("image/svg+xml")
    assert "Miscalibration" in reply.text


def test_the_steps_under_a_firing_alarm_work(visitor, server, name, tmp_path):
    server.fit(name, CHART | {"support_size": [20, 40]}, **labelled_rows(300))
    X = np.random.default_rng(1).uniform(0.1, 1, (400, 3))
    X[::2, 2] += 3
    ids, reply = predict(server, name, X.tolist())
    y = np.random.default_rng(2).random(400) < np.array(reply["probability"]) / 2
    server.use(name, "outcomes", ids=ids, y=y.astype(int).tolist())

    visitor.go(f"/ui/models/{name}/calibration")
    visitor.page.get_by_text("What to do next").click()

    visitor.inspect("calibration-steps")
    assert "less often than predicted" in visitor.text("#alarm")
    assert "Out of support Drifting" in visitor.text("#drift")
    visitor.run_commands("#alarm", tmp_path)
    visitor.page.reload()
    assert visitor.page.input_value("[name=version]") == "2"
    visitor.page.select_option("[name=version]", "1")
    visitor.click("Show", "button")
    assert "0 outcomes since its reset" in visitor.text("#alarm")
    visitor.go(f"/ui/models/{name}/versions/2")
    visitor.inspect("version-recalibrated")
    assert "recalibrated on 400 recorded outcomes" in visitor.text("#validation")


def test_each_empty_state_leads_to_the_next(visitor, server, name, tmp_path):
    server.fit(name)
    visitor.go(f"/ui/models/{name}/calibration")

    for state, words in (("empty", "No predictions recorded"), ("pending", "No outcome")):
        visitor.inspect(f"calibration-{state}")
        assert words in visitor.text("#empty h2")
        visitor.run_commands("#empty", tmp_path)
        visitor.page.reload()

    visitor.inspect("calibration-early")
    assert visitor.text("#alarm h2") == "Too few outcomes to tell"
    eventually(lambda: "Too early to tell" in server.http.get(f"/ui/models/{name}").text)


def test_drift_shows_at_once_and_with_a_date_though_outcomes_are_missing(start, page):
    model, began = MonitoredModel(start(demo=True), "demo"), datetime.now(UTC)
    random = np.random.default_rng(0)
    X = random.uniform([800, 800, 100, 100], [1000, 1000, 500, 140], (3000, 4))
    y = outcomes(model.predict(ids := new_ids(3000), X.tolist()), shift=2.5)
    model.label(ids[:2700], y[:2700])

    visitor = Visitor(page, model.server)
    visitor.go("/ui/models/demo/calibration?range=24h")

    visitor.inspect("calibration-onset")
    onset = datetime.fromisoformat(model.get()["alarm"]["onset"])
    assert abs(onset - began) < timedelta(hours=12)
    assert "The alarm is firing" in visitor.text("#alarm h2")
    assert f"too low since about {when(onset)}" in visitor.text("#alarm")
    visitor.click(when(onset))
    assert "came true more often" in visitor.text("#alarm")


def test_an_alarm_that_lacks_too_many_outcomes_does_not_reassure(visitor, server, name, tmp_path):
    model = MonitoredModel(server, name, LOGISTIC)
    p = model.predict(ids := new_ids(1500))
    model.label(ids[:500], outcomes(p[:500], shift=1.5))

    visitor.go(f"/ui/models/{name}/calibration")

    visitor.inspect("calibration-waiting")
    assert "the 1,000 that are missing here could explain that" in visitor.text("#alarm")
    assert "Pending 1,000" in visitor.text("#figures")
    assert visitor.run_commands("#alarm", tmp_path)[0]["outcome_wait"] == 86_400

    model.label(ids[:500], outcomes(p[:500]), overwrite=True)
    visitor.page.reload()
    assert "Calibrated" in visitor.text("#alarm h2")


def test_a_projection_shows_its_share_of_outliers(visitor, server, name, tmp_path):
    server.fit(name, {"kind": "pca", "n_components": 2}, y=None)
    visitor.go(f"/ui/models/{name}/calibration")
    visitor.run_commands("#empty", tmp_path)
    server.use(name, "project", X=[[9, -9, 9]] * 300)

    visitor.page.reload()

    visitor.inspect("drift")
    assert "Outliers Drifting" in visitor.text("#drift")
