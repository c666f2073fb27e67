import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from tests.core.samples import reloaded

SCREEN = {"kind": "spca", "n_features": 20}


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "linear"},
        {"kind": "logistic"},
        {"kind": "discriminant"},
        {"kind": "pipeline", "steps": [SCREEN, {"kind": "logistic"}]},
    ],
)
def test_copied_rows_of_noise_show_no_skill(spec):
    X, y = np.random.default_rng(0).normal(size=(40, 100)), np.arange(40) % 2
    model = chartwise.fit(spec, np.tile(X, (4, 1)), np.tile(y, 4))
    assert "no clear skill" in model.warnings[-1]


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "chart", "geometry": "compositional"},
        {"kind": "logistic", "geometry": "hellinger"},
        {"kind": "discriminant", "geometry": "aitchison"},
        {
            "kind": "pipeline",
            "steps": [
                {"kind": "pca", "geometry": "hellinger", "n_components": 20},
                {"kind": "chart", "geometry": "euclidean"},
            ],
        },
    ],
)
def test_multiples_of_compositions_of_noise_show_no_skill(spec):
    random = np.random.default_rng(0)
    X, y = random.poisson(3, (40, 100)), np.arange(40) % 2
    model = chartwise.fit(spec, np.tile(X, (4, 1)) * random.uniform(1, 9, (160, 1)), np.tile(y, 4))
    assert "no clear skill" in model.warnings[-1]


RANDOM = np.random.default_rng(0)
ORIGINALS = RANDOM.permutation(400) % 40
MEASURED = RANDOM.normal(size=(40, 3))[ORIGINALS]
BITS = RANDOM.integers(2, size=(400, 6)).astype(float)
COINS = RANDOM.random(400) < 0.5


@pytest.mark.parametrize(
    ("X", "y", "copies"),
    [
        (MEASURED, ORIGINALS % 2, ORIGINALS),
        (MEASURED, (ORIGINALS % 2) ^ (RANDOM.random(400) < 0.1), ORIGINALS),
        (MEASURED[:, :1], ORIGINALS % 2, ORIGINALS),
        (np.c_[MEASURED[:, 0], np.where(COINS, 0.0, -0.0)], ORIGINALS % 2, ORIGINALS),
        (1.0 * (np.random.default_rng(1).random((40, 30)) < 0.5)[ORIGINALS], COINS, ORIGINALS),
        (MEASURED[ORIGINALS < 8], ORIGINALS[ORIGINALS < 8] % 2, ORIGINALS[ORIGINALS < 8]),
    ],
    ids=["plain", "some relabelled", "one column", "signed zeros", "many flags", "few originals"],
)
def test_copies_are_grouped(X, y, copies):
    groups = with_duplicates_grouped(Dataset(X, y=y), 5).groups
    assert np.array_equal(groups[:, None] == groups, copies[:, None] == copies)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (BITS, BITS.sum(axis=1) % 2),
        (np.eye(40)[ORIGINALS], COINS),
        (ORIGINALS[:, None] * 1.0, COINS),
        (np.c_[ORIGINALS % 6, (ORIGINALS % 6) ** 2] * 1.0, COINS),
    ],
    ids=["a truth table", "categories", "doses", "a small design"],
)
def test_separate_observations_are_not_grouped(X, y):
    assert with_duplicates_grouped(Dataset(X, y=y), 5).groups is None


def test_a_common_row_with_mixed_outcomes_is_shared_among_the_folds():
    X = np.where(ORIGINALS[:, None] < 15, 0.0, MEASURED)
    assert with_duplicates_grouped(Dataset(X, y=COINS), 5).groups.max() + 1 == 150 + 25


@pytest.mark.parametrize("kind", ["chart", "logistic", "discriminant"])
def test_a_missing_part_is_named(kind):
    X = np.exp(MEASURED)
    X[7, 1] = np.nan
    with pytest.raises(chartwise.InvalidInput, match=r"row 7, column 1.*missing=zero"):
        chartwise.fit({"kind": kind, "geometry": "hellinger"}, X, COINS)


@pytest.mark.parametrize("options", [{}, {"n_components": 40}, {"n_components": 40, "scale": True}])
@pytest.mark.parametrize("most", [3, 60])
def test_copied_rows_do_not_make_new_rows_outliers(options, most):
    random = np.random.default_rng(0)
    X = random.normal(size=(1060, 100))
    copied = np.repeat(X[:60], random.integers(1, most + 1, 60), axis=0)
    model = chartwise.fit({"kind": "pca", **options}, copied)
    q, limit = model.project(X[60:])["diagnostics"]["q"], model.summary()["q_limit"]
    assert np.quantile(q, 0.97) < limit < 1.5 * q.max()


def test_a_common_row_leaves_the_limit_on_q_tight():
    model = chartwise.fit({"kind": "pca"}, np.eye(4)[ORIGINALS % 4])
    assert model.project([[1, 0, 0, 0], [1, 0.1, 0, 0]])["diagnostics"]["outlier"].tolist() == [
        0,
        1,
    ]


def test_listed_folds_are_kept():
    assert with_duplicates_grouped(Dataset(MEASURED, y=ORIGINALS % 2), ((0, 1),)).groups is None


@pytest.mark.parametrize("kind", ["linear", "logistic", "discriminant", "chart"])
@pytest.mark.parametrize(("column_type", "n_grouped"), [("number", 370), ("category", 0)])
def test_the_column_type_decides_and_the_decision_is_reported(kind, column_type, n_grouped):
    spec = {"kind": kind, "types": {"dose": column_type}}
    spec |= {"geometry": "euclidean"} if kind == "chart" else {}
    y = (ORIGINALS % 2) ^ (np.arange(400) < 10)
    model = chartwise.fit(spec, pd.DataFrame({"dose": ORIGINALS % 30 + 0.5}), y)
    validation = reloaded(model).summary()["validation"]
    assert validation["repeated_rows"] == {"n": 370, "n_grouped": n_grouped}
    assert validation["notes"][-1].startswith("370 rows repeat")
    assert any("no clear skill" in warning for warning in model.warnings) == bool(n_grouped)


def test_given_groups_decide_and_distinct_rows_need_no_report():
    given = chartwise.fit({"kind": "logistic"}, MEASURED, COINS, groups=np.arange(400))
    assert "given groups" in given.summary()["validation"]["notes"][-1]
    distinct = chartwise.fit({"kind": "logistic"}, MEASURED + np.arange(400)[:, None], COINS)
    assert "repeated_rows" not in distinct.summary()["validation"]
