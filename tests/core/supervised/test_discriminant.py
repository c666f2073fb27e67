import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax
from scipy.stats import multivariate_normal

import chartwise
from chartwise import InvalidInput
from tests.core.samples import clouds, reloaded

CLASSIFIERS = ["lda", "qda", "fisher", "mean_difference"]


def fit(X, y, **options):
    return chartwise.fit({"kind": "discriminant", **options}, X, y)


@pytest.mark.parametrize("method", ["lda", "qda"])
@pytest.mark.parametrize("n_features", [4, 60])
def test_shrinkage_matches_the_full_matrices(method, n_features):
    X, y = clouds(30, n_features, 3)
    X, new = X / 5, clouds(6, n_features, 3, seed=1)[0] / 20
    own = [np.cov(X[y == code].T, ddof=0) for code in range(3)]
    densities = []
    for code, S in enumerate(own if method == "qda" else [np.mean(own, axis=0)] * 3):
        S = 0.7 * S + 0.3 * np.trace(S) / n_features * np.eye(n_features)
        densities.append(multivariate_normal(X[y == code].mean(axis=0), S).logpdf(new))
    model = fit(X, y, method=method, shrinkage=0.3)
    expected = softmax(np.transpose(densities), axis=1)
    np.testing.assert_allclose(model.predict(new)["probabilities"], expected, rtol=1e-7)
    if method == "lda":
        directions = model.fitted()["directions"]
        np.testing.assert_allclose(directions @ S @ directions.T, np.eye(2), atol=1e-9)


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_wide_data_need_no_square_matrix(method):
    X, y = clouds(30, 5000)
    tracemalloc.start()
    model = fit(X, y, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 5
    assert any("shrinkage" in warning for warning in model.warnings) == (method in ("lda", "qda"))
    # The pseudoinverse drops the very directions in which wide classes differ most.
    assert method == "fisher" or model.predict(X)["predicted"].tolist() == y.tolist()


@pytest.mark.parametrize("method", ["lda", "qda"])
def test_units_and_offsets_change_no_probability(method):
    X, y = clouds()
    moved = X * [1e9, 1, 1e-9, 1] + [0, 1e7, 0, 0]
    plain, other = (fit(T, y, method=method).predict(T)["probability"] for T in (X, moved))
    np.testing.assert_allclose(other, plain, atol=1e-6)


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_prevalence_shifts_the_log_odds_of_the_positive_class(method):
    X, y = clouds()
    labels = np.array(["case", "control"])[y]
    plain, rare = (
        fit(X, labels, method=method, positive="case", **more) for more in ({}, {"prevalence": 0.1})
    )
    shift = logit(rare.predict(X)["probability"]) - logit(plain.predict(X)["probability"])
    np.testing.assert_allclose(shift, logit(0.1), atol=1e-5)
    assert rare.summary()["validation"]["uncertainty"] == pytest.approx(0.09)


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_validation_foretells_new_rows_and_survives_saving(method):
    model = fit(*clouds(1500), method=method)
    X, y = clouds(4000, seed=1)
    brier = model.evaluate(X, y)["brier"]
    assert model.summary()["validation"]["brier"] == pytest.approx(brier, abs=0.02)
    assert model.warnings == ()
    again = reloaded(model)
    assert again.summary()["validation"] == model.summary()["validation"]
    assert again.evaluate(X, y)["brier"] == brier


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_noise_carries_a_warning(method):
    X = np.random.default_rng(0).normal(size=(80, 20))
    assert "no clear skill" in fit(X, np.arange(80) % 2, method=method).warnings[-1]


def test_a_tiny_table_fits_without_validation():
    model = fit([[0.0], [1.0], [5.0]], ["a", "a", "b"])
    assert model.summary()["validation"] is None
    assert "no validation" in model.warnings[0]
    assert model.predict([[4.0]])["predicted"].tolist() == ["b"]


@pytest.mark.parametrize(
    ("method", "n_features", "n_classes"), [("lda", 6, 3), ("fisher", 6, 2), ("qda", 2, 3)]
)
def test_the_plane_shows_the_models_own_regions(method, n_features, n_classes):
    X, y = clouds(90, n_features, n_classes)
    model = fit(X, y, method=method)
    in_plane = model.fit.predict_in_plane(model.fitted()["sample_scores"])["probabilities"]
    expected = model.predict(X)["probabilities"]
    np.testing.assert_allclose(np.sort(in_plane, axis=0), np.sort(expected, axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "n_classes", "message"),
    [
        ({"method": "fisher", "shrinkage": 0.1}, 2, "takes no shrinkage"),
        ({"method": "mean_difference", "threshold": 0.2}, 2, "takes no threshold"),
        ({"method": "fisher"}, 3, "takes two"),
        ({"priors": [0.5, 0.5]}, 3, "one for each"),
        ({"priors": [0.5, 0.2]}, 2, "add up to 1"),
        ({"priors": [0.5, 0.5], "prevalence": 0.1}, 2, "excludes priors"),
        ({"prevalence": 0.1}, 3, "named in positive"),
        ({"shrinkage": 0}, 2, "singular"),
        ({"folds": 50}, 2, "at least 50 rows"),
        ({}, 1, "single class"),
        ({}, 20, "use kind 'linear'"),
    ],
)
def test_refusals_name_the_cause(options, n_classes, message):
    with pytest.raises(InvalidInput, match=message):
        fit(*clouds(20, 30, n_classes), **options)


@given(st.integers(0, 10_000), st.sampled_from([*CLASSIFIERS, "logistic"]))
def test_degenerate_tables_give_probabilities_or_a_clear_error(seed, method):
    random = np.random.default_rng(seed)
    n_rows, n_features = random.integers(2, 12), random.integers(1, 7)
    X = random.integers(2, size=(n_rows, n_features)) * 10.0 ** random.choice([-90, -9, 0, 9, 99])
    spec = {"kind": "discriminant", "method": method} if method in CLASSIFIERS else {"kind": method}
    try:
        model = chartwise.fit(spec, X, random.integers(random.integers(2, 4), size=n_rows))
    except InvalidInput:
        return
    reply = reloaded(model).predict(np.vstack([X, np.full(n_features, 1e100)]))
    np.testing.assert_allclose(reply["probabilities"].sum(axis=1), 1)
