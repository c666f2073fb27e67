"""Ridge logistic regression for two classes or many, solved by Newton-CG."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from scipy.special import expit

from chartwise.calibration.maps import softplus
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.kinds.base import Extra, FitContext, Operation
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.numerics.linalg import cholesky_solve
from chartwise.supervised.base import (
    Classifier,
    Outcomes,
    SupervisedSpec,
    Support,
    as_probabilities,
    importance_budget,
    out_of_support,
    softmax,
)
from chartwise.supervised.design import Design, standard_units
from chartwise.supervised.importance import ImportanceMeter
from chartwise.supervised.linear import Ridge
from chartwise.supervised.rules import LinearRule
from chartwise.supervised.validation import (
    OutOfFold,
    choose_folds,
    cross_validate,
    learn_geometry,
    optional_validation,
)

# Descending, so that ties go to the simpler model and each fit starts from an easier one.
_RIDGES = (10_000.0, 1000.0, 100.0, 10.0, 1.0, 0.1, 0.01)
_TOLERANCE = 1e-6
# The error after a Newton step is far below the step, so this is ample for comparing fits.
_COARSE_TOLERANCE = 0.05

_MAX_ITERATIONS = 100
_MAX_CONJUGATE_STEPS = 250
_MAX_EXACT_COLUMNS = 100
_MAX_FACTORED_COLUMNS = 3000
_MAX_CELLS_BY_CLASS = 600**2
# Forming a block costs about one conjugate step for this many columns.
_COLUMNS_PER_STEP = 30
# Below this residual, the steps diverge along collinear directions.
_ROUNDING = 1e-18
_SWAPS_PER_ROW, _SWAPS_PER_ROW_IF_TUNED = 9, 11


class LogisticSpec(SupervisedSpec, frozen=True, kw_only=True, tag="logistic"):
    ridge: Ridge | None = None
    """By default, the power of ten from 0.01 to 10,000 with the least held-out Brier loss,
    on standardised columns. A given ridge applies to the columns as they are."""


class Candidate(msgspec.Struct, frozen=True):
    ridge: float
    brier: float


class LogisticFit(Classifier, frozen=True, kw_only=True, tag="logistic"):
    spec: LogisticSpec
    rule: LinearRule
    ridge: float
    converged: bool
    candidates: tuple[Candidate, ...] = ()
    standardized: bool = False
    """Whether `ridge` applied to standardised columns. `rule` is in their own units either way."""

    @classmethod
    def train(cls, spec: LogisticSpec, data: Dataset, context: FitContext) -> Self:
        data = with_duplicates_grouped(data, spec.folds, spec.is_compositional)
        outcomes = Outcomes.of(spec, data, context.limits)
        geometry = learn_geometry(spec.geometry, data)
        Z = geometry.prepare(data.X)
        ridges = _RIDGES if spec.ridge is None else (spec.ridge,)
        # A composition's prepared parts have no units, and scaling them would magnify rare ones.
        standardized = spec.ridge is None and not spec.is_compositional

        def design(rows: FloatArray, part: Outcomes) -> Design:
            part.require_every_class()
            units = standard_units(rows, part.weights, data.is_projected) if standardized else None
            return Design.of(rows, part.weights, units)

        def fit_candidates(training: FloatArray, rows: IntArray) -> LinearRule:
            """One rule with the scores of every ridge in turn."""
            part = outcomes.take(rows)
            path = _fit_path(design(training, part), part, ridges, _COARSE_TOLERANCE)
            slopes, offsets = zip(*((rule.slopes, rule.offsets) for rule, _ in path), strict=True)
            return LinearRule(path[0][0].center, np.vstack(slopes), np.concatenate(offsets))

        def by_ridge(scores: FloatArray) -> FloatArray:
            return scores.reshape(len(scores), len(ridges), -1)

        def out_of_fold() -> OutOfFold:
            folds = choose_folds(
                spec.folds, outcomes.strata, data, spec.seed, outcomes.classes.labels
            )
            per_row = _SWAPS_PER_ROW_IF_TUNED if spec.ridge is None else _SWAPS_PER_ROW
            budget = importance_budget(data, per_row, len(ridges) * len(outcomes.classes.labels))
            targets, weights = outcomes.targets, outcomes.population_weights
            meter = ImportanceMeter(data, folds, targets, weights, budget=budget, seed=spec.seed)
            held = cross_validate(data, folds, spec.geometry, fit_candidates, context, meter)
            return replace(held, scores=by_ridge(held.scores))

        held = out_of_fold() if spec.ridge is None or spec.folds else None
        best, candidates = 0, []
        if held and spec.ridge is None:
            losses = _losses(held, outcomes)
            best = int(losses.sum(axis=0).argmin())
            candidates = list(map(Candidate, ridges, losses.sum(axis=0).tolist()))
        rule, converged = _fit_path(design(Z, outcomes), outcomes, ridges[: best + 1], _TOLERANCE)[
            -1
        ]

        warnings: list[str] = []
        validation = importance = None
        if not converged:
            warnings.append(
                "The fit did not converge, as happens when the columns separate the classes; "
                "raise ridge, or leave it out."
            )
        with optional_validation(warnings):
            held = held or out_of_fold()
            scores = held.scores[:, 0].copy()
            if spec.ridge is None:
                for own, rest in held.others():
                    scores[own] = held.scores[own, losses[rest].sum(axis=0).argmin()]
            validation = outcomes.take(held.rows).validation(scores, _status(converged))
            warnings += validation.warnings
            importance = held.importance.result(lambda s: as_probabilities(by_ridge(s)[:, best]))
        return cls(
            spec=spec,
            n_features=Z.shape[1],
            warnings=tuple(warnings),
            classes=outcomes.classes,
            geometry=geometry,
            validation=validation,
            importance=importance,
            support=Support.learn(Z, outcomes.weights, geometry.is_compositional, spec.seed),
            rule=rule,
            ridge=ridges[best],
            converged=converged,
            candidates=tuple(candidates),
            standardized=standardized,
        )

    def validate(self) -> None:
        super().validate()
        self.rule.validate(self.n_features, len(self.classes.labels))

    @property
    def operations(self) -> frozenset[Operation]:
        return frozenset({"predict"})

    @property
    def extras(self) -> frozenset[Extra]:
        return frozenset({"explanation"})

    def summary(self) -> Outputs:
        return super().summary() | {
            "intercept": self._as_reported(self._in_original_units.intercepts).tolist(),
            "ridge": self.ridge,
            "standardized": self.standardized,
            "converged": self.converged,
            "candidates": msgspec.to_builtins(self.candidates),
        }

    def fitted(self) -> Outputs:
        return {"coefficients": self._as_reported(self._in_original_units.slopes)}

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        Z = self.geometry.prepare(X)
        outputs = self.reply(self.rule(Z), out_of_support(self.support, Z), _status(self.converged))
        if "explanation" in include:
            outputs["contributions"] = self.contributions(self.rule, X)
        return outputs

    @property
    def _in_original_units(self) -> LinearRule:
        """The rule on the prepared parts, and on any covariates as they came."""
        if (covariates := self.geometry.covariates) is None:
            return self.rule
        own, center, slopes = (
            slice(-len(covariates.center), None),
            self.rule.center,
            self.rule.slopes,
        )
        offsets = self.rule.offsets - slopes[:, own] @ center[own]
        center, slopes = center.copy(), slopes.copy()
        center[own], slopes[:, own] = covariates.center, slopes[:, own] * covariates.inverse_scale
        return LinearRule(center, slopes, offsets)

    def _as_reported(self, values: FloatArray) -> FloatArray:
        """Two classes have one set of values, for the positive class or else the second."""
        if len(values) > 1:
            return values
        return np.asarray(-values[0] if self.classes.positive_index == 0 else values[0])


def _status(converged: bool) -> str:
    return "converged" if converged else "iteration_limit"


def _fit_path(
    design: Design, outcomes: Outcomes, ridges: Sequence[float], last_tolerance: float
) -> list[tuple[LinearRule, bool]]:
    coefficients, path = None, []
    preconditioner = Preconditioner(design)
    for ridge in ridges:
        tolerance = last_tolerance if ridge == ridges[-1] else _COARSE_TOLERANCE
        coefficients, converged = solve_logistic(
            design, outcomes.targets, ridge, coefficients, tolerance, preconditioner
        )
        rule = design.rule(coefficients)
        path.append(
            (LinearRule(rule.center, rule.slopes, rule.offsets + outcomes.shift), converged)
        )
    return path


def _losses(held: OutOfFold, outcomes: Outcomes) -> FloatArray:
    """Each held-out row's part of each candidate's Brier loss."""
    targets, weights = outcomes.targets[held.rows], outcomes.population_weights[held.rows]
    losses = [
        np.square(as_probabilities(scores) - targets).sum(axis=1) / 2
        for scores in held.scores.swapaxes(0, 1)
    ]
    parts: FloatArray = np.column_stack(losses) * (weights / (weights.sum() or 1))[:, None]
    return parts


def solve_logistic(
    design: Design,
    targets: FloatArray,
    ridge: float,
    start: FloatArray | None,
    tolerance: float,
    preconditioner: "Preconditioner",
) -> tuple[FloatArray, bool]:
    """The coefficients for `Design.rule`, by Newton's method, and whether they converged.

    `targets` has a column for each class. Two classes get one score, and more get one each.
    The last step moves no row's score by more than `tolerance`.
    """
    A, total = design.matrix, design.weights.sum()
    w, penalties = design.weights[:, None] / total, design.penalties(ridge)[:, None] / total
    binary = targets.shape[1] == 2
    Y = targets[:, 1:] if binary else targets

    def loss(eta: FloatArray, coefficients: FloatArray) -> float:
        if binary:
            losses = softplus(eta) - Y * eta
        else:
            eta = eta - eta.max(axis=1, keepdims=True)
            losses = np.log(np.exp(eta).sum(axis=1, keepdims=True)) - np.vecdot(Y, eta)[:, None]
        return float(np.vdot(w, losses) + np.vdot(penalties * coefficients, coefficients) / 2)

    if (coefficients := start) is None:
        coefficients = np.zeros((A.shape[1], Y.shape[1]))
        log_shares = np.log(w[:, 0] @ targets)
        coefficients[0] = np.diff(log_shares) if binary else log_shares - log_shares.mean()
    eta = A @ coefficients
    current = loss(eta, coefficients)
    for _ in range(_MAX_ITERATIONS):
        P = expit(eta) if binary else softmax(eta)
        gradient = A.T @ (w * (P - Y)) + penalties * coefficients
        step = _newton_step(A, w, P, penalties, gradient, preconditioner)
        change = A @ step
        largest = float(np.abs(change[w[:, 0] > 0]).max())
        if largest <= tolerance:
            return coefficients - step, True
        if np.vdot(gradient, step) < 1e-14:
            # Nothing is left to gain. Unpenalised, long steps then mean that there is no optimum.
            return coefficients, ridge > 0 or largest < 0.01
        size = 1.0
        while not (lowered := loss(eta - size * change, coefficients - size * step)) <= (
            current + 1e-12 * (1 + current)
        ):
            if (size := size / 2) < 1e-20:
                return coefficients, False
        coefficients, eta, current = coefficients - size * step, eta - size * change, lowered
    return coefficients, False


def _newton_step(
    A: FloatArray,
    w: FloatArray,
    P: FloatArray,
    penalties: FloatArray,
    gradient: FloatArray,
    preconditioner: "Preconditioner",
) -> FloatArray:
    """Conjugate gradients, which never form the Hessian across classes."""
    many = P.shape[1] > 1
    curvature = w * np.maximum(P * (1 - P), 1e-18)
    precondition = preconditioner.at(curvature, penalties)
    if not many and A.shape[1] <= _MAX_EXACT_COLUMNS:
        return precondition(gradient)

    def centred(V: FloatArray) -> FloatArray:
        # Adding the same to every class changes no probability.
        return V - V.mean(axis=1, keepdims=True) if many else V

    step, residual = np.zeros_like(gradient), centred(gradient)
    direction = centred(precondition(residual))
    size = first = float(np.vdot(residual, direction))
    for done in range(_MAX_CONJUGATE_STEPS):
        if size <= max(1e-3 * first, _ROUNDING):
            break
        preconditioner.extra_steps += done > 0
        E = A @ direction
        E = w * P * (E - np.vecdot(P, E)[:, None]) if many else curvature * E
        image = A.T @ E + penalties * direction
        if not (curvature_along := float(np.vdot(direction, image))) > 0:
            break
        step += size / curvature_along * direction
        residual = residual - size / curvature_along * image
        preconditioned = centred(precondition(residual))
        before, size = size, float(np.vdot(residual, preconditioned))
        direction = preconditioned + size / before * direction
    return step


class Preconditioner:
    """Approximate inverses of the Hessian, for the Newton steps of all fits to one design.

    It starts as the diagonal. Whenever the conjugate steps that it left to do have cost as much as
    the Hessian's blocks would, it forms those anew: one for each class if they are small, or else
    one for all.
    """

    def __init__(self, design: Design) -> None:
        self.extra_steps = 0
        self._design = design
        self._blocks: list[FloatArray] = []
        self._factors: list[FloatArray] = []
        self._penalties = np.empty(0)

    def at(
        self, curvature: FloatArray, penalties: FloatArray
    ) -> Callable[[FloatArray], FloatArray]:
        n_columns = len(penalties)
        is_due = self.extra_steps * _COLUMNS_PER_STEP > n_columns
        if n_columns <= _MAX_EXACT_COLUMNS or (is_due and n_columns <= _MAX_FACTORED_COLUMNS):
            by_class = n_columns**2 * curvature.shape[1] <= _MAX_CELLS_BY_CLASS
            columns = curvature.T if by_class else [curvature.mean(axis=1)]
            self._blocks, self._factors = [self._design.products(each) for each in columns], []
            self.extra_steps = 0
        if not self._blocks:
            diagonal = self._squares.T @ curvature + penalties + 1e-300
            return lambda V: V / diagonal
        if not (self._factors and np.array_equal(penalties, self._penalties)):
            self._factors = [_factor(block, penalties[:, 0]) for block in self._blocks]
            self._penalties = penalties
        if len(factors := self._factors) == 1:
            return lambda V: np.ascontiguousarray(cholesky_solve(factors[0], V))
        return lambda V: np.column_stack(list(map(cholesky_solve, factors, V.T)))

    @cached_property
    def _squares(self) -> FloatArray:
        return np.square(self._design.matrix)


def _factor(block: FloatArray, penalties: FloatArray) -> FloatArray:
    from scipy.linalg.lapack import dpotrf

    penalised = block.copy()
    # The slight excess lets columns that depend on each other be factored.
    np.fill_diagonal(penalised, block.diagonal() * (1 + 1e-11) + penalties + 1e-300)
    lower: FloatArray = dpotrf(penalised.T, lower=True, overwrite_a=True, clean=False)[0]
    return lower
