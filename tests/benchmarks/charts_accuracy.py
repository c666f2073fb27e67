"""How accurate tuned charts are, and how honest their validation and intervals.

Name parts to run only those: study, microbiome, ordinary, validation.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import gmean
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import chartwise
from chartwise.preprocessing.geometry import Geometry, proportions
from tests.benchmarks.timing import Figure, report
from tests.core.charts.tables import (
    FIXED,
    MICROBIOME_TABLES,
    STUDY_SIGNALS,
    fixed_chart,
    published_study,
    shared_table,
    study_rows,
)
from tests.shared import shared_file

SEED = 77
STUDY_SPEC = {"kind": "chart", "geometry": ["simplex", "standardized"]}
FOREST = RandomForestClassifier(300, random_state=SEED)
LOGISTIC = GridSearchCV(
    LogisticRegression(max_iter=200), {"C": np.logspace(-3, 2, 6)}, scoring="neg_log_loss", cv=3
)


def squared_error(model, X, truth):
    return np.mean((model.predict(X)["probability"] - truth) ** 2)


def study_draw(X, y, truth):
    """Our error, the published method's and our coverage. Rows from 240 on are the test."""
    model = chartwise.fit(STUDY_SPEC, X[:240], y[:240])
    charts = (fixed_chart(X[:180], y[:180], dimension=dimension) for dimension in (1, 2, 3))
    published = min(charts, key=lambda chart: squared_error(chart, X[180:240], y[180:240]))
    reply = model.predict(X[240:], include=["interval"])
    coverage = np.mean((reply["lower"] <= truth[240:]) & (truth[240:] <= reply["upper"]))
    return *(squared_error(each, X[240:], truth[240:]) for each in (model, published)), coverage


def study():
    published, fresh = {example: [] for example in STUDY_SIGNALS}, {}
    for (example, _), rows in published_study():
        rows = pd.concat(rows[rows.split == split] for split in ("train", "tune", "test"))
        table = rows.filter(regex=r"^x\d"), rows.y, rows.true_probability
        published[example].append(study_draw(*(part.to_numpy() for part in table)))
    for number, example in enumerate(STUDY_SIGNALS):
        seeds = ([SEED, number, repeat] for repeat in range(10))
        fresh[example] = [study_draw(*study_rows(540, seed, example)) for seed in seeds]
    for name, draws in (("published draws", published), ("fresh draws", fresh)):
        means = {example: np.mean(results, axis=0) for example, results in draws.items()}
        ours, theirs, coverage = np.mean(list(means.values()), axis=0)
        each = ", ".join(f"{example} {mean[0] / mean[1]:.2f}" for example, mean in means.items())
        detail = f"{ours:.4f} against {theirs:.4f}; {each}"
        yield Figure(f"Study error, {name}", ours / theirs, 0.6, 0.4, at_most=True, detail=detail)
        each = ", ".join(f"{example} {mean[2]:.2f}" for example, mean in means.items())
        yield Figure(f"Interval coverage, {name}", coverage, 0.9, 0.95, detail=each)
        yield Figure(f"Interval coverage, {name}", coverage, 0.99, 0.95, at_most=True)


def outer_folds(X, y, groups=None):
    if len(X) > 1500:
        return [np.split(np.random.default_rng(SEED).permutation(len(X)), [1000])]
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    return list(kind(5, shuffle=True, random_state=SEED).split(X, y, groups))


def chart_loss(spec, X, y, folds, groups=None):
    errors = []
    for train, test in folds:
        own_groups = None if groups is None else groups[train]
        model = chartwise.fit(spec, X[train], y[train], groups=own_groups)
        errors.extend((model.predict(X[test])["probability"] - y[test]) ** 2)
    return np.mean(errors)


def rival_loss(rival, X, y, folds):
    errors = []
    for train, test in folds:
        with warnings.catch_warnings(action="ignore"):
            errors.extend(
                (rival.fit(X[train], y[train]).predict_proba(X[test])[:, 1] - y[test]) ** 2
            )
    return np.mean(errors)


def microbiome():
    losses, spec = {}, {"kind": "chart", "geometry": "compositional"}
    for name in MICROBIOME_TABLES:
        X, y, groups = shared_table(f"{name}.csv")
        folds = outer_folds(X, y, groups)
        losses[name] = (
            chart_loss(spec, X, y, folds, groups),
            rival_loss(FOREST, proportions(X), y, folds),
            rival_loss(LOGISTIC, Geometry.learn("aitchison", X).prepare(X), y, folds),
            chart_loss(FIXED, X, y, folds),
        )
    ours, forest, logistic, fixed = np.array(list(losses.values())).T
    for rival, theirs, required, goal in (
        ("a forest's", forest, 0.97, None),
        ("the fixed chart's", fixed, 0.75, None),
        ("the better of forest and logistic", np.minimum(forest, logistic), 1, 0.85),
    ):
        pairs = zip(losses, ours, theirs, strict=True)
        detail = ", ".join(f"{name} {a:.4f} against {b:.4f}" for name, a, b in pairs)
        work = f"Microbiome Brier loss over {rival}"
        yield Figure(work, gmean(ours / theirs), required, goal, at_most=True, detail=detail)


def ordinary_tables():
    random = np.random.default_rng(SEED)

    def drawn(X, log_odds):
        return X, random.random(len(X)) < expit(log_odds)

    def above_median(X, y):
        return X, y > np.median(y)

    yield "breast cancer", datasets.load_breast_cancer(return_X_y=True)
    for name, load, is_positive in (
        ("wine, first cultivar", datasets.load_wine, lambda y: y == 0),
        ("iris, virginica", datasets.load_iris, lambda y: y == 2),
        ("digits, five and over", datasets.load_digits, lambda y: y >= 5),
    ):
        X, y = load(return_X_y=True)
        yield name, (X, is_positive(y))
    yield "diabetes", above_median(*datasets.load_diabetes(return_X_y=True))
    houses = pd.read_csv(shared_file("data/ames_numeric.csv"))
    price = houses.pop("Sale_Price").to_numpy()
    yield "Ames, dearest quarter", (houses.to_numpy(), price > np.quantile(price, 0.75))
    X, y, _ = shared_table("prostate.csv.gz")
    yield "prostate", (X, y == y[0])
    yield "clusters", datasets.make_classification(4000, 25, n_informative=8, random_state=SEED)
    yield "Friedman 1", above_median(*datasets.make_friedman1(4000, noise=1, random_state=SEED))
    X, y = datasets.make_circles(4000, noise=0.2, factor=0.5, random_state=SEED)
    yield "circles among noise", (np.c_[X, random.normal(size=(4000, 6))], y)
    X = random.normal(size=(4000, 12))
    yield "logistic", drawn(X, X @ random.normal(0, 0.5, 12))
    X = random.exponential(size=(4000, 8))
    yield "rules", drawn(X, 6 * ((X[:, 0] > 0.5) & (X[:, 1] < 1) | (X[:, 2] > 2)) - 3)


def ordinary():
    ratios = []
    for name, (X, y) in ordinary_tables():
        y = y.astype(float)
        folds = outer_folds(X, y)
        ours = chart_loss({"kind": "chart"}, X, y, folds)
        forest, logistic = rival_loss(FOREST, X, y, folds), rival_loss(LOGISTIC, scale(X), y, folds)
        ratios.append(ours / min(forest, logistic))
        detail = f"{ours:.4f}; forest {forest:.4f}, logistic {logistic:.4f}"
        work = f"Brier loss over the better rival's, {name}"
        yield Figure(work, ratios[-1], 1.05, 1, at_most=True, detail=detail)
    yield Figure("The same, geometric mean", gmean(ratios), 0.9, at_most=True)


def validation():
    """The validation reuses out-of-fold answers. Truly nested folds tune again in each fold."""
    for name, example in (("a weak signal", "Low variance"), ("noise", "Constant")):
        losses, warned = [], 0
        for repeat in range(12):
            X, y, _ = study_rows(100, [SEED, repeat], example)
            folds = outer_folds(X, y)
            held_out = [test.tolist() for _, test in folds]
            model = chartwise.fit(STUDY_SPEC | {"folds": held_out}, X, y)
            losses.append(
                (model.summary()["validation"]["brier"], chart_loss(STUDY_SPEC, X, y, folds))
            )
            warned += bool(model.warnings)
        cheap, nested = np.mean(losses, axis=0)
        work = f"Validation's Brier loss over that of nested folds, 100 rows of {name}"
        detail = f"{cheap:.4f} against {nested:.4f}; no skill in {warned} of {len(losses)}"
        yield Figure(work, cheap / nested, 0.95, 1, detail=detail)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (study, microbiome, ordinary, validation)}
    with threadpool_limits(1):
        sys.exit(report(figure for name in sys.argv[1:] or parts for figure in parts[name]()))
