"""The page of a chart that has global members, for each type of outcome."""

import numpy as np
import pytest

from chartwise_service.ui.formats import like, number, percent
from tests.core.samples import CHART, clouds

pytestmark = pytest.mark.setups("folder")
BLENDED = CHART | {"global_models": ["linear"]}


def tried(visitor, name, X, y, row):
    summary = visitor.server.fit(name, BLENDED, X=X.tolist(), y=y.tolist())["summary"]
    visitor.go(f"/ui/models/{name}/versions/1")
    for box, value in zip(visitor.page.locator("[name=cell]").all(), row.tolist(), strict=True):
        box.fill(str(value))
    visitor.click("Try this row", "button")
    visitor.page.click("#members summary")
    (whole,) = summary["global_members"]
    assert f"{percent(whole['weight'])} A linear model" in visitor.text("#members")
    assert f"give {percent(whole['weight'])} of the answer" in visitor.text("#answer")
    reply = visitor.server.use(name, "predict", X=[row.tolist()], include=["interval"])
    return summary["validation"], reply


def test_with_many_classes_the_interval_is_the_top_ones(visitor, name):
    X, y = clouds(200, n_classes=4)
    validation, reply = tried(visitor, name, X, np.array([*"abcd"])[y], X[y == 3].mean(axis=0))

    visitor.inspect("chart-classes")
    p, lower = max(reply["probabilities"][0]), reply["lower"][0]
    assert f"of class d {percent(p)} 95% interval: {percent(lower)}" in visitor.text("#answer")
    assert f"nearest rows {2 * validation['baselines']['local_constant']:.3f}" in visitor.text()


def test_a_number_comes_with_its_prediction_interval(visitor, name):
    X, _ = clouds(200)
    validation, reply = tried(visitor, name, X[:, 1:], X @ [10, 20, 30, 0], X.mean(axis=0)[1:])

    visitor.inspect("chart-number")
    (lower,), (upper,) = reply["lower"], reply["upper"]
    ends = " to ".join(like(end, upper - lower) for end in (lower, upper))
    assert f"95% prediction interval: {ends}" in visitor.text("#answer")
    assert f"nearest rows {number(validation['baselines']['local_constant'])}" in visitor.text()


def test_a_chart_of_a_number_may_abstain(visitor, name):
    X, spec = np.arange(60.0)[:, None], CHART | {"fallback": "abstain"}
    weights = [0] * 30 + [1] * 30
    visitor.server.fit(name, spec, X=X.tolist(), y=np.sqrt(X[:, 0]).tolist(), weights=weights)
    visitor.go(f"/ui/models/{name}/versions/1")
    visitor.page.fill("[name=cell]", "0")
    visitor.click("Try this row", "button")

    assert "So it gives no prediction" in visitor.text("#answer")
