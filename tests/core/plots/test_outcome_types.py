"""A chart's plots for many classes and for a number."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise import plots
from tests.core.plots.looking import CHART, ON_SURFACE, draw_all, keyed, seam_rows, words

X, TWO = seam_rows()
NUMBERS = 100 + 50 * (X[:, 1] - X[:, 0]) + np.random.default_rng(0).normal(0, 2, len(X))
RANKS = NUMBERS.argsort().argsort()
OUTCOMES = {"two": TWO, "many": np.array([*"abcd"])[RANKS // 30], "number": NUMBERS}
PLAIN = CHART | {"geometry": "standardized"}


@cache
def blended(outcome):
    spec = ON_SURFACE | {"dimension": [0, 1], "global_models": ["trees", "linear"]}
    return chartwise.fit(spec, X, OUTCOMES[outcome])


def curves(figure):
    return [line for line in figure.axes[0].lines if line.get_linewidth() == 1.8]


@pytest.mark.parametrize("outcome", ["many", "number"])
def test_every_plot_is_drawn(outcome):
    fixed = chartwise.fit(ON_SURFACE, X, OUTCOMES[outcome])

    assert draw_all(fixed).keys() == {"slice", "unfolding", "statuses"}
    assert draw_all(blended(outcome), narrow=True).keys() >= {"slice", "tuning", "statuses"}


@pytest.mark.parametrize("outcome", ["many", "number"])
def test_a_slice_has_the_models_answers(outcome):
    model = chartwise.fit(PLAIN, X, OUTCOMES[outcome])

    figure = plots.draw(model, "slice", column=0, row=3)

    queries = np.tile(X[3], (160, 1))
    queries[:, 0] = curves(figure)[0].get_xdata()
    reply = model.predict(queries)
    if outcome == "number":
        answers = {"Prediction": reply["prediction"]}
    else:
        answers = dict(zip(reply["classes"], reply["probabilities"].T, strict=True))
    for name, curve in zip(keyed(figure), curves(figure), strict=False):
        np.testing.assert_allclose(curve.get_ydata(), answers[name])
    assert ("95% prediction interval" in keyed(figure)) == (outcome == "number")


def test_among_many_classes_no_level_lacks_its_top_one():
    levels = np.array([*"abcdefgh"])[RANKS // 15]
    model = chartwise.fit(PLAIN, pd.DataFrame({"x": X[:, 2], "kind": levels}), levels)

    figure = plots.draw(model, "slice", column="kind")

    assert "likeliest 5 of 8 classes" in words(figure) and "Likeliest other" in keyed(figure)
    dots = [line.get_xdata() for line in figure.axes[0].lines if line.get_markersize() == 5]
    assert np.max(dots, axis=0).min() > 0.3


@pytest.mark.parametrize(
    ("outcome", "measure"), [("two", "brier"), ("many", "multiclass_brier"), ("number", "rmse")]
)
def test_tunings_lines_are_on_the_scale_of_its_points(outcome, measure):
    model = blended(outcome)
    summary, y = model.summary(), OUTCOMES[outcome]

    figure = plots.draw(model, "tuning")

    *_, trees, linear, tuned, _, flat = (line.get_xdata() for line in figure.axes[0].lines)
    constant = {"two": TWO.var(), "many": 0.75, "number": NUMBERS.std()}[outcome]
    assert (tuned[0], flat[0]) == pytest.approx((summary["validation"][measure], constant), 1e-3)
    # The strongest ridge leaves little but the constant.
    assert 0.7 * constant < linear[0] < 1.1 * constant
    assert len(trees) + len(linear) == len(summary["global_candidates"])
    assert words(figure).count("weight") == len(summary["global_members"]) > 0
    assert ("RMSE" in words(figure)) == (y is NUMBERS)
