"""Choosing the number of principal components: cross-validation, North's rule and DINEOF.

Cross-validation errors are computed in closed form. The three rows of a `curves` array are the
naive, approximate and pseudoinverse errors at each rank.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Count, FitContext, Index
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, Outputs, check_array
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import FLAG, MATRIX, OUT_MATRIX, VECTOR, kernel
from chartwise.preprocessing.geometry import Geometry
from chartwise.projections.checks import as_indices, check_work
from chartwise.projections.decomposition import decompose
from chartwise.projections.dineof import (
    Cells,
    Tolerance,
    listed_reference,
    max_dineof_steps,
    run_dineof,
    sample_reference,
)
from chartwise.projections.scaling import Moments, Scaling

_Rows: TypeAlias = Annotated[tuple[Index, ...], Meta(min_length=1)]

_REMEDY = "Set select.max_components, or use fewer folds"
_OPERATIONS_PER_CHUNK = 2e8


class CrossValidationCurves(msgspec.Struct, frozen=True, eq=False, tag="cross_validated"):
    naive: FloatArray
    approximate: FloatArray
    pseudoinverse: FloatArray

    @property
    def n_components(self) -> int:
        # Errors that differ only by rounding are a tie.
        curve = self.pseudoinverse
        return int(np.argmax(curve <= curve.min() + 1e-13 * curve.max())) + 1


class NorthSeparation(msgspec.Struct, frozen=True, eq=False, tag="separated"):
    explained_variance: FloatArray
    error: FloatArray
    separated: BoolArray

    @property
    def n_components(self) -> int:
        return int(np.cumprod(self.separated).sum())


class DineofRanks(msgspec.Struct, frozen=True, eq=False, tag="repeated"):
    n_components_per_set: IntArray

    @property
    def n_components(self) -> int:
        return int(np.median(self.n_components_per_set))


Selection: TypeAlias = CrossValidationCurves | NorthSeparation | DineofRanks


class _Rule(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="method"
):
    """A subclass's `select` takes the prepared table."""

    @property
    def method(self) -> str:
        return str(self.__struct_config__.tag)

    def for_other_rows(self) -> Self:
        """This rule with defaults in place of its lists, which all name training rows."""
        given = msgspec.structs.asdict(self).items()
        return type(self)(**{name: value for name, value in given if not isinstance(value, tuple)})


class _CrossValidation(_Rule, frozen=True, kw_only=True):
    error: Literal["absolute", "squared"] = "absolute"
    max_components: Count | None = None

    def _max_rank(self, data: Dataset) -> int:
        if len(data.X) < 3:
            raise InvalidInput(
                f"Cross-validation needs three rows or more, but X has {len(data.X)}.",
                "too_few_rows",
            )
        return min(self.max_components or data.X.shape[1], data.X.shape[1])


class LeaveOneOut(_CrossValidation, frozen=True, kw_only=True, tag="loocv"):
    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        squared = self.error == "squared"
        return CrossValidationCurves(
            *leave_one_out_curves(data.X, self._max_rank(data), squared, context)
        )


class KFold(_CrossValidation, frozen=True, kw_only=True, tag="kfold"):
    folds: Annotated[int, Meta(ge=2)] | Annotated[tuple[_Rows, ...], Meta(min_length=1)] = 5

    def __post_init__(self) -> None:
        if not isinstance(self.folds, int):
            rows = [row for fold in self.folds for row in fold]
            if len(set(rows)) < len(rows):
                raise ValueError("folds must not list a row twice")

    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        max_rank, n_rows = self._max_rank(data), len(data.X)
        if isinstance(self.folds, int):
            work = min(self.folds, n_rows) * (data.X.size * min(data.X.shape) + 1e6)
            check_work("Cross-validation", work, context.limits, "Use fewer folds, or loocv")
            folds = _random_folds(self.folds, data, seed)
        else:
            folds = [as_indices("folds", fold, n_rows, "row") for fold in self.folds]
        if (n_training := n_rows - max(map(len, folds))) < 2:
            raise InvalidInput(
                f"A fold leaves {n_training} rows to train on; two are needed.", "too_few_rows"
            )
        return CrossValidationCurves(
            *k_fold_curves(data.X, folds, max_rank, self.error == "squared", context)
        )


class North(_Rule, frozen=True, kw_only=True, tag="north"):
    """North, Bell, Cahalan and Moeng (1982): keep components whose variances can be told apart."""

    effective_n: Annotated[float, Meta(ge=1, le=1e15)] | None = None

    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        n_rows, n_features = data.X.shape
        variances = np.zeros(min(n_rows - 1, n_features))
        found = decompose(data.X, len(variances))
        rank = len(found.components)
        variances[:rank] = found.squares[:rank] / (n_rows - 1)
        error = variances * np.sqrt(2 / (self.effective_n or n_rows))
        apart = np.r_[True, (variances - error)[:-1] >= (variances + error)[1:], True]
        return NorthSeparation(variances, error, apart[:-1] & apart[1:] & (variances > 0))


class RepeatedDineof(_Rule, frozen=True, kw_only=True, tag="dineof"):
    tolerance: Tolerance = 0.01
    reference_sets: Count | Annotated[tuple[Cells, ...], Meta(min_length=1)] = 20

    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        Z, sets, generator = data.X, self.reference_sets, np.random.default_rng(seed)
        n_sets = sets if isinstance(sets, int) else len(sets)
        max_steps = max_dineof_steps(Z.shape, n_sets, context.limits)
        listed = [
            listed_reference("reference_sets", cells, Z, data.features)
            for cells in (() if isinstance(sets, int) else sets)
        ]
        ranks = np.empty(n_sets, np.int64)
        for done in range(n_sets):
            ranks[done] = run_dineof(
                Z,
                listed[done] if listed else sample_reference(Z, generator),
                tolerance=self.tolerance,
                max_components=None,
                max_steps=max_steps,
                report_progress=lambda share: context.report_progress((done + share) / n_sets),  # noqa: B023
            ).n_components
        return DineofRanks(ranks)


Rule: TypeAlias = LeaveOneOut | KFold | North | RepeatedDineof
_EVIDENCE = {
    LeaveOneOut: CrossValidationCurves,
    KFold: CrossValidationCurves,
    North: NorthSeparation,
    RepeatedDineof: DineofRanks,
}


def describe_selection(rule: Rule, selection: Selection) -> Outputs:
    count = selection.n_components
    outputs = {"method": rule.method, "n_components": count, **msgspec.structs.asdict(selection)}
    return outputs | {"median": count} if isinstance(selection, DineofRanks) else outputs


def validate_selection(rule: Rule | None, selection: Selection | None) -> None:
    if type(selection) is not (type(None) if rule is None else _EVIDENCE[type(rule)]):
        raise ValueError("the selection does not match the spec")
    if selection is not None:
        arrays = msgspec.structs.asdict(selection)
        length = max(max(array.size for array in arrays.values()), 1)
        for name, array in arrays.items():
            check_array(name, array, (length,))


def _random_folds(count: int, data: Dataset, seed: int) -> list[IntArray]:
    """Assign rows, or whole groups, to folds at random."""
    units = np.arange(len(data.X)) if data.groups is None else data.groups
    distinct, units = np.unique(units, return_inverse=True)
    if len(distinct) < count:
        raise InvalidInput(
            f"folds is {count}, but there are only {len(distinct)} "
            f"{'rows' if data.groups is None else 'groups'}.",
            "too_few_rows",
        )
    fold_of_row = (np.random.default_rng(seed).permutation(len(distinct)) % count)[units]
    return [np.flatnonzero(fold_of_row == fold) for fold in range(count)]


def k_fold_curves(
    Z: FloatArray, folds: Sequence[IntArray], max_rank: int, squared: bool, context: FitContext
) -> FloatArray:
    max_rank = min(max_rank, len(Z) - max(map(len, folds)) - 1)
    work = len(folds) * (Z.size * min(Z.shape) + 1e6) + 10 * Z.size * max_rank
    check_work("Cross-validation", work, context.limits, _REMEDY)
    curves = np.zeros((3, max_rank))
    for done, fold in enumerate(folds):
        training = np.delete(Z, fold, axis=0)
        moments = Moments.of(training)
        if moments.deviation.any():
            scaling = Scaling.learn(Geometry("euclidean"), moments, None, center=True, scale=False)
            components = decompose(training, max_rank, scaling).components
        else:
            components = np.empty((0, Z.shape[1]))
        # Ranks beyond what these rows hold add nothing, and so repeat the last error.
        components = np.pad(components, ((0, max_rank - len(components)), (0, 0)))
        _add_fold.run(Z[fold] - moments.mean, components, squared, curves)
        context.report_progress((done + 1) / len(folds))
    return curves


def leave_one_out_curves(
    Z: FloatArray, max_rank: int, squared: bool, context: FitContext
) -> FloatArray:
    """Z is centred. Leaving a row out changes the table's one decomposition by rank one."""
    n_rows, n_features = Z.shape
    max_rank = min(max_rank, n_rows - 2)
    row_cost = max_rank * (min(Z.shape) + 10) * (n_features + 30)
    check_work("Leave-one-out", n_rows * row_cost, context.limits, _REMEDY)
    found = decompose(Z, min(n_rows - 1, n_features))
    axes = found.components
    squares = found.squares[: len(axes)] / found.squares[0]
    for index in range(1, len(squares)):
        # The secular equation needs distinct poles, and this moves none beyond its rounding.
        squares[index] = min(squares[index], squares[index - 1] * (1 - 1e-13))
    inflation = n_rows / (n_rows - 1)
    curves = np.zeros((3, min(max_rank, len(axes))))
    step = max(int(_OPERATIONS_PER_CHUNK / row_cost), 1)
    for start in range(0, n_rows, step):
        rows = Z[start : start + step]
        removed = rows @ axes.T * np.sqrt(inflation / found.squares[0])
        removed[np.abs(removed) < 1e-30] = 1e-30
        _add_left_out.run(rows * inflation, removed, squares, axes, squared, curves)
        context.report_progress(min(start + step, n_rows) / n_rows)
    return curves


@inlined
def _add_row(
    x: FloatArray, components: FloatArray, squared: bool, work: FloatArray, curves: FloatArray
) -> None:
    residual, leverage = work[0], work[1]
    for j in range(len(x)):
        residual[j], leverage[j] = x[j], 0.0
    for k in range(len(components)):
        score = naive = approximate = exact = 0.0
        for j in range(len(x)):
            score += x[j] * components[k, j]
        for j in range(len(x)):
            e = residual[j] = residual[j] - score * components[k, j]
            h = leverage[j] = leverage[j] + components[k, j] ** 2
            near = e + h * x[j]
            blind = x[j] if h > 1 - 1e-10 or k + 1 == len(x) else e / (1 - h)
            naive += e * e if squared else abs(e)
            approximate += near * near if squared else abs(near)
            exact += blind * blind if squared else abs(blind)
        curves[0, k] += naive
        curves[1, k] += approximate
        curves[2, k] += exact


@kernel(MATRIX, MATRIX, FLAG, OUT_MATRIX)
def _add_fold(X: FloatArray, components: FloatArray, squared: bool, curves: FloatArray) -> None:
    work = np.empty((2, X.shape[1]))
    for row in range(len(X)):
        _add_row(X[row], components, squared, work, curves)


@inlined
def _downdated_vector(d: FloatArray, w: FloatArray, k: int, vector: FloatArray) -> None:
    """Eigenvector k of diag(d) − wwᵀ, for d descending.

    Its eigenvalue μ solves Σ w²/(d − μ) = 1 between d[k + 1] and d[k]. It is found as a shift from
    the nearer of the two, which keeps the digits of d − μ (Bunch, Nielsen and Sorensen, 1978).
    """
    pole, near, far = k, 0.0, -2.0 * d[0]
    if k + 1 < len(d):
        half, total = (d[k] - d[k + 1]) / 2, 0.0
        for i in range(len(d)):
            vector[i] = d[i] - d[k]
        for i in range(len(d)):
            total += w[i] ** 2 / (vector[i] + half)
        pole, far = (k, -half) if total < 1 else (k + 1, half)
    # Stored, so that reassociation cannot fold the shift into the pole.
    for i in range(len(d)):
        vector[i] = d[i] - d[pole]
    vector[pole] = np.inf
    shift = 0.0
    for _ in range(200):
        # Newton's method on the equation times the shift, which removes the pole.
        total = slope = 0.0
        for i in range(len(d)):
            ratio = w[i] / (vector[i] - shift)
            total += w[i] * ratio
            slope += ratio * ratio
        value = w[pole] ** 2 + shift * (1 - total)
        near, far = (shift, far) if value > 0 else (near, shift)
        step = value / (1 - total - shift * slope)
        if abs(step) <= 1e-11 * abs(shift):
            shift -= step
            break
        shift -= step
        if not min(near, far) < shift < max(near, far):
            shift = (near + far) / 2
    vector[pole], norm = 0.0, 0.0
    for i in range(len(d)):
        vector[i] = w[i] / (vector[i] - shift)
        norm += vector[i] ** 2
    for i in range(len(d)):
        vector[i] /= np.sqrt(norm)


@kernel(MATRIX, MATRIX, VECTOR, MATRIX, FLAG, OUT_MATRIX)
def _add_left_out(
    X: FloatArray,
    removed: FloatArray,
    squares: FloatArray,
    axes: FloatArray,
    squared: bool,
    curves: FloatArray,
) -> None:
    rotation, work = np.empty((curves.shape[1], len(axes))), np.empty((2, X.shape[1]))
    for row in range(len(X)):
        for k in range(len(rotation)):
            _downdated_vector(squares, removed[row], k, rotation[k])
        _add_row(X[row], rotation @ axes, squared, work, curves)
