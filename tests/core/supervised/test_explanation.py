"""Explanations of linear rules."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LinearRegression

import chartwise
from chartwise.errors import UnsupportedOperation
from tests.service.keep import KEPT

LINEAR, LOGISTIC, LDA = {"kind": "linear"}, {"kind": "logistic"}, {"kind": "discriminant"}
RANDOM = np.random.default_rng(0)
X = RANDOM.gamma(4, size=(300, 4)) * [1, 10, 0.1, 1]
SCORE = np.log(X[:, 0] / X[:, 2] / 10) + RANDOM.normal(size=300) / 2
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(plan=RANDOM.choice(list("xyz"), 300))


def explained(model, rows):
    return model.predict(rows, include="explanation")["explanation"]


def score(model, rows):
    reply = model.predict(rows)
    if "prediction" in reply:
        return reply["prediction"]
    many = len(reply["classes"]) > 2
    return logit(reply["probabilities"].max(axis=1) if many else reply["probability"])


def test_effects_are_coefficients_times_distances_from_the_mean():
    theirs = LinearRegression().fit(X, SCORE).coef_ * (X - X.mean(axis=0))
    found = explained(chartwise.fit(LINEAR, X, SCORE), X)
    order = np.argsort(-np.abs(theirs), axis=1)
    assert found["columns"].tolist() == order.tolist()
    np.testing.assert_allclose(found["effects"], np.take_along_axis(theirs, order, axis=1))


SPECS = [
    (LINEAR, SCORE),
    (LOGISTIC | {"positive": False}, SCORE > 0),
    (LOGISTIC | {"geometry": "aitchison", "covariates": ["d", "plan"]}, SCORE > 0),
    (LDA | {"geometry": "hellinger", "covariates": ["d", "plan"]}, SCORE > 0),
    (LDA, SCORE > 0),
    (LDA | {"method": "fisher"}, SCORE > 0),
    (LOGISTIC, np.digitize(SCORE, [-0.5, 0.5])),
    (LDA, np.digitize(SCORE, [-0.5, 0.5])),
]


@pytest.mark.parametrize(("spec", "y"), SPECS)
def test_slopes_are_derivatives_and_effects_add_up(spec, y):
    model, rows = chartwise.fit(spec, FRAME, y), FRAME[:20]
    found = explained(model, rows)
    assert all(sorted(names) == list(FRAME) for names in found["columns"].tolist())
    assert np.isnan(found["slopes"][found["columns"] == "plan"]).all()
    for name in "abcd":
        unit = rows[list("abc")].sum(axis=1) if "geometry" in spec and name != "d" else 1
        rise = score(model, rows.assign(**{name: rows[name] + 1e-8 * unit})) - score(model, rows)
        slopes = found["slopes"][found["columns"] == name]
        np.testing.assert_allclose(slopes, rise / 1e-8, rtol=1e-3, atol=1e-5)
    if y.dtype != np.int64:
        assert np.ptp(score(model, rows) - found["effects"].sum(axis=1)) < 1e-8
    for at in range(5):
        alone = explained(model, rows[at : at + 1])
        for name in ("effects", "slopes"):
            np.testing.assert_array_equal(alone[name][0], found[name][at])


@pytest.mark.parametrize("geometry", ["euclidean", "hellinger", "aitchison"])
@pytest.mark.parametrize("spec", [LOGISTIC, LDA], ids=["logistic", "lda"])
def test_a_rare_taxon_counts_only_where_it_occurs(spec, geometry):
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(2, 100, (600, 40)))
    counts[:, 10:] *= random.random((600, 30)) < 0.02
    y = (counts[:, 0] + random.normal(0, 50, 600) > counts[:, 1]) | (counts[:, 20] > 0)
    found = explained(chartwise.fit(spec | {"geometry": geometry}, counts, y), counts)
    leading = found["columns"][:, :2].astype(int)
    assert (np.take_along_axis(counts, leading, axis=1) == 0).mean() < 0.01
    assert (found["columns"][counts[:, 20] > 0] == 20).any(axis=1).mean() > 0.8


def test_a_flagged_missing_cell_has_no_slope():
    frame = FRAME.assign(d=FRAME["d"].mask(SCORE > 0.5))
    found = explained(chartwise.fit(LOGISTIC, frame, SCORE > 0), frame)
    is_d = found["columns"] == "d"
    assert np.isnan(found["slopes"][is_d]).tolist() == (SCORE > 0.5).tolist()
    assert (found["effects"][is_d][SCORE > 0.5] > 1).all()


@pytest.mark.parametrize(
    ("first", "options", "names"),
    [
        ({"kind": "dineof"}, {}, set("abcd")),
        ({"kind": "pca", "n_components": 2}, {}, {"component_0", "component_1"}),
        (
            {"kind": "pca", "n_components": 1, "geometry": "aitchison"},
            {"covariates": ["d", "plan"]},
            {"component_0", "d", "plan"},
        ),
    ],
)
def test_a_pipeline_names_what_reaches_its_last_step(first, options, names):
    frame = FRAME if options else FRAME[list("abcd")]
    spec = {"kind": "pipeline", "steps": [first, LOGISTIC]} | options
    model = chartwise.fit(spec, frame, SCORE > 0)
    assert set(explained(model, frame)["columns"].flat) == names
    assert {each["name"] for each in model.summary()["importance"]["columns"]} == set(frame)


def test_a_constant_column_is_not_named():
    rows = np.column_stack([X[:, 0], np.ones(300)])
    assert explained(chartwise.fit(LINEAR, rows, SCORE), rows[:1])["columns"].tolist() == [
        [0, None]
    ]


def test_qda_offers_none():
    with pytest.raises(UnsupportedOperation, match="cannot include 'explanation'"):
        explained(chartwise.fit(LDA | {"method": "qda"}, X, SCORE > 0), X)


def test_released_artifacts_explain():
    kinds = set()
    for model in map(chartwise.load, KEPT.glob("*/objects/artifacts/*.zip")):
        if model.spec.kind != "chart" and "explanation" in model.fit.extras:
            found = explained(model, np.arange(1.0, model.fit.n_features + 1)[None])
            assert np.abs(found["effects"]).sum() > 0
            kinds.add(model.spec.kind)
    assert kinds >= {"linear", "logistic", "discriminant"}
