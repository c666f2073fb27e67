"""What the supervised kinds share: training outcomes, the out-of-support check and replies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from scipy.special import expit

from chartwise.calibration import prevalence_shift, prevalence_weights
from chartwise.data.dataset import Dataset
from chartwise.data.folds import Folds
from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput, message, quoted
from chartwise.kinds.base import ClassifierSpec, Fit
from chartwise.limits import Limits
from chartwise.numerics.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    Outputs,
    check_array,
)
from chartwise.numerics.kernels import MATRIX, NUMBER, OUT_FLAGS, VECTOR, kernel
from chartwise.preprocessing.encoding import Style
from chartwise.preprocessing.geometry import Geometry, LinearGeometryName
from chartwise.supervised.explanation import Contributions
from chartwise.supervised.importance import Importance
from chartwise.supervised.rules import LinearRule
from chartwise.supervised.validation import Validation

_SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 500_000
_MIN_TOTALS = 10
_MAX_CLASSES = 1000
_FREE_CELLS, _MAX_KEPT_SCORES = 80_000, 2**23
_BOTH_SIGNS = np.array([-1.0, 1.0])


class Support(msgspec.Struct, frozen=True, eq=False):
    """A ball around the prepared rows' mean that holds 99% of rows like them."""

    center: FloatArray
    inverse_scale: FloatArray
    limit: Annotated[float, msgspec.Meta(ge=0)]
    """Of the squared distance."""
    min_total: float | None = None
    """If the rows' sums are all alike. Proportions in place of percentages stay within the ball."""

    @classmethod
    def learn(
        cls, Z: FloatArray, weights: FloatArray, is_compositional: bool, seed: int
    ) -> "Support":
        """Columns count in standard deviations, unless a composition gives them one scale."""
        rows = np.flatnonzero(weights)
        max_rows = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // Z.shape[1], _SAMPLE_ROWS // 4))
        if len(rows) > max_rows:
            rows = np.random.default_rng(seed).choice(rows, max_rows, replace=False)
        n, squares = len(rows), Z[rows]
        totals = squares.sum(axis=1)
        are_alike = not is_compositional and n >= _MIN_TOTALS and totals.max() < 2 * totals.min()
        min_total = float(totals.min()) / 10 if are_alike else None
        # Measuring from a row gives a constant column exact zeros.
        squares -= Z[rows[0]]
        shift = squares.mean(axis=0)
        squares -= shift
        squares *= squares
        inverse_scale, reach = np.ones(Z.shape[1]), n / max(n - 1, 1)
        if not is_compositional:
            sums = squares.sum(axis=0)
            # A constant column has no scale of its own, and takes that of the widest.
            widest = sums.max() if sums.max() > 1e-280 else np.inf
            inverse_scale = np.sqrt(max(n - 1, 1) / np.where(sums > 1e-280, sums, widest))
            # Each row is measured as a new one would be: by the others' mean and deviation.
            others = sums - reach * squares
            others[others <= 1e-9 * sums + 1e-280] = widest
            squares *= max(n - 2, 1) / others
        limit = np.quantile(squares.sum(axis=1), 0.99, method="higher") * reach**2
        return cls(Z[rows[0]] + shift, inverse_scale, float(limit) * (1 + 1e-9), min_total)

    def excludes(self, Z: FloatArray) -> BoolArray:
        flags = np.empty(len(Z), np.bool_)
        bounds = self.limit, -np.inf if self.min_total is None else self.min_total
        _flag_rows.run(np.ascontiguousarray(Z), self.center, self.inverse_scale, *bounds, flags)
        return flags

    def validate(self, n_features: int) -> None:
        check_array("center", self.center, (n_features,))
        check_array("inverse_scale", self.inverse_scale, (n_features,))


def out_of_support(support: Support | None, Z: FloatArray) -> BoolArray:
    """Flag rows far from the training data. An artifact of format 1 has no `Support`."""
    return np.zeros(len(Z), np.bool_) if support is None else support.excludes(Z)


@kernel(MATRIX, VECTOR, VECTOR, NUMBER, NUMBER, OUT_FLAGS)
def _flag_rows(
    Z: FloatArray,
    center: FloatArray,
    inverse_scale: FloatArray,
    limit: float,
    min_total: float,
    flags: BoolArray,
) -> None:
    for row in range(len(Z)):
        distance = total = 0.0
        for column in range(len(center)):
            distance += ((Z[row, column] - center[column]) * inverse_scale[column]) ** 2
            total += Z[row, column]
        flags[row] = distance > limit or total < min_total


class SupervisedSpec(ClassifierSpec, frozen=True, kw_only=True):
    encoding = Style(drops_reference=True)

    geometry: LinearGeometryName = "euclidean"
    folds: Folds | None = None
    """By default five, or as many as the table allows."""


@dataclass(frozen=True)
class Outcomes:
    """A classifier's training outcomes, checked against its spec."""

    classes: Classes
    targets: FloatArray
    """Each row's share in each class."""
    weights: FloatArray
    groups: IntArray | None
    prevalence: float | None
    threshold: float = 0.5

    @classmethod
    def of(
        cls, spec: ClassifierSpec, data: Dataset, limits: Limits, *, every_class: bool = True
    ) -> "Outcomes":
        y = data.require_y(spec.kind)
        classes = Classes.learn(y, spec.positive)
        n_classes = len(classes.labels)
        if n_classes > min(_MAX_CLASSES, max(10, len(y) // 2)):
            raise InvalidInput(
                message(
                    "y has {} classes in {} rows; a classifier takes at most {}, with rows to "
                    "spare. To predict a quantity, {}.",
                    *(f"{count:,}" for count in (n_classes, len(y), _MAX_CLASSES)),
                    message("give numbers and say `outcome=number`")
                    if spec.kind == "chart"
                    else "use kind 'linear' or 'chart'",
                ),
                "too_many_classes",
            )
        if classes.positive_index is None and (spec.prevalence or spec.threshold != 0.5):
            raise InvalidInput(
                "threshold and prevalence need two classes, one of them named in positive; "
                f"y has {quoted(classes.labels)}.",
                "invalid_spec",
            )
        limits.check_shape("The table of class probabilities", len(y), n_classes)
        limits.check_shape("The table of classes by columns", n_classes, data.X.shape[1])
        weights = data.row_weights
        outcomes = cls(
            classes, classes.targets(y), weights, data.groups, spec.prevalence, spec.threshold
        )
        if every_class:
            outcomes.require_every_class()
        return outcomes

    def take(self, rows: IntArray) -> "Outcomes":
        groups = None if self.groups is None else self.groups[rows]
        return Outcomes(
            self.classes,
            self.targets[rows],
            self.weights[rows],
            groups,
            self.prevalence,
            self.threshold,
        )

    def require_every_class(self) -> None:
        if not (mass := self.weights @ self.targets).all():
            raise InvalidInput(
                f"No training row with any weight has the class "
                f"{quoted([self.classes.labels[mass.argmin()]])}; "
                "a single class is too few, and every class needs rows.",
                "single_class",
            )

    @property
    def strata(self) -> FloatArray:
        return self.targets @ np.arange(float(self.targets.shape[1]))

    @property
    def shares(self) -> FloatArray:
        shares: FloatArray = self.weights @ self.targets / self.weights.sum()
        return shares

    @property
    def population_shares(self) -> FloatArray:
        if self.prevalence is None:
            return self.shares
        shares = np.array([1 - self.prevalence, self.prevalence])
        return shares if self.classes.positive_index else shares[::-1]

    @property
    def shift(self) -> float:
        """What the prevalence adds to the log odds of the second class."""
        if self.prevalence is None:
            return 0.0
        return prevalence_shift(self.population_shares[1], self.shares[1]).intercept

    @cached_property
    def population_weights(self) -> FloatArray:
        if self.prevalence is None:
            return self.weights
        return prevalence_weights(self.population_shares[1], self.targets[:, 1], self.weights)

    def validation(
        self,
        scores: FloatArray,
        status: str | AnyArray = "converged",
        weights: FloatArray | None = None,
        predicted: AnyArray | None = None,
    ) -> Validation:
        """Validate these rows' out-of-fold scores, by default weighted to the prevalence."""
        if not self.weights.any():
            raise InvalidInput("No held-out row has any weight.")
        weights = self.population_weights if weights is None else weights
        P = as_probabilities(scores)
        if predicted is None:
            predicted = self.classes.outputs(P, self.threshold)["predicted"]
        return Validation.of(P, self.targets, weights, self.groups, self.classes, status, predicted)


def importance_budget(data: Dataset, per_row: float, n_scores: int = 1) -> int:
    """Row predictions for a kind whose fit costs about as much as 5·`per_row` of each row."""
    n_rows, n_columns = data.raw.X.shape
    if data.is_projected:
        # A projection is learned in a few passes over the table, and every row goes through it.
        per_row *= 0.5
    # However small the table, a fit has its overhead. Every score is kept until the last fold.
    return int(min(per_row * n_rows + _FREE_CELLS / (n_columns + 50), _MAX_KEPT_SCORES / n_scores))


def softmax(scores: FloatArray) -> FloatArray:
    odds: FloatArray = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def as_probabilities(scores: FloatArray) -> FloatArray:
    """From a score for each class, or from the log odds of the second of two."""
    return expit(scores * _BOTH_SIGNS) if scores.shape[1] == 1 else softmax(scores)


def basic_diagnostics(outside: BoolArray, status: str = "converged") -> Outputs:
    statuses = np.empty(len(outside), dtype=object)
    statuses.fill(status)
    return {
        "status": statuses,
        "fallback": np.zeros(len(outside), np.bool_),
        "out_of_support": outside,
    }


class Classifier(Fit, frozen=True, kw_only=True):
    spec: SupervisedSpec
    classes: Classes
    geometry: Geometry
    validation: Validation | None = None
    support: Support | None = None
    importance: Importance | None = None

    def validate(self) -> None:
        self.geometry.validate(self.n_features)
        if self.support is not None:
            self.support.validate(self.n_features)

    @property
    def label_classes(self) -> Classes | None:
        return self.classes if "predict" in self.operations else None

    @property
    def is_compositional(self) -> bool:
        return self.geometry.is_compositional

    @property
    def row_cost(self) -> float:
        per_column = 0.02 if self.is_compositional else 0.002
        return 0.1 + self.n_features * (per_column + 0.001 * len(self.classes.labels))

    def summary(self) -> Outputs:
        validation = self.validation and self.validation.summary()
        importance = msgspec.to_builtins(self.importance)
        return {"classes": self.classes.labels, "validation": validation, "importance": importance}

    def contributions(self, rule: LinearRule, X: FloatArray, factor: float = 1.0) -> Contributions:
        """To the log odds of the positive class or else the second, or of the top one of many."""
        if len(rule.slopes) == 1:
            slopes = rule.slopes * (-factor if self.classes.positive_index == 0 else factor)
        else:
            scores = rule(self.geometry.prepare(X))
            top = scores.argmax(axis=1)
            scores[np.arange(len(X)), top] = -np.inf
            # The rivals count as they share the rest of this row's probability.
            slopes = rule.slopes[top] - np.vecmat(softmax(scores), rule.slopes)
        return Contributions.of(rule, slopes, X, self.geometry)

    def reply(self, scores: FloatArray, outside: BoolArray, status: str = "converged") -> Outputs:
        outputs = self.classes.outputs(as_probabilities(scores), self.spec.threshold)
        outputs["diagnostics"] = basic_diagnostics(outside, status)
        return outputs
