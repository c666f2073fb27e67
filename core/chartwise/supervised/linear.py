"""Ridge regression, with an unpenalised intercept."""

from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np

from chartwise.calibration.comparison import loss_difference
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Extra, Fit, FitContext, Operation, Spec
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.numerics.linalg import cholesky_factor, cholesky_solve
from chartwise.preprocessing.encoding import Style
from chartwise.supervised.base import Support, basic_diagnostics, out_of_support
from chartwise.supervised.design import Design, standard_units
from chartwise.supervised.rules import LinearRule
from chartwise.supervised.validation import choose_folds, cross_validate, optional_validation

Ridge: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e30)]

# The normal equations then keep five digits, and a refinement adds as many.
_MIN_RATIO = 1e-11


class LinearSpec(Spec, frozen=True, kw_only=True, tag="linear"):
    outcome_type = "number"
    encoding = Style(drops_reference=True)

    ridge: Ridge | None = None
    """By default none, and a wide table gets the exact fit with the least standardised slopes."""


class RegressionValidation(msgspec.Struct, frozen=True):
    """Errors on held-out rows."""

    n: int
    rmse: float
    constant_rmse: float
    """That of always answering with the mean."""


class LinearFit(Fit, frozen=True, kw_only=True, tag="linear"):
    spec: LinearSpec
    rule: LinearRule
    validation: RegressionValidation | None = None
    support: Support | None = None

    @classmethod
    def train(cls, spec: LinearSpec, data: Dataset, context: FitContext) -> Self:
        given = data.require_y(spec.kind)
        if given.dtype == object:
            raise InvalidInput(
                "y is text, but a linear model predicts a number; for classes, use 'logistic'.",
                "invalid_target",
            )
        data, y = with_duplicates_grouped(data, None), given.astype(np.float64)
        weights = np.ones(len(y)) if data.weights is None else data.weights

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
        validation = None
        with optional_validation(warnings):
            if len(y) < 3:
                raise InvalidInput("That needs at least 3 rows.")
            ranks = np.empty(len(y))
            ranks[y.argsort(kind="stable")] = (np.arange(len(y)) + 0.5) / len(y)
            folds = choose_folds(None, ranks, data, spec.seed)
            held = cross_validate(
                data, folds, None, lambda X, rows, new: fit_on(X, rows)(new), context
            )
            groups = None if data.groups is None else data.groups[held.rows]
            validation, has_skill = _held_out_errors(
                held.scores[:, 0], y[held.rows], weights[held.rows], groups
            )
            if not has_skill:
                warnings.append(
                    "The model shows no clear skill: in cross-validation its error is "
                    f"{validation.rmse:.3g}, against {validation.constant_rmse:.3g} for the mean, "
                    "and it does not beat that by more than chance would."
                )
        return cls(
            spec=spec,
            n_features=data.X.shape[1],
            warnings=tuple(warnings),
            rule=rule,
            validation=validation,
            support=Support.learn(data.X, weights, False, spec.seed),
        )

    def validate(self) -> None:
        self.rule.validate(self.n_features, 1)
        if self.support is not None:
            self.support.validate(self.n_features)

    @property
    def operations(self) -> frozenset[Operation]:
        return frozenset({"predict"})

    def summary(self) -> Outputs:
        return {
            "intercept": float(self.rule.intercepts[0]),
            "ridge": self.spec.ridge or 0.0,
            "validation": msgspec.to_builtins(self.validation),
        }

    def fitted(self) -> Outputs:
        return {"coefficients": self.rule.slopes[0]}

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        diagnostics = basic_diagnostics(out_of_support(self.support, X))
        return {"prediction": self.rule(X)[:, 0], "diagnostics": diagnostics}


def _held_out_errors(
    predicted: FloatArray, y: FloatArray, weights: FloatArray, groups: IntArray | None
) -> tuple[RegressionValidation, bool]:
    """The held-out errors, and whether they are clearly below those of the mean.

    On a few rows the interval is wide even around a perfect fit, so half the error is enough.
    """
    if not weights.any():
        raise InvalidInput("No held-out row has any weight.")
    shares = weights / weights.sum()
    errors, flat = (np.sqrt(shares) * (y - guess) for guess in (predicted, shares @ y))
    rmse, constant_rmse = float(np.hypot.reduce(errors)), float(np.hypot.reduce(flat))
    validation = RegressionValidation(len(y), rmse, constant_rmse)
    if not rmse < constant_rmse:
        return validation, False
    skill = loss_difference((errors / constant_rmse) ** 2, (flat / constant_rmse) ** 2, groups)
    return validation, rmse < constant_rmse / 2 or (skill.upper is not None and skill.upper < 0)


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
