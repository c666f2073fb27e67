import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import chartwise
from chartwise import InvalidInput
from chartwise.recalibration import fit_recalibration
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
    with pytest.raises(InvalidInput, match="no predictions"):
        chartwise.fit({"kind": "pca"}, X).evaluate(X, y)
    with pytest.raises(InvalidInput, match="weights row 0 is -1"):
        model.evaluate(X, y, weights=-np.ones(10))
    with pytest.raises(InvalidInput, match="predicts a number"):
        chartwise.fit({"kind": "linear"}, X, y).evaluate(X, ["a"] * 10)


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


@pytest.mark.parametrize("positive", ["a", "b"])
def test_two_classes_are_confused_at_the_models_threshold(positive):
    X, y = logistic_rows(600)
    labels, w = np.where(y, "a", "b"), np.random.default_rng(0).uniform(0.5, 2, 600)
    model = reloaded(chartwise.fit(LOGISTIC | {"positive": positive, "threshold": 0.2}, X, labels))
    reply, report = model.predict(X), model.evaluate(X, labels, weights=w)
    expected = metrics.confusion_matrix(labels, reply["predicted"])
    np.testing.assert_array_equal(report["confusion"], expected)
    recall = metrics.recall_score(labels, reply["predicted"], average=None, sample_weight=w)
    assert [each["recall"] for each in report["by_class"]] == pytest.approx(recall)
    p, truth = reply["probability"], labels == positive
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(truth, p, sample_weight=w))
    assert "macro_auc" not in report

    check = fit_recalibration(p, 1.0 * truth, classes=model.fit.label_classes, threshold=0.2)
    for each in (model, reloaded(model.recalibrated(check))):
        np.testing.assert_allclose(each.summary()["validation"]["confusion"], expected, atol=12)


def test_a_discriminants_validation_is_confused_as_it_decides():
    X, y = logistic_rows(1000, shift=-2)
    model = chartwise.fit({"kind": "discriminant", "method": "mean_difference"}, X, y)
    expected = metrics.confusion_matrix(y, model.predict(X)["predicted"].astype(float))
    np.testing.assert_allclose(model.summary()["validation"]["confusion"], expected, atol=15)


def test_fractions_have_no_confusion(model):
    X, y = logistic_rows(100, seed=1)
    report = model.evaluate(X, 0.1 + 0.8 * y)
    assert report["confusion"] is None and "fractions" in report["notes"][-1]


def test_weights_that_undo_a_biased_sample_quiet_the_alarm(model):
    X, y = logistic_rows(6000, seed=1)
    kept = (y == 1) | (np.arange(6000) % 4 == 0)
    X, y = X[kept], y[kept]
    assert model.evaluate(X, y)["alarm"]["firing"]
    report = model.evaluate(X, y, weights=np.where(y, 1, 4))
    assert not report["alarm"]["firing"] and abs(report["intercept"]) < 0.1
    assert "in proportion to its weight" in report["notes"][0]
    assert (
        model.evaluate(X, y, weights=np.full(len(y), 7))["alarm"] == model.evaluate(X, y)["alarm"]
    )


def test_thresholds_of_a_case_control_sample_are_the_models_own():
    X, y = logistic_rows(50, seed=1)
    rare = chartwise.fit(LOGISTIC | {"prevalence": 0.05}, *logistic_rows(500))
    thresholds = rare.evaluate(X, y, sampling="case_control")["roc"]["threshold"]
    assert thresholds[:0:-1] == pytest.approx(np.sort(rare.predict(X)["probability"]))


def test_a_segments_report_is_that_of_its_rows(model):
    (X, y), (far, shifted) = logistic_rows(600, seed=1), logistic_rows(600, seed=2, shift=1.5)
    X, y, w = np.vstack([X, far]), np.r_[y, shifted], 1 + np.arange(1200) % 2
    site = [None, *["east"] * 599, *["west"] * 600]
    report = model.evaluate(X, y, weights=w, segments={"site": site})
    east, west = report["by_segment"]["site"].values()
    alone = model.evaluate(X[600:], y[600:], weights=w[600:])
    for name in west.keys() - {"alarm", "notes"}:
        assert west[name] == alone[name]
    assert (east["n"], east["alarm"]["firing"], west["alarm"]["firing"]) == (599, False, True)
    assert "none of its segments: 1 here" in report["notes"][-1]


def test_segments_share_one_chance_of_a_false_alarm(model):
    X, _ = logistic_rows(6000, seed=1)
    y = np.random.default_rng(0).random(6000) < model.predict(X)["probability"]
    parts = model.evaluate(X, y, segments={"ward": np.arange(6000) % 150})["by_segment"]["ward"]
    assert not any(each["alarm"]["firing"] for each in parts.values())


def numbers(n_rows, seed, shift=0.0, noise=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2))
    return X, X @ [2, -1] + shift + noise * random.normal(size=n_rows)


def test_a_regression_agrees_with_scikit_learn():
    model, (X, y) = chartwise.fit({"kind": "linear"}, *numbers(1000, 0)), numbers(400, 1)
    w = np.r_[0, np.random.default_rng(0).uniform(0.5, 2, 399)]
    reply = model.predict(X, include="interval")
    report = model.evaluate(X, y, weights=w, segments={"first": np.arange(400) == 0})
    report, guess = json.loads(json.dumps(report, allow_nan=False)), reply["prediction"]
    expected = {
        "n": 399,
        "rmse": metrics.root_mean_squared_error(y, guess, sample_weight=w),
        "mae": metrics.mean_absolute_error(y, guess, sample_weight=w),
        "bias": np.average(guess - y, weights=w),
        "interval_coverage": np.average((reply["lower"] <= y) & (y <= reply["upper"]), weights=w),
    }
    for figures in (report, report["by_segment"]["first"]["false"]):
        assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert report["by_segment"]["first"]["true"]["rmse"] is None
    assert (report["notes"], report["absent_column_share"]) == ([], 0)


def test_only_clear_faults_of_a_regression_are_noted():
    model = chartwise.fit({"kind": "linear"}, *numbers(1000, 0))
    (note,) = model.evaluate(*numbers(400, 1, shift=0.4, noise=0.7))["notes"]
    assert "too low" in note
    (note,) = model.evaluate(*numbers(400, 1, noise=2))["notes"]
    assert "intervals hold only" in note
    X, y = np.zeros((400, 2)), np.repeat([1.5, -0.5, 1, 0], 100)
    assert "too low" in model.evaluate(X, y)["notes"][0]
    assert not model.evaluate(X, y, groups=np.arange(400) // 100)["notes"]
