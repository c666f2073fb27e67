import pickle

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import chartwise
from chartwise import InvalidInput, estimators
from chartwise.estimators import (
    ChartClassifier,
    ChartRegressor,
    DineofImputer,
    DiscriminantClassifier,
    LogisticClassifier,
    PcaTransformer,
    PipelineClassifier,
    PipelineRegressor,
)
from chartwise.kinds.registry import FITS
from tests.core.samples import CHART

FIXED = {name: value for name, value in CHART.items() if name != "kind"}
STEPS = {
    "PipelineClassifier": [{"kind": "pca"}, {"kind": "logistic"}],
    "PipelineRegressor": [{"kind": "pca"}, {"kind": "linear"}],
    "PipelineTransformer": [{"kind": "dineof"}, {"kind": "pca"}],
}
OPTIONS = {name: {"steps": steps} for name, steps in STEPS.items()}
OPTIONS |= {"ChartClassifier": FIXED, "ChartRegressor": FIXED}
EACH = [getattr(estimators, name)(**OPTIONS.get(name, {})) for name in estimators.__all__]
TO_CHART = [{"kind": "pca"}, CHART]
CHARTS = [
    PipelineClassifier(steps=TO_CHART),
    PipelineRegressor(steps=TO_CHART),
    ChartClassifier(**FIXED, global_models=["linear"], folds=2),
    ChartRegressor(**FIXED, global_models=["linear"], folds=2),
]
_RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(_RANDOM.uniform(0.1, 1, (120, 4)), columns=[*"abcd"])
Y = pd.Series(
    np.where(FRAME["a"] + _RANDOM.normal(0, 0.1, 120) > 0.55, "ill", "well"), name="state"
)


def answers(estimator, X):
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(estimator, m))
    return getattr(estimator, method)(X)


def fitted(estimator, X=FRAME):
    return clone(estimator).fit(X, (Y == "ill").astype(float))


@pytest.mark.parametrize(
    "estimator", [*EACH, *CHARTS, DiscriminantClassifier(method="qda")], ids=repr
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None)

    # That one runs only if a variable was set before scipy was imported.
    not_passed = {result["check_name"] for result in results if result["status"] != "passed"}
    assert not_passed <= {"check_array_api_input"}


def test_each_kind_has_an_estimator_whose_parameters_are_the_specs_options():
    specs = {spec.__struct_config__.tag: spec for spec in FITS if spec.learns}
    settled = {
        ChartClassifier: {"outcome"},
        ChartRegressor: {"outcome", "positive", "threshold", "prevalence"},
    }

    assert {estimator.kind for estimator in EACH} == specs.keys()
    for estimator in EACH:
        fields = msgspec.structs.fields(specs[estimator.kind])
        fields = [f for f in fields if f.name not in settled.get(type(estimator), ())]
        required = {field.name: [] for field in fields if field.required}
        defaults = {field.name: field.default for field in fields if not field.required}
        parameters = type(estimator)(**required).get_params(deep=False)
        assert parameters.keys() == {field.name for field in fields}
        assert parameters.items() >= defaults.items()


@pytest.mark.parametrize("estimator", EACH, ids=repr)
def test_answers_survive_pickling_other_column_orders_and_changes_to_the_table(estimator):
    X = np.ascontiguousarray(FRAME)
    from_array, from_frame = fitted(estimator, X), fitted(estimator)
    X[:] = 0

    expected = answers(from_frame, FRAME)

    assert list(from_frame.feature_names_in_) == [*"abcd"]
    assert np.array_equal(answers(from_frame, FRAME[[*"dcab"]]), expected)
    for original in (from_array, from_frame):
        copy = pickle.loads(pickle.dumps(original))
        assert np.array_equal(answers(copy, FRAME.to_numpy()), expected)


def test_an_estimator_is_the_model_of_its_spec():
    groups, weights = pd.Series(FRAME.index // 2), FRAME["b"]
    options = {"positive": "ill", "threshold": 0.2}

    estimator = LogisticClassifier(**options).fit(FRAME, Y, groups=groups, weights=weights)

    model = chartwise.fit({"kind": "logistic", **options}, FRAME, Y, groups=groups, weights=weights)
    expected = model.predict(FRAME)
    assert np.array_equal(estimator.predict_proba(FRAME), expected["probabilities"])
    assert np.array_equal(estimator.predict(FRAME) == "ill", expected["probability"] >= 0.2)


@pytest.mark.parametrize("estimator", CHARTS, ids=repr)
def test_whole_numbers_are_what_the_estimator_says_they_are(estimator):
    y = (4 * FRAME["a"]).astype(int)

    predicted = clone(estimator).fit(FRAME, y).predict(FRAME)

    assert (set(predicted) == set(y)) == is_classifier(estimator)
    assert np.abs(predicted - y).mean() < 0.3


def test_a_regressor_takes_fractions_as_numbers_also_as_a_step():
    steps = [PcaTransformer(), ChartRegressor(**FIXED)]

    assert PipelineRegressor(steps=steps).fit(FRAME, FRAME["a"]).score(FRAME, FRAME["a"]) > 0.9


def test_a_pipeline_is_searched_over_numpys_values():
    pipeline = make_pipeline(StandardScaler(), PcaTransformer(), ChartClassifier(**FIXED))
    grid = {
        "pcatransformer__n_components": np.array([1, 4]),
        "chartclassifier__ridge": np.logspace(0, 1, 2),
    }

    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=3, error_score="raise")
    search.fit(FRAME, Y)

    assert search.best_params_["pcatransformer__n_components"] == 4
    assert search.best_score_ > 0.8
    assert search.best_estimator_[-1].model_.features[0] == "pcatransformer0"


def test_scores_turn_back_into_rows_and_gaps_are_filled():
    pca, gappy = PcaTransformer().fit(FRAME), FRAME.mask(FRAME > 0.95)

    filled = DineofImputer().set_output(transform="pandas").fit_transform(gappy)

    np.testing.assert_allclose(pca.inverse_transform(pca.transform(FRAME)), FRAME)
    assert filled.notna().all(axis=None) and filled.mask(gappy.isna()).equals(gappy)


def test_steps_may_be_estimators():
    steps = [PcaTransformer(n_components=2), LogisticClassifier(ridge=1)]
    specs = [{"kind": "pca", "n_components": 2}, {"kind": "logistic", "ridge": 1}]

    assert PipelineClassifier(steps=steps).to_spec() == PipelineClassifier(steps=specs).to_spec()


def test_an_abstention_is_none():
    estimator = ChartClassifier(**FIXED, fallback="abstain")

    estimator.fit(FRAME[["a"]], Y, weights=FRAME["a"] > 0.4)

    assert estimator.predict([[0.0], [0.9]]).tolist() == [None, "ill"]


@pytest.mark.parametrize(
    ("estimator", "X", "y", "cause"),
    [
        (ChartClassifier(ridge=-1), FRAME, Y, "spec.ridge"),
        (
            LogisticClassifier(),
            FRAME.assign(site="x" + FRAME.index.astype(str)),
            Y,
            "'site'.*as ids",
        ),
        (LogisticClassifier(), FRAME, [*Y[:-1], np.nan], "y row 119 is missing"),
        (DiscriminantClassifier(method="class_mean_pca"), FRAME, Y, "predicts no classes"),
        (PipelineRegressor(steps=STEPS["PipelineClassifier"]), FRAME, Y, "predicts no numbers"),
    ],
)
def test_a_refusal_names_its_cause(estimator, X, y, cause):
    with pytest.raises(InvalidInput, match=cause):
        estimator.fit(X, y)


def test_a_pickle_from_before_an_option_gets_its_default():
    old = LogisticClassifier(ridge=2)
    del old.covariates

    assert pickle.loads(pickle.dumps(old)).get_params() == LogisticClassifier(ridge=2).get_params()
