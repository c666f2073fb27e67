"""Metric learning: maps to coordinates in which distance better reflects the outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.special import chdtri, expit

from chartwise.calibration.maps import softplus
from chartwise.charts.family import Family
from chartwise.charts.kernels.layout import BERNOULLI
from chartwise.charts.kernels.mapping import map_rows
from chartwise.data.table import LARGEST_CELL
from chartwise.numerics.arrays import FloatArray, IntArray, check_array

MetricName: TypeAlias = Literal[
    "plain", "sparse", "linear", "relevance", "ranks", "thresholds", "whitened"
]
_ABSENT = np.empty((0, 0))

_SAMPLE_CELLS = 2_000_000
_KERNEL_ROWS = 1000
_KERNEL_RIDGE = 0.3
_RELEVANCE_ROUNDS = 2
_N_KNOTS = 33
_STRETCH_PRIOR_ROWS = 3
_NEGLIGIBLE_VARIANCE = 0.01
_SCREENED_COLUMNS = 128
_MAX_SELECTIONS = 20
_LINEAR_COMPONENTS = 256
_WHITENED_COLUMNS = 128
_WHITENING_SHRINKAGE = 0.1
_MAX_CONTRASTS = 8
_MAX_DISCRIMINANTS = 32


class Metric(msgspec.Struct, frozen=True, eq=False):
    """Each of `columns` gets an increasing piecewise linear map, then an optional linear one."""

    name: MetricName
    columns: IntArray
    knots: FloatArray | None
    """The knots of each column's map, beyond which it is constant. None for a linear map."""
    levels: FloatArray
    """The line's value at each knot, or else a single column of slopes."""
    mixing: FloatArray | None = None
    """Of shape (n_coordinates, len(columns))."""

    def apply(self, prepared: FloatArray, *, mixed: bool = True) -> FloatArray:
        knots = _ABSENT if self.knots is None else self.knots
        mixing = _ABSENT if self.mixing is None or not mixed else self.mixing
        coordinates = np.empty((len(prepared), len(mixing) or len(self.columns)))
        map_rows(prepared, self.columns, knots, self.levels, mixing, coordinates)
        return coordinates

    def validate(self, n_features: int) -> None:
        # The surface search trusts that plain coordinates are the geometry's own.
        if self.name == "plain":
            raise ValueError("the plain metric has no stored map")
        check_array("columns", self.columns, (None,))
        count = len(self.columns)
        if (
            not 0 < count <= n_features
            or self.columns.min() < 0
            or self.columns.max() >= n_features
        ):
            raise ValueError("a metric's columns must be some of the model's")
        check_array("levels", self.levels, (count, 1 if self.knots is None else None))
        if self.knots is not None:
            check_array("knots", self.knots, self.levels.shape)
        if self.mixing is not None:
            check_array("mixing", self.mixing, (None, count))
            if len(self.mixing) > count:
                raise ValueError("a metric has no more coordinates than columns")
        for array in (self.knots, self.levels, self.mixing):
            if array is not None and not (array.size and np.abs(array).max() <= LARGEST_CELL):
                raise ValueError("a metric's arrays must have entries, within the permitted range")


@dataclass(frozen=True)
class _Sample:
    X: FloatArray
    y: FloatArray
    roots: FloatArray
    """The square roots of weights whose mean is 1."""
    family: Family

    def residuals(self, max_contrasts: int = _MAX_CONTRASTS) -> FloatArray:
        """The centred outcome as a column, or else uncorrelated contrasts among the classes.

        Beyond a few classes, random contrasts keep what tells them apart at a bounded cost.
        """
        weights, n_classes = self.roots**2, self.family.width
        if n_classes == 1:
            return (self.y - np.average(self.y, weights=weights))[:, None]
        shape = n_classes, min(n_classes - 1, max_contrasts)
        contrasts = np.random.default_rng(0).normal(size=shape)[self.y.astype(np.int64)]
        contrasts -= np.average(contrasts, axis=0, weights=weights)
        variances, axes = np.linalg.eigh(weights * contrasts.T @ contrasts / len(weights))
        varies = variances >= 1e-9 * variances[-1]
        whitened: FloatArray = contrasts @ axes[:, varies] / np.sqrt(variances[varies] + 1e-200)
        return whitened

    def centred(self, values: FloatArray) -> FloatArray:
        """Columns less their means, and scaled so that plain least squares is weighted."""
        result: FloatArray = (values - self.roots**2 @ values / len(values)) * self.roots[:, None]
        return result


def learn_metric(
    name: MetricName,
    prepared: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    family: Family,
    seed: int,
) -> Metric | None:
    """None for `plain`. A large table is sampled, so the cost is bounded."""
    if name == "plain":
        return None
    learn, max_rows = _LEARNERS[name]
    max_rows = max(_KERNEL_ROWS, min(max_rows, _SAMPLE_CELLS // prepared.shape[1]))
    rows, _ = family.sample(y, weights, max_rows, seed)
    X, y, weights = prepared[rows], y[rows], weights[rows] / weights[rows].mean()
    columns = np.flatnonzero(X.max(axis=0) - X.min(axis=0) > 1e-9)
    if not len(columns) or y.min() == y.max():
        return Metric(name, np.zeros(1, np.int64), None, np.zeros((1, 1)))
    metric = learn(_Sample(X.take(columns, axis=1), y, np.sqrt(weights), family))
    return replace(metric, name=name, columns=columns[metric.columns])


def screen_columns(
    prepared: FloatArray, y: FloatArray, weights: FloatArray, family: Family, max_count: int
) -> Metric | None:
    """Keeps the columns that are most correlated with the outcome. None if all may stay."""
    if prepared.shape[1] <= max_count:
        return None
    sample = _Sample(prepared, y, np.sqrt(weights / weights.mean()), family)
    return Metric("sparse", _top_correlated(sample, max_count), None, np.ones((max_count, 1)))


def _linear(sample: _Sample) -> Metric:
    """The scores of a ridge regression on the leading components: one, unless classes are many."""
    X = sample.X - sample.X.mean(axis=0)
    is_wide = X.shape[1] > len(X)
    squares, axes = np.linalg.eigh(X @ X.T if is_wide else X.T @ X)
    leading = np.flatnonzero(squares > 1e-12 * squares[-1])[-_LINEAR_COMPONENTS:]
    axes = X.T @ (axes[:, leading] / np.sqrt(squares[leading])) if is_wide else axes[:, leading]
    scores = X @ axes / np.sqrt(squares.sum() / len(X))
    if sample.family.code == BERNOULLI:
        slopes = _ridge_logistic(scores, sample)[:, None]
    else:
        slopes = _ridge_least_squares(scores, sample)
    if sample.family.width > 1:
        slopes = slopes @ _discriminant_axes(scores @ slopes, sample.y)[:, -len(slopes) :]
    slopes = axes @ slopes
    slopes /= np.sqrt((X @ slopes).var(axis=0).sum()) or 1
    return Metric("linear", _all_columns(X), None, np.ones((X.shape[1], 1)), slopes.T.copy())


def _ridge_least_squares(scores: FloatArray, sample: _Sample) -> FloatArray:
    """With the penalty of the least leave-one-out error."""
    left, sizes, right = np.linalg.svd(sample.centred(scores), full_matrices=False)
    Y = sample.residuals(_MAX_DISCRIMINANTS) * sample.roots[:, None]
    products = left.T @ Y

    def error(ridge: float) -> float:
        kept = sizes**2 / (sizes**2 + ridge)
        leverages = left**2 @ kept + sample.roots**2 / len(Y)
        residuals = (Y - left * kept @ products) / np.maximum(1 - leverages, 1e-9)[:, None]
        return float(np.square(residuals).sum())

    ridge = min(np.logspace(2, -6, 9), key=error)
    slopes: FloatArray = right.T * (sizes / (sizes**2 + ridge)) @ products
    return slopes


def _discriminant_axes(fitted: FloatArray, y: FloatArray) -> FloatArray:
    """Axes along which the classes have about unit spread, the most telling last."""
    from scipy.linalg import eigh

    codes = np.unique(y, return_inverse=True)[1]
    means = np.column_stack([np.bincount(codes, each) for each in fitted.T])
    within = fitted - (means / np.bincount(codes)[:, None])[codes]
    spread, total = within.T @ within, fitted.T @ fitted
    floor = (_WHITENING_SHRINKAGE * spread.trace() + 1e-6 * total.trace()) / len(spread) + 1e-200
    return np.asarray(eigh(total, spread + floor * np.eye(len(spread)))[1])


def _ridge_logistic(scores: FloatArray, sample: _Sample) -> FloatArray:
    """Lower the penalty, two Newton steps at a time, until the leave-one-out loss rises.

    That loss is approximated by one more step for each row.
    """
    from scipy.linalg import cho_factor, cho_solve, solve_triangular

    design, weights, y = np.c_[np.ones(len(scores)), scores], sample.roots**2, sample.y
    best = coefficients = np.zeros(design.shape[1])
    best_loss = np.inf
    for ridge in np.logspace(1, -3, 9):
        penalties = np.r_[1e-6, np.full(scores.shape[1], ridge)]
        for _ in range(2):
            p = expit(design @ coefficients)
            curvature = weights * p * (1 - p)
            scaled = design * np.sqrt(curvature)[:, None]
            factor = cho_factor(scaled.T @ scaled + np.diag(penalties), check_finite=False)
            gradient = (weights * (p - y)) @ design + penalties * coefficients
            coefficients = coefficients - cho_solve(factor, gradient, check_finite=False)
        whitened = solve_triangular(factor[0], design.T, trans="T", check_finite=False)
        log_odds, reach = design @ coefficients, np.einsum("ji,ji->i", whitened, whitened)
        log_odds += (
            reach * weights * (expit(log_odds) - y) / np.maximum(1 - reach * curvature, 1e-9)
        )
        if not (loss := weights @ (softplus(log_odds) - y * log_odds)) < best_loss:
            break
        best, best_loss = coefficients, loss
    return best[1:]


def _whitened(sample: _Sample) -> Metric:
    """Mahalanobis distance, with shrinkage, so that correlated columns do not count many times."""
    columns = _top_correlated(sample, _WHITENED_COLUMNS)
    X = sample.centred(sample.X[:, columns])
    variances, axes = np.linalg.eigh(X.T @ X / len(X))
    mixing = (axes / np.sqrt(variances + _WHITENING_SHRINKAGE * variances.mean())).T
    return Metric("whitened", columns, None, np.ones((len(columns), 1)), mixing.copy())


def _sparse(sample: _Sample) -> Metric:
    """The few columns that forward selection admits to an additive model, scaled by effect."""
    columns = _top_correlated(sample, _SCREENED_COLUMNS)
    X = sample.X.take(columns, axis=1)
    terms, y = _additive_terms(sample, X), sample.residuals() * sample.roots[:, None]
    # A column enters with its straight term or with all four, at a cost that grows with the choice.
    costs = chdtri(np.array([[1], [4]]) * y.shape[1], min(1 / sample.X.shape[1], 0.25))
    used, residuals = np.zeros(terms.shape[:2], np.bool_), y
    effects = np.zeros((*used.shape, y.shape[1]))
    for _ in range(_MAX_SELECTIONS):
        gains = (terms @ residuals) ** 2 @ (1 / (residuals.var(axis=0) + 1e-12)) * ~used
        profits = np.stack([gains[0], gains.sum(axis=0)]) - costs
        if used.any() and profits.max() < 0:
            break
        curved, column = np.unravel_index(profits.argmax(), profits.shape)
        used[: 4 if curved else 1, column] = True
        design = terms[used]
        effects[used] = np.linalg.solve(design @ design.T + 0.01 * np.eye(len(design)), design @ y)
        residuals = y - design.T @ effects[used]
    slopes = np.linalg.norm(effects, axis=(0, 2)) / X.std(axis=0)
    metric = _pruned(Metric("sparse", _all_columns(X), None, slopes[:, None]), X)
    return replace(metric, columns=columns[metric.columns])


def _additive_terms(sample: _Sample, X: FloatArray) -> FloatArray:
    """Each column and a cubic in its ranks, made orthonormal: (4, n_columns, n_rows)."""
    ranks = _ranking(X).apply(X)
    terms = np.stack([sample.centred(v).T for v in (X / X.std(axis=0), ranks, ranks**2, ranks**3)])
    for number, term in enumerate(terms):
        for earlier in terms[:number]:
            term -= earlier * (term * earlier).sum(axis=1, keepdims=True)
        length = np.linalg.norm(term, axis=1, keepdims=True)
        term /= np.where(length > 1e-6 * np.sqrt(len(X)), length, np.inf)
    return terms


def _relevance(sample: _Sample) -> Metric:
    """Each column scaled by the root mean square of a smooth fit's slopes along it.

    This is the diagonal of the expected gradient outer product, found in rounds.
    """
    metric = Metric("relevance", _all_columns(sample.X), None, np.ones((sample.X.shape[1], 1)))
    for _ in range(_RELEVANCE_ROUNDS):
        slopes = _smooth_slopes(metric.apply(sample.X), sample)
        metric = replace(metric, levels=metric.levels * np.linalg.norm(slopes, axis=0)[:, None])
    return _pruned(metric, sample.X)


def _ranks(sample: _Sample, rounds: int) -> Metric:
    """Ranks, stretched in the parts of each column's range where a smooth fit is steep.

    With more rounds, the stretch gathers at thresholds.
    """
    metric = _ranking(sample.X)
    assert metric.knots is not None
    n_columns, n_spans = sample.X.shape[1], _N_KNOTS - 1
    passed = sum(knots <= sample.X for knots in metric.knots.T[1:-1])
    spans = (passed + n_spans * np.arange(n_columns)).ravel()
    counts = np.bincount(spans, minlength=n_columns * n_spans).reshape(n_columns, n_spans)
    for _ in range(rounds):
        squares = _smooth_slopes(metric.apply(sample.X), sample) ** 2
        sums = np.bincount(spans, squares.ravel(), counts.size).reshape(counts.shape)
        prior = _STRETCH_PRIOR_ROWS * squares.mean(axis=0)[:, None]
        rises = np.diff(metric.levels) * np.sqrt((sums + prior) / (counts + _STRETCH_PRIOR_ROWS))
        metric = replace(metric, levels=np.pad(rises.cumsum(axis=1), ((0, 0), (1, 0))))
    return _pruned(metric, sample.X)


def _ranking(X: FloatArray) -> Metric:
    """Each column's ranks, with unit deviation. Equal knots share their middle rank."""
    knots = np.sort(X, axis=0)[np.linspace(0, len(X) - 1, _N_KNOTS).round().astype(int)].T.copy()
    levels = np.stack([np.sign(knot[:, None] - knots).sum(axis=1) for knot in knots.T], axis=1)
    metric = Metric("ranks", _all_columns(X), knots, levels)
    return replace(metric, levels=levels / metric.apply(X).std(axis=0)[:, None])


def _smooth_slopes(coordinates: FloatArray, sample: _Sample) -> FloatArray:
    """How steep a kernel ridge regression (Matérn 3/2) is at each row, up to one factor."""
    from scipy.linalg import cho_factor, cho_solve

    centred = coordinates - coordinates.mean(axis=0)
    if not (scale := np.abs(centred).max()):
        return np.zeros(centred.shape)
    Z = (centred / scale).astype(np.float32)
    norms = np.einsum("ij,ij->i", Z, Z)
    reach = np.sqrt(np.maximum(norms[:, None] + norms - 2 * (Z @ Z.T), 0))
    reach *= np.float32(np.sqrt(3)) / reach.mean()
    # Beyond this reach the kernel is nothing, and subnormal numbers would be slow.
    decay = np.exp(-np.minimum(reach, 30))
    kernel = (1 + reach) * decay
    kernel[np.diag_indices(len(Z))] += _KERNEL_RIDGE / np.clip(sample.roots**2, 1e-9, 3)
    factor = cho_factor(kernel.T, overwrite_a=True, check_finite=False)
    squares = np.zeros(Z.shape)
    for duals in cho_solve(factor, sample.residuals().astype(np.float32), check_finite=False).T:
        pulls = decay * duals
        squares += np.square(pulls @ Z - pulls.sum(axis=1)[:, None] * Z, dtype=np.float64)
    slopes: FloatArray = np.sqrt(squares / (squares.max() or 1))
    return slopes


def _pruned(metric: Metric, X: FloatArray) -> Metric:
    """Without the columns that hardly add to any distance, and with a total variance of 1."""
    variances = metric.apply(X).var(axis=0)
    order = variances.argsort(kind="stable")
    kept = np.sort(order[variances[order].cumsum() >= _NEGLIGIBLE_VARIANCE * variances.sum()])
    knots = None if metric.knots is None else metric.knots[kept]
    return Metric(metric.name, kept, knots, metric.levels[kept] / (np.sqrt(variances.sum()) or 1))


def _top_correlated(sample: _Sample, max_count: int) -> IntArray:
    if sample.X.shape[1] <= max_count:
        return _all_columns(sample.X)
    products = sample.residuals().T * sample.roots**2 @ sample.X
    strength = np.linalg.norm(products, axis=0) / np.maximum(sample.X.std(axis=0), 1e-9)
    return np.sort(np.argsort(-strength, kind="stable")[:max_count])


def _all_columns(X: FloatArray) -> IntArray:
    return np.arange(X.shape[1])


_LEARNERS: dict[MetricName, tuple[Callable[[_Sample], Metric], int]] = {
    "sparse": (_sparse, 20_000),
    "linear": (_linear, 100_000),
    "whitened": (_whitened, 20_000),
    "relevance": (_relevance, _KERNEL_ROWS),
    "ranks": (partial(_ranks, rounds=1), _KERNEL_ROWS),
    "thresholds": (partial(_ranks, rounds=5), _KERNEL_ROWS),
}
