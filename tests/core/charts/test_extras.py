"""Intervals and explanations."""

from dataclasses import replace
from typing import get_args

import msgspec
import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import chartwise
from chartwise.preprocessing.geometry import COMPOSITIONAL, GeometryName
from tests.core.charts import reference
from tests.core.charts.tables import FIXED, STUDY_SIGNALS, answers, fixed_chart, study_rows
from tests.core.samples import reloaded

X, Y, _ = study_rows(300, 0)
QUERIES = study_rows(20, 1)[0]
TUNED = {"kind": "chart", "geometry": ["simplex", "standardized"]}


def test_a_fixed_charts_interval_comes_from_its_inverse_hessian():
    got = answers(fixed_chart(X, Y), QUERIES[:5], ["interval"])
    errors = [reference.predict_row(FIXED, X, Y, None, q)["standard_error"] for q in QUERIES[:5]]
    margins = norm.ppf(0.975) * np.array(errors)
    assert logit(got["upper"]) - logit(got["probability"]) == pytest.approx(margins)
    assert logit(got["probability"]) - logit(got["lower"]) == pytest.approx(margins)


def test_on_the_study_tuning_beats_the_published_chart_and_its_intervals_cover():
    covered, errors = [], []
    for seed, example in enumerate(list(STUDY_SIGNALS) * 2):
        table, y, truth = study_rows(440, seed, example)
        got, published = (
            answers(chartwise.fit(spec, table[:240], y[:240]), table[240:], ["interval"])
            for spec in (TUNED, FIXED)
        )
        covered.append((got["lower"] <= truth[240:]) & (truth[240:] <= got["upper"]))
        errors.append([np.mean((a["probability"] - truth[240:]) ** 2) for a in (got, published)])
    assert 0.9 <= np.mean(covered) <= 0.995
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 0.6 * theirs


def test_the_extras_speak_of_the_positive_class():
    first, second = (
        answers(
            fixed_chart(X, np.where(Y, "b", "a"), positive=positive),
            QUERIES,
            ["interval", "explanation"],
        )
        for positive in "ab"
    )
    assert first["lower"] == pytest.approx(1 - second["upper"])
    assert first["explanation"]["slopes"] == pytest.approx(-second["explanation"]["slopes"])


@pytest.mark.parametrize("geometry", get_args(GeometryName))
@pytest.mark.parametrize("metric", ["plain", "whitened", "linear", "ranks"])
@pytest.mark.parametrize("copies", [1, 100])
def test_slopes_are_derivatives_in_the_columns_own_units(geometry, metric, copies):
    # A list makes it a tuned model, and a flat kernel over the whole table makes it one plane.
    options = {"geometry": geometry, "metric": [metric], "support_size": 300, "bandwidth": 1e12}
    units = [1, 2, 30, 400, 5, 6]
    model = fixed_chart(np.tile(X * units, copies), Y, unfold=False, tolerance=1e-11, **options)
    row = np.tile(QUERIES[0] * units, copies)
    unit = row.sum() if geometry in COMPOSITIONAL else 1
    explanation = answers(model, [row], ["explanation"])["explanation"]
    assert explanation["slopes"][0, 0]
    for column, slope in zip(explanation["columns"][0], explanation["slopes"][0], strict=True):
        if column is not None:
            moved = np.array([row, row])
            moved[1, column] += (step := 1e-5 * row[column])
            before, after = logit(answers(model, moved)["probability"])
            assert slope == pytest.approx((after - before) / step * unit, rel=1e-3)


@pytest.mark.parametrize("geometry", [None, "compositional"])
def test_the_column_that_matters_is_named_first(geometry):
    random = np.random.default_rng(0)
    table = random.lognormal(0, 0.5, (500, 8))
    y = random.random(500) < expit(-4 * np.log(table[:, 5] / table.mean(axis=1)))
    spec = {"kind": "chart", "geometry": geometry}
    model = chartwise.fit(spec, table, y, features=list("abcdefgh"))
    explanation = answers(model, table[:100], ["explanation"])["explanation"]
    assert explanation["columns"].shape == (100, 5)
    named = (explanation["columns"][:, 0] == "f") & (explanation["slopes"][:, 0] < 0)
    assert named.mean() > 0.9
    assert (np.diff(np.abs(explanation["effects"])) <= 0).all()


def undiscounted(model):
    change = msgspec.structs.replace
    fit = change(model.fit, discounts_modes=False)
    return replace(model, contents=change(model.contents, fit=fit))


def test_a_rare_taxon_that_a_row_lacks_ranks_below_one_that_matters():
    # The outcome follows taxon 0, and richness, which moves every absent taxon's log-ratio.
    random = np.random.default_rng(0)
    richness = random.uniform(0.3, 1, 500)
    common = random.lognormal(4, 1, (500, 30)) * (random.random((500, 30)) < richness[:, None])
    rare = np.zeros((500, 20))
    rare[np.arange(40), np.arange(40) // 2] = 5
    table = np.c_[common, rare]
    y = random.random(500) < expit(10 * (richness - 0.8) + 2 * (common[:, 0] > 0))
    options = {"geometry": "aitchison_standardized", "metric": ["sparse"], "support_size": 200}
    model = reloaded(fixed_chart(table[:400], y[:400], **options))
    before, after = (
        answers(each, table[400:], ["explanation"])["explanation"]["columns"][:, 0]
        for each in (undiscounted(model), model)
    )
    assert (before >= 30).mean() > 0.5 and (after >= 30).mean() < 0.05 and (after == 0).mean() > 0.5


@pytest.mark.parametrize(("geometry", "mode"), [("standardized", 7), ("aitchison", 0)])
def test_a_mode_counts_for_its_distance_from_the_mean_and_other_cells_in_full(geometry, mode):
    table = np.c_[X[:, 2:5], np.where(np.arange(300) % 10, mode, 9)]
    model = fixed_chart(table, Y, geometry=geometry, support_size=[300])
    before, after = (
        answers(each, table[:2], ["explanation"])["explanation"]
        for each in (undiscounted(model), model)
    )
    distance = abs(mode - table[:, 3].mean()) / table[:, 3].std()
    for row, column in np.ndindex(2, 4):
        old, new = (each["columns"][row].tolist().index(column) for each in (before, after))
        step = distance if (row, column) == (1, 3) else 1
        assert after["effects"][row, new] == pytest.approx(step * before["effects"][row, old])
        assert after["slopes"][row, new] == before["slopes"][row, old]
    assert not fixed_chart(table, Y, geometry=geometry).fit.discounts_modes


def test_slopes_among_ranks_survive_a_large_offset():
    table = np.random.default_rng(0).normal(size=(300, 3)) + 1e9
    options = {"geometry": "standardized", "metric": ["ranks"], "support_size": 300}
    got, expected = (
        answers(fixed_chart(rows, table[:, 0] + Y > 1e9, **options), rows[:3], ["explanation"])
        for rows in (table, table - 1e9)
    )
    assert got["explanation"]["slopes"] == pytest.approx(expected["explanation"]["slopes"], 0.01)


def test_a_constant_names_no_column():
    explanation = answers(fixed_chart(X, Y, dimension=0), QUERIES, ["explanation"])["explanation"]
    assert set(explanation["columns"].flat) == {None}
    assert not explanation["slopes"].any()
