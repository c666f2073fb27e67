"""What must hold for every projection."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from msgspec import structs
from numpy.testing import assert_allclose, assert_equal

import chartwise
from chartwise import InvalidInput, LimitExceeded, Limits
from chartwise.kinds.base import FitContext
from tests.core.projections.plain import signal_table, with_missing
from tests.core.samples import reloaded

X = signal_table(41, 9)
Y = X[:, 0] - X[:, 1]
SPECS = [
    {"kind": "pca", "n_components": 3},
    {"kind": "pca", "center": False, "whiten": True},
    {"kind": "pca", "scale": True, "variance_threshold": 0.9},
    *({"kind": "pca", "select": {"method": method}} for method in ("loocv", "kfold", "north")),
    {"kind": "pca", "select": {"method": "dineof", "reference_sets": 2}},
    {"kind": "eof", "n_components": 3},
    {"kind": "eof", "recursive": False, "scale": True},
    {"kind": "dineof"},
    {"kind": "spca", "permutations": 30, "alpha": 0.2},
    {"kind": "spca", "center": False, "scale": False, "n_features": 3, "whiten": True},
    {"kind": "ispca", "n_components": 3, "n_supervised": 2},
]
every_kind = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec["kind"])


@every_kind
@pytest.mark.parametrize("y", [Y, Y > 0, np.array(list("abc"))[np.arange(41) % 3]])
def test_a_saved_model_gives_the_same_answers(spec, y):
    model = chartwise.fit(spec, X, y, features=list("abcdefghi"))
    loaded = reloaded(model)
    loaded.fit.warm_up()
    assert loaded.spec == model.spec
    assert_equal(loaded.summary() | loaded.fitted(), model.summary() | model.fitted())
    assert_equal(loaded.project(X), model.project(X))
    assert_equal(loaded.simulate(3), model.simulate(3))


@every_kind
def test_a_row_is_answered_alike_alone_and_in_any_batch(spec):
    model = chartwise.fit(spec, X, Y)
    for answer, rows in (
        (lambda rows: model.project(rows)["scores"], X),
        (lambda rows: model.reconstruct(rows)["X"], X),
        (lambda rows: model.impute(rows)["X"], with_missing(X, 0.4)),
    ):
        rows = rows.copy()
        rows.flags.writeable = False
        assert_equal(np.vstack([answer(row[None]) for row in rows]), answer(rows))


@every_kind
def test_a_batch_split_over_threads_gives_the_same_answers(spec, monkeypatch):
    monkeypatch.setenv("CHARTWISE_THREADS", "2")
    model = chartwise.fit(spec, X, Y)
    scores = model.project(np.tile(X, (5_000, 1)))["scores"]
    assert (scores.reshape(5_000, 41, -1) == model.project(X)["scores"]).all()


@every_kind
def test_correlations_are_those_of_scores_and_columns(spec):
    table = with_missing(X) if "eof" in spec["kind"] else X
    fitted = chartwise.fit(spec, table, Y).fitted()
    for column, correlation in zip(table.T, fitted["correlations"][0], strict=True):
        seen = ~np.isnan(column)
        assert_allclose(correlation, np.corrcoef(column[seen], fitted["scores"][seen, 0])[0, 1])


@every_kind
@pytest.mark.parametrize("unit", [1e-130, 1e98])
def test_units_do_not_matter(spec, unit):
    table = with_missing(X) if "eof" in spec["kind"] else X
    plain, scaled = chartwise.fit(spec, table, Y), chartwise.fit(spec, table * unit, Y * unit)
    rebuilt = reloaded(scaled).reconstruct(table * unit)["X"] / unit
    assert_allclose(rebuilt, plain.reconstruct(table)["X"], atol=1e-7)
    reply = scaled.project(np.full((1, 9), 1e100))
    assert all(np.isfinite(v).all() for v in (reply["scores"], *reply["diagnostics"].values()))


@every_kind
def test_tables_without_variation_are_refused(spec):
    for table in X[:1] * 0, np.zeros((41, 9)), X * np.nan, X * 1e-200:
        with pytest.raises(InvalidInput, match=r"missing|two|vary by"):
            chartwise.fit(spec, table, Y[: len(table)])


@settings(max_examples=600)
@given(st.sampled_from(SPECS), st.data())
def test_a_degenerate_table_gives_a_sound_model_or_a_refusal(spec, data):
    cells = [0.0, 1.0, 0.1, -3.0, 1e9] + [np.nan] * ("eof" in spec["kind"])
    shapes = array_shapes(min_dims=2, max_dims=2, max_side=9)
    table = data.draw(arrays(float, shapes, elements=st.sampled_from(cells)))
    try:
        model = chartwise.fit(spec, table, np.arange(len(table)))
    except InvalidInput:
        return
    row = np.ones((1, table.shape[1]))
    assert np.isfinite(reloaded(model).project(row)["scores"]).all()
    row[0, 0] = np.nan
    assert not np.isinf(model.impute(row)["X"]).any()


@every_kind
def test_a_stored_array_of_the_wrong_shape_or_value_is_noticed(spec):
    def damaged(struct):
        for name, value in structs.asdict(struct).items():
            if isinstance(value, np.ndarray) and value.size:
                yield structs.replace(struct, **{name: value[None]})
                if value.dtype == float:
                    yield structs.replace(struct, **{name: np.full_like(value, np.inf)})
            elif name in ("scaling", "training", "selection") and value is not None:
                yield from (structs.replace(struct, **{name: part}) for part in damaged(value))

    fit = chartwise.fit(spec, X, Y).fit
    for broken in *damaged(fit), structs.replace(fit, n_features=10):
        with pytest.raises(ValueError):
            broken.validate()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"kind": "pca", "n_components": 2, "select": {"method": "north"}}, "at most one"),
        ({"kind": "pca", "center": False, "select": {"method": "loocv"}}, "needs center"),
        ({"kind": "pca", "select": {"method": "north", "folds": 3}}, "unknown field"),
        ({"kind": "pca", "select": {"method": "kfold", "folds": [[0], [41]]}}, "row 41"),
        ({"kind": "pca", "select": {"method": "kfold", "folds": [[0], [0]]}}, "twice"),
        ({"kind": "pca", "select": {"method": "dineof", "reference_sets": [[[41, 0]]]}}, "row 41"),
        ({"kind": "eof", "center": False, "scale": True}, "needs center"),
        ({"kind": "spca", "n_features": 6, "window": 5}, "raise window"),
        ({"kind": "spca", "n_features": 2, "alpha": 0.1}, "one screen"),
        ({"kind": "spca", "permutations": 99}, "no p-value"),
        ({"kind": "spca", "permutations": [[0, 0]], "alpha": 0.9}, "every row once"),
        ({"kind": "spca", "permutations": [[1, 0]], "alpha": 0.9}, "X has 41"),
        ({"kind": "spca", "exclude": [9]}, "column 9"),
        ({"kind": "spca", "exclude": ["age"]}, "'age'"),
        ({"kind": "ispca", "exclude": list(range(9))}, "No usable column"),
        ({"kind": "ispca", "n_supervised": 0, "supervised_only": True}, "1 or more"),
        ({"kind": "ispca", "center": False}, "unknown field"),
    ],
)
def test_senseless_specs_are_refused(spec, cause):
    with pytest.raises(InvalidInput, match=cause):
        chartwise.fit(spec, X, Y)


@pytest.mark.parametrize("kind", ["pca", "spca", "ispca"])
def test_a_single_missing_value_is_refused_by_place(kind):
    table = X.copy()
    table[3, 4] = np.nan
    with pytest.raises(InvalidInput, match="row 3, column 4"):
        chartwise.fit({"kind": kind}, table, Y)


@pytest.mark.parametrize(
    ("spec", "limits"),
    [
        ({"kind": "spca", "permutations": 2**31 - 1}, Limits()),
        ({"kind": "pca", "select": {"method": "dineof", "reference_sets": 2**31 - 1}}, Limits()),
        ({"kind": "pca"}, Limits(artifact_bytes=1_000)),
        ({"kind": "pca", "dual": True}, Limits(columns=40)),
    ],
)
def test_work_past_the_limits_is_refused_before_it_starts(spec, limits):
    with pytest.raises(LimitExceeded):
        chartwise.fit(spec, X, Y, context=FitContext(limits, lambda share: pytest.fail("started")))


@every_kind
def test_long_loops_report_rising_progress(spec):
    shares = []
    table = with_missing(X) if "eof" in spec["kind"] else X
    chartwise.fit(spec, table, Y, context=FitContext(report_progress=shares.append))
    assert [0, *shares, 1] == sorted([0, *shares, 1])
    if spec["kind"] in ("dineof", "ispca") or "permutations" in spec:
        assert shares
