import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import chartwise
from chartwise import InvalidInput
from tests.core.samples import clouds, logistic_rows, reloaded

LOGISTIC = {"kind": "logistic", "ridge": 0}


@pytest.fixture(scope="module")
def model():
    return chartwise.fit(LOGISTIC, *logistic_rows(5000))


def test_the_report_is_plain_and_a_shift_fires_the_alarm(model):
    X, y = logistic_rows(1000, seed=1, shift=1)
    report = json.loads(json.dumps(model.evaluate(X, y), allow_nan=False))
    assert report["brier"] == pytest.approx(np.mean((model.predict(X)["probability"] - y) ** 2))
    assert report["by_status"]["converged"]["n"] == report["alarm"]["n"] == 1000
    assert report["alarm"]["firing"]


def test_a_file_sorted_by_class_fires_only_if_its_order_is_kept(model):
    X, y = logistic_rows(1000, seed=1)
    order = np.argsort(y)
    assert not model.evaluate(X[order], y[order])["alarm"]["firing"]
    assert model.evaluate(X[order], y[order], ordered=True)["alarm"]["firing"]


def test_the_alarm_counts_one_row_of_each_group(model):
    X, y = (np.repeat(values, 30, axis=0) for values in logistic_rows(100, seed=1))
    report = model.evaluate(X, y, groups=np.arange(3000) // 30)
    assert (report["n"], report["alarm"]["n"], report["alarm"]["firing"]) == (3000, 100, False)


def test_a_prevalence_asks_how_the_rows_were_sampled(model):
    rare = chartwise.fit(LOGISTIC | {"prevalence": 0.05}, *logistic_rows(5000))
    X, y = logistic_rows(1000, seed=1)
    with pytest.raises(InvalidInput, match="set sampling"):
        rare.evaluate(X, y)
    assert rare.evaluate(X, y, sampling="population")["alarm"]["firing"]
    report = rare.evaluate(X, y, sampling="case_control")
    assert not report["alarm"]["firing"]
    assert report["intercept"] == pytest.approx(0, abs=0.15)
    with pytest.raises(InvalidInput, match="fitted with a prevalence"):
        model.evaluate(X, y, sampling="case_control")


@pytest.mark.parametrize("positive", [None, "case", "control"])
def test_two_named_classes_have_one_brier_loss(positive):
    X, y = logistic_rows(300)
    labels = np.where(y, "case", "control")
    report = chartwise.fit(LOGISTIC | {"positive": positive}, X, labels).evaluate(X, labels)
    assert report["brier"] == pytest.approx(chartwise.fit(LOGISTIC, X, y).evaluate(X, y)["brier"])


def test_many_classes_are_judged_on_the_top_label():
    X, y = clouds(300, n_classes=4)
    model = chartwise.fit({"kind": "discriminant"}, X, y)
    reply = model.predict(X)
    expected = np.mean((reply["probabilities"].max(axis=1) - (reply["predicted"] == y)) ** 2)
    assert model.evaluate(X, y)["brier"] == pytest.approx(expected)


def test_refusals_name_the_cause(model):
    X, y = logistic_rows(10)
    for outcomes, message in [(y[:9], "9 entries"), (y + 2, "classes are"), (None, "send y")]:
        with pytest.raises(InvalidInput, match=message):
            model.evaluate(X, outcomes)
    with pytest.raises(InvalidInput, match="no probabilities"):
        chartwise.fit({"kind": "linear"}, X, y).evaluate(X, y)


@pytest.mark.parametrize("geometry", ["euclidean", "hellinger"])
def test_renamed_columns_are_reported(geometry):
    X, y = clouds(200, 10)
    frame = pd.DataFrame(np.exp(X), columns=list("abcdefghij"))
    model = chartwise.fit({"kind": "logistic", "geometry": geometry}, frame, y)
    options = {"absent": "zero", "unknown": "ignore"}
    same = model.evaluate(frame, y, **options)
    assert (same["unknown_column_share"], same["absent_column_share"], same["notes"]) == (0, 0, ())

    renamed = frame.rename(columns={name: f"new {name}" for name in "abcdef"})
    for table in (renamed, renamed.to_dict("records")):
        report = model.evaluate(table, y, **options)
        assert report["unknown_column_share"] == report["absent_column_share"] == 0.6
        assert "does not know" in report["notes"][0] and "lacks 60%" in report["notes"][1]
    lost = (frame[list("abcdef")].sum(axis=1) / frame.sum(axis=1)).mean()
    assert report["unknown_share"] == (pytest.approx(lost) if geometry == "hellinger" else None)


def test_rows_out_of_support_are_reported(model):
    X, y = logistic_rows(100, seed=1)
    report = model.evaluate(X + 50, y)
    assert report["out_of_support_share"] == 1
    assert "100% of the rows are out of support" in report["notes"][0]


def test_figures_over_many_classes_agree_with_scikit_learn():
    X, y = clouds(300, n_classes=4)
    model = chartwise.fit({"kind": "discriminant"}, X, y)
    reply, report = model.predict(X), json.loads(json.dumps(model.evaluate(X, y)))
    P, top = reply["probabilities"], reply["probabilities"].argmax(axis=1)
    assert report["macro_auc"] == pytest.approx(metrics.roc_auc_score(y, P, multi_class="ovr"))
    assert report["multiclass_brier"] == pytest.approx(np.square(P - np.eye(4)[y]).sum() / 300)
    assert report["confusion"] == metrics.confusion_matrix(y, top).tolist()
    precision, recall, _, n = metrics.precision_recall_fscore_support(y, top)
    found = [[each[name] for name in ("precision", "recall", "n")] for each in report["by_class"]]
    np.testing.assert_allclose(found, np.c_[precision, recall, n])
    assert f"lowest at {recall.min():.2f} for {recall.argmin()}" in report["notes"][-1]

    validation = reloaded(model).summary()["validation"]
    assert validation["multiclass_brier"] == pytest.approx(2 * validation["skill"]["brier"])
    assert np.sum(validation["confusion"]) == 300

    lone = model.evaluate(X[y == 0], y[y == 0])
    assert lone["macro_auc"] is lone["by_class"][1]["recall"] is None
