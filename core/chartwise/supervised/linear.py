"""Ridge regression, with an unpenalised intercept."""

from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np

from chartwise.calibration.regression import RegressionReport
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Extra, Fit, FitContext, Operation, Spec
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.numerics.linalg import cholesky_factor, cholesky_solve
from chartwise.preprocessing.encoding import Style
from chartwise.supervised.base import Support, basic_diagnostics, importance_budget, out_of_support
from chartwise.supervised.design import Design, standard_units
from chartwise.supervised.explanation import Contributions
from chartwise.supervised.importance import Importance, ImportanceMeter
from chartwise.supervised.regression import (
    PredictionInterval,
    numeric_outcomes,
    rank_strata,
    validate_regression,
)
from chartwise.supervised.rules import LinearRule
from chartwise.supervised.validation import choose_folds, cross_validate, optional_validation

Ridge: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e30)]

# The normal equations then keep five digits, and a refinement adds as many.
_MIN_RATIO = 1e-11
_SWAPS_PER_ROW = 8


class LinearSpec(Spec, frozen=True, kw_only=True, tag="linear"):
    outcome_type = "number"
    encoding = Style(drops_reference=True)

    ridge: Ridge | None = None
    """By default none, and a wide table gets the exact fit with the least standardised slopes."""


class LinearFit(Fit, frozen=True, kw_only=True, tag="linear"):
    spec: LinearSpec
    rule: LinearRule
    validation: RegressionReport | None = None
    support: Support | None = None
    interval: PredictionInterval | None = None
    """None without a validation, and in an artifact of format 1."""
    importance: Importance | None = None

    @classmethod
    def train(cls, spec: LinearSpec, data: Dataset, context: FitContext) -> Self:
        data, y = with_duplicates_grouped(data, None), numeric_outcomes(data, spec.kind)
        weights = data.row_weights

        def fit_on(X: FloatArray, rows: IntArray) -> LinearRule:
            if not weights[rows].any():
                raise InvalidInput("A fold holds out every row that has any weight.")
            # Only where many fits are exact do the units choose between them.
            units = None
            if spec.ridge is None and X.shape[1] >= np.count_nonzero(weights[rows]):
                units = standard_units(X, weights[rows], data.is_projected)
            return solve_linear(X, y[rows], weights[rows], spec.ridge or 0.0, units)

        rule = fit_on(data.X, np.arange(len(y)))
        warnings: list[str] = []
        validation = interval = importance = None
        with optional_validation(warnings):
            if len(y) < 3:
                raise InvalidInput("That needs at least 3 rows.")
            folds = choose_folds(None, rank_strata(y), data, spec.seed)
            budget = importance_budget(data, _SWAPS_PER_ROW)
            meter = ImportanceMeter(data, folds, y, weights, budget=budget, seed=spec.seed)
            held = cross_validate(data, folds, None, fit_on, context, meter)
            groups = None if data.groups is None else data.groups[held.rows]
            validation, interval, noted = validate_regression(
                held.scores[:, 0],
                y[held.rows],
                weights[held.rows],
                groups,
                held.folds,
                np.empty((len(held.rows), 0)),
            )
            warnings += noted
            importance = meter.result()
        return cls(
            spec=spec,
            n_features=data.X.shape[1],
            warnings=tuple(warnings),
            rule=rule,
            validation=validation,
            support=Support.learn(data.X, weights, False, spec.seed),
            interval=interval,
            importance=importance,
        )

    def validate(self) -> None:
        self.rule.validate(self.n_features, 1)
        if self.support is not None:
            self.support.validate(self.n_features)
        if self.interval is not None:
            self.interval.validate(0)

    @property
    def operations(self) -> frozenset[Operation]:
        return frozenset({"predict"})

    @property
    def extras(self) -> frozenset[Extra]:
        return frozenset({"interval", "explanation"} if self.interval else {"explanation"})

    def summary(self) -> Outputs:
        return {
            "intercept": float(self.rule.intercepts[0]),
            "ridge": self.spec.ridge or 0.0,
            "validation": msgspec.to_builtins(self.validation),
            "importance": msgspec.to_builtins(self.importance),
        }

    def fitted(self) -> Outputs:
        return {"coefficients": self.rule.slopes[0]}

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        diagnostics = basic_diagnostics(out_of_support(self.support, X))
        outputs: Outputs = {"prediction": self.rule(X)[:, 0], "diagnostics": diagnostics}
        if self.interval and "interval" in include:
            bounds = self.interval(outputs["prediction"], np.empty((len(X), 0)))
            outputs["lower"], outputs["upper"] = bounds
        if "explanation" in include:
            outputs["contributions"] = Contributions.of(self.rule, self.rule.slopes, X)
        return outputs


def solve_linear(
    Z: FloatArray, y: FloatArray, weights: FloatArray, ridge: float, units: FloatArray | None = None
) -> LinearRule:
    """Least squares, in which columns that depend on each other share their effect evenly."""
    if not weights.all():
        Z, y, weights = Z[weights > 0], y[weights > 0], weights[weights > 0]
    design = Design.of(Z, weights, units)
    A, w, penalties = design.matrix, design.weights, design.penalties(ridge)
    coefficients = np.zeros(A.shape[1])
    coefficients[0] = level = np.average(y, weights=w)
    products = design.products(w)
    # A constant column is all zeros, and any diagonal entry gives it the slope 0.
    np.fill_diagonal(products, np.where(products.diagonal(), products.diagonal() + penalties, 1))
    if (lower := cholesky_factor(products, _MIN_RATIO)) is None:
        coefficients[1:] = _solve_by_qr(design, y - level, penalties[1:])
        return design.rule(coefficients[:, None])
    coefficients += cholesky_solve(lower, (w * (y - level)) @ A)
    # Taken on the table itself, the residuals also correct the rounding in a wide one's rotation.
    residuals = y - design.rule(coefficients[:, None])(Z)[:, 0]
    coefficients += cholesky_solve(lower, (w * residuals) @ A - penalties * coefficients)
    return design.rule(coefficients[:, None])


def _solve_by_qr(design: Design, y: FloatArray, penalties: FloatArray) -> FloatArray:
    """The slopes, without squaring the condition number."""
    system = np.column_stack([design.matrix[:, 1:], y])
    system *= np.sqrt(design.weights)[:, None]
    triangle = np.asarray(np.linalg.qr(system, mode="r"))
    left, right = triangle[:, :-1], triangle[:, -1]
    if penalties.any():
        left = np.vstack([left, np.diag(np.sqrt(penalties))])
        right = np.pad(right, (0, len(penalties)))
    norms = np.maximum(np.linalg.norm(left, axis=0), 1e-30)
    return np.asarray(np.linalg.lstsq(left / norms, right, rcond=1e-11)[0] / norms)
