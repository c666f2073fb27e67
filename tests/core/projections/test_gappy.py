import numpy as np
import pytest
from numpy.testing import assert_allclose

import chartwise
from chartwise import InvalidInput, Limits
from chartwise.kinds.base import FitContext
from chartwise.projections.eof import GappyTable
from tests.core.projections import plain
from tests.core.samples import reloaded

TRUTH = plain.signal_table(60, 12)
GAPPY = plain.with_missing(TRUTH)


def test_covariance_divides_by_shared_rows():
    table = GappyTable(np.array([[1, 2, np.nan], [3, np.nan, np.nan], [np.nan, 1, 4]]))
    assert_allclose(table.covariance(), [[5, 2, 0], [2, 2.5, 4], [0, 4, 16]])


@pytest.mark.parametrize(("n_columns", "count"), [(12, 12), (600, 2)])
def test_negative_eigenvalues_are_never_reported_as_variance(n_columns, count):
    X = plain.with_missing(plain.signal_table(60, n_columns), 0.4)
    values = np.linalg.eigvalsh(GappyTable(X - np.nanmean(X, axis=0)).covariance())[::-1]
    assert values[-1] < 0
    model = chartwise.fit({"kind": "eof", "recursive": False, "n_components": count}, X)
    assert_allclose(model.summary()["explained_variance"], values[values > 0][:count])


@pytest.mark.parametrize("spec", [{"kind": "eof"}, {"kind": "dineof"}])
def test_training_rows_get_their_own_scores_and_gaps_are_filled_well(spec):
    model = chartwise.fit(spec, GAPPY)
    assert (model.project(GAPPY)["scores"] == model.fitted()["scores"]).all()
    filled, missing = model.impute(GAPPY)["X"], np.isnan(GAPPY)
    assert (filled[~missing] == TRUTH[~missing]).all()
    assert (filled - TRUTH)[missing].std() < 0.5 * (TRUTH - TRUTH.mean(axis=0))[missing].std()
    assert (model.fitted()["gap_map"] == missing).all()


def test_one_plain_component_can_be_reconstructed():
    model = chartwise.fit({"kind": "eof", "recursive": False, "n_components": 1}, GAPPY)
    fitted = model.fitted()
    expected = fitted["scores"] @ fitted["components"] + fitted["center"]
    assert_allclose(model.reconstruct(GAPPY)["X"], expected)


@pytest.mark.parametrize("kind", ["eof", "dineof"])
def test_empty_rows_and_columns_stay_undefined(kind):
    X = GAPPY.copy()
    X[5] = X[:, 2] = np.nan
    model = chartwise.fit({"kind": kind, "scale": True}, X)
    fitted = model.fitted()
    assert np.isnan([fitted["center"][2], fitted["scale"][2], *fitted["scores"][5]]).all()
    assert not fitted["components"][:, 2].any()
    assert (np.isnan(model.reconstruct(TRUTH)["X"]) == (np.arange(12) == 2)).all()
    assert np.isnan(fitted.get("filled", model.impute(X)["X"])[:, 2]).all()
    assert np.isnan(model.project([[None, None, 1.0] + [None] * 9])["scores"]).all()


@pytest.mark.parametrize("X", [GAPPY, GAPPY.T])
def test_dineof_follows_the_plain_statement(X):
    cells = np.argwhere(~np.isnan(X))[::13]
    summary = chartwise.fit({"kind": "dineof", "reference_cells": cells.tolist()}, X).summary()
    assert_allclose(summary["rms_trace"], plain.dineof(X, cells, 0.001))
    assert summary["converged"]


def test_dineof_says_when_it_runs_out_of_steps():
    context = FitContext(Limits(cells=720))
    model = chartwise.fit({"kind": "dineof", "tolerance": 1e-9}, GAPPY, context=context)
    assert not model.summary()["converged"]
    assert "still improving" in model.warnings[0]


def test_dineof_refuses_too_few_cells_and_bad_reference_cells():
    with pytest.raises(InvalidInput, match="20 observed cells"):
        chartwise.fit({"kind": "dineof"}, TRUTH[:5, :4])
    missing, seen = np.argwhere(np.isnan(GAPPY))[0].tolist(), np.argwhere(GAPPY > 0)[0].tolist()
    for cells, cause in ([missing], "is missing"), ([seen] * 2, "twice"), ([[0, 12]], "column 12"):
        with pytest.raises(InvalidInput, match=cause):
            chartwise.fit({"kind": "dineof", "reference_cells": cells}, GAPPY)


def test_only_a_gappy_wide_table_needs_a_square_matrix():
    X = plain.signal_table(4, 20_000)
    assert chartwise.fit({"kind": "eof"}, X).spec.n_components == 3
    with pytest.raises(chartwise.LimitExceeded, match="covariance"):
        chartwise.fit({"kind": "eof"}, plain.with_missing(X))


def test_a_row_is_scored_alike_whatever_the_gaps_of_the_row_before():
    X = plain.signal_table(60, 8)
    model = chartwise.fit({"kind": "dineof"}, plain.with_missing(X))
    rows = np.repeat(plain.with_missing(np.zeros((20, 8)), 0.6), 3, axis=0) + X
    alone = [model.project(row[None])["scores"][0] for row in rows]
    np.testing.assert_array_equal(model.project(rows)["scores"], alone)


def clouded_field():
    """Smooth rows, most of which lack one stretch of 25 cells."""
    random, x = np.random.default_rng(0), np.arange(80)
    truth = random.normal(size=(300, 80)) @ np.exp(-(((x[:, None] - x) / 6) ** 2))
    truth += random.normal(0, 0.1, truth.shape)
    starts = random.integers(-20, 100, (300, 1))
    return truth, np.where((x >= starts) & (x < starts + 25), np.nan, truth)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
@pytest.mark.parametrize("scale", [False, True])
def test_dineof_reports_the_error_that_it_makes_in_blocks(turn, scale):
    truth, X = (100 * turn(table) for table in clouded_field())
    model = reloaded(chartwise.fit({"kind": "dineof", "scale": scale}, X))
    actual = np.sqrt(np.mean((model.fitted()["filled"] - truth)[np.isnan(X)] ** 2))
    assert model.summary()["validation"]["rmse"] == pytest.approx(actual, rel=0.25)


def test_scattered_missing_values_get_scattered_reference_cells():
    assert chartwise.fit({"kind": "dineof"}, GAPPY).summary()["validation"]["n"] == 30
