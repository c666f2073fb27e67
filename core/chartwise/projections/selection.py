"""Rules that choose the number of principal components, and the evidence that each leaves."""

from typing import Annotated, Literal, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Count, FitContext, Index
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, Outputs, check_array
from chartwise.projections import filling
from chartwise.projections.checks import as_indices, check_work
from chartwise.projections.cross_validation import k_fold_curves, leave_one_out_curves
from chartwise.projections.decomposition import decompose

_Rows: TypeAlias = Annotated[tuple[Index, ...], Meta(min_length=1)]


class CrossValidated(msgspec.Struct, frozen=True, eq=False, tag="cross_validated"):
    naive: FloatArray
    approximate: FloatArray
    pseudoinverse: FloatArray

    @property
    def n_components(self) -> int:
        # Errors that differ only by rounding are a tie.
        curve = self.pseudoinverse
        return int(np.argmax(curve <= curve.min() + 1e-13 * curve.max())) + 1


class Separated(msgspec.Struct, frozen=True, eq=False, tag="separated"):
    explained_variance: FloatArray
    error: FloatArray
    separated: BoolArray

    @property
    def n_components(self) -> int:
        return int(np.cumprod(self.separated).sum())


class Repeated(msgspec.Struct, frozen=True, eq=False, tag="repeated"):
    n_components_per_set: IntArray

    @property
    def n_components(self) -> int:
        return int(np.median(self.n_components_per_set))


Selection: TypeAlias = CrossValidated | Separated | Repeated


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

    def _most(self, data: Dataset) -> int:
        if len(data.X) < 3:
            raise InvalidInput(
                f"Cross-validation needs three rows or more, but X has {len(data.X)}.",
                "too_few_rows",
            )
        return min(self.max_components or data.X.shape[1], data.X.shape[1])


class LeaveOneOut(_CrossValidation, frozen=True, kw_only=True, tag="loocv"):
    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        squared = self.error == "squared"
        return CrossValidated(*leave_one_out_curves(data.X, self._most(data), squared, context))


class KFold(_CrossValidation, frozen=True, kw_only=True, tag="kfold"):
    folds: Annotated[int, Meta(ge=2)] | Annotated[tuple[_Rows, ...], Meta(min_length=1)] = 5

    def __post_init__(self) -> None:
        if not isinstance(self.folds, int):
            rows = [row for fold in self.folds for row in fold]
            if len(set(rows)) < len(rows):
                raise ValueError("folds must not list a row twice")

    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        most, n_rows = self._most(data), len(data.X)
        if isinstance(self.folds, int):
            work = min(self.folds, n_rows) * (data.X.size * min(data.X.shape) + 1e6)
            check_work("Cross-validation", work, context.limits, "Use fewer folds, or loocv")
            folds = _random_folds(self.folds, data, seed)
        else:
            folds = [as_indices("folds", fold, n_rows, "row") for fold in self.folds]
        if (fewest := n_rows - max(map(len, folds))) < 2:
            raise InvalidInput(
                f"A fold leaves {fewest} rows to train on; two are needed.", "too_few_rows"
            )
        return CrossValidated(*k_fold_curves(data.X, folds, most, self.error == "squared", context))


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
        return Separated(variances, error, apart[:-1] & apart[1:] & (variances > 0))


class RepeatedDineof(_Rule, frozen=True, kw_only=True, tag="dineof"):
    tolerance: filling.Tolerance = 0.01
    reference_sets: Count | Annotated[tuple[filling.Cells, ...], Meta(min_length=1)] = 20

    def select(self, data: Dataset, seed: int, context: FitContext) -> Selection:
        Z, sets, generator = data.X, self.reference_sets, np.random.default_rng(seed)
        n_sets = sets if isinstance(sets, int) else len(sets)
        most_steps = filling.steps_allowed(Z.shape, n_sets, context.limits)
        listed = [
            filling.listed_reference("reference_sets", cells, Z, data.features)
            for cells in (() if isinstance(sets, int) else sets)
        ]
        ranks = np.empty(n_sets, np.int64)
        for done in range(n_sets):
            ranks[done] = filling.fill(
                Z,
                listed[done] if listed else filling.sample_reference(Z, generator),
                tolerance=self.tolerance,
                max_components=None,
                most_steps=most_steps,
                report_progress=lambda share: context.report_progress((done + share) / n_sets),  # noqa: B023
            ).n_components
        return Repeated(ranks)


Rule: TypeAlias = LeaveOneOut | KFold | North | RepeatedDineof
_EVIDENCE = {
    LeaveOneOut: CrossValidated,
    KFold: CrossValidated,
    North: Separated,
    RepeatedDineof: Repeated,
}


def describe_selection(rule: Rule, selection: Selection) -> Outputs:
    count = selection.n_components
    outputs = {"method": rule.method, "n_components": count, **msgspec.structs.asdict(selection)}
    return outputs | {"median": count} if isinstance(selection, Repeated) else outputs


def validate_selection(rule: Rule | None, selection: Selection | None) -> None:
    if type(selection) is not (type(None) if rule is None else _EVIDENCE[type(rule)]):
        raise ValueError("the selection does not match the spec")
    if selection is not None:
        arrays = msgspec.structs.asdict(selection)
        length = max(max(array.size for array in arrays.values()), 1)
        for name, array in arrays.items():
            check_array(name, array, (length,))


def _random_folds(count: int, data: Dataset, seed: int) -> list[IntArray]:
    """Deal out the rows, or whole groups of them."""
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
