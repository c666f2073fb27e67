"""Discriminant analysis: mean difference, Fisher, LDA, QDA and class-mean PCA."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Annotated, Literal, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from chartwise.calibration import LogisticMap, fit_logistic_map
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.data.labels import Classes, Label
from chartwise.errors import InvalidInput, message, quoted, row_ref
from chartwise.kinds.base import Extra, FitContext, Operation, Share
from chartwise.limits import Limits
from chartwise.numerics.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    Outputs,
    check_array,
)
from chartwise.preprocessing.encoding import Style
from chartwise.projections.checks import check_stored_size
from chartwise.projections.decomposition import fix_signs
from chartwise.supervised.base import (
    Classifier,
    Outcomes,
    SupervisedSpec,
    Support,
    as_probabilities,
    importance_budget,
    out_of_support,
)
from chartwise.supervised.covariance import estimate_covariance, principal_axes, solve_covariance
from chartwise.supervised.importance import Importance, ImportanceMeter
from chartwise.supervised.rules import LinearRule, QuadraticRule, Rule
from chartwise.supervised.validation import (
    OutOfFold,
    Validation,
    choose_folds,
    cross_validate,
    learn_geometry,
    optional_validation,
)

_PSEUDOINVERSE_RATIO = 1.49e-8

_MAX_ROWS = 2000
_MAX_ROWS_FOR_AXES = 300
_SWAPS_PER_ROW = {"lda": 6, "fisher": 6, "mean_difference": 4, "qda": 0.75}

Method: TypeAlias = Literal["lda", "qda", "fisher", "mean_difference", "class_mean_pca"]

_DECISION_METHODS = ("fisher", "mean_difference")
_UNUSED_OPTIONS = {
    "fisher": ("priors", "shrinkage", "threshold"),
    "mean_difference": ("priors", "shrinkage", "threshold"),
    "class_mean_pca": ("shrinkage", "threshold", "folds"),
}


@dataclass(frozen=True)
class ClassData:
    """Prepared training rows with their class codes and priors. Every class has a row."""

    Z: FloatArray
    codes: IntArray
    priors: FloatArray

    @cached_property
    def means(self) -> FloatArray:
        means = np.empty((len(self.priors), self.Z.shape[1]))
        for code, mean in enumerate(means):
            rows = self.Z[self.codes == code]
            # Averaging differences from one row gives a constant column exact zeros.
            mean[:] = rows[0]
            rows -= mean
            mean += np.ones(len(rows)) @ rows / len(rows)
        return means

    @cached_property
    def center(self) -> FloatArray:
        center: FloatArray = self.means[0] + self.priors @ (self.means - self.means[0])
        return center

    @property
    def deviations(self) -> FloatArray:
        means = self.means.take(self.codes, axis=0)
        return np.subtract(self.Z, means, out=means)

    @property
    def rank(self) -> int:
        """The maximum rank of the pooled covariance."""
        return len(self.Z) - len(self.priors)


def decision_rule(by_class: ClassData, *, fisher: bool) -> LinearRule:
    """The signed distance from the plane midway between two class means."""
    direction = by_class.means[1] - by_class.means[0]
    if fisher:
        axes, variances = principal_axes(by_class.deviations, by_class.rank)
        kept = variances > _PSEUDOINVERSE_RATIO * variances.max(initial=0)
        direction = (axes[kept] @ direction / variances[kept]) @ axes[kept]
    direction /= np.hypot.reduce(np.abs(direction)) or 1.0
    return LinearRule(by_class.means.mean(axis=0), direction[None], np.zeros(1))


def linear_rule(
    by_class: ClassData, shrinkage: float | None
) -> tuple[LinearRule, FloatArray, float]:
    """The rule of LDA, W⁻¹(mᶜ − m̄) for each class, and the shrinkage used."""
    apart = by_class.means - by_class.center
    with np.errstate(over="ignore", invalid="ignore"):
        slopes, shrinkage = solve_covariance(
            by_class.deviations, by_class.rank, shrinkage, "each class", apart
        )
        offsets = np.log(by_class.priors) - np.vecdot(slopes, apart) / 2
    if not (offsets > -1e200).all() or np.abs(slopes).max() > 1e200:
        raise InvalidInput(
            "The classes vary too little for the distance between them; try 'mean_difference'.",
            "singular_covariance",
        )
    if len(slopes) == 2:
        rule = LinearRule(by_class.center, np.diff(slopes, axis=0), np.diff(offsets))
        return rule, slopes, shrinkage
    return LinearRule(by_class.center, slopes, offsets), slopes, shrinkage


def quadratic_rule(
    by_class: ClassData, shrinkage: float | None, labels: tuple[Label, ...]
) -> tuple[QuadraticRule, tuple[float, ...]]:
    """The rule of QDA, and the shrinkage used for each class."""
    estimates = []
    for code, label in enumerate(labels):
        deviations = by_class.Z[by_class.codes == code] - by_class.means[code]
        name = f"class {quoted([label])}"
        estimates.append(estimate_covariance(deviations, len(deviations) - 1, shrinkage, name))
    covariances, log_determinants, shrinkages = zip(*estimates, strict=True)
    offsets = np.log(by_class.priors) - np.array(log_determinants) / 2
    return QuadraticRule(by_class.means, covariances, offsets), shrinkages


def between_directions(
    by_class: ClassData, solved: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Solutions of Bd = λWd with dᵀWd = 1, and their λ. W is the identity unless `solved`.

    B has the rank of the class means, so a classes × classes problem gives them all.
    """
    roots = np.sqrt(by_class.priors)[:, None]
    apart = roots * (by_class.means - by_class.center)
    solved = apart if solved is None else roots * solved
    values, mixes = np.linalg.eigh(apart @ solved.T)
    values, mixes = values[::-1], mixes[:, ::-1]
    max_rank = min(len(values) - 1, apart.shape[1])
    count = np.count_nonzero(values[:max_rank] > max(1e-13 * values[0], 1e-250))
    directions = (mixes[:, :count] / np.sqrt(values[:count])).T @ solved
    fix_signs(directions)
    return directions, values[:count].copy()


class Plane(msgspec.Struct, frozen=True, eq=False):
    """A plane through the training rows, with a sample of them, for plots.

    With one or two columns, the coordinates are the prepared columns themselves.
    Otherwise they are the leading discriminant scores, filled up with a principal component.
    """

    origin: FloatArray
    basis: FloatArray
    """The point with coordinates u is the prepared row `origin` + u·`basis`."""
    coordinates: FloatArray
    """Of a seeded sample of the training rows, in which every class has a part."""
    codes: IntArray
    """The sampled rows' classes."""

    @classmethod
    def through(cls, by_class: ClassData, directions: FloatArray, seed: int) -> "Plane":
        order = np.random.default_rng(seed).permutation(len(by_class.Z))
        firsts = order[np.unique(by_class.codes[order], return_index=True)[1]]
        rows = np.concatenate([firsts, order[~np.isin(order, firsts)]])[:_MAX_ROWS]
        sample, codes = by_class.Z[rows], by_class.codes[rows]
        if (n_features := sample.shape[1]) <= 2:
            return cls(np.zeros(n_features), np.eye(n_features), sample, codes)
        sample -= by_class.center
        axes = directions[:2]
        if len(axes) < 2:
            some = sample[:_MAX_ROWS_FOR_AXES]
            known = some @ axes.T
            rest = some - known @ np.linalg.lstsq(known, some)[0]
            axes = np.vstack([axes, principal_axes(rest, 2 - len(axes))[0]])
        coordinates = sample @ axes.T
        # Regression on the coordinates gives the typical row at each point.
        sizes = np.maximum(np.abs(coordinates).max(axis=0), 1e-300)
        basis = np.linalg.pinv(coordinates / sizes, 1e-10) @ sample / sizes[:, None]
        return cls(by_class.center, basis, coordinates, codes)

    def scores(self, rule: Callable[[FloatArray], FloatArray], points: FloatArray) -> FloatArray:
        """A rule is at most quadratic, so nine rows give it everywhere, however wide the table."""
        middle, span = self.coordinates.mean(axis=0), np.ptp(self.coordinates, axis=0)
        span = np.where(span > 0, span, np.abs(middle) + 1)
        nodes = np.array(list(product((-1.0, 0.0, 1.0), repeat=len(self.basis))))
        at_nodes = rule(self.origin + (middle + nodes * span) @ self.basis)
        coefficients = np.linalg.lstsq(_monomials(nodes), at_nodes)[0]
        scores: FloatArray = _monomials((points - middle) / span) @ coefficients
        return scores

    def validate(self, n_features: int, n_classes: int) -> None:
        check_array("origin", self.origin, (n_features,))
        check_array("basis", self.basis, (None, n_features))
        check_array("coordinates", self.coordinates, (None, len(self.basis)))
        check_array("codes", self.codes, (len(self.coordinates),))
        if not np.isin(self.codes, range(n_classes)).all():
            raise ValueError("codes must index the classes")


def _monomials(points: FloatArray) -> FloatArray:
    factors = np.ones(len(points)), *points.T
    return np.column_stack([a * b for a, b in combinations_with_replacement(factors, 2)])


class DiscriminantSpec(SupervisedSpec, frozen=True, kw_only=True, tag="discriminant"):
    # Indicators often need shrinkage, which would swamp them beside numbers in large units.
    encoding = Style(drops_reference=True, standardizes=True)

    method: Method = "lda"
    priors: tuple[Share, ...] | None = None
    """One for each class, in sorted order. By default, the classes' shares of the rows."""
    shrinkage: Annotated[float, Meta(ge=0, le=1)] | None = None
    """By default none, unless a covariance is singular."""

    def __post_init__(self) -> None:
        for option in _UNUSED_OPTIONS.get(self.method, ()):
            if getattr(self, option) != (0.5 if option == "threshold" else None):
                raise ValueError(f"method '{self.method}' takes no {option}; leave it out")
        if self.priors is not None and self.prevalence is not None:
            raise ValueError("prevalence excludes priors; give one of them")
        if self.priors is not None and not math.isclose(sum(self.priors), 1, abs_tol=0.011):
            raise ValueError(f"priors add up to {sum(self.priors):g}; they must add up to 1")


class DiscriminantFit(Classifier, frozen=True, kw_only=True, tag="discriminant"):
    spec: DiscriminantSpec
    priors: FloatArray
    means: FloatArray
    center: FloatArray
    directions: FloatArray
    """What `project` scores on. No rows, for a method that does not project."""
    eigenvalues: FloatArray
    rule: Rule | None
    decision_map: LogisticMap | None
    """From the decision to the log odds of the second class, where the rule gives a decision."""
    shrinkages: tuple[float, ...]
    """One for LDA, and one for each class for QDA."""
    plane: Plane

    @classmethod
    def train(cls, spec: DiscriminantSpec, data: Dataset, context: FitContext) -> Self:
        if context.validates:
            data = with_duplicates_grouped(data, spec.folds, spec.is_compositional)
        outcomes = Outcomes.of(spec, data, context.limits)
        _check_training_data(spec, data, outcomes, context.limits)
        geometry = learn_geometry(spec.geometry, data)
        Z = geometry.prepare(data.X)
        by_class = _class_data(spec, Z, outcomes)
        rule, solved, shrinkages = _fit_rule(spec, by_class, outcomes)
        directions, eigenvalues = between_directions(by_class, solved)
        plotted, warnings = directions, []
        if spec.method in _DECISION_METHODS and isinstance(rule, LinearRule):
            plotted = rule.slopes
        if spec.method not in ("lda", "qda") and not plotted.any():
            raise InvalidInput(
                f"Method '{spec.method}' finds no direction that separates the class means; "
                "try 'qda'.",
                "no_direction",
            )
        if spec.method not in ("lda", "class_mean_pca"):
            directions, eigenvalues = directions[:0], eigenvalues[:0]
        elif len(directions) < min(len(by_class.means) - 1, data.X.shape[1]):
            warnings.append(f"The class means span only {len(directions)} directions.")
        if spec.shrinkage is None and any(shrinkages):
            warnings.append(
                "A covariance is singular, so shrinkage was chosen from the data: "
                f"{quoted(float(f'{shrinkage:.3g}') for shrinkage in shrinkages)}."
            )

        decision_map = validation = importance = None
        if rule is not None and context.validates:
            decision_map, validation, importance = _cross_validated(
                spec, data, outcomes, context, warnings
            )
        return cls(
            spec=spec,
            n_features=data.X.shape[1],
            warnings=tuple(warnings),
            classes=outcomes.classes,
            geometry=geometry,
            validation=validation,
            importance=importance,
            support=Support.learn(Z, outcomes.weights, geometry.is_compositional, spec.seed),
            priors=by_class.priors,
            means=by_class.means,
            center=by_class.center,
            directions=directions,
            eigenvalues=eigenvalues,
            rule=rule,
            decision_map=decision_map,
            shrinkages=shrinkages,
            plane=Plane.through(by_class, plotted, spec.seed),
        )

    def validate(self) -> None:
        n_classes = len(self.classes.labels)
        super().validate()
        self.plane.validate(self.n_features, n_classes)
        check_array("priors", self.priors, (n_classes,))
        check_array("means", self.means, (n_classes, self.n_features))
        check_array("center", self.center, (self.n_features,))
        check_array("directions", self.directions, (None, self.n_features))
        check_array("eigenvalues", self.eigenvalues, (self.n_scores,))
        if self.rule is not None:
            self.rule.validate(self.n_features, n_classes)
        decides = n_classes == 2 and isinstance(self.rule, LinearRule)
        if self.decision_map is not None and not decides:
            raise ValueError("a decision needs a linear rule between two classes")

    @property
    def operations(self) -> frozenset[Operation]:
        if self.rule is None:
            return frozenset({"project"})
        return frozenset({"predict", "project"} if self.n_scores else {"predict"})

    @property
    def extras(self) -> frozenset[Extra]:
        return frozenset({"explanation"} if isinstance(self.rule, LinearRule) else ())

    @property
    def n_scores(self) -> int:
        return len(self.directions)

    @property
    def row_cost(self) -> float:
        covariances = self.rule.covariances if isinstance(self.rule, QuadraticRule) else ()
        return super().row_cost + 0.001 * sum(each.whitening.size for each in covariances)

    def summary(self) -> Outputs:
        summary = super().summary() | {"priors": self.priors}
        if self.n_scores:
            summary["eigenvalues"] = self.eigenvalues
        if self.shrinkages:
            pooled = self.spec.method == "lda"
            summary["shrinkage"] = self.shrinkages[0] if pooled else self.shrinkages
        if (line := self.decision_map) and isinstance(self.rule, LinearRule):
            summary["intercept"] = float(self.rule.intercepts[0])
            summary["decision_map"] = {"intercept": line.intercept, "slope": line.slope}
        return summary

    def fitted(self) -> Outputs:
        fitted = {"means": self.means}
        if self.n_scores:
            fitted |= {"center": self.center, "directions": self.directions}
        if self.decision_map and isinstance(self.rule, LinearRule):
            fitted["direction"] = self.rule.slopes[0]
        labels = np.array(self.classes.labels, dtype=object)[self.plane.codes]
        return fitted | {"sample_scores": self.plane.coordinates, "sample_y": labels}

    def warm_up(self) -> None:
        if isinstance(self.rule, QuadraticRule):
            self.rule(self.center[None])

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        assert self.rule is not None
        Z = self.geometry.prepare(X)
        outputs = self._outputs(self.rule(Z), out_of_support(self.support, Z))
        if "explanation" in include and isinstance(self.rule, LinearRule):
            factor = self.decision_map.slope if self.decision_map else 1.0
            outputs["contributions"] = self.contributions(self.rule, X, factor)
        return outputs

    def predict_in_plane(self, coordinates: FloatArray) -> Outputs:
        """The reply at points of `plane`, from which decision regions are drawn."""
        assert self.rule is not None
        return self._outputs(
            self.plane.scores(self.rule, coordinates), out_of_support(None, coordinates)
        )

    def project(self, X: FloatArray) -> Outputs:
        scores = np.matvec(self.directions, self.geometry.prepare(X) - self.center)
        return {"scores": scores, "diagnostics": {}}

    def _outputs(self, scores: FloatArray, outside: BoolArray) -> Outputs:
        if self.decision_map is None:
            return self.reply(scores, outside)
        decision = scores[:, 0]
        predicted = _decided(self.classes, decision)
        outputs = self.reply(self.decision_map(scores), outside)
        return outputs | {"predicted": predicted, "decision": decision}


def _check_training_data(
    spec: DiscriminantSpec, data: Dataset, outcomes: Outcomes, limits: Limits
) -> None:
    data.refuse_weights(spec.kind)
    labels, n_features = outcomes.classes.labels, data.X.shape[1]
    n_axes = np.minimum(outcomes.targets.sum(axis=0), n_features).sum() * (spec.method == "qda")
    check_stored_size(int(n_axes + 3 * len(labels)) * n_features, limits)
    if (fractions := np.flatnonzero(outcomes.strata % 1)).size:
        raise InvalidInput(
            message(
                "y {} is a fraction; a discriminant needs each row in one class. "
                "Kinds 'logistic' and 'chart' take fractions.",
                row_ref(fractions[0], "row"),
            ),
            "invalid_target",
        )
    if spec.method in _DECISION_METHODS and len(labels) > 2:
        raise InvalidInput(
            f"y has {len(labels)} classes, but method '{spec.method}' takes two; try 'lda'.",
            "too_many_classes",
        )
    if spec.priors is not None and len(spec.priors) != len(labels):
        raise InvalidInput(
            f"priors has {len(spec.priors)} entries; give one for each of {quoted(labels)}.",
            "invalid_spec",
        )


def _class_data(spec: DiscriminantSpec, Z: FloatArray, outcomes: Outcomes) -> ClassData:
    priors = outcomes.population_shares if spec.priors is None else np.array(spec.priors)
    return ClassData(Z, outcomes.targets.argmax(axis=1), priors / priors.sum())


def _fit_rule(
    spec: DiscriminantSpec, by_class: ClassData, outcomes: Outcomes
) -> tuple[Rule | None, FloatArray | None, tuple[float, ...]]:
    """The rule, what `between_directions` needs for LDA, and the shrinkages used."""
    if spec.method == "lda":
        rule, solved, shrinkage = linear_rule(by_class, spec.shrinkage)
        return rule, solved, (shrinkage,)
    if spec.method == "qda":
        quadratic, shrinkages = quadratic_rule(by_class, spec.shrinkage, outcomes.classes.labels)
        return quadratic, None, shrinkages
    if spec.method in _DECISION_METHODS:
        return decision_rule(by_class, fisher=spec.method == "fisher"), None, ()
    return None, None, ()


def _cross_validated(
    spec: DiscriminantSpec,
    data: Dataset,
    outcomes: Outcomes,
    context: FitContext,
    warnings: list[str],
) -> tuple[LogisticMap | None, Validation | None, Importance | None]:
    weights = outcomes.population_weights
    if spec.priors is not None:
        weights = outcomes.targets @ (np.array(spec.priors) / outcomes.shares)

    def fit_rule(training: FloatArray, rows: IntArray) -> Rule:
        rule, _, _ = _fit_rule(spec, _class_data(spec, training, outcomes.take(rows)), outcomes)
        assert rule is not None
        return rule

    def out_of_fold() -> OutOfFold:
        folds = choose_folds(spec.folds, outcomes.strata, data, spec.seed, outcomes.classes.labels)
        targets = outcomes.targets
        budget = importance_budget(data, _SWAPS_PER_ROW[spec.method], targets.shape[1])
        meter = ImportanceMeter(data, folds, targets, weights, budget=budget, seed=spec.seed)
        return cross_validate(data, folds, spec.geometry, fit_rule, context, meter)

    held = out_of_fold() if spec.method in _DECISION_METHODS or spec.folds else None
    decision_map = validation = importance = None
    if held and spec.method in _DECISION_METHODS:
        map_on = _decision_mapper(held, outcomes)
        decision_map = map_on(np.ones(len(held.rows), dtype=np.bool_))
    with optional_validation(warnings):
        held = held or out_of_fold()
        scores, predicted = held.scores.copy(), None
        if decision_map:
            predicted = _decided(outcomes.classes, held.scores[:, 0])
            for own, rest in held.others():
                scores[own] = map_on(rest)(held.scores[own])
        by_priors = None if spec.priors is None else weights[held.rows]
        validation = outcomes.take(held.rows).validation(
            scores, weights=by_priors, predicted=predicted
        )
        warnings += validation.warnings
        link = decision_map or np.asarray
        importance = held.importance.result(lambda scores: as_probabilities(link(scores)))
    return decision_map, validation, importance


def _decided(classes: Classes, decision: FloatArray) -> AnyArray:
    return np.array(classes.labels, dtype=object)[(decision > 0).astype(np.int64)]


def _decision_mapper(held: OutOfFold, outcomes: Outcomes) -> Callable[[AnyArray], LogisticMap]:
    def map_on(mask: AnyArray) -> LogisticMap:
        decisions, part = held.scores[mask, 0], outcomes.take(held.rows[mask])
        # In units of their spread, a slight penalty keeps the slope finite for separated classes.
        spread = float(decisions.std()) or 1.0
        line = fit_logistic_map(decisions / spread, part.targets[:, 1], penalty=0.1, toward=0.0)
        return LogisticMap(line.intercept + part.shift, line.slope / spread)

    return map_on
