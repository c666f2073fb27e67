"""A tuned chart flags far rows, whichever columns its members look at."""

from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise import InvalidArtifact
from chartwise.charts.extent import Extent
from tests.core.charts.tables import answers, fixed_chart, shared_table
from tests.core.samples import reloaded

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2400, 10))
Y = X[:, 0] + RANDOM.normal(0, 0.3, len(X)) > 0
COUNTS = RANDOM.poisson(50 * np.exp(X / 2)).astype(float)
SMALL = {"kind": "chart", "support_size": [30], "dimension": 1, "ridge": 1}
SPARSE = SMALL | {"geometry": "standardized", "metric": "sparse"}


def flags(model, rows):
    return answers(model, rows)["out_of_support"]


def with_extent(model, extent):
    change = msgspec.structs.replace
    return replace(model, contents=change(model.contents, fit=change(model.fit, extent=extent)))


@pytest.fixture(scope="module")
def model():
    return reloaded(chartwise.fit(SPARSE, X[:400], Y[:400]))


def test_a_far_value_in_an_ignored_column_is_flagged(model):
    ignored = np.setdiff1d(np.arange(10), model.fit.views[0].metric.columns)[0]
    rows = X[400:500].copy()
    rows[::2, ignored] = 10
    got = flags(model, rows)
    assert got[::2].all() and got[1::2].mean() < 0.1
    assert got.tolist() == [flags(model, [row])[0] for row in rows]
    assert flags(reloaded(with_extent(model, None)), rows).mean() < 0.1


@pytest.mark.parametrize("name", ["ravel_nugent", "qin_cirrhosis"])
def test_rows_of_one_rare_taxon_are_flagged(name):
    table, y, _ = shared_table(f"{name}.csv")
    held = np.arange(len(y)) % 4 == 0
    spec = SMALL | {"geometry": "aitchison", "metric": "linear"}
    model = chartwise.fit(spec, table[~held], y[~held])
    rarest = table[~held].sum(axis=0).argsort()[:30]
    assert flags(model, 1000 * np.eye(table.shape[1])[rarest]).all()
    assert flags(model, table[held]).mean() < 0.1


def test_parts_and_covariates_are_each_checked():
    frame = pd.DataFrame(COUNTS, columns=list("abcdefghij")).assign(age=50 + 9 * X[::-1, 0])
    spec = SMALL | {"geometry": "aitchison_standardized", "metric": "sparse", "covariate_weight": 0}
    model = chartwise.fit(spec | {"covariates": ["age"]}, frame[:400], Y[:400])
    rows = frame[400:600]
    assert flags(model, rows).mean() < 0.1
    assert flags(model, rows.assign(age=400)).all()
    assert flags(model, rows.assign(j=1e4)).all()


@pytest.mark.parametrize("geometry", ["hellinger", ["hellinger", "standardized"]])
def test_the_depth_of_a_composition_is_not_a_distance(geometry):
    depths = np.exp(X[::-1, :1])
    spec = SMALL | {"geometry": geometry}
    model = chartwise.fit(spec, (COUNTS * depths)[:400], Y[:400])
    outside = np.zeros(200, np.bool_)
    model.fit.extent.flag(1e4 * COUNTS[400:600], outside)
    assert model.fit.is_compositional and outside.mean() < 0.1


def test_the_validation_counts_the_rows_that_a_model_of_the_fold_flags():
    table = X[:600].copy()
    table[400:440, 9] = 10
    spec = SPARSE | {"folds": [list(range(400, 600))]}
    share = chartwise.fit(spec, table, Y[:600]).summary()["validation"]["out_of_support_share"]
    expected = flags(chartwise.fit(SPARSE, table[:400], Y[:400]), table[400:]).mean()
    assert expected >= 0.2 and share == pytest.approx(expected, abs=0.011)


def test_equal_compositions_are_within_their_own_extent():
    table = np.tile(COUNTS[0] / 7, (40, 1))
    assert not flags(chartwise.fit(SMALL | {"geometry": "hellinger"}, table, Y[:40]), table).any()


def test_a_fixed_chart_goes_by_its_neighbours_alone():
    assert fixed_chart(COUNTS[:100], Y[:100]).fit.extent is None


def test_an_extent_of_other_columns_is_refused_at_load(model):
    ball = model.fit.extent.others
    for extent in (Extent(None, None), Extent(ball, None), Extent(ball, ball)):
        with pytest.raises(InvalidArtifact):
            reloaded(with_extent(model, extent))
