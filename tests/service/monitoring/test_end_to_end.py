"""From drifting outcomes to an alert and its fix, as a real Prometheus and a browser see it."""

import json
import math
import re
import subprocess
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from tests.components import eventually, program
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, outcomes, rows
from tests.service.monitoring.prometheus import DEPLOY, RULES, Prometheus
from tests.service.running import CHART, expect

pytestmark = pytest.mark.setups("folder")
SHIFT = 1.2


@pytest.fixture
def model(start):
    return MonitoredModel(start(), "risk", LOGISTIC)


@pytest.fixture
def prometheus(model, tmp_path):
    with closing(Prometheus(tmp_path / "prometheus", model.server)) as prometheus:
        yield prometheus


def live_through(model, n, shift, seed):
    """Predict in production, where the true log odds are version 1's plus the shift."""
    ids, X = [f"{seed}-{row}" for row in range(n)], rows(n, seed)
    model.predict(ids, X)
    p = model.server.use(model.name, "predict", {"version": 1}, X=X)["probability"]
    model.label(ids, outcomes(p, shift, seed + 1000))


def assert_shown(model, prometheus, page, version, *, firing):
    """Every view of the production version gives the same verdict."""
    report = model.get()
    assert (report["version"], report["alarm"]["firing"]) == (version, firing)
    gauge = f'max(chartwise_calibration_outcomes{{model="risk", version="{version}"}})'
    eventually(lambda: prometheus.values(gauge) == [report["n"]])
    alert = {"alertname": "ChartwiseMiscalibrated", "model": "risk", "severity": "critical"}
    eventually(lambda: prometheus.firing() == [alert | {"version": str(version)}] * firing)
    page.goto(f"{model.server.url}/ui/models/risk/calibration", wait_until="domcontentloaded")
    assert page.input_value("[name=version]") == str(version)
    verdict = "The alarm is firing" if firing else "Calibrated"
    assert page.inner_text("#alarm h2").startswith(verdict)
    return report


def test_drift_raises_an_alert_that_recalibration_ends(model, prometheus, page):
    live_through(model, 1000, 0, seed=1)
    calm = assert_shown(model, prometheus, page, 1, firing=False)
    assert calm["alarm"]["n"] == 1000

    since = model.get("calibration/history")["periods"][-1]["until"]
    eventually(lambda: model.get(until=since, min_age=1)["n"] == 1000)
    live_through(model, 4000, SHIFT, seed=2)
    assert_shown(model, prometheus, page, 1, firing=True)
    assert model.get(since=since)["intercept"] == pytest.approx(SHIFT, abs=0.2)

    recalibrated = expect(201, model.send("POST", "recalibrate", {"since": since}))
    assert recalibrated["warnings"] == []
    expect(200, model.server.promote("risk", recalibrated["version"]))
    live_through(model, 3000, SHIFT, seed=3)
    report = assert_shown(model, prometheus, page, 2, firing=False)
    assert report["alarm"]["n"] == 3000
    assert (report["intercept"], report["slope"]) == pytest.approx((0, 1), abs=0.2)


def test_every_query_of_the_dashboards_has_an_answer(model, prometheus):
    server, seeds = model.server, count()
    chart = MonitoredModel(server, "chart", CHART)
    linear = MonitoredModel(server, "linear", {"kind": "linear"})
    linear.predict(ids := ["first", "second"])
    linear.label(ids, [0.5, 2])
    server.fit("pca", {"kind": "pca"})
    expect(200, server.promote("chart", server.fit("chart")["version"], "shadow"))
    files = sorted((DEPLOY / "grafana").glob("*.json"))
    dashboards = [json.loads(file.read_text()) for file in files]
    assert len(dashboards) == 2

    def filled(query, name):
        query = query.replace("$model", name).replace("$version", "1")
        return re.sub(r"\$__(rate_interval|range)", "1m", query)

    def is_answered(query):
        answers = (prometheus.values(filled(query, name)) for name in ("risk", "chart", "linear"))
        return any(math.isfinite(value) for values in answers for value in values)

    panels = [panel for dashboard in dashboards for panel in dashboard["panels"]]
    unanswered = [target["expr"] for panel in panels for target in panel["targets"]]

    def all_are_answered():
        for each in (model, chart):
            each.traffic(20, seed=next(seeds), segments={"site": ["east", "west"] * 10})
        server.use("pca", "project", X=rows(5))
        server.use("risk", "predict", X=[[0, 0.5, 0.5]] * 200)
        server.fit("pca-again", {"kind": "pca"})
        unanswered[:] = [query for query in unanswered if not is_answered(query)]
        assert next(seeds) < 150, unanswered
        return not unanswered

    eventually(lambda: prometheus.values("up") == [1])
    eventually(all_are_answered)
    for variable in (each for board in dashboards for each in board["templating"]["list"][1:]):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert prometheus.get(f"label/{label}/values", **{"match[]": filled(selector, "risk")})
    groups = prometheus.get("rules")["groups"]
    assert [rule for group in groups for rule in group["rules"] if rule["health"] != "ok"] == []
    used = set(re.findall(r"(?<![:\w])chartwise_\w+", RULES.read_text()))
    assert used <= set(prometheus.get("label/__name__/values"))


def test_the_rules_pass_their_own_tests():
    tests = Path(__file__).with_name("rules_test.yml")
    result = subprocess.run([program("promtool"), "test", "rules", tests], capture_output=True)

    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_each_alert_is_tested_and_links_to_its_entry_in_the_manual():
    rules, manual = RULES.read_text(), (DEPLOY.parent / "docs" / "alerts.md").read_text()
    alerts = re.findall(r"alert: (\w+)", rules)

    assert re.findall(r"runbook_url: docs/alerts.md#(\w+)", rules) == [*map(str.lower, alerts)]
    assert re.findall(r"^### (Chartwise\w+)$", manual, re.MULTILINE) == alerts
    assert all(name in Path(__file__).with_name("rules_test.yml").read_text() for name in alerts)
