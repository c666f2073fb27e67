"""Small labelled tables, a fixed chart, and trips through files."""

import io

import numpy as np
import pandas as pd
from scipy.special import expit

import chartwise

CHART = {
    "kind": "chart",
    "geometry": "euclidean",
    "directions": "pls",
    "support_size": 20,
    "dimension": 1,
    "ridge": 1,
}


def clouds(n_rows=120, n_features=4, n_classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    means = np.random.default_rng(99).normal(size=(n_classes, n_features))
    return means[y] + random.normal(size=(n_rows, n_features)), y


def logistic_rows(n_rows, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    return X, (random.random(n_rows) < expit(1.5 * X[:, 0] - X[:, 1] + shift)).astype(int)


def reloaded(model):
    file = io.BytesIO()
    model.save(file)
    return chartwise.load(file)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def cells_of(table):
    """Each column of a typed table, as a list of its cells."""
    names = table.columns or range(table.values.shape[1])
    columns = map(table.coded, range(len(names)))
    return {
        name: [cells[at] for at in codes]
        for name, (cells, codes) in zip(names, columns, strict=True)
    }


def customers(n_rows=600, seed=0):
    """A typed table, in which the outcome follows a number and two categories."""
    random = np.random.default_rng(seed)
    income, towns = random.normal(50, 10, n_rows).round(1), random.integers(40, size=n_rows)
    plans = random.integers(3, size=n_rows)
    log_odds = (income - 50) / 8 + 1.5 * (plans - 1) + np.cos(towns)
    columns = {
        "income": np.where(random.random(n_rows) < 0.1, np.nan, income),
        "plan": np.array(["basic", "plus", "pro"])[plans],
        "age": random.integers(18, 70, n_rows),
        "town": [f"town {town}" for town in towns],
        "since": (np.datetime64("2021-01-01") + random.integers(1000, size=n_rows)).astype(str),
    }
    return pd.DataFrame(columns), random.logistic(size=n_rows) < log_odds
