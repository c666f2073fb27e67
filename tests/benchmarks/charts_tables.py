"""A default chart's loss on real tables, over that of the best peer, and its intervals' coverage.

Name parts to run only those: shared, design, unseen, microbiome, cohorts, wide.
"""

import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, LeaveOneGroupOut

import chartwise
from chartwise.preprocessing.geometry import Geometry, proportions
from tests.benchmarks import real_tables
from tests.benchmarks.charts_accuracy import FOREST, LOGISTIC, chart_loss, outer_folds, rival_loss
from tests.benchmarks.real_tables import NUMBER, SEED
from tests.benchmarks.timing import Figure, report
from tests.shared import shared_file

COMPOSITIONAL = {"kind": "chart", "geometry": "compositional"}
MLREPO = ("gevers_ileum", "karlsson", "sokol_crohn", "turnbaugh", "ravel_ph")


def each(function, arguments):
    """In a process for each core, with one thread each."""
    os.environ["CHARTWISE_THREADS"] = "1"
    with ProcessPoolExecutor() as pool:
        yield from pool.map(function, arguments)


def compared(task):
    losses, covered, start = [], [], time.process_time()
    for train, test in task.folds():
        model = chartwise.fit({"kind": "chart"}, task.X.iloc[train], task.y[train])
        reply = model.predict(task.X.iloc[test], include=["interval"])
        losses.extend(task.losses(reply.get("prediction", reply.get("probabilities")), test))
        if task.outcome == NUMBER:
            covered.extend((reply["lower"] <= task.y[test]) & (task.y[test] <= reply["upper"]))
    seconds = (time.process_time() - start) / len(task.folds())
    return task.name, task.outcome, np.mean(losses), seconds, covered, real_tables.peer_losses(task)


def against_peers(title, tasks):
    ratios, coverages = defaultdict(list), []
    for name, outcome, ours, seconds, covered, peers in each(compared, tasks):
        ratios[outcome].append(ours / min(peers.values()))
        detail = ", ".join(f"{peer} {loss:.4g}" for peer, loss in peers.items())
        detail = f"{ours:.4g}; {detail}; {seconds:.1f} s a fit"
        if covered:
            coverages.append(np.mean(covered))
            detail += f"; intervals cover {coverages[-1]:.1%}"
        yield Figure(name, ratios[outcome][-1], 1.15, 1, at_most=True, detail=detail)
    for outcome, own in ratios.items():
        yield Figure(f"{title}, {outcome}: geometric mean", gmean(own), 1.02, 0.93, at_most=True)
    yield Figure(f"{title}: least coverage of a number", min(coverages), 0.91, 0.95)
    yield Figure(f"{title}: most coverage of a number", max(coverages), 0.99, 0.95, at_most=True)


def shared():
    return against_peers("Shared tables", real_tables.shared_tasks())


def design():
    return against_peers("Design tables", real_tables.public_tasks(real_tables.DESIGN))


def unseen():
    return against_peers("Unseen tables", real_tables.public_tasks(real_tables.UNSEEN))


def mlrepo_task(name):
    task = pd.read_csv(shared_file(f"data/mlrepo/{name}.task.tsv"), sep="\t", index_col=0)
    counts = pd.read_csv(shared_file(f"data/mlrepo/{name}.tsv.gz"), sep="\t", index_col=0).T
    task = task[task.index.astype(str).isin(counts.index)].dropna(subset="Var")
    X = np.ascontiguousarray(counts.loc[task.index.astype(str)], dtype=float)
    shares, logs = proportions(X), Geometry.learn("aitchison", X).prepare(X)
    if not pd.api.types.is_numeric_dtype(task.Var):
        y = (task.Var == task.Var.min()).to_numpy(float)
        groups = pd.factorize(task.ControlVar)[0] if "ControlVar" in task else None
        folds = outer_folds(X, y, groups)
        rivals = rival_loss(FOREST, shares, y, folds), rival_loss(LOGISTIC, logs, y, folds)
        return name, chart_loss(COMPOSITIONAL, X, y, folds, groups), *rivals
    y, errors = task.Var.to_numpy(), []
    for train, test in KFold(5, shuffle=True, random_state=SEED).split(X):
        forest = RandomForestRegressor(300, random_state=SEED).fit(shares[train], y[train])
        said = (
            chartwise.fit(COMPOSITIONAL, X[train], y[train]).predict(X[test])["prediction"],
            forest.predict(shares[test]),
            RidgeCV(np.logspace(-1, 6, 15)).fit(logs[train], y[train]).predict(logs[test]),
        )
        errors.extend((np.column_stack(said) - y[test, None]) ** 2)
    return name, *np.mean(errors, axis=0)


def microbiome():
    names, ours, forest, linear = zip(*each(mlrepo_task, MLREPO), strict=True)
    rows = zip(names, ours, forest, linear, strict=True)
    detail = "; ".join(f"{name} {a:.4f}, forest {b:.4f}, linear {c:.4f}" for name, a, b, c in rows)
    ratio = gmean(ours / np.minimum(forest, linear))
    yield Figure("MLRepo tasks, over the better rival", ratio, 1.02, 0.93, True, detail)


def cohort_errors(fold):
    X, y, cohort, train, test = fold
    covariates = ["age", "bmi", "sex"]
    said = [
        chartwise.fit(spec, table.iloc[train], y[train], groups=cohort[train]).predict(
            table.iloc[test]
        )["probability"]
        for spec, table in (
            (COMPOSITIONAL | {"covariates": covariates}, X),
            (COMPOSITIONAL, X.drop(columns=covariates)),
        )
    ]
    numbers = pd.get_dummies(X, dtype=float)
    numbers = numbers.fillna(numbers.iloc[train].median()).to_numpy()
    said.append(clone(FOREST).fit(numbers[train], y[train]).predict_proba(numbers[test])[:, 1])
    return (np.column_stack(said) - y[test, None]) ** 2


def cohorts():
    X = pd.read_csv(shared_file("data/tables/cancer_cohorts.csv.gz"))
    labels, cohort = X.pop("y"), X.pop("cohort").to_numpy()
    y = (labels == labels.min()).to_numpy(float)
    folds = ((X, y, cohort, *rows) for rows in LeaveOneGroupOut().split(X, y, cohort))
    ours, without, forest = np.vstack(list(each(cohort_errors, folds))).mean(axis=0)
    work = "Each cohort held out, with covariates, over"
    for rival, theirs, goal in (("without them", without, None), ("a forest", forest, 0.9)):
        detail = f"{ours:.4f} against {theirs:.4f}"
        yield Figure(f"{work} {rival}", ours / theirs, 1, goal, at_most=True, detail=detail)


def wide_coverage(case):
    n_signals, spread, correlation, repeat = case
    random = np.random.default_rng([SEED, repeat])
    X = random.normal(size=(1200, 300))
    for column in range(1, 300):
        X[:, column] = correlation * X[:, column - 1] + np.sqrt(1 - correlation**2) * X[:, column]
    signal = X[:, random.choice(300, n_signals, replace=False)] @ random.normal(size=n_signals)
    truth = expit(spread * signal / signal.std())
    model = chartwise.fit({"kind": "chart"}, X[:200], random.random(200) < truth[:200])
    reply = model.predict(X[200:], include=["interval"])
    is_covered = (reply["lower"] <= truth[200:]) & (truth[200:] <= reply["upper"])
    return is_covered.mean(), np.mean(reply["upper"] - reply["lower"])


def wide():
    for case in ((3, 2, 0), (20, 2, 0), (300, 2, 0), (300, 1, 0), (20, 2, 0.8), (300, 3, 0.8)):
        draws = each(wide_coverage, [(*case, repeat) for repeat in range(6)])
        coverage, width = np.mean(list(draws), axis=0)
        work = "Coverage, 200 × 300: {} signals, log odds' deviation {}, correlation {}"
        yield Figure(work.format(*case), coverage, 0.88, 0.95, detail=f"{width:.2f} wide")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shared, design, unseen, microbiome, cohorts, wide)}
    sys.exit(report(figure for name in sys.argv[1:] or parts for figure in parts[name]()))
