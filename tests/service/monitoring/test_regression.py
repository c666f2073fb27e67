"""Recorded predictions of a number."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from tests.components import eventually
from tests.service.monitoring.monitored import MonitoredModel, new_ids
from tests.service.running import expect, run

LINEAR = {"kind": "linear"}
CHART = {"kind": "chart", "directions": "pls", "support_size": 40, "dimension": 1, "ridge": 1}
FIGURES = ("rmse", "mae", "bias", "interval_coverage", "interval_width")


def draw(n, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 2))
    return X.tolist(), 50 + 10 * X[:, 0] + random.normal(0, 2, n)


def fitted(server, name, spec=LINEAR, shift=0):
    X, y = draw(400, 0)
    return MonitoredModel(server, name, spec, X=X, y=(y + shift).tolist())


def expected(model, X, y, version=1):
    reply = model.server.use(model.name, "predict", {"version": version}, X=X, include=["interval"])
    prediction, lower, upper = (np.array(reply[key]) for key in ("prediction", "lower", "upper"))
    figures = (
        root_mean_squared_error(y, prediction),
        mean_absolute_error(y, prediction),
        np.mean(prediction - y),
        np.mean((lower <= y) & (y <= upper)),
        np.mean(upper - lower),
    )
    return pytest.approx(figures)


def figures(report):
    return tuple(report[name] for name in FIGURES)


@pytest.mark.parametrize("spec", [LINEAR, CHART], ids=["linear", "chart"])
def test_intervals_are_judged_whether_or_not_the_caller_asked_for_them(server, name, spec):
    model, (X, y), ids = fitted(server, name, spec), draw(1300, 1), new_ids(1300)
    assert model.get()["n"] == 0 and model.get("calibration/history")["periods"] == []
    plain = server.use(name, "predict", X=X[:1], ids=ids[:1])
    assert plain == server.use(name, "predict", X=X[:1]) | {"ids": ids[:1], "recorded": True}
    assert "lower" in server.use(name, "predict", X=X[:99], ids=ids[:99], include=["interval"])
    model.predict(ids, X)
    model.label(ids[:1200], y[:1200])

    report = model.get()
    assert figures(report) == expected(model, X[:1200], y[:1200])
    counts = [report[key] for key in ("outcome", "n", "n_intervals", "pending", "faults", "notes")]
    assert counts == ["number", 1200, 1200, 100, [], []]
    assert sum(each["n"] for each in report["by_status"].values()) == 1200
    periods = [each for each in model.get("calibration/history")["periods"] if each["n"]]
    assert sum(each["n"] * each["bias"] for each in periods) == pytest.approx(1200 * report["bias"])
    eventually(lambda: model.gauge("outcomes") == 1200)
    assert tuple(map(model.gauge, FIGURES)) == pytest.approx(figures(report))
    assert (model.gauge("pending"), model.gauge("brier")) == (100, None)


def test_the_gauges_forget_a_wild_outcome_an_erased_id_and_what_leaves_the_window(server, name):
    model, (X, y), ids = fitted(server, name), draw(50, 1), new_ids(50)
    model.predict(ids, X)
    model.label(ids, [1e15, *y[1:]])
    eventually(lambda: (model.gauge("rmse") or 0) > 1e13)
    model.label(ids[:1], y[:1], overwrite=True)
    model.erase(ids=ids[40:])
    eventually(lambda: model.gauge("outcomes") == 40)
    assert tuple(map(model.gauge, FIGURES)) == expected(model, X[:40], y[:40])
    model.configure(window=0.01)
    eventually(lambda: model.gauge("outcomes") == 0)
    assert model.gauge("rmse") is None


def test_a_biased_shadow_is_found_out_on_the_same_ids(server, name):
    model, (X, y), ids = fitted(server, name), draw(300, 1), new_ids(300)
    fitted(server, name, shift=4)
    expect(200, server.promote(name, 2, "shadow"))
    model.predict(ids, X)
    model.label(ids, y)
    eventually(lambda: model.get(version=2)["n"] == 300)

    comparison = model.get("comparison", version=2, against=1)
    assert figures(comparison["errors"]) == expected(model, X, y, version=2)
    assert figures(comparison["errors_against"]) == expected(model, X, y)
    assert comparison["lower"] > 0
    bias, intervals = model.get(version=2)["faults"]
    assert "too high" in bias and "intervals hold only" in intervals
    printed = run("calibration", name, "--version", "2", "--url", server.url).stdout
    assert "INTERVAL_COVERAGE" in printed and bias in printed
    assert "has no alarm" in run("alarm", name, "--url", server.url).stderr


@pytest.mark.setups("folder")
def test_records_without_an_interval_count_in_the_other_figures(start, store, name):
    model, (X, y), ids = fitted(start(), name), draw(60, 1), new_ids(60)
    model.predict(ids[:20], X[:20])
    with closing(sqlite3.connect(store.folder / "chartwise.db", timeout=20)) as database, database:
        database.execute("UPDATE predictions SET margin = NULL")
    model.predict(ids[20:], X[20:])
    model.label(ids, y)
    report = model.get()
    assert (report["n"], report["n_intervals"]) == (60, 40)
    assert figures(report)[3:] == pytest.approx(expected(model, X[20:], y[20:]).expected[3:])
    assert "without an interval" in report["notes"][0]
