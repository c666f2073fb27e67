"""Charts of many classes and of numbers, and the global members of any chart."""

import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

import chartwise
from chartwise import InvalidArtifact, InvalidInput
from chartwise.charts.family import Link
from chartwise.supervised.regression import validate_regression
from tests.core.charts import reference
from tests.core.charts.tables import FIXED, answers, fixed_chart, saved
from tests.core.samples import reloaded

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(400, 4)), RANDOM.normal(size=(2000, 4))
QUICK = {"kind": "chart", "geometry": "standardized", "metric": ["plain", "linear"]}
WITH_TREES = QUICK | {"global_models": ["trees", "linear"]}
PLANE = {"geometry": "standardized", "support_size": 400, "bandwidth": 1e12, "dimension": 4}


def numbers(table, seed):
    """The noise grows with the second column."""
    noise = np.random.default_rng(seed).normal(size=len(table)) * np.exp(table[:, 1] / 2)
    return 1000 + 30 * table[:, 0] + 20 * np.abs(table[:, 1]) + 10 * noise


def class_probabilities(table):
    return softmax(2 * np.c_[table[:, 0], -table[:, 0], table[:, 1] ** 2 - 1], axis=1)


def labels(table, seed):
    draws = np.random.default_rng(seed).random((len(table), 1))
    return np.array(list("abc"))[(draws > class_probabilities(table).cumsum(axis=1)).sum(axis=1)]


@pytest.fixture(scope="module")
def regression():
    return reloaded(chartwise.fit(WITH_TREES, X, numbers(X, 1)))


@pytest.fixture(scope="module")
def classifier():
    return reloaded(chartwise.fit({"kind": "chart"}, X, labels(X, 1)))


@pytest.mark.parametrize(
    ("y", "outcome"),
    [
        (["a", "b", "c"], "classes"),
        ([3, 7], "classes"),
        ([0.1, 0.5, 0.9], "classes"),
        ([1.5, 2, 3], "number"),
        (list(range(21)), "number"),
    ],
)
def test_the_outcome_follows_from_y(y, outcome):
    model = fixed_chart(np.abs(X), np.resize(y, 400))
    assert model.spec.outcome == outcome
    assert ("prediction" in model.predict(np.abs(X[:1]))) == (outcome == "number")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 2, 3], {}, "3 different whole numbers .* outcome=classes or outcome=number"),
        (list(range(20)), {}, "20 different whole numbers"),
        (["a", "b"], {"outcome": "number"}, "y is text"),
        ([1.5, 2, 3], {"prevalence": 0.1}, "need two classes, but y is a number"),
        (["a", "b", "c"], {"threshold": 0.1}, "need two classes"),
    ],
)
def test_an_unclear_outcome_is_refused(y, options, message):
    with pytest.raises(InvalidInput, match=message):
        fixed_chart(np.abs(X), np.resize(y, 400), **options)


def test_outcome_settles_whole_numbers_in_a_pipeline_too():
    steps = [{"kind": "pca"}, FIXED | {"geometry": "euclidean", "outcome": "classes"}]
    y = np.arange(400) % 3
    assert chartwise.fit({"kind": "pipeline", "steps": steps}, X, y).predict(X)["classes"] == (
        0,
        1,
        2,
    )
    assert fixed_chart(np.abs(X), y, outcome="number").predict(np.abs(X))["prediction"].std() > 0


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    geometry=st.sampled_from(["standardized", "simplex"]),
    directions=st.sampled_from(["pca", "pls"]),
    support_size=st.sampled_from([6, 40]),
    dimension=st.sampled_from([2, 0]),
    n_classes=st.sampled_from([0, 3, 7]),
)
def test_fixed_charts_agree_with_the_reference(seed, n_classes, **options):
    random = np.random.default_rng(seed)
    table, weights = random.random((103, 4)) + np.array([2, 2, 0, 0]), random.uniform(1, 3, 100)
    y = np.arange(100) % n_classes if n_classes else random.normal(50, 9, 100)
    spec = FIXED | options | {"outcome": "classes" if n_classes else "number"}
    got = chartwise.fit(spec, table[3:], y, weights=weights).predict(table[:3])
    for row, query in enumerate(table[:3]):
        if n_classes:
            each = [
                reference.predict_row(spec, table[3:], y == code, weights, query, 1 / n_classes)
                for code in range(n_classes)
            ]
            p = np.array([answer["probability"] for answer in each])
            assert got["probabilities"][row] == pytest.approx(p / p.sum(), abs=1e-6)
        else:
            expected = reference.predict_row(spec, table[3:], y, weights, query)["prediction"]
            assert got["prediction"][row] == pytest.approx(expected)


def test_a_flat_kernel_over_all_directions_is_least_squares():
    y = numbers(X, 1)
    got = answers(fixed_chart(X, y, **PLANE, ridge=0), QUERIES[:5], ["explanation"])
    peer = LinearRegression().fit(X, y)
    assert got["prediction"] == pytest.approx(peer.predict(QUERIES[:5]))
    columns = got["explanation"]["columns"][0].astype(int)
    assert got["explanation"]["slopes"][0] == pytest.approx(peer.coef_[columns], rel=1e-4)
    assert got["explanation"]["effects"][0] == pytest.approx((peer.coef_ * X.std(axis=0))[columns])


@pytest.mark.parametrize("global_models", [[], ["linear"]])
def test_slopes_among_many_classes_are_those_of_the_top_classs_log_odds(global_models):
    model = fixed_chart(X, labels(X, 1), **PLANE, global_models=global_models, tolerance=1e-11)
    assert len(model.summary()["global_members"]) == len(global_models)
    explanation = answers(model, QUERIES[:1], ["explanation"])["explanation"]
    for column, slope in zip(explanation["columns"][0], explanation["slopes"][0], strict=True):
        rows = QUERIES[:1] + np.outer([0, 1e-5], np.eye(4)[column])
        before, after = logit(model.predict(rows)["probabilities"].max(axis=1))
        assert slope == pytest.approx((after - before) / 1e-5, rel=1e-3)


def test_a_number_is_predicted_better_than_by_a_line_and_validated_honestly(regression):
    y = numbers(QUERIES, 2)
    ours = np.std(regression.predict(QUERIES)["prediction"] - y)
    line = np.std(LinearRegression().fit(X, numbers(X, 1)).predict(QUERIES) - y)
    validation = regression.summary()["validation"]
    assert ours < 0.85 * line and validation["rmse"] == pytest.approx(ours, rel=0.2)
    assert validation["rmse"] < min(validation["baselines"].values())
    assert regression.summary()["importance"]["columns"][0]["name"] == 0


@pytest.mark.parametrize(
    "spec", [WITH_TREES, FIXED | {"geometry": "euclidean"}, {"kind": "linear"}]
)
def test_prediction_intervals_cover(spec):
    model = reloaded(chartwise.fit(spec, X, numbers(X, 1)))
    got, y = answers(model, QUERIES, ["interval"]), numbers(QUERIES, 2)
    assert 0.92 < np.mean((got["lower"] <= y) & (y <= got["upper"])) < 0.98


@pytest.mark.parametrize(
    "spec",
    [WITH_TREES, FIXED | {"geometry": "euclidean"}, {"kind": "linear"}],
    ids=["tuned", "fixed", "linear"],
)
def test_an_amount_is_not_said_to_be_negative(spec):
    table = np.vstack([X, QUERIES])
    y = np.maximum(table[:, 0] + np.random.default_rng(1).normal(size=len(table)) / 2, 0) ** 2
    got = answers(reloaded(chartwise.fit(spec, X, y[:400])), QUERIES, ["interval"])
    # A line stays a line.
    assert (got["prediction"].min() >= 0) == (spec["kind"] == "chart")
    assert (got["lower"] >= np.minimum(got["prediction"], 0)).all() and got["upper"].min() >= 0
    assert 0.91 < np.mean((got["lower"] <= y[400:]) & (y[400:] <= got["upper"])) < 0.99


def test_prediction_intervals_are_wider_where_the_noise_is(regression):
    got = answers(regression, QUERIES, ["interval"])
    widths = got["upper"] - got["lower"]
    assert widths[QUERIES[:, 1] > 1].mean() > 1.25 * widths[QUERIES[:, 1] < -0.5].mean()


def test_many_classes_get_near_their_true_probabilities(classifier):
    got, truth = answers(classifier, QUERIES, ["interval"]), class_probabilities(QUERIES)
    assert got["probabilities"].sum(axis=1) == pytest.approx(1)
    forest = RandomForestClassifier(random_state=0).fit(X, labels(X, 1)).predict_proba(QUERIES)
    assert np.mean((got["probabilities"] - truth) ** 2) < np.mean((forest - truth) ** 2)
    of_top = truth[np.arange(len(truth)), got["probabilities"].argmax(axis=1)]
    assert np.mean((got["lower"] <= of_top) & (of_top <= got["upper"])) > 0.9
    assert len(classifier.summary()["validation"]["by_class"]) == 3


@pytest.mark.parametrize("name", ["regression", "classifier"])
def test_a_rows_answer_does_not_depend_on_its_batch(name, request):
    model = request.getfixturevalue(name)
    whole, alone = (answers(model, rows, model.fit.extras) for rows in (QUERIES, QUERIES[-1:]))
    for reply in (whole, alone):
        reply |= {f"explained {key}": value for key, value in reply.pop("explanation").items()}
    for key in alone.keys() - {"classes"}:
        np.testing.assert_array_equal(whole[key][-1:], alone[key], key)


def test_a_numbers_units_change_nothing():
    y = numbers(X, 1)
    plain, scaled = (
        answers(
            chartwise.fit(QUICK | {"outcome": "number"}, X, y * unit), QUERIES[:20], ["interval"]
        )
        for unit in (1, 2**-99)
    )
    for name in ("prediction", "lower"):
        assert scaled[name] * 2**99 == pytest.approx(plain[name])


def test_trees_follow_a_sharp_rule_and_explain_it_and_a_chart_still_diagnoses():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.exponential(size=(1500, 8)), columns=list("abcdefgh"))
    rule = ((table.a > 0.5) & (table.b < 1) | (table.c > 2)).to_numpy()
    with_trees, without = (
        chartwise.fit(QUICK | {"global_models": names}, table[:700], rule[:700])
        for names in (["trees"], [])
    )
    got = answers(with_trees, table[700:], ["explanation"])
    worse = without.predict(table[700:])["probability"]
    assert np.mean((got["probability"] - rule[700:]) ** 2) < np.mean((worse - rule[700:]) ** 2) / 4
    assert set(got["explanation"]["columns"][:, 0]) == set("abc")
    assert set(got["status"]) <= {"converged", "constant"} and got["effective_support"].min() > 1
    summary = with_trees.summary()
    assert sum(each["weight"] for each in summary["members"] + summary["global_members"]) == (
        pytest.approx(1)
    )
    assert {each["name"] for each in summary["importance"]["columns"][:3]} == set("abc")


def test_an_interaction_among_many_columns_is_found_important():
    table = np.random.default_rng(0).normal(size=(600, 60))
    spec = {"kind": "chart", "metric": ["relevance"], "geometry": "standardized"}
    importance = chartwise.fit(spec, table, table[:, 7] * table[:, 41]).summary()["importance"]
    assert importance["n_tried"] < 60
    assert {each["name"] for each in importance["columns"][:2]} == {7, 41}


def test_random_trees_can_split_off_a_columns_highest_value():
    table = np.c_[np.arange(300) % 3, X[:300, 0]]
    spec = FIXED | {"geometry": "euclidean", "global_models": ["random_trees"], "outcome": "number"}
    summary = chartwise.fit(spec, table, 5.0 * (table[:, 0] == 2)).summary()
    assert min(each["loss"] for each in summary["global_candidates"]) < 0.05


def test_intervals_among_hundreds_of_columns_allow_for_what_was_not_learned():
    covered = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        table = random.normal(size=(600, 300))
        truth = expit(table[:, :40].sum(axis=1) / 4)
        model = chartwise.fit(QUICK, table[:200], random.random(200) < truth[:200])
        got = answers(model, table[200:], ["interval"])
        covered.append((got["lower"] <= truth[200:]) & (truth[200:] <= got["upper"]))
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("y", [RANDOM.normal(size=150), RANDOM.choice(list("abcd"), 150)])
def test_noise_shows_no_skill(y):
    assert "no clear skill" in chartwise.fit(WITH_TREES, X[:150], y).warnings[0]


def test_members_that_are_all_sure_give_a_narrow_interval():
    table, y = load_wine(return_X_y=True)
    model = chartwise.fit(WITH_TREES | {"outcome": "classes"}, table[::2], y[::2])
    got = answers(model, table[1::2], ["interval"])
    is_sure = got["probabilities"].max(axis=1) > 0.999
    assert is_sure.sum() > 10 and np.median(got["lower"][is_sure]) > 0.9
    assert (got["upper"][is_sure] == 1).all()


def test_skill_shows_despite_a_few_huge_outcomes():
    y, prediction, folds = np.r_[300, X[1:, 0]], np.r_[100, 0.9 * X[1:, 0]], np.arange(400) % 5
    assert not validate_regression(prediction, y, np.ones(400), None, folds, X[:, :0])[2]


def test_covariates_without_weight_are_hidden_from_global_members_too():
    table = pd.DataFrame(np.exp(X[:150]), columns=["a", "b", "c", "age"])
    spec = {"kind": "chart", "geometry": "hellinger", "covariates": ["age"], "covariate_weight": 0}
    model = chartwise.fit(spec, table, X[:150, 0] + X[:150, 3])
    assert model.summary()["global_members"]
    young, old = (model.predict(table.assign(age=age))["prediction"] for age in (0.5, 3.0))
    assert (young == old).all()


def test_a_library_that_does_not_load_is_named_with_a_way_out(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(InvalidInput, match=r"libgomp\.so\.1.*libgomp1.*global_models"):
        chartwise.fit({"kind": "chart"}, X, numbers(X, 1))
    assert chartwise.fit(QUICK | {"global_models": ["linear"]}, X[:50], numbers(X[:50], 1))


def test_stored_trees_answer_without_their_library(classifier, tmp_path):
    assert any("trees" in each for each in classifier.summary()["global_members"])
    classifier.save(tmp_path / "model")
    program = (
        "import sys, chartwise; model = chartwise.load(sys.argv[1]); model.warm_up();"
        "model.summary(); assert 'lightgbm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)


def test_wine_is_fitted_by_default_and_the_threads_change_nothing(monkeypatch):
    table, y = load_wine(return_X_y=True)
    models = []
    for threads in "13":
        monkeypatch.setenv("CHARTWISE_THREADS", threads)
        models.append(chartwise.fit({"kind": "chart", "outcome": "classes"}, table, y))
    assert saved(models[0]) == saved(models[1])
    assert models[0].summary()["validation"]["multiclass_brier"] < 0.05


Y = numbers(X[:80], 1)
AWKWARD = {
    "five rows": {"X": X[:5], "y": Y[:5]},
    "a constant": {"X": X[:80], "y": np.full(80, 7.3), "outcome": "number"},
    "an exact line": {"X": X[:80], "y": 3 * X[:80, 0]},
    "one value apart": {"X": X[:80], "y": np.arange(80) == 0, "outcome": "number"},
    "an outlier": {"X": X[:80], "y": np.r_[1e99, Y[1:]]},
    "a weightless outlier": {"X": X[:80], "y": np.r_[1e99, Y[1:]], "weights": np.arange(80)},
    "equal rows": {"X": np.ones((80, 3)), "y": Y},
    "equal rows of classes": {"X": np.ones((80, 3)), "y": labels(X[:80], 1)},
    "one column of classes": {"X": X[:80, :1], "y": np.arange(80) % 9, "outcome": "classes"},
    "a class of one row": {"X": X[:80], "y": ["z", *labels(X[:79], 1)]},
    "wide classes": {"X": RANDOM.normal(size=(30, 600)), "y": list("abc") * 10},
    "uneven weights": {"X": X[:80], "y": Y, "weights": 10.0 ** RANDOM.uniform(-90, 90, 80)},
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_give_finite_answers(case):
    data = dict(AWKWARD[case])
    model = reloaded(chartwise.fit({"kind": "chart", "outcome": data.pop("outcome", None)}, **data))
    got = answers(model, np.vstack([data["X"][:5], data["X"][0] * 0 + 1e100]), model.fit.extras)
    middle = got["prediction"] if "prediction" in got else got["probabilities"].max(axis=1)
    assert (got["lower"] <= middle + 1e-12).all() and (middle <= got["upper"] + 1e-12).all()
    assert np.isfinite(got["explanation"]["slopes"]).all() and got["out_of_support"][-1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda fit: {"outcomes": fit.outcomes + 1},
        lambda fit: {"outcomes": fit.outcomes / 2},
        lambda fit: {"link": Link((0.0, 0.0))},
        lambda fit: {"classes": None},
        lambda fit: {"views": ()},
    ],
)
def test_a_damaged_model_is_refused_at_load(classifier, damage):
    change = msgspec.structs.replace
    fit = change(classifier.fit, **damage(classifier.fit))
    with pytest.raises(InvalidArtifact):
        reloaded(replace(classifier, contents=change(classifier.contents, fit=fit)))
