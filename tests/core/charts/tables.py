"""Tables and specs that the chart tests and benchmarks share."""

import io
import tracemalloc

import numpy as np
from scipy.special import expit

import chartwise
from tests.core.samples import reloaded
from tests.shared import shared_file

FIXED = {
    "kind": "chart",
    "geometry": "simplex",
    "directions": "pls",
    "support_size": 60,
    "dimension": 2,
    "ridge": 1,
}

MICROBIOME_TABLES = ("ravel_nugent", "kostic_tumor", "qin_cirrhosis", "gevers_ibd")

STUDY_SIGNALS = {
    "Seam": lambda t, X: 10 * t,
    "High variance": lambda t, X: 10 * (X[:, 2] - 0.3),
    "Low variance": lambda t, X: 100 * (X[:, 3] - 0.12),
    "Constant": lambda t, X: 0 * t,
    "Nonlinear": lambda t, X: 2.5 * ((t / 0.2) ** 2 - 1 / 3),
}


def fixed_chart(X, y, *, weights=None, groups=None, **options):
    return chartwise.fit(FIXED | options, X, y, weights=weights, groups=groups)


def answers(model, X, include=()):
    """A reply with its diagnostics beside the other fields."""
    reply = model.predict(X, include=include)
    return reply.pop("diagnostics") | reply


def saved(model):
    file = io.BytesIO()
    model.save(file)
    return file.getvalue()


def bytes_held(model):
    """The memory that a model takes once it is loaded and ready."""
    model.fit.warm_up()
    tracemalloc.start()
    try:
        model = reloaded(model)
        model.fit.warm_up()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def study_rows(n_rows, seed, example="Seam"):
    """Rows on either side of a seam, their outcomes, and their true probabilities."""
    random = np.random.default_rng(seed)
    t = random.uniform(-0.2, 0.2, n_rows)
    others = random.uniform([0.1, 0.10, 0.02, 0.02], [0.5, 0.14, 0.06, 0.06], (n_rows, 4))
    X = np.c_[np.minimum(1, 1 - t), np.minimum(1, 1 + t), others]
    truth = expit(STUDY_SIGNALS[example](t, X) - 1)
    return X, (random.random(n_rows) < truth).astype(float), truth


def shared_table(name):
    """X, y and the groups, if any, of a shared file."""
    import pandas as pd

    frame = pd.read_csv(shared_file(f"data/{name}"))
    y = frame.pop("y").to_numpy()
    groups = frame.pop("group").to_numpy() if "group" in frame else None
    return np.ascontiguousarray(frame, dtype=float), y, groups


def published_study():
    """The rows of each example and repetition of the published comparison."""
    import pandas as pd

    return pd.read_csv(shared_file("data/study.csv.gz")).groupby(["example", "repetition"])
