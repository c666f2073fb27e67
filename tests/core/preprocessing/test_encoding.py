import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chartwise
from chartwise.estimators import ChartClassifier, LinearRegressor, LogisticClassifier
from tests.core.samples import customers

FRAME, Y = customers()
ROW = {"income": 50.0, "plan": "plus", "age": 40, "town": "town 1", "since": "2022-06-01"}
CHART = {"kind": "chart", "geometry": "standardized", "support_size": 120, "metric": "plain"}
PCA = {"kind": "pca", "scale": True}
SPECS = {
    "chart": CHART,
    "fixed chart": CHART | {"directions": "pls", "dimension": 1, "ridge": 1},
    "logistic": {"kind": "logistic"},
    "linear": {"kind": "linear"},
    "lda": {"kind": "discriminant"},
    "qda": {"kind": "discriminant", "method": "qda"},
    "fisher": {"kind": "discriminant", "method": "fisher"},
    "pipeline": {"kind": "pipeline", "steps": [PCA, {"kind": "logistic"}]},
    "dineof first": {
        "kind": "pipeline",
        "steps": [{"kind": "dineof", "scale": True}, {"kind": "logistic"}],
    },
}
each_kind = pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)


def scores(model, X, **options):
    reply = model.predict(X, **options)
    return reply["prediction"] if "prediction" in reply else reply["probabilities"][:, 1]


@each_kind
def test_every_kind_learns_from_a_typed_table_and_stores_its_encoding(spec):
    model, (new, truth) = chartwise.fit(spec, FRAME, Y), customers(seed=1)
    model.save(file := io.BytesIO())

    answers = scores(model, new)
    assert np.corrcoef(answers, truth)[0, 1] > 0.45
    assert scores(model, [ROW | {"plan": "pro"}]) > scores(model, [ROW | {"plan": "basic"}]) + 0.1
    np.testing.assert_array_equal(scores(chartwise.load(file), new), answers)
    np.testing.assert_array_equal(
        [scores(model, new[at : at + 1])[0] for at in range(9)], answers[:9]
    )


@each_kind
def test_what_training_never_saw_is_counted_and_flagged(spec):
    model = chartwise.fit(spec, FRAME, Y)
    rows = [ROW, *(ROW | cell for cell in ({"income": None}, {"age": None}, {"plan": "gold"}))]
    diagnostics = model.predict(rows)["diagnostics"]

    assert diagnostics["filled"].tolist() == [0, 1, 1, 0]
    assert diagnostics["unseen"].tolist() == [0, 0, 0, 1]
    assert diagnostics["out_of_support"].tolist() == [False, False, True, True]
    assert scores(model, rows[3:]) == scores(model, [ROW | {"plan": None}])
    assert model.predict([ROW | {"age": 4000}])["diagnostics"]["out_of_support"].all()
    assert model.predict(customers(seed=1)[0])["diagnostics"]["out_of_support"].mean() < 0.05


def test_the_request_may_rule_on_missing_cells():
    model, gappy = chartwise.fit(SPECS["logistic"], FRAME, Y), [ROW | {"age": None}]
    assert scores(model, gappy, missing="zero") == scores(model, [ROW | {"age": 0}])
    with pytest.raises(chartwise.InvalidInput, match="row 0, column 'age' is missing"):
        model.predict(gappy, missing="error")
    lacking = [{name: cell for name, cell in ROW.items() if name != "plan"}]
    assert scores(model, lacking, absent="zero") == scores(model, [ROW | {"plan": None}])


@pytest.mark.parametrize("name", ["chart", "logistic", "lda", "pipeline"])
def test_the_outcome_never_reaches_a_held_out_row(name):
    """Each pair of rows has a level and an outcome, and only a leak could tell a new pair's."""
    random, pairs = np.random.default_rng(0), np.arange(400).repeat(2)
    X = pd.DataFrame({"code": [f"c{pair}" for pair in pairs], "noise": random.normal(size=800)})
    y = random.integers(2, size=400)[pairs]

    apart, together = (chartwise.fit(SPECS[name], X, y, groups=each) for each in (None, pairs))

    assert apart.summary()["validation"]["auc"] > 0.85
    assert together.summary()["validation"]["auc"] < 0.58


def test_thousands_of_levels_take_one_column():
    random = np.random.default_rng(0)
    codes, effects = random.integers(10_000, size=60_000), random.normal(size=10_000)
    X = pd.DataFrame({"zip": np.char.add("z", codes.astype(str))})
    model = chartwise.fit({"kind": "linear"}, X, effects[codes] + random.normal(size=len(X)))

    assert model.fit.n_features == 1
    # The level's six rows leave a seventh of its variance, beside the noise.
    assert model.summary()["validation"]["rmse"] == pytest.approx(1.1, abs=0.03)


@given(st.integers(0, 100))
def test_a_few_levels_give_least_squares_on_indicators(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.choice([*"wxyz"], 60), "b": random.normal(size=60)})
    y, design = random.normal(size=60), pd.get_dummies(X).to_numpy(float)
    expected = design @ np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(LinearRegressor().fit(X, y).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("effect", "cycle"),
    [
        (lambda time: 1.0 * (time.day_of_week >= 5), "week"),
        (lambda time: np.cos(time.day_of_year / 58), "year"),
        (lambda time: np.sin(time.hour / 3.82), "day"),
        (lambda time: time.year + time.day_of_year / 365, None),
    ],
)
def test_a_date_gives_its_trend_and_the_cycles_that_help(effect, cycle):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.random(2000) * 1400, "D")
    signal, X = np.asarray(effect(times)), pd.DataFrame({"t": times})
    model = chartwise.fit({"kind": "linear"}, X, signal + random.normal(0, 0.3, 2000))

    assert np.corrcoef(scores(model, X), signal)[0, 1] > 0.9
    assert {name.split("(")[1].split(",")[0] for name in model.encoded_features[1:]} == {cycle} - {
        None
    }


def test_being_missing_can_be_the_signal():
    noise = np.random.default_rng(0).normal(size=len(Y))
    X = np.column_stack([np.where(Y & (noise > -1), np.nan, noise[::-1]), noise])
    assert LogisticClassifier().fit(X, Y).score(X, Y) > 0.85


def test_rows_without_weight_do_not_shape_the_encoding():
    weights, spoiled = 1.0 * (np.arange(len(Y)) >= 50), FRAME.copy()
    spoiled.loc[:49, "income"] = 1e6
    one, other = (chartwise.fit(SPECS["linear"], X, Y, weights=weights) for X in (FRAME, spoiled))
    np.testing.assert_allclose(scores(one, FRAME), scores(other, FRAME), atol=1e-6)


def test_an_explanation_names_the_users_columns():
    options = {name: value for name, value in SPECS["fixed chart"].items() if name != "kind"}
    estimator = ChartClassifier(**options).fit(FRAME, Y)
    rows = [ROW | {"plan": plan} for plan in ("pro", "basic")]
    explanation = estimator.model_.predict(rows, include="explanation")["explanation"]
    is_plan = explanation["columns"] == "plan"

    assert set(explanation["columns"].flat) <= {*FRAME, None}
    assert np.sign(explanation["effects"][is_plan]).tolist() == [1, -1]
    assert np.isnan(explanation["slopes"][is_plan]).all()
    assert (explanation["slopes"][explanation["columns"] == "income"] > 0).all()
    assert estimator.n_features_in_ == 5


HELLINGER = {"geometry": "hellinger"}
WITH_PARTS = {
    "chart": {"kind": "chart", "geometry": "compositional", "support_size": 60},
    "fixed chart": SPECS["fixed chart"] | {"geometry": "simplex"},
    "logistic": {"kind": "logistic", "geometry": "aitchison"},
    "lda": {"kind": "discriminant"} | HELLINGER,
    "pipeline": {"kind": "pipeline", "steps": [{"kind": "pca"} | HELLINGER, CHART]},
}


def samples(seed):
    random = np.random.default_rng(seed)
    counts = pd.DataFrame(random.poisson(random.lognormal(4, 0.7, (400, 4))), columns=[*"abcd"])
    age, sex = random.uniform(20, 80, 400), random.choice(["f", "m"], 400)
    log_odds = 2 * np.log(counts["a"] / counts["b"]) + (age - 50) / 8 + 2 * (sex == "m") - 1
    frame = pd.concat([pd.Series(age, name="age"), counts], axis=1).assign(sex=sex)
    return frame, (random.logistic(size=400) < log_odds).to_numpy()


@pytest.mark.parametrize("spec", WITH_PARTS.values(), ids=WITH_PARTS)
def test_covariates_count_beside_the_parts_and_not_among_them(spec):
    (X, y), (new, truth) = samples(0), samples(1)
    model = chartwise.fit(spec | {"covariates": ["age", "sex"]}, X, y)
    alone = chartwise.fit(spec, X[[*"abcd"]], y)
    model.save(file := io.BytesIO())
    deeper = new.assign(**{part: new[part] * 8 for part in "abcd"})

    assert (
        model.evaluate(new, truth)["brier"] < 0.75 * alone.evaluate(new[[*"abcd"]], truth)["brier"]
    )
    np.testing.assert_array_equal(scores(chartwise.load(file), deeper), scores(model, new))
    assert model.predict(new.assign(age=np.nan))["diagnostics"]["filled"].all()
    with pytest.raises(chartwise.InvalidInput, match=r"column 'c' is missing.*missing=zero"):
        model.predict(new.assign(c=np.nan))


def test_tuning_gives_no_weight_to_covariates_that_say_nothing():
    X, _ = samples(0)
    noise = pd.DataFrame(np.random.default_rng(2).normal(size=(400, 3))).add_prefix("noise")
    spec = WITH_PARTS["chart"] | {"covariates": list(noise), "dimension": 0}
    members = chartwise.fit(spec, X[[*"abcd"]].join(noise), X["a"] > X["b"]).summary()["members"]
    assert sum(member["weight"] * member["covariate_weight"] for member in members) < 0.3


def test_a_covariates_coefficient_is_in_its_own_units():
    X, y = samples(0)
    model = chartwise.fit(WITH_PARTS["logistic"] | {"covariates": ["age", "sex"]}, X, y)
    fitted, (p, q) = model.fitted(), scores(model, X.iloc[[0, 0]].assign(age=[50, 51]))
    slope = fitted["coefficients"][fitted["encoded_features"].index("age")]
    assert slope == pytest.approx(np.log(q / (1 - q)) - np.log(p / (1 - p)))


def test_a_projection_takes_what_types_names_and_leaves_covariates_out():
    model = chartwise.fit(PCA | {"types": {"plan": "category"}}, FRAME[["age", "plan"]])
    assert model.project(FRAME[["plan", "age"]])["scores"].shape == (len(Y), 3)
    X, _ = samples(0)
    model = chartwise.fit({"kind": "pca", "covariates": ["age", "sex"]} | HELLINGER, X)
    assert model.features == (*"abcd",) and "'age', 'sex'" in model.warnings[0]
    assert len(model.project(X)["scores"]) == len(X)
