"""Projections, then any model, fitted and served as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from chartwise.data.dataset import ColumnMap, Dataset, Origin, Preprocess
from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput, LimitExceeded, Message, message, row_ref
from chartwise.kinds.base import ClassifierSpec, Extra, Fit, FitContext, Index, Operation, Spec
from chartwise.kinds.steps import FIT_OF_STEP, StepFit, StepSpec
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.preprocessing.encoding import Style

_FILLS = "dineof"


class PipelineSpec(Spec, frozen=True, kw_only=True, tag="pipeline"):
    """A step without a `seed` of its own takes the pipeline's."""

    steps: Annotated[tuple[StepSpec, ...], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any((step.absent, step.unknown) != ("error", "error") for step in self.steps):
            raise ValueError("set absent and unknown on the pipeline, not on a step")
        if any(step.missing or step.types or step.covariates for step in self.steps):
            raise ValueError("set missing, types and covariates on the pipeline, not on a step")

    @property
    def outcome_type(self) -> Literal["classes", "number"] | None:  # type: ignore[override]
        return self.steps[-1].outcome_type

    @property
    def encoding(self) -> Style:  # type: ignore[override]
        # Covariates pass the projections by.
        return self.steps[-1 if self.is_compositional else 0].encoding

    @property
    def is_compositional(self) -> bool:
        return self.steps[0].is_compositional

    def for_outcomes(self, y: AnyArray) -> Self:
        *earlier, last = self.steps
        return msgspec.structs.replace(self, steps=(*earlier, last.for_outcomes(y)))


class PipelineFit(Fit, frozen=True, kw_only=True, tag="pipeline"):
    spec: PipelineSpec
    steps: tuple[StepFit, ...]
    n_covariates: Index = 0
    """The trailing columns, which go straight to the last step."""

    @classmethod
    def train(cls, spec: PipelineSpec, data: Dataset, context: FitContext) -> Self:
        if len(spec.steps) > (most := context.limits.pipeline_steps):
            raise LimitExceeded(f"The pipeline has {len(spec.steps)} steps; the limit is {most}.")
        *earlier, last = (
            msgspec.structs.replace(step, seed=step.seed or spec.seed) for step in spec.steps
        )
        # Only the last step's validation is the pipeline's.
        quiet = FitContext(context.limits, validates=False)
        fits, passed = _fit_earlier(earlier, quiet, data)
        fits.append(_fit_step(len(earlier), last, passed, context))
        warnings = (
            f"Step {index} ({fit.spec.kind}): {warning}"
            for index, fit in enumerate(fits)
            for warning in fit.warnings
        )
        return cls(
            spec=spec,
            n_features=data.X.shape[1],
            warnings=tuple(warnings),
            steps=tuple(fits),
            n_covariates=data.n_covariates,
        )

    def validate(self) -> None:
        if [step.spec.kind for step in self.steps] != [step.kind for step in self.spec.steps]:
            raise ValueError("the steps do not match the spec")
        width = self.n_features - self.n_covariates
        for step in self.steps:
            step.validate()
            width += self.n_covariates if step is self.last else 0
            if step.n_features != width or not (step is self.last or _passes_on(step)):
                raise ValueError("each step must take the columns that the one before passes on")
            width = step.n_features if step.spec.kind == _FILLS else step.n_scores

    @property
    def last(self) -> Fit:
        return self.steps[-1]

    @property
    def n_components(self) -> int:
        """How many of the last step's columns are a projection's scores."""
        is_projected = any(step.spec.kind != _FILLS for step in self.steps[:-1])
        return self.last.n_features - self.n_covariates if is_projected else 0

    @property
    def accepts_missing(self) -> bool:  # type: ignore[override]
        return self.steps[0].accepts_missing

    @property
    def operations(self) -> frozenset[Operation]:
        offered: set[Operation] = {"predict", "project"}
        if all("reconstruct" in step.operations for step in self.steps):
            offered.add("reconstruct")
        return self.last.operations & offered

    @property
    def extras(self) -> frozenset[Extra]:
        return self.last.extras

    @property
    def projection_extras(self) -> frozenset[Extra]:
        # After any other step, the last one's columns are scores, and no longer the user's.
        only_fills = all(step.spec.kind == _FILLS for step in self.steps[:-1])
        return self.last.projection_extras if only_fills else frozenset()

    @property
    def label_classes(self) -> Classes | None:
        return self.last.label_classes

    @property
    def classifier_spec(self) -> ClassifierSpec | None:
        return self.last.classifier_spec

    @property
    def n_scores(self) -> int:
        return self.last.n_scores

    @property
    def is_compositional(self) -> bool:
        return self.steps[0].is_compositional

    @property
    def row_cost(self) -> float:
        return sum(step.row_cost for step in self.steps)

    def summary(self) -> Outputs:
        """The last step's, with every step's under `steps`."""
        steps = [{"kind": step.spec.kind} | step.summary() for step in self.steps]
        return self.last.summary() | {"steps": steps}

    def fitted(self) -> Outputs:
        return self.last.fitted() | {"steps": [step.fitted() for step in self.steps]}

    def warm_up(self) -> None:
        for step in self.steps:
            step.warm_up()

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        return self.last.predict(_pass_on(self.steps[:-1], X, self.n_covariates), include)

    def project(self, X: FloatArray) -> Outputs:
        return self.last.project(_pass_on(self.steps[:-1], X, self.n_covariates))

    def project_and_explain(self, X: FloatArray, sources: IntArray, names: AnyArray) -> Outputs:
        filled = _pass_on(self.steps[:-1], X, self.n_covariates)
        return self.last.project_and_explain(filled, sources, names)

    def reconstruct(self, scores: FloatArray, components: IntArray) -> FloatArray:
        X = self.last.reconstruct(scores, components)
        for step in reversed(self.steps[:-1]):
            if step.spec.kind != _FILLS:
                X = step.reconstruct(X, np.arange(step.n_scores))
        return X


def _fit_step(index: int, spec: Spec, data: Dataset, context: FitContext) -> Fit:
    try:
        return FIT_OF_STEP[type(spec)].train(spec, data, context)
    except InvalidInput as error:
        raise InvalidInput(
            message("Step {} ({}): {}", index, spec.kind, error.message), error.code
        ) from None


def _passes_on(fit: Fit) -> bool:
    return "project" in fit.operations and fit.keeps_columns


def _fit_earlier(
    specs: list[Spec], context: FitContext, data: Dataset
) -> tuple[list[Fit], Dataset]:
    """Fit the steps in turn. The table that they pass on can refit them for any fold."""
    if not specs:
        return [], data
    fits, passed = [], data
    if data.n_covariates:
        names = data.features and data.features[: -data.n_covariates]
        passed = replace(data, X=data.parts.copy(), features=names, column_map=None, origin=None)
    # Projections take no weights, but a row without any must not shape them.
    counted = None if data.weights is None or data.weights.all() else np.flatnonzero(data.weights)
    if counted is not None and not counted.size:
        raise InvalidInput("No training row has any weight.", "too_few_rows")
    for index, spec in enumerate(specs):
        unweighted = replace(passed, weights=None)
        if counted is None:
            fit = _fit_step(index, spec, unweighted, context)
        else:
            fit = _fit_step(index, spec.for_other_rows(), unweighted.take(counted), context)
        if not _passes_on(fit):
            raise InvalidInput(
                f"Step {index} ({spec.kind}) does not project rows; "
                "every step but the last must be a projection.",
                "invalid_spec",
            )
        fits.append(fit)
        if spec.kind == _FILLS:
            filled = np.nan_to_num(fit.fitted()["filled"])
            passed = replace(passed, X=filled if counted is None else _pass_on((fit,), passed.X))
        else:
            names = tuple(f"component_{component}" for component in range(fit.n_scores))
            scores = _pass_on((fit,), passed.X)
            passed = replace(passed, X=scores, features=names, column_map=None, is_projected=True)
    if data.n_covariates:
        passed = _with_covariates(passed, data)
    origin = Origin(data, partial(_refit, specs, context), fits[0].is_compositional)
    return fits, replace(passed, origin=origin)


def _with_covariates(scores: Dataset, data: Dataset) -> Dataset:
    assert scores.features and data.features and data.column_map
    columns, n_scores, first = data.column_map, len(scores.features), data.parts.shape[1]
    column_map = ColumnMap(
        (*scores.features, *columns.names),
        np.r_[np.arange(n_scores), n_scores + columns.sources[first:]],
        n_scores + columns.n_numbers - first,
        columns.n_covariates,
    )
    X, features = np.hstack([scores.X, data.X[:, first:]]), scores.features + data.features[first:]
    return replace(scores, X=X, features=features, column_map=column_map)


def _refit(specs: list[Spec], context: FitContext, training: Dataset) -> tuple[Dataset, Preprocess]:
    with _in_a_fold():
        fits, passed = _fit_earlier([spec.for_other_rows() for spec in specs], context, training)
    return passed, _in_a_fold()(partial(_pass_on, tuple(fits), n_covariates=training.n_covariates))


@contextmanager
def _in_a_fold() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        # A row of a fold is not that row of the table.
        cause = Message(msgspec.structs.replace(each, row=None) for each in error.message)
        raise InvalidInput(message("On the rows of one fold: {}", cause), error.code) from None


def _pass_on(steps: tuple[Fit, ...], X: FloatArray, n_covariates: int = 0) -> FloatArray:
    if n_covariates:
        return np.hstack([_pass_on(steps, X[:, :-n_covariates].copy()), X[:, -n_covariates:]])
    for step in steps:
        if step.spec.kind == _FILLS:
            # A column that was empty in training is passed on as a constant.
            X = np.nan_to_num(step.impute(X))
            continue
        X = np.ascontiguousarray(step.project(X)["scores"])
        if step.accepts_missing and (unscored := np.flatnonzero(np.isnan(X).any(axis=1))).size:
            raise InvalidInput(
                message(
                    "{} has too few values for the {} step to score it; fill some of its cells, "
                    "or leave it out.",
                    row_ref(unscored[0]),
                    step.spec.kind,
                )
            )
    return X
