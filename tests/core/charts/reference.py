"""The method, stated plainly and slowly. The kernels are checked against it."""

import numpy as np
from scipy.special import expit

KERNELS = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "triangular": lambda u: np.maximum(1 - u, 0),
}


def prepare(geometry, training, X):
    if geometry == "euclidean":
        return X / np.sqrt(training.var(axis=0, ddof=1).mean())
    if geometry == "simplex":
        return X / X.max(axis=1, keepdims=True)
    if geometry == "hellinger":
        return np.sqrt(X / X.sum(axis=1, keepdims=True))
    if geometry == "aitchison":
        delta = np.median([row[row > 0].min() / row.sum() for row in training]) / 2
        logs = np.log(X / X.sum(axis=1, keepdims=True) + delta)
        return logs - logs.mean(axis=1, keepdims=True)
    if geometry == "aitchison_standardized":
        training, X = (prepare("aitchison", training, rows) for rows in (training, X))
    deviation = np.where(np.ptp(training, axis=0) > 0, training.std(axis=0, ddof=1), np.inf)
    return (X - training.mean(axis=0)) / deviation


def surface_distance(u, v):
    """By relaxing every step between every two faces until nothing improves."""
    a, b = 1 - u, 1 - v
    steps = a * (b[:, None] + b)
    cost = np.where(a == 0, 0.0, np.inf)
    while ((lowered := (cost[:, None] + steps).min(axis=0)) < cost).any():
        cost = np.minimum(cost, lowered)
    return np.sqrt(np.sum((u - v) ** 2) + 2 * cost[b == 0].min())


def unfold(rows, query):
    """The certificate, and the unfolded rows or None."""
    everything = np.vstack([rows, query])
    if ((everything >= 1 - 1e-12).sum(axis=1) > 1).any():
        return "tied_maxima", None
    faces = set(everything.argmax(axis=1))
    if len(faces) != 2:
        return ("one_face", rows) if len(faces) == 1 else ("multiple_faces", None)
    home = query.argmax()
    (other,) = faces - {home}
    clearance = np.delete(1 - query, [home, other]).min(initial=np.inf)
    if max(surface_distance(query, row) for row in rows) >= clearance:
        return "corner_clearance", None
    flat = everything.copy()
    moved = everything.argmax(axis=1) == other
    flat[moved, other], flat[moved, home] = 2 - everything[moved, home], 1
    for u, flat_u in zip(everything[moved], flat[moved], strict=True):
        for v, flat_v in zip(everything[~moved], flat[~moved], strict=True):
            if abs(np.linalg.norm(flat_u - flat_v) - surface_distance(u, v)) > 1e-8:
                return "distance_mismatch", None
    return "two_faces", flat[:-1]


def pca_scores(rows, shares, y, dimension):
    values, vectors = np.linalg.eigh(rows[:-1].T @ (shares[:, None] * rows[:-1]))
    kept = vectors[:, values > max(1e-14, 1e-10 * values[-1])]
    return rows @ kept[:, ::-1][:, :dimension]


def pls_scores(rows, shares, y, dimension):
    scores = np.empty((len(rows), 0))
    y = y - shares @ y
    for _ in range(dimension):
        axis = rows[:-1].T @ (shares * y)
        if np.linalg.norm(axis) < 1e-12:
            break
        score = rows @ axis / np.linalg.norm(axis)
        if (variance := shares @ score[:-1] ** 2) < 1e-14:
            break
        rows = rows - np.outer(score, rows[:-1].T @ (shares * score[:-1]) / variance)
        y = y - score[:-1] * (shares @ (y * score[:-1]) / variance)
        scores = np.c_[scores, score]
    return scores


def local_fit(design, w, y, ridge, mass, prior_share):
    """Coefficients and Hessian, by damped Newton steps. The prior is one more row."""
    design = np.vstack([design, np.eye(design.shape[1])[0]])
    w, y = np.append(w, 2 * mass), np.append(y, prior_share)
    penalty = ridge * np.diag(np.arange(design.shape[1]) > 0)
    b = np.zeros(design.shape[1])
    while True:
        p = expit(design @ b)
        gradient = design.T @ (w * (p - y)) + penalty @ b
        hessian = design.T @ ((w * p * (1 - p))[:, None] * design) + penalty
        if np.abs(gradient).max() < 1e-10:
            return b, hessian
        step = np.linalg.solve(hessian, gradient)
        b -= step / max(1, np.abs(design @ step).max())


def predict_row(spec, X, y, weights, query, prior_share=0.5):
    rows, query = (prepare(spec["geometry"], X, table) for table in (X, query[None]))
    on_surface, query = spec["geometry"] == "simplex", query[0]
    distances = np.linalg.norm(rows - query, axis=1)
    if on_surface:
        distances = np.array([surface_distance(query, row) for row in rows])
    nearest = np.argsort(np.log(distances + 1e-300).round(12), kind="stable")[
        : spec["support_size"]
    ]
    rows, y, k = rows[nearest], y[nearest], len(nearest)
    radius, mass = distances[nearest].max(), spec.get("intercept_mass", 0.5)
    u = distances[nearest] / (spec.get("bandwidth", 1) * (radius or 1) + 1.4901161193847656e-8)
    w = KERNELS[spec.get("kernel", "gaussian")](u) * (1 if weights is None else weights[nearest])
    w *= k / w.sum()
    answer = {
        "probability": (w @ y + 2 * mass * prior_share) / (k + 2 * mass),
        "status": "constant",
        "certificate": "not_requested",
        "dimension": 0,
        "effective_support": k**2 / (w @ w),
        "radius": radius,
    }
    if is_number := spec.get("outcome") == "number":
        answer["prediction"] = w @ y / k
    if on_surface and spec.get("unfold", True):
        answer["certificate"], rows = unfold(rows, query)
    if spec["dimension"] == 0:
        return answer
    if rows is None:
        return answer | {"status": answer["certificate"]}

    centred = np.vstack([rows, query]) - w @ rows / k
    find_scores = pca_scores if spec["directions"] == "pca" else pls_scores
    scores = find_scores(centred, w / k, y, spec["dimension"])
    design = np.c_[np.ones(k + 1), scores / np.sqrt(w @ scores[:-1] ** 2 / k)]
    if is_number:
        penalty = spec["ridge"] * np.diag(np.arange(design.shape[1]) > 0)
        b = np.linalg.solve(w * design[:-1].T @ design[:-1] + penalty, w * y @ design[:-1])
        return answer | {"prediction": design[-1] @ b}
    b, hessian = local_fit(design[:-1], w, y, spec["ridge"], mass, prior_share)
    explained = np.sum((centred[:-1].T @ (w[:, None] * design[:-1, 1:]) / k) ** 2)
    return answer | {
        "probability": expit(design[-1] @ b),
        "status": "converged",
        "dimension": scores.shape[1],
        "variance_fraction": explained and explained / np.sum(w @ centred[:-1] ** 2 / k),
        "standard_error": np.sqrt(design[-1] @ np.linalg.solve(hessian, design[-1])),
    }
