"""What an estimator adds to its `Model`'s time, and supervised fits against scikit-learn's."""

import sys
import time
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from threadpoolctl import threadpool_limits

import chartwise
from chartwise.estimators import ChartClassifier, PcaTransformer
from tests.benchmarks.serving import SPECS
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.charts.tables import study_rows
from tests.core.projections.plain import signal_table


def repeatedly(call, times):
    return lambda: [call() for _ in range(times)]


def compared(work, through_estimator, through_model, times=1):
    calls = (repeatedly(call, times) for call in (through_estimator, through_model))
    ours, bare = best_seconds(*calls, repeats=7, clock=time.process_time)
    detail = f"{1e6 * ours / times:,.0f} µs against {1e6 * bare / times:,.0f} µs"
    return Figure(f"{work}: × Model's time", ours / bare, 1.5, 1.1, True, detail)


def validated_fit(kind, shape):
    """Each side fits five folds and then the whole table, with seven ridges for `logistic`."""
    X = signal_table(*shape, rank=20, noise=1)
    y = X[:, :5].sum(axis=1) + 2 * np.random.default_rng(1).normal(size=len(X))
    y = y if kind == "linear" else y > np.median(y)
    peer = {
        "linear": LinearRegression(),
        "discriminant": LinearDiscriminantAnalysis(),
        "logistic": GridSearchCV(
            LogisticRegression(max_iter=10_000),
            {"C": 10.0 ** np.arange(-4, 3)},
            scoring="neg_brier_score",
        ),
    }[kind]

    def fit_peer():
        if kind != "logistic":
            cross_val_predict(peer, X, y)
        peer.fit(X, y)

    models = []
    with threadpool_limits(1):
        chartwise.fit({"kind": kind}, X[:400, :9], y[:400])
        ours, theirs = best_seconds(
            lambda: models.append(chartwise.fit({"kind": kind}, X, y)),
            fit_peer,
            repeats=1,
            clock=time.process_time,
        )
    reply = models[0].predict(X)
    if kind == "linear":
        np.testing.assert_allclose(reply["prediction"], peer.predict(X), atol=1e-6)
    else:
        # The two regularise in their own ways, on their own folds.
        assert np.mean(reply["predicted"] == peer.predict(X)) > 0.8
    work = f"{kind}, validated fit of {shape[0]:,} × {shape[1]:,}: times faster"
    return Figure(work, theirs / ours, 1, 2, detail=f"{ours:.2f} s against {theirs:.2f} s")


def figures():
    for kind in "discriminant", "linear", "logistic":
        for shape in (10_000, 200), (1_000, 1_000):
            yield validated_fit(kind, shape)
    random = np.random.default_rng(30)
    tables = {
        "chart": study_rows(10_000, seed=30)[:2],
        "pca": (random.normal(size=(10_000, 64)), None),
    }
    for wrapper, method, operation, array in [
        (ChartClassifier, "predict_proba", "predict", "probabilities"),
        (PcaTransformer, "transform", "project", "scores"),
    ]:
        spec, (X, y) = SPECS[kind := wrapper.kind], tables[wrapper.kind]
        estimator = wrapper(**{name: value for name, value in spec.items() if name != "kind"})
        fits = partial(estimator.fit, X, y), partial(chartwise.fit, spec, X, y)
        yield compared(f"{kind}, fit of 10,000 rows", *fits)
        model = fits[1]()
        for n_rows, times in ((1, 1000), (10_000, 1)):
            ours = partial(getattr(estimator, method), X[:n_rows])
            bare = partial(getattr(model, operation), X[:n_rows])
            np.testing.assert_array_equal(ours(), bare()[array])
            yield compared(f"{kind}, {method} of {n_rows:,}", ours, bare, times)


if __name__ == "__main__":
    sys.exit(report(figures()))
