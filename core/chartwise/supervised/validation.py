"""Cross-validation of the supervised kinds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
import numpy as np

from chartwise.calibration import BrierDifference, Report, compute_report
from chartwise.calibration.by_class import ClassReport
from chartwise.calibration.comparison import loss_difference
from chartwise.calibration.report import is_slope_telling
from chartwise.data.dataset import Dataset
from chartwise.data.folds import Fold, Folds, held_out_rows, make_fold
from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput
from chartwise.evaluation import TOP_LABEL_NOTE
from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.preprocessing.geometry import Geometry, LinearGeometryName
from chartwise.supervised.importance import ImportanceMeter
from chartwise.supervised.rules import LinearRule, Rule

_IDENTITY = Geometry("euclidean")
_DEFAULT_FOLDS = 5
_MAX_HELD_OUT_ROWS = 20_000


@dataclass(frozen=True)
class OutOfFold:
    rows: IntArray
    folds: IntArray
    """The fold that held out each of `rows`."""
    scores: FloatArray
    importance: ImportanceMeter

    def others(self) -> Iterator[tuple[AnyArray, AnyArray]]:
        """For each fold, masks of its own rows and of the rest, on which to make its choices."""
        if self.folds[-1] == 0:
            raise InvalidInput("The single holdout was used for tuning, which leaves no rows.")
        for fold in range(self.folds[-1] + 1):
            yield self.folds == fold, self.folds != fold


def choose_folds(
    folds: Folds | None, strata: AnyArray, data: Dataset, seed: int, labels: Sequence[object] = ()
) -> list[IntArray]:
    """The given folds. By default five, or fewer if the table is tiny or a few of them suffice."""
    if folds is not None:
        return held_out_rows(folds, strata, data.groups, seed=seed, labels=labels)
    n_units = len(strata if data.groups is None else np.unique(data.groups))
    count = max(min(_DEFAULT_FOLDS, n_units), 2)
    held_out = held_out_rows(count, strata, data.groups, seed=seed, labels=labels)
    so_far = np.cumsum([len(rows) for rows in held_out])
    return held_out[: max(2, 1 + int(np.searchsorted(so_far, _MAX_HELD_OUT_ROWS)))]


def learn_geometry(name: LinearGeometryName, data: Dataset) -> Geometry:
    return Geometry.learn(name, data.parts).with_covariates(data.X, data.n_covariates)


def cross_validate(
    data: Dataset,
    held_out: list[IntArray],
    geometry_name: LinearGeometryName | None,
    fit_rule: Callable[[FloatArray, IntArray], Rule],
    context: FitContext,
    importance: ImportanceMeter,
) -> OutOfFold:
    """Collect the held-out scores of `fit_rule(prepared training rows, their indices)`."""

    def score(fold: Fold) -> FloatArray:
        geometry = learn_geometry(geometry_name, fold.training) if geometry_name else _IDENTITY
        Z = geometry.prepare(fold.training.X)
        rule = fit_rule(Z, np.delete(np.arange(len(data.X)), fold.rows))
        scores = rule(geometry.prepare(fold.held_out))
        usage = rule.usage(Z) if importance.screens and isinstance(rule, LinearRule) else None
        quickly = rule.in_bulk if isinstance(rule, LinearRule) else rule
        importance.add(fold, lambda X: quickly(geometry.prepare(X)), usage)
        return scores

    scores = []
    for rows in held_out:
        scores.append(score(make_fold(data, rows)))
        context.report_progress(len(scores) / (len(held_out) + 1))
    folds = np.repeat(np.arange(len(held_out)), [len(rows) for rows in held_out])
    return OutOfFold(np.concatenate(held_out), folds, np.concatenate(scores), importance)


@contextmanager
def optional_validation(warnings: list[str]) -> Iterator[None]:
    """A table that is too small to validate on still gives a model, which says so."""
    try:
        yield
    except InvalidInput as error:
        warnings.append(f"The model has no validation. {error}")


def is_overconfident(n_rows: int, slope: float | None, log_odds_sd: float | None) -> bool:
    """Whether the calibration slope is below 0.5, on enough rows and range to trust it."""
    if n_rows < 100 or slope is None:
        return False
    return slope < 0.5 and is_slope_telling(slope, log_odds_sd)


class Validation(msgspec.Struct, frozen=True):
    """A classifier's figures on rows that played no part in fitting or tuning it."""

    report: Report
    global_constant: float
    """The Brier loss, as in the report, of always answering with the class shares."""
    skill: BrierDifference
    """The model against that constant, over the probabilities of all classes."""
    by_class: ClassReport | None = None
    """None in an artifact of format 1."""

    @classmethod
    def of(
        cls,
        probabilities: FloatArray,
        targets: FloatArray,
        weights: FloatArray,
        groups: IntArray | None,
        classes: Classes,
        status: str | AnyArray,
        predicted: AnyArray | None = None,
    ) -> "Validation":
        """`predicted` has the model's labels for these rows, by default the likeliest."""
        many = targets.shape[1] > 2
        shares = np.average(targets, axis=0, weights=weights)

        def monitored(P: FloatArray) -> tuple[FloatArray, FloatArray]:
            columns = P.argmax(axis=1) if many else int(classes.positive_index != 0)
            return P[np.arange(len(P)), columns], targets[np.arange(len(P)), columns]

        constant = np.broadcast_to(shares, targets.shape)
        scaled = weights / weights.mean()
        losses, flat = (
            scaled * np.square(P - targets).sum(axis=1) / 2 for P in (probabilities, constant)
        )
        report = compute_report(
            *monitored(probabilities),
            weights=weights,
            groups=groups,
            statuses=np.full(len(targets), status, dtype=object),
            notes=(TOP_LABEL_NOTE,) if many else (),
        )
        baseline = np.average(np.subtract(*monitored(constant)) ** 2, weights=weights)
        if predicted is None:
            predicted = classes.outputs(probabilities)["predicted"]
        by_class = ClassReport.of(classes, probabilities, predicted, targets, weights)
        return cls(report, float(baseline), loss_difference(losses, flat, groups), by_class)

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.skill.upper is None or self.skill.upper >= 0:
            return (
                "The model shows no clear skill: in cross-validation its Brier loss is "
                f"{self.skill.brier:.3g}, against {self.skill.brier_against:.3g} for the global "
                "constant, and it does not beat that by more than chance would.",
            )
        if is_overconfident(self.report.n, self.report.slope, self.report.log_odds_sd):
            return (
                "The probabilities are too near 0 and 1: in cross-validation their calibration "
                f"slope is {self.report.slope:.2g}, where 1 is ideal. A logistic model with a "
                "tuned ridge, or a tuned chart, is usually better calibrated.",
            )
        return ()

    def summary(self) -> Outputs:
        report: Outputs = msgspec.to_builtins(self.report)
        if self.by_class:
            report = self.by_class.added_to(report)
        return report | {
            "baselines": {"global_constant": self.global_constant},
            "skill": msgspec.to_builtins(self.skill),
        }
