"""What a scikit-learn estimator adds to the time of its `Model`."""

import sys
import time
from functools import partial

import numpy as np

import chartwise
from chartwise.estimators import ChartClassifier, PcaTransformer
from tests.benchmarks.serving import SPECS
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.charts.tables import study_rows


def repeatedly(call, times):
    return lambda: [call() for _ in range(times)]


def compared(work, through_estimator, through_model, times=1):
    calls = (repeatedly(call, times) for call in (through_estimator, through_model))
    ours, bare = best_seconds(*calls, repeats=7, clock=time.process_time)
    detail = f"{1e6 * ours / times:,.0f} µs against {1e6 * bare / times:,.0f} µs"
    return Figure(f"{work}: × Model's time", ours / bare, 1.5, 1.1, True, detail)


def figures():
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
