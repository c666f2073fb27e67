import io

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

import chartwise
from chartwise.data.schema import Schema
from chartwise.drift import MAX_COLUMNS, N_BINS, Counts, Reference, TrainingBins
from chartwise.errors import UnsupportedOperation
from tests.service.keep import KEPT

LOGISTIC = {"kind": "logistic", "ridge": 1}


def visits(n, seed, start="2024-01-01"):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.normal(50, 10, n),
            "change": random.normal(0, 1, n),
            "dose": np.where(random.random(n) < 0.2, np.nan, random.choice([0.1, 0.3, 0.7], n)),
            "smoker": (random.random(n) < 0.05).astype(float),
            "site": random.choice(["east", "west", "north"], n),
            "zip": [f"z{code}" for code in random.zipf(1.5, n)],
            "seen": pd.Timestamp(start) + pd.to_timedelta(random.integers(0, 365, n), "D"),
        }
    )


def fitted(table, spec=LOGISTIC, **options):
    return chartwise.fit(spec, table, np.arange(len(table)) % 2, **options)


def flagged(model, X):
    return [column.name for column in model.drift(X) if column.drifting]


def compare(training, traffic):
    bins = TrainingBins.learn(schema := Schema(training.shape[1]), training, False)
    return bins.reference(schema).compare(bins.count(traffic))


@pytest.fixture(scope="module")
def model():
    fitted(visits(1000, 0)).save(file := io.BytesIO())
    return chartwise.load(file)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *((name, 0.0) for name in ("age", "change", "dose", "smoker", "site", "zip")),
        ("seen", "1970-01-01"),
        ("seen", "2020-06-01"),
        ("site", "south"),
        ("site", "east"),
        *((name, None) for name in ("age", "site", "seen")),
    ],
)
def test_a_broken_column_alone_is_flagged_and_comes_first(model, column, value):
    X = visits(1000, 1).assign(**{column: value})
    assert flagged(model, X) == [column] == [model.drift(X)[0].name]


def test_later_dates_single_precision_and_a_few_rows_are_no_drift(model):
    assert not flagged(model, visits(5000, 1, start="2031-01-01"))
    assert not flagged(model, visits(5000, 1).astype({"dose": "float32"}))
    assert not flagged(model, visits(199, 1).assign(age=0.0))


def test_parts_are_compared_as_shares():
    random = np.random.default_rng(0)
    training, X = (random.dirichlet([80, 30, 20, 10], 600) for _ in range(2))
    model = chartwise.fit({"kind": "pca", "geometry": "hellinger", "n_components": 2}, training)
    assert not flagged(model, X * random.uniform(10, 1000, (600, 1)))
    # Losing the largest part moves every other share as far as it can go.
    assert flagged(model, X * [0, 1, 1, 1])[0] == "0"


@pytest.mark.parametrize("n_training", [15, 60, 1000])
@pytest.mark.parametrize("n_traffic", [200, 20_000])
def test_unchanged_traffic_is_seldom_flagged(n_training, n_traffic):
    random = np.random.default_rng(n_training)

    def draw(n):
        X = random.normal(size=(n, 24))
        X[:, :6] *= random.random((n, 6)) < 0.1
        X[:, 6:12] = random.poisson(2, (n, 6))
        X[:, 12:16][random.random((n, 4)) < 0.03] = np.nan
        return X

    traffic = draw(2 * n_traffic)
    alarms = [
        compare(draw(n_training), traffic[random.choice(len(traffic), n_traffic, False)])[0]
        for _ in range(100)
    ]
    assert sum(column.drifting for column in alarms) <= 5


@pytest.mark.parametrize("n_levels", [12, 100, 300])
def test_levels_that_a_small_table_missed_are_no_drift(n_levels):
    random, spec = np.random.default_rng(0), LOGISTIC | {"types": {"zip": "category"}}

    def draw(n):
        return pd.DataFrame({"zip": [f"z{code}" for code in random.integers(0, n_levels, n)]})

    X = draw(20_000)
    assert sum(bool(flagged(fitted(draw(150), spec), X)) for _ in range(40)) <= 2


def test_rows_of_one_group_count_once():
    random = np.random.default_rng(0)
    training = random.normal(size=(25, 5)).repeat(40, axis=0) + random.normal(0, 0.01, (1000, 5))
    X = random.normal(size=(5000, 5))
    assert flagged(fitted(training), X)
    assert not flagged(fitted(training, groups=np.arange(1000) // 40), X)


def test_a_column_moved_by_a_standard_deviation_comes_first_among_fifty():
    random = np.random.default_rng(0)
    for moved in range(50):
        X = random.normal(size=(1000, 50)) + (np.arange(50) == moved)
        first = compare(random.normal(size=(300, 50)), X)[0]
        assert (first.name, first.drifting) == (str(moved), True)


def test_the_verdict_is_scipys_g_test_of_a_large_enough_distance():
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(200):
        old, new = (random.multinomial(300, random.dirichlet([50] * N_BINS)) for _ in range(2))
        reference = Reference(("x",), old[None] / 300, np.array([300.0]))
        (found,) = reference.compare(Counts(new[None] * 1.0, 300, 300))
        distance = np.sqrt(1 - np.sqrt(old * new).sum() / 300)
        p = chi2_contingency([old, new], lambda_="log-likelihood").pvalue
        assert found.distance == pytest.approx(distance)
        assert found.drifting == (p < 0.01 and distance > 0.1)
        verdicts.add(found.drifting)
    assert verdicts == {False, True}


def test_numbers_are_binned_as_numpy_does():
    X = np.random.default_rng(0).normal(size=(777, 3)).round(1)
    X[::7, 1] = np.nan
    bins = TrainingBins.learn(Schema(3), X, False)
    for column, edges, counts in zip(X.T, bins.edges, bins.count(X).cells, strict=True):
        found = np.select([column == 0, np.isnan(column)], [10, 11], edges.searchsorted(column))
        assert counts.tolist() == np.bincount(found, minlength=N_BINS).tolist()


def test_a_sampled_batch_keeps_its_weight():
    random = np.random.default_rng(0)
    bins = TrainingBins.learn(Schema(50), random.normal(size=(500, 50)), False)
    counts = bins.count(np.zeros((30_000, 50))) + bins.count(np.full((1000, 50), np.nan))
    assert counts.cells[0, -2:] == pytest.approx([30_000, 1000])
    assert counts.n_rows == 31_000 > 3000 > counts.effective_rows


def test_a_very_wide_table_watches_its_fullest_columns():
    X = np.random.default_rng(0).normal(size=(260, MAX_COLUMNS + 50))
    X[:, :50] = X[60:, -1] = 0
    columns = compare(X[:60], X[60:])
    assert {column.name for column in columns} == set(map(str, range(50, MAX_COLUMNS + 50)))
    assert [column.name for column in columns if column.drifting] == [str(MAX_COLUMNS + 49)]


def test_format_1_has_bins_where_it_holds_its_rows():
    for path in KEPT.glob("0.1.0/objects/artifacts/*.zip"):
        model = chartwise.load(path)
        if (X := model.fit.training_rows) is not None:
            assert max(column.distance for column in model.drift(X)) < 1e-6
        else:
            with pytest.raises(UnsupportedOperation, match="format 1"):
                model.drift([[1.0]])


def test_a_long_pca_derives_the_bins_that_a_fit_stores():
    X = np.random.default_rng(0).normal(size=(100_000, 12))
    model = chartwise.fit({"kind": "pca"}, X)
    stripped = chartwise.Model(msgspec.structs.replace(model.contents, bins=None))
    assert stripped.drift(X[:300] + 1) == model.drift(X[:300] + 1)


@pytest.mark.parametrize("field", ["columns", "level_starts", "level_bins", "counts"])
def test_bins_that_point_elsewhere_are_refused(model, field):
    bins = model.contents.bins
    broken = msgspec.structs.replace(bins, **{field: getattr(bins, field) - 99})
    chartwise.Model(msgspec.structs.replace(model.contents, bins=broken)).save(file := io.BytesIO())
    with pytest.raises(chartwise.InvalidInput, match="not a whole"):
        chartwise.load(file)
