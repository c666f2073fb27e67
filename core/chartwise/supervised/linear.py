"""Linear regression with a ridge."""

from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np

from chartwise.calibration.comparison import loss_difference
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Extra, Fit, FitContext, Operation, Spec
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.preprocessing.encoding import Style
from chartwise.supervised.classifier import plain_diagnostics
from chartwise.supervised.least_squares import solve_linear
from chartwise.supervised.rules import LinearRule
from chartwise.supervised.support import Support, out_of_support
from chartwise.supervised.validation import choose_folds, cross_validate, optional_validation

Ridge: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class LinearSpec(Spec, frozen=True, kw_only=True, tag="linear"):
    outcome_type = "number"
    encoding = Style(drops_reference=True)

    ridge: Ridge = 0.0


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
            return solve_linear(X, y[rows], weights[rows], spec.ridge)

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
            validation, has_skill = _judged(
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
            "ridge": self.spec.ridge,
            "validation": msgspec.to_builtins(self.validation),
        }

    def fitted(self) -> Outputs:
        return {"coefficients": self.rule.slopes[0]}

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        diagnostics = plain_diagnostics(out_of_support(self.support, X))
        return {"prediction": self.rule(X)[:, 0], "diagnostics": diagnostics}


def _judged(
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
