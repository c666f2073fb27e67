"""Logistic regression with a ridge, for two classes or many."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.kinds.base import Extra, FitContext, Operation
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.supervised.classifier import Classifier, Outcomes, SupervisedSpec, as_probabilities
from chartwise.supervised.design import Design
from chartwise.supervised.linear import Ridge
from chartwise.supervised.newton import Preconditioner, solve_logistic
from chartwise.supervised.rules import LinearRule
from chartwise.supervised.support import Support, out_of_support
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
_ROUGH_TOLERANCE = 0.05


class LogisticSpec(SupervisedSpec, frozen=True, kw_only=True, tag="logistic"):
    ridge: Ridge | None = None
    """By default, the power of ten from 0.01 to 10,000 with the least held-out Brier loss."""


class Candidate(msgspec.Struct, frozen=True):
    ridge: float
    brier: float


class LogisticFit(Classifier, frozen=True, kw_only=True, tag="logistic"):
    spec: LogisticSpec
    rule: LinearRule
    ridge: float
    converged: bool
    candidates: tuple[Candidate, ...] = ()

    @classmethod
    def train(cls, spec: LogisticSpec, data: Dataset, context: FitContext) -> Self:
        data = with_duplicates_grouped(data, spec.folds, spec.is_compositional)
        outcomes = Outcomes.of(spec, data, context.limits)
        geometry = learn_geometry(spec.geometry, data)
        Z = geometry.prepare(data.X)
        ridges = _RIDGES if spec.ridge is None else (spec.ridge,)

        def score(training: FloatArray, rows: IntArray, held_out: FloatArray) -> FloatArray:
            path = _fit_path(training, outcomes.take(rows), ridges, _ROUGH_TOLERANCE)
            return np.stack([rule(held_out) for rule, _ in path], axis=1)

        def out_of_fold() -> OutOfFold:
            folds = choose_folds(
                spec.folds, outcomes.strata, data, spec.seed, outcomes.classes.labels
            )
            return cross_validate(data, folds, spec.geometry, score, context)

        held = out_of_fold() if spec.ridge is None or spec.folds else None
        best, candidates = 0, []
        if held and spec.ridge is None:
            losses = _losses(held, outcomes)
            best = int(losses.sum(axis=0).argmin())
            candidates = list(map(Candidate, ridges, losses.sum(axis=0).tolist()))
        rule, converged = _fit_path(Z, outcomes, ridges[: best + 1], _TOLERANCE)[-1]

        warnings: list[str] = []
        validation = None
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
        return cls(
            spec=spec,
            n_features=Z.shape[1],
            warnings=tuple(warnings),
            classes=outcomes.classes,
            geometry=geometry,
            validation=validation,
            support=Support.learn(Z, outcomes.weights, geometry.is_compositional, spec.seed),
            rule=rule,
            ridge=ridges[best],
            converged=converged,
            candidates=tuple(candidates),
        )

    def validate(self) -> None:
        super().validate()
        self.rule.validate(self.n_features, len(self.classes.labels))

    @property
    def operations(self) -> frozenset[Operation]:
        return frozenset({"predict"})

    def summary(self) -> Outputs:
        return super().summary() | {
            "intercept": self._as_reported(self._in_own_units.intercepts).tolist(),
            "ridge": self.ridge,
            "converged": self.converged,
            "candidates": msgspec.to_builtins(self.candidates),
        }

    def fitted(self) -> Outputs:
        return {"coefficients": self._as_reported(self._in_own_units.slopes)}

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        Z = self.geometry.prepare(X)
        return self.reply(self.rule(Z), out_of_support(self.support, Z), _status(self.converged))

    @property
    def _in_own_units(self) -> LinearRule:
        """The rule on the prepared parts, and on any covariates as they came."""
        if (beside := self.geometry.covariates) is None:
            return self.rule
        own, center, slopes = slice(-len(beside.center), None), self.rule.center, self.rule.slopes
        offsets = self.rule.offsets - slopes[:, own] @ center[own]
        center, slopes = center.copy(), slopes.copy()
        center[own], slopes[:, own] = beside.center, slopes[:, own] * beside.inverse_scale
        return LinearRule(center, slopes, offsets)

    def _as_reported(self, values: FloatArray) -> FloatArray:
        """Two classes have one set of values, for the positive class or else the second."""
        if len(values) > 1:
            return values
        return np.asarray(-values[0] if self.classes.positive_index == 0 else values[0])


def _status(converged: bool) -> str:
    return "converged" if converged else "iteration_limit"


def _fit_path(
    Z: FloatArray, outcomes: Outcomes, ridges: Sequence[float], last_tolerance: float
) -> list[tuple[LinearRule, bool]]:
    outcomes.require_every_class()
    design, coefficients, path = Design.of(Z, outcomes.weights), None, []
    preconditioner = Preconditioner(design)
    for ridge in ridges:
        tolerance = last_tolerance if ridge == ridges[-1] else _ROUGH_TOLERANCE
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
