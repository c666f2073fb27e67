"""The base of all projections: the stored form, reconstruction, imputation and simulation."""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from chartwise.data.columns import fold
from chartwise.data.dataset import Dataset
from chartwise.data.schema import Schema
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, message, quoted
from chartwise.kinds.base import Fit, Operation, Spec
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs, check_array
from chartwise.numerics.kernels import product_cost
from chartwise.preprocessing.geometry import Geometry, check_compositions
from chartwise.projections.checks import check_indices
from chartwise.projections.kernels import combine_patterns, fit_observed, solve_normal_equations
from chartwise.projections.scaling import Moments, Scaling
from chartwise.projections.weights import ColumnWeights, check_weights, resolve_weights

MAX_SAMPLED_ROWS = 5_000
MAX_CORRELATED_SCORES = 10
_GAP_MAP_SIDE = 200
_BLOCK_CELLS = 2**20

_OPERATIONS: frozenset[Operation] = frozenset({"project", "reconstruct", "impute", "simulate"})
_MIN_SHARE_RATIO = 0.8
_MAX_SHARE_ROUNDS = 100
_MIN_SHARE = 1e-6

_SCORE_NAME = re.compile(r"score_(0|[1-9][0-9]{0,8})")


class TrainingRecord(msgspec.Struct, frozen=True, eq=False):
    """What a projection stores about its training rows, for `fitted` and for plots."""

    scores: FloatArray | None
    """Of every training row, unless `rows` stands in. Read them as `Projection.training_scores`."""
    correlations: FloatArray
    """Of the leading scores (rows) with each column. NaN where either is constant."""
    sample_rows: IntArray
    sample_y: FloatArray | None = None
    """The sampled rows' outcomes: numbers, or indices into `labels`."""
    labels: tuple[str | bool, ...] | None = None
    gap_map: FloatArray | None = None
    """The share of missing values in each tile of an even grid over the table."""
    rows: FloatArray | None = None
    """A long table that keeps all its components. Its scores would take as much room, and take
    longer than the rest of the fit, so they wait until someone asks for them."""

    @property
    def n_rows(self) -> int:
        stored = self.rows if self.scores is None else self.scores
        return 0 if stored is None else len(stored)

    @classmethod
    def record(
        cls,
        scores: FloatArray,
        correlations: FloatArray,
        y: AnyArray | None,
        seed: int,
        gap_map: FloatArray | None = None,
    ) -> "TrainingRecord":
        rows = sample_rows(len(scores), seed)
        if y is None or y.dtype == np.float64:
            return cls(scores, correlations, rows, None if y is None else y[rows], None, gap_map)
        labels, codes = np.unique(y[rows], return_inverse=True)
        named = tuple(str(label) if y.dtype == object else label for label in labels.tolist())
        return cls(scores, correlations, rows, codes.astype(np.float64), named, gap_map)

    def outputs(self) -> Outputs:
        y: AnyArray | None = self.sample_y
        if y is not None and self.labels is not None:
            y = np.array(self.labels, dtype=object)[y.astype(np.int64)]
        outputs = {
            "correlations": self.correlations,
            "sample_rows": self.sample_rows,
            "sample_y": y,
        }
        return outputs if self.gap_map is None else outputs | {"gap_map": self.gap_map}

    def validate(self, n_scores: int, n_features: int, *, allow_nan: bool) -> None:
        if self.rows is None and self.scores is not None:
            check_array("scores", self.scores, (None, n_scores), allow_nan=allow_nan)
        elif self.scores is None and self.rows is not None:
            check_array("rows", self.rows, (None, n_features))
        else:
            raise ValueError("the training record must hold either scores or rows")
        check_array("correlations", self.correlations, (None, n_features), allow_nan=True)
        check_indices("sample_rows", self.sample_rows, self.n_rows)
        if not (len(self.sample_rows) and 1 <= len(self.correlations) <= n_scores):
            raise ValueError("the training sample and correlations must not be empty")
        if self.sample_y is not None:
            check_array("sample_y", self.sample_y, self.sample_rows.shape)
        if self.labels is not None and (
            self.sample_y is None or not np.isin(self.sample_y, range(len(self.labels))).all()
        ):
            raise ValueError("sample_y must index labels")
        if (self.gap_map is not None) != allow_nan:
            raise ValueError("gap_map must be present exactly if the kind accepts missing values")
        if self.gap_map is not None:
            check_array("gap_map", self.gap_map, (None, None))


def sample_rows(n_rows: int, seed: int, max_rows: int = MAX_SAMPLED_ROWS) -> IntArray:
    if n_rows <= max_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, max_rows, False))


def correlate(scores: FloatArray, Y: FloatArray, moments: Moments) -> FloatArray:
    """Pearson correlations of the leading scores with each column, over its observed cells."""
    T = scores[:, :MAX_CORRELATED_SCORES]
    T = np.nan_to_num(T - np.nanmean(T, axis=0))
    T /= np.maximum(np.abs(T).max(axis=0), np.finfo(np.float64).tiny)
    powers = np.hstack([T, T * T])
    products = np.zeros((T.shape[1], Y.shape[1]))
    sums = np.repeat(powers.sum(axis=0)[:, None], Y.shape[1], axis=1)
    step = max(_BLOCK_CELLS // Y.shape[1], 1)
    for start in range(0, len(Y), step):
        rows = slice(start, start + step)
        block = Y[rows] - moments.mean
        if (missing := np.isnan(block)).any():
            np.putmask(block, missing, 0.0)
            sums -= powers[rows].T @ missing.astype(np.float64)
        products += T[rows].T @ block
    total, squares = np.split(sums, 2)
    spread = np.maximum(squares - total**2 / np.maximum(moments.count, 1), 0)
    return as_correlations(
        products, np.sqrt(spread * np.maximum(moments.count - 1, 0)) * moments.deviation
    )


def as_correlations(products: FloatArray, norms: FloatArray) -> FloatArray:
    ratios: FloatArray = np.full(products.shape, np.nan)
    np.divide(products, norms, out=ratios, where=norms > 0)
    return np.clip(ratios, -1, 1, out=ratios)


def compute_gap_map(X: FloatArray) -> FloatArray:
    shares: AnyArray = np.isnan(X)
    for length in X.shape:
        edges = np.linspace(0, length, min(length, _GAP_MAP_SIDE) + 1).astype(np.int64)
        shares = np.add.reduceat(shares, edges[:-1], dtype=np.float32).T / np.diff(edges)
    return np.ascontiguousarray(shares)


class CenteringSpec(Spec, frozen=True, kw_only=True):
    center: bool = True
    scale: bool = False
    column_weights: ColumnWeights = None

    def __post_init__(self) -> None:
        check_centering(self.center, self.scale)
        check_weights(self.column_weights)

    def learn_scaling(self, geometry: Geometry, moments: Moments, data: Dataset) -> Scaling:
        weights = resolve_weights(self.column_weights, data)
        return Scaling.learn(
            geometry, moments, data.features, center=self.center, scale=self.scale, weights=weights
        )


def check_centering(center: bool, scale: bool) -> None:
    if scale and not center:
        raise ValueError("scale needs center; set center to true, or scale to false")


class Projection(Fit, frozen=True, kw_only=True):
    """A prepared row is approximated by its scores times `patterns`."""

    scaling: Scaling
    components: FloatArray
    """Of shape (n_scores, n_features)."""
    sdev: FloatArray
    """The spread of each score. A whitening PCA gives that of the unwhitened scores."""
    training: TrainingRecord

    @property
    def patterns(self) -> FloatArray:
        return self.components

    @property
    def operations(self) -> frozenset[Operation]:
        return _OPERATIONS

    @property
    def n_scores(self) -> int:
        return len(self.components)

    @property
    def is_compositional(self) -> bool:
        return self.scaling.geometry.is_compositional

    @cached_property
    def row_cost(self) -> float:
        per_column = 0.02 if self.is_compositional else 0.002
        return self.n_features * (per_column + 0.0007 * self.n_scores)

    def warm_up(self) -> None:
        combine_patterns.load()
        solve_normal_equations.load()
        _ = self.scaling.offset, self.scaling.inverse_scale, self.scaling.unit, self.scaling.unused

    def fitted(self) -> Outputs:
        arrays = {"components": self.components} | self.scaling.outputs()
        return arrays | {"scores": self.training_scores()} | self.training.outputs()

    def training_scores(self) -> FloatArray:
        scores, rows = self.training.scores, self.training.rows
        if rows is not None:
            scores = self.project(rows)["scores"]
        assert scores is not None
        return scores

    def validate(self) -> None:
        check_array("components", self.components, (None, self.n_features))
        check_array("sdev", self.sdev, (self.n_scores,))
        if not 1 <= self.n_scores <= self.n_features or self.sdev.min() < 0:
            raise ValueError("there must be 1 to n_features components, with no negative sdev")
        if self.scaling.empty.size and not self.accepts_missing:
            raise ValueError("only kinds that accept missing values have empty columns")
        self.training.validate(self.n_scores, self.n_features, allow_nan=self.accepts_missing)

    def reconstruct(self, scores: FloatArray, components: IntArray) -> FloatArray:
        return self._inverse_transform(scores, self.patterns[components])

    def simulate(self, n_rows: int, seed: int) -> FloatArray:
        draws = np.random.default_rng(seed).standard_normal((n_rows, self.n_scores))
        return self._inverse_transform(draws, self._basis)

    def impute(self, X: FloatArray) -> FloatArray:
        if self.is_compositional:
            check_compositions(np.nan_to_num(X))
        filled, missing = X.copy(), np.isnan(X)
        if (rows := np.flatnonzero(missing.any(axis=1))).size:
            estimate = self._estimate_composition if self.is_compositional else self._estimate
            filled[rows] = np.where(missing[rows], estimate(X[rows]), X[rows])
        return filled

    @cached_property
    def _basis(self) -> FloatArray:
        """Patterns for scores of unit spread.

        Where a row's scores are underdetermined, the minimum-norm ones on this basis are likeliest.
        """
        return self.patterns * self.sdev[:, None]

    def _combine(self, scores: FloatArray, patterns: FloatArray) -> FloatArray:
        Z = np.empty((len(scores), self.n_features))
        scores = np.ascontiguousarray(scores)
        combine_patterns.run_by_rows(product_cost(patterns), scores, (patterns,), (Z,))
        return Z

    def _inverse_transform(self, scores: FloatArray, patterns: FloatArray) -> FloatArray:
        return self.scaling.restore(self._combine(scores, patterns))

    def _estimate(self, X: FloatArray) -> FloatArray:
        return self._inverse_transform(
            fit_observed(self.scaling.prepare(X), self._basis), self._basis
        )

    def _fit_with_level(self, Y: FloatArray, level: FloatArray) -> FloatArray:
        """The fit to rows as the geometry prepares them, each plus any multiple of `level`."""
        basis, seen = self._basis, level * self.scaling.inverse_scale
        # A pattern this large is as good as free, where the scores are the minimum-norm ones.
        size = 100 * np.abs(basis).max() / (seen.max() or 1)
        scores = fit_observed(self.scaling.standardize(Y), np.vstack([basis, size * seen]))
        fitted = self.scaling.unstandardize(self._combine(scores[:, :-1], basis))
        return np.asarray(fitted + size * scores[:, -1:] * level)

    def _estimate_composition(self, X: FloatArray) -> FloatArray:
        """A missing part hides the row's total, so iterate on the share that was observed."""
        geometry, observed = self.scaling.geometry, ~np.isnan(X)

        def refit(parts: FloatArray) -> FloatArray:
            if geometry.name == "hellinger":
                scores = fit_observed(self.scaling.standardize(np.sqrt(parts)), self._basis)
                return self._inverse_transform(scores, self._basis)
            # The mean of a row's logarithms is hidden too.
            logs = np.log(parts + geometry.pseudocount)
            return self.scaling.unprepare(self._fit_with_level(logs, np.ones(self.n_features)))

        def observed_share(rows: IntArray) -> FloatArray:
            share: FloatArray = (estimate[rows] * observed[rows]).sum(axis=1, keepdims=True)
            return np.maximum(share, _MIN_SHARE)

        totals, rows = np.nansum(X, axis=1, keepdims=True), np.arange(len(X))
        estimate = self.scaling.restore(np.zeros(X.shape))
        shares = observed_share(rows)
        for _ in range(_MAX_SHARE_ROUNDS):
            before = shares[rows]
            estimate[rows] = refit(X[rows] / totals[rows] * before)
            shares[rows] = observed_share(rows)
            rows = rows[np.abs(shares[rows] - before)[:, 0] > 1e-9]
            if not rows.size:
                break
        estimate /= shares
        if geometry.name == "hellinger":
            # The share can slide towards 0, where the observed roots fit any model. It cannot if
            # the total is fitted at once, as a multiple of the centre.
            roots = self._fit_with_level(np.sqrt(X / totals), self.scaling.offset)
            direct = np.maximum(roots, 0) ** 2
            has_slid = shares[:, 0] * direct.sum(axis=1) < _MIN_SHARE_RATIO
            estimate[has_slid] = direct[has_slid]
        return np.asarray(estimate * totals)


def describe_variance(sdev: FloatArray, total_variance: float) -> Outputs:
    """The part of a summary that tells how much each component explains."""
    return {
        "n_components": len(sdev),
        "explained_variance": sdev**2,
        "explained_variance_ratio": sdev**2 / total_variance,
        "total_variance": total_variance,
    }


def check_unit_rows(components: FloatArray) -> None:
    if not np.allclose(np.einsum("ij,ij->i", components, components), 1, atol=1e-3):
        raise ValueError("components must have unit length")


def chosen_scores(
    scores: Table, count: int | None, listed: Sequence[int] | None, n_scores: int
) -> tuple[FloatArray, IntArray]:
    """A column of scores for each component that is used, and those components.

    Columns that are named as in a reply of `project` match by name, and others by position.
    """
    names = map(fold, scores.columns or ())
    named = sorted({int(found[1]) for found in map(_SCORE_NAME.fullmatch, names) if found})
    if count is None and listed is None:
        count, listed = (None, named) if named else (min(scores.values.shape[1], n_scores), None)
    used = used_components(count, listed, n_scores)
    if named:
        wanted = Schema(len(used), tuple(f"score_{component}" for component in used))
        return wanted.read(scores, unknown="ignore").X, used
    given = Schema(scores.values.shape[1], scores.columns).read(scores).X
    if scores.is_keyed:
        raise InvalidInput(
            "The keys of an object have no order; name scores score_0, score_1 and so on, "
            "or send each row as a list.",
            "unnamed_columns",
        )
    if given.shape[1] == n_scores:
        return np.ascontiguousarray(given[:, used]), used
    if given.shape[1] != len(used):
        raise InvalidInput(
            f"scores has {given.shape[1]} columns; expected one for each of the model's "
            f"{n_scores} components, or for each of the {len(used)} that are used.",
            "wrong_column_count",
        )
    return given, used


def used_components(count: int | None, listed: Sequence[int] | None, n_scores: int) -> IntArray:
    if listed is None:
        if count is None or not 1 <= count <= n_scores:
            raise InvalidInput(
                message("`n_components` is {}; this model has 1 to {}.", count, n_scores)
            )
        return np.arange(count)
    if count is not None:
        raise InvalidInput("Send at most one of n_components and components.")
    listed = np.asarray(listed).tolist()
    if not listed or len(set(listed)) < len(listed) or min(listed) < 0 or max(listed) >= n_scores:
        raise InvalidInput(
            f"components is [{quoted(listed)}]; list distinct indices from 0 to {n_scores - 1}."
        )
    return np.array(listed, dtype=np.int64)
