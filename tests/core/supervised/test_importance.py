"""Permutation importance on held-out rows."""

import gc
import io
import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression

import chartwise
from chartwise.data.dataset import Dataset
from chartwise.data.folds import make_fold
from chartwise.errors import InvalidInput
from chartwise.recalibration import fit_recalibration
from chartwise.supervised.importance import ImportanceMeter

LINEAR, LOGISTIC, LDA = {"kind": "linear"}, {"kind": "logistic"}, {"kind": "discriminant"}
CLASSIFIERS = [LOGISTIC, *(LDA | {"method": m} for m in ("lda", "qda", "fisher"))]


def after(step, last=LOGISTIC):
    return {"kind": "pipeline", "steps": [step, last]}


def one_signal(n_rows, n_columns, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns))
    return X, X[:, 3] + random.normal(size=n_rows)


def columns(spec, X, y, **options):
    return chartwise.fit(spec, X, y, **options).summary()["importance"]["columns"]


def measured(data, targets, predict, *, held_out=None, budget=10**5, seed=0):
    """The importance of a function that was never fitted."""
    held_out = held_out or [np.arange(len(data.X))]
    weights = np.ones(len(data.X)) if data.weights is None else data.weights
    meter = ImportanceMeter(data, held_out, targets, weights, budget=budget, seed=seed)
    for rows in held_out:
        meter.add(make_fold(data, rows), predict)
    return meter.result()


def test_it_agrees_with_scikit_learn_on_many_classes():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 4))
    y = (X[:, :3] * [3, 1.5, 0] + random.gumbel(size=(3000, 3))).argmax(axis=1)

    def score(model, X, y):
        return -np.square(model.predict_proba(X) - np.eye(3)[y]).sum(axis=1).mean() / 2

    theirs = permutation_importance(
        LogisticRegression().fit(X, y), X, y, scoring=score, random_state=0
    )
    found = {each["name"]: each["loss_increase"] for each in columns(LOGISTIC, X, y)}
    assert [found[at] for at in range(4)] == pytest.approx(theirs.importances_mean, abs=0.02)


@pytest.mark.parametrize("spec", [LINEAR, *CLASSIFIERS, after({"kind": "pca"})], ids=str)
def test_it_names_the_users_columns_and_is_stored(spec):
    X, y = one_signal(400, 4)
    frame = pd.DataFrame(X, columns=list("abcd")).mask(np.arange(1600).reshape(400, 4) % 11 == 0)
    frame["plan"] = np.random.default_rng(1).choice(["x", "y", "z"], 400)
    y = y + 4 * (frame["plan"] == "z").to_numpy()
    model, again = (chartwise.fit(spec, frame, y if spec == LINEAR else y > 1) for _ in range(2))
    importance = model.summary()["importance"]
    names = [each["name"] for each in importance["columns"]]
    assert names[:2] == ["plan", "d"]
    assert sorted(names) == list(frame)
    model.save(file := io.BytesIO())
    for other in (again, chartwise.load(file)):
        assert other.summary()["importance"] == importance


@pytest.mark.parametrize(
    "spec", [LINEAR, LOGISTIC, LDA, after({"kind": "spca", "n_features": 5})], ids=str
)
def test_one_signal_leads_thousands_of_columns(spec):
    X, y = one_signal(200, 2001)
    first, *noise = columns(spec, X, y if spec == LINEAR else y > 0)
    assert first["name"] == 3
    assert first["n_rows"] > 150
    assert len(noise) < 50
    assert sum(each["lower"] > 0 for each in noise) <= 1


def test_intervals_of_noise_cover_zero():
    found = [each for seed in range(60) for each in columns(LINEAR, *one_signal(150, 8, seed))]
    covered = [each["lower"] <= 0 <= each["upper"] for each in found if each["name"] != 3]
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("copies", "budget"), [(1, 10**5), (1, 300), (6, 10**5)])
def test_intervals_cover_a_known_increase(copies, budget):
    covered = []
    for seed in range(200):
        X, y = one_signal(200, 4, seed)
        groups = np.tile(np.arange(200), copies)
        data = Dataset(X[groups, 3:], groups=groups)
        (found,) = measured(data, y[groups], lambda X: X, budget=budget, seed=seed).columns
        covered.append(found.lower < 2 < found.upper)
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize("budget", [10**5, 3000])
def test_weights_count_for_rows_and_donors(budget):
    x = np.random.default_rng(0).normal(size=3000) * np.tile([1, 2, 1000], 1000)
    weights = np.tile([3.0, 1.0, 0.0], 1000)
    data = Dataset(x[:, None], weights=weights)
    (found,) = measured(data, x, lambda X: X, budget=budget).columns
    assert found.loss_increase == pytest.approx(2 * np.average(x**2, weights=weights), rel=0.12)


def test_a_part_takes_the_donors_share_whatever_the_depth():
    depths = 10 ** np.random.default_rng(0).uniform(1, 6, (60, 1))
    data = Dataset(depths * [0.2, 0.3, 0.5], types=("part",) * 3)
    found = measured(data, np.zeros(60), lambda X: X[:, 0] / X.sum(axis=1))
    assert [each.loss_increase for each in found.columns] == [0, 0, 0]


@pytest.mark.parametrize("geometry", ["hellinger", "aitchison"])
def test_rows_of_a_single_part_stay_compositions(geometry):
    X = np.random.default_rng(0).poisson(0.4, (300, 4)) * 50
    X = X[X.any(axis=1)]
    found = columns(LOGISTIC | {"geometry": geometry}, X, X[:, 2] > 0)
    assert (found[0]["name"], len(found)) == (2, 4)


def test_being_missing_can_matter():
    X, y = one_signal(300, 4)
    X[(y > 0) ^ (np.arange(300) % 10 == 0), 1] = np.nan
    assert columns(LOGISTIC, X, y > 0)[0]["name"] == 1


def test_the_budget_holds_and_the_screen_sees_a_curve():
    X, _ = one_signal(1000, 300)
    counts = []

    def predict(rows):
        counts.append(len(rows))
        return rows[:, 7] ** 2

    held_out = list(np.arange(1000).reshape(5, -1))
    found = measured(Dataset(X), X[:, 7] ** 2, predict, held_out=held_out, budget=5000)
    assert 4000 < sum(counts) <= 5000
    assert found.columns[0].name == 7


def test_no_fold_is_kept():
    X, y = one_signal(100, 4)
    data, rows = Dataset(X), np.arange(50)
    meter = ImportanceMeter(data, [rows], y, np.ones(100), budget=1000, seed=0)
    meter.add(fold := make_fold(data, rows), lambda X: X[:, 3])
    table = weakref.ref(fold.training.X)
    del fold
    gc.collect()
    assert table() is None


def test_a_column_whose_swaps_are_refused_is_left_out():
    X, y = one_signal(100, 4)
    X[:, 1] = X[:, 0]

    def predict(rows):
        if (rows[:, 0] != rows[:, 1]).any():
            raise InvalidInput("No such row.")
        return np.where(rows[:, 2] > 1, np.nan, rows[:, 3])

    found = measured(Dataset(X), y, predict).columns
    assert [each.name for each in found] == [3, 2]
    assert found[1].loss_increase == 0


def test_folds_of_one_group_borrow_their_donors():
    groups = np.arange(8).repeat(10)
    X, _ = one_signal(80, 4)
    X[:, 3] = groups % 2
    found = columns(LOGISTIC | {"folds": 8}, X, groups % 2, groups=groups)
    assert found[0]["name"] == 3
    assert found[0]["loss_increase"] > 0.3


def test_recalibration_keeps_it():
    X, y = one_signal(200, 4)
    model = chartwise.fit(LOGISTIC, X, y > 0)
    recalibration = fit_recalibration(model.predict(X)["probability"], 1.0 * (y > 0))
    kept = model.recalibrated(recalibration).summary()["importance"]
    assert kept == model.summary()["importance"]
