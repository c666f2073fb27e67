"""Plots of tables with categories, dates, missing values and covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import chartwise
from chartwise import plots
from tests.core.plots.looking import CHART, ON_SURFACE, draw_all, points, seam_rows, texts, words

PLAIN = CHART | {"geometry": "standardized", "support_size": 80}
TYPES = {"types": {"plan": "category", "joined": "date", "shop": "category"}}
BESIDE = {"covariates": ["age", "sex"]}
PCA = {"kind": "pca", "n_components": 2}


def customers(n_rows=600):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "plan": random.choice(["basic", "plus", "pro"], n_rows, p=[0.5, 0.3, 0.2]),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, n_rows), "D"),
            "age": random.normal(40, 10, n_rows),
            "shop": [f"shop {number}" for number in random.integers(0, 50, n_rows)],
        }
    )
    odds = 3 * (frame.plan == "pro") + 3 * (frame.joined.dt.day_of_week > 4) + (frame.age - 55) / 8
    frame.loc[:2, "plan"] = "secret"
    frame.loc[10:40, "age"] = np.nan
    return frame, (odds + random.logistic(size=n_rows) > 0).to_numpy(int)


def samples():
    X, y = seam_rows()
    frame = pd.DataFrame(X / X.sum(axis=1, keepdims=True), columns=list("abcd"))
    frame.insert(0, "age", np.random.default_rng(0).uniform(20, 80, len(y)))
    frame.insert(2, "sex", np.resize(["f", "m"], len(y)))
    return frame, y


def curve(model, **options):
    return plots.draw(model, "slice", **options).axes[0].lines[0].get_data()


@pytest.mark.parametrize(
    ("table", "spec"),
    [
        (customers, PLAIN),
        (customers, {"kind": "discriminant"}),
        (customers, {"kind": "logistic"}),
        (customers, PCA | TYPES | {"missing": "zero"}),
        (customers, {"kind": "spca", "n_components": 2, "missing": "zero"} | TYPES),
        (customers, {"kind": "eof", "n_components": 2} | TYPES),
        (customers, {"kind": "pipeline", "steps": [PCA, PLAIN]}),
        (customers, {"kind": "pipeline", "steps": [{"kind": "dineof"}, PLAIN]}),
        (samples, ON_SURFACE | BESIDE | {"dimension": [0, 1]}),
        (samples, {"kind": "discriminant", "geometry": "hellinger"} | BESIDE),
        (samples, {"kind": "pipeline", "steps": [PCA | {"geometry": "hellinger"}, PLAIN]} | BESIDE),
    ],
)
def test_every_plot_is_drawn_and_names_no_rare_level(table, spec):
    frame, y = table()
    model = chartwise.fit(spec, frame, None if spec["kind"] == "eof" else y)

    for name, svg in draw_all(model).items():
        assert "secret" not in " ".join(texts(svg)), name


def test_a_slice_is_the_prediction_for_the_users_own_values():
    frame, y = customers()
    frame = frame.drop(columns="shop")
    model, row = chartwise.fit(PLAIN, frame, y), frame.iloc[20].to_dict()

    def predicted(column, values):
        return model.predict([row | {column: value} for value in values])["probability"]

    (axes,) = plots.draw(model, "slice", column="plan", row=20).axes
    levels = [label.get_text() for label in axes.get_yticklabels()]
    assert levels == ["basic", "plus", "pro"]
    assert_allclose(axes.lines[0].get_xdata(), predicted("plan", levels))
    ages, p = curve(model, column="age", row=20)
    assert_allclose(p, predicted("age", ages))
    days, p = curve(model, column="joined", row=20)
    assert_allclose(p, predicted("joined", pd.to_datetime(days, unit="D").round("s")), atol=1e-6)
    # Any other step would draw the weekly cycle as a slower one.
    assert_allclose(np.diff(days), 7)
    assert "2021" in words(plots.draw(model, "slice", column="joined"))


def test_a_slice_shows_the_most_frequent_of_thousands_of_levels():
    random = np.random.default_rng(0)
    codes = np.r_[random.integers(0, 30, 6000), np.arange(30, 2000).repeat(2)]
    model = chartwise.fit(PLAIN, [[f"z{code}"] for code in codes], codes % 2, features=["zip"])

    assert "most frequent 20 of 2,000 levels" in words(plots.draw(model, "slice"))


def test_a_part_varies_with_the_covariates_fixed():
    frame, y = samples()
    model = chartwise.fit(CHART | BESIDE | {"geometry": "hellinger"}, frame, y)

    shares, p = curve(model, column="b", row=3)

    rows, others = frame.iloc[[3] * len(p)].assign(b=shares), list("acd")
    rows[others] = rows[others].mul((1 - shares) / frame.loc[3, others].sum(), axis=0)
    assert_allclose(p, model.predict(rows)["probability"])
    with pytest.raises(chartwise.InvalidInput, match="parts of a composition"):
        curve(model, column="b", seam="age")


def test_a_covariate_can_be_varied_after_a_projection():
    frame, y = samples()
    steps = [PCA | {"geometry": "hellinger"}, PLAIN]
    model = chartwise.fit({"kind": "pipeline", "steps": steps} | BESIDE, frame, y)

    ages, p = curve(model, column="age", row=3)

    assert_allclose(p, model.predict(frame.iloc[[3] * len(p)].assign(age=ages))["probability"])
    assert "component 2" in words(plots.draw(model, "slice", column="component 2"))
    with pytest.raises(chartwise.InvalidInput, match="does not see"):
        curve(model, column="a")


def test_unfolding_and_seams_take_the_parts_alone():
    frame, y = samples()
    beside = chartwise.fit(ON_SURFACE | BESIDE | {"covariate_weight": 0}, frame, y)
    alone = chartwise.fit(ON_SURFACE, frame[list("abcd")], y)

    drawn = [points(plots.draw(model, "unfolding").axes[1]) for model in (beside, alone)]

    assert_allclose(*drawn)
    assert_allclose(curve(beside), curve(alone))


def test_tuning_has_a_strip_for_each_weight_of_the_covariates():
    model = chartwise.fit(ON_SURFACE | BESIDE | {"covariate_weight": [0, 1]}, *samples())

    labels = plots.draw(model, "tuning").axes[0].get_yticklabels()

    assert {label.get_text() for label in labels} == {"simplex,\nweight 0", "simplex,\nweight 1"}


def test_a_discriminants_axis_says_when_it_is_not_in_the_users_units():
    frame, y = samples()
    model = chartwise.fit({"kind": "discriminant"}, frame[["age", "sex"]], y)

    (axes,) = plots.draw(model, "regions").axes

    assert (axes.get_xlabel(), axes.get_ylabel()) == ("age (rescaled)", "sex = m")
