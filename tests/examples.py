"""A small model of each kind and of each stored form, and every way to use one."""

import numpy as np

import chartwise
from chartwise.recalibration import fit_recalibration

FEATURES = ["a", "b", "c", "d", "e"]
_CHART = {"kind": "chart", "directions": "pls", "support_size": 15, "dimension": 2, "ridge": 1}
_BLENDED = _CHART | {"geometry": "standardized", "global_models": ["trees", "linear"]}
_LDA = {"kind": "discriminant"}
# Each has its spec, and what it is fitted to beside the table.
EXAMPLES = {
    "chart": (_CHART | {"geometry": "simplex"}, "two classes"),
    "chart-pca": (_CHART | {"geometry": "aitchison", "directions": "pca"}, "two classes"),
    "chart-tuned": ({"kind": "chart", "geometry": "compositional"}, "two classes"),
    "chart-classes": (_BLENDED, "three classes"),
    "chart-number": (_BLENDED, "numbers"),
    "pca": ({"kind": "pca", "n_components": 2, "scale": True}, None),
    "pca-selected": ({"kind": "pca", "geometry": "hellinger", "select": {"method": "loocv"}}, None),
    "eof": ({"kind": "eof", "n_components": 2}, "gaps"),
    "dineof": ({"kind": "dineof"}, "gaps"),
    "spca": ({"kind": "spca", "n_features": 3}, "numbers"),
    "ispca": ({"kind": "ispca"}, "three classes"),
    "lda": (_LDA, "three classes"),
    "qda": (_LDA | {"method": "qda"}, "three classes"),
    "fisher": (_LDA | {"method": "fisher"}, "two classes"),
    "mean-difference": (_LDA | {"method": "mean_difference"}, "two classes"),
    "class-mean-pca": (_LDA | {"method": "class_mean_pca"}, "three classes"),
    "linear": ({"kind": "linear"}, "numbers"),
    "logistic": ({"kind": "logistic"}, "two classes"),
    "external": ({"kind": "external", "classes": [4, 3, 2, 1, 0]}, "probabilities"),
    "recalibrated": ({"kind": "logistic", "ridge": 50}, "two classes"),
    "pipeline": (
        {"kind": "pipeline", "steps": [{"kind": "pca", "n_components": 3}, _LDA]},
        "two classes",
    ),
}


TYPED = {"types": {"e": "category"}, "covariates": ["d"]}
EXAMPLES |= {
    "chart-typed": (_CHART | TYPED | {"geometry": "simplex"}, "two classes"),
    "logistic-typed": ({"kind": "logistic", "geometry": "hellinger"} | TYPED, "two classes"),
    "pipeline-typed": (
        {"kind": "pipeline", "steps": [{"kind": "pca", "geometry": "hellinger"}, _LDA]} | TYPED,
        "two classes",
    ),
}


def example_rows(n_rows, seed):
    random = np.random.default_rng(seed)
    return np.exp(random.normal(size=(n_rows, 2)) @ random.normal(0, 0.3, (2, 5))) + (
        random.uniform(0, 0.3, (n_rows, 5))
    )


def suited(kind, X):
    """The rows as this kind takes them."""
    return X / X.sum(axis=1, keepdims=True) if kind == "external" else X


def fit_example(name):
    spec, given = EXAMPLES[name]
    X, random = suited(spec["kind"], example_rows(80, seed=0)), np.random.default_rng(1)
    signal = X[:, 0] - X[:, 1] + random.normal(0, 0.2, len(X))
    y = {
        "numbers": signal,
        "probabilities": 4 - X.argmax(axis=1),
        "two classes": (signal > np.median(signal)).astype(int),
        "three classes": np.array(["low", "mid", "high"])[signal.argsort().argsort() // 27],
    }.get(given)
    if given == "gaps":
        X[random.random(X.shape) < 0.1] = np.nan
    if "types" in spec:
        # Enough levels to be encoded by the outcome's mean.
        X[:, 4], X[::7, 3] = np.where(y, np.arange(80) % 19, 19 + np.arange(80) % 19), np.nan
    model = chartwise.fit(spec, X, y, features=FEATURES, ids=[f"s{n}" for n in range(len(X))])
    if name == "recalibrated":
        return model.recalibrated(fit_recalibration(model.predict(X)["probability"], 1.0 * y))
    return model


def answers(model, X):
    """The outputs of each operation that the model offers."""
    X = suited(model.spec.kind, X)
    gappy = np.where(np.eye(*X.shape, dtype=bool), np.nan, X)
    calls = {
        "predict": lambda: model.predict(X, include=model.fit.extras),
        "project": lambda: model.project(X),
        "reconstruct": lambda: model.reconstruct(X),
        "impute": lambda: model.impute(gappy),
        "simulate": lambda: model.simulate(len(X), seed=1),
    }
    return {operation: calls[operation]() for operation in sorted(model.fit.operations)}
