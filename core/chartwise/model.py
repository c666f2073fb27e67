"""A fitted model as callers see it: tables in, named arrays out."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np

from chartwise import artifact, evaluation
from chartwise.data.columns import Absent, Unknown
from chartwise.data.conversion import as_table
from chartwise.data.dataset import (
    NAME_TARGET,
    Dataset,
    as_keys,
    as_weights,
    check_lengths,
    group_numbers,
)
from chartwise.data.duplicates import find_repeated_rows
from chartwise.data.folds import linked_groups
from chartwise.data.hints import Hints
from chartwise.data.inference import ColumnRules, Inferred, infer_schema
from chartwise.data.labels import Classes, as_outcomes, is_categorical
from chartwise.data.leakage import leakage_warnings
from chartwise.data.schema import Column, Missing, Rows, Schema, complete_numbers
from chartwise.data.segments import as_segments
from chartwise.data.table import Table, column_label
from chartwise.drift import ColumnDrift, TrainingBins
from chartwise.errors import InvalidInput, UnsupportedOperation, message, quoted
from chartwise.kinds.base import ClassifierSpec, Extra, Fit, FitContext, Operation, Spec
from chartwise.kinds.pipeline import PipelineFit, PipelineSpec
from chartwise.kinds.registry import FITS, as_spec, takes_missing, with_outcome
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray, Outputs
from chartwise.preprocessing.encoder import count_missing
from chartwise.preprocessing.encoding import Plan, fit_encoding
from chartwise.preprocessing.geometry import check_compositions
from chartwise.projections.base import chosen_scores, used_components
from chartwise.recalibration import Recalibration
from chartwise.supervised.explanation import Explainer


@dataclass(frozen=True)
class Model:
    """An immutable model, from `fit` or `load`.

    `X` is an array, a data frame, or a list of rows. Its columns are matched by name when both
    sides have names. `absent`, `unknown` and `missing` default to the spec's.
    """

    contents: artifact.Contents
    limits: Limits = DEFAULT_LIMITS

    @property
    def fit(self) -> Fit:
        return self.contents.fit

    @property
    def spec(self) -> Spec:
        return self.fit.spec

    @property
    def features(self) -> tuple[str, ...] | None:
        return self.contents.schema.names

    @property
    def schema(self) -> tuple[Column, ...] | None:
        """Each column's name and type. None for an artifact of format 1, which has only numbers."""
        return self.contents.schema.describe()

    @cached_property
    def encoded_features(self) -> tuple[str, ...] | None:
        """The names of the columns that the fit sees, which its fitted arrays run over."""
        encoder = self.contents.encoder
        return self.features if encoder is None else encoder.labels(self.contents.schema)

    @cached_property
    def hints(self) -> Hints:
        """For a reader of files, so that it reads them as it did the training file."""
        schema, classes = self.contents.schema, self.fit.label_classes
        return Hints.of_model(
            schema.names,
            schema.set_aside,
            self.schema,
            schema.read_options,
            classes.labels if classes else None,
            self.spec.missing,
        )

    @cached_property
    def row_cost(self) -> float:
        """Rough microseconds for one row, so that a server knows what to keep off its loop."""
        schema = self.contents.schema
        return self.fit.row_cost + 0.3 * len(schema.categories) + 3 * len(schema.positions("date"))

    @cached_property
    def is_judged_by_interval(self) -> bool:
        """Whether it predicts a number with an interval, whose coverage reports then give."""
        return self.fit.label_classes is None and "interval" in self.fit.extras

    @cached_property
    def training_bins(self) -> TrainingBins | None:
        """Format 1 stored none, but some of its fits hold the rows that they are learned from."""
        contents, fit = self.contents, self.fit
        if (
            contents.bins is None
            and contents.encoder is None
            and (X := fit.training_rows) is not None
        ):
            n_groups = None if contents.group_hashes is None else len(contents.group_hashes)
            return TrainingBins.learn(contents.schema, X, fit.is_compositional, n_groups)
        return contents.bins

    @property
    def warnings(self) -> tuple[str, ...]:
        recalibration = self.contents.recalibration
        later = recalibration.warnings if recalibration else ()
        return self.contents.warnings + self.fit.warnings + later

    def summary(self) -> Outputs:
        summary, recalibration = self.fit.summary(), self.contents.recalibration
        if recalibration:
            return recalibration.amend(summary)
        if (repeated := self.contents.repeated_rows) and (validation := summary.get("validation")):
            added = {
                "repeated_rows": {"n": repeated.n, "n_grouped": repeated.n_grouped},
                "notes": (*validation.get("notes", ()), repeated.note),
            }
            return summary | {"validation": validation | added}
        return summary

    def fitted(self) -> Outputs:
        if self.encoded_features == self.features:
            return self.fit.fitted()
        return self.fit.fitted() | {"encoded_features": self.encoded_features}

    def warm_up(self) -> None:
        """Load kernels and build what is derived, so that no request waits for them."""
        self.fit.warm_up()
        _ = self.hints, self.row_cost, self._takes_columns_as_they_are
        for levels in self.contents.schema.categories.values():
            levels.warm_up()
        if bins := self.training_bins:
            bins.count(np.full((1, self.contents.schema.count), np.nan))

    def predict(
        self,
        X: Any,
        *,
        include: Iterable[str] = (),
        absent: Absent | None = None,
        unknown: Unknown | None = None,
        missing: Missing | None = None,
        observe: Callable[[FloatArray], None] | None = None,
    ) -> Outputs:
        """`observe` gets the rows once they are answered, as `training_bins` counts them."""
        rows, diagnostics, is_novel, read = self._rows("predict", X, absent, unknown, missing)
        extras = cast(
            "frozenset[Extra]", frozenset([include] if isinstance(include, str) else include)
        )
        if not extras <= self.fit.extras:
            raise UnsupportedOperation(
                f"This {self.spec.kind} model cannot include "
                f"{quoted(sorted(extras - self.fit.extras))}; "
                f"it offers {quoted(sorted(self.fit.extras)) or 'no extras'}."
            )
        if classes := self.fit.label_classes:
            self.limits.check_shape("The result", len(rows), len(classes.labels))
        outputs = self.fit.predict(rows, extras)
        if "contributions" in outputs:
            outputs["explanation"] = self._explainer(outputs.pop("contributions"), rows)
        outputs["diagnostics"] |= diagnostics
        if is_novel is not None:
            outputs["diagnostics"]["out_of_support"] |= is_novel
        if observe:
            observe(read)
        if recalibration := self.contents.recalibration:
            classes, spec = self._classifier("be recalibrated")
            return recalibration.apply(outputs, classes, spec.threshold)
        return outputs

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        weights: Any = None,
        segments: Any = None,
        ordered: bool = False,
        sampling: evaluation.Sampling | None = None,
        absent: Absent | None = None,
        unknown: Unknown | None = None,
        missing: Missing | None = None,
    ) -> Outputs:
        """The report on these rows. A classifier's alarm shuffles them, unless `ordered`.

        `segments`, such as {"site": ["east", ...]}, adds a report for each value in `by_segment`.
        """
        if "predict" not in self.fit.operations:
            raise UnsupportedOperation(
                f"This {self.spec.kind} model cannot be evaluated, as it makes no predictions."
            )
        classes, spec = self.fit.label_classes, self.fit.classifier_spec
        prevalence = spec.prevalence if spec else None
        evaluation.check_sampling(sampling, prevalence)
        if y is None:
            raise InvalidInput(
                message("Evaluation needs outcomes: {}.", NAME_TARGET),
                "missing_target",
            )
        table = as_table(X, limits=self.limits)
        check_lengths(len(table.values), y=y, groups=groups, weights=weights)
        segments = None if segments is None else as_segments(segments, len(table.values))
        include = ("interval",) if self.is_judged_by_interval else ()
        outputs = self.predict(
            table, include=include, absent=absent, unknown=unknown, missing=missing
        )
        rows = evaluation.Judged(
            outputs,
            as_outcomes(y),
            None if groups is None else group_numbers(groups),
            None if weights is None else as_weights(weights),
        )
        judge: evaluation.ClassJudge | evaluation.NumberJudge = evaluation.NumberJudge()
        if classes:
            judge = evaluation.ClassJudge(classes, self.spec.seed, ordered)
            if prevalence and sampling == "case_control":
                later = self.contents.recalibration
                judge = judge.for_case_control(rows, later.share if later else prevalence)
        report = evaluation.evaluate(judge, rows, segments)
        mismatch = evaluation.Mismatch.of(table, self.contents.schema, outputs["diagnostics"])
        notes = (
            *mismatch.notes(len(table.values), self.fit.is_compositional),
            *(table.file.notes if table.file else ()),
            *report["notes"],
        )
        return report | msgspec.structs.asdict(mismatch) | {"notes": notes}

    def drift(
        self,
        X: Any,
        *,
        absent: Absent | None = None,
        unknown: Unknown | None = None,
        missing: Missing | None = None,
    ) -> list[ColumnDrift]:
        """How far each column of these rows is from the training table's, most drifted first."""
        if (bins := self.training_bins) is None:
            raise UnsupportedOperation(
                f"This {self.spec.kind} model has no bins of its columns: it was stored in "
                "artifact format 1, or takes other columns than its training table's."
            )
        operation: Operation = "predict" if "predict" in self.fit.operations else "project"
        *_, read = self._rows(operation, X, absent, unknown, missing)
        return bins.reference(self.contents.schema).compare(bins.count(read))

    def recalibrated(self, recalibration: Recalibration) -> "Model":
        """This model with its log odds mapped, by `fit_recalibration` on its own predictions."""
        self._classifier("be recalibrated")
        whole = recalibration.following(self.contents.recalibration)
        return Model(msgspec.structs.replace(self.contents, recalibration=whole), self.limits)

    def project(
        self,
        X: Any,
        *,
        include: Iterable[str] = (),
        absent: Absent | None = None,
        unknown: Unknown | None = None,
        missing: Missing | None = None,
        observe: Callable[[FloatArray], None] | None = None,
    ) -> Outputs:
        """With `include="explanation"`, a PCA names the columns behind each `t2` and `q`."""
        rows, diagnostics, _, read = self._rows("project", X, absent, unknown, missing)
        if include and self._projection_extras(include):
            outputs = self.fit.project_and_explain(rows, *self._sources_and_names)
        else:
            outputs = self.fit.project(rows)
        outputs["diagnostics"] |= diagnostics
        if observe:
            observe(read)
        return outputs

    def reconstruct(
        self,
        X: Any = None,
        *,
        scores: Any = None,
        n_components: int | None = None,
        components: Sequence[int] | None = None,
        absent: Absent | None = None,
        unknown: Unknown | None = None,
        missing: Missing | None = None,
    ) -> Outputs:
        """Rebuild rows from the leading `n_components`, from the listed ones, or from all.

        `scores` has a column for each component of the model, or for each one that is used.
        """
        self.require("reconstruct")
        if (X is None) == (scores is None):
            raise InvalidInput("Send exactly one of X and scores.")
        n_scores = self.fit.n_scores
        if X is not None:
            count = n_scores if n_components is None and components is None else n_components
            used = used_components(count, components, n_scores)
            given = self.project(X, absent=absent, unknown=unknown, missing=missing)["scores"].take(
                used, axis=1
            )
        else:
            table = as_table(scores, limits=self.limits)
            given, used = chosen_scores(table, n_components, components, n_scores)
            if not self.fit.accepts_missing:
                complete_numbers(Table(given), "scores need a number in every cell")
        self.limits.check_shape("The result", len(given), self.fit.n_features)
        return self._table(self.fit.reconstruct(given, used))

    def impute(
        self,
        X: Any,
        *,
        absent: Absent | None = None,
        unknown: Unknown | None = None,
        missing: Missing | None = None,
    ) -> Outputs:
        rows, *_ = self._rows("impute", X, absent, unknown, missing)
        return self._table(self.fit.impute(rows))

    def simulate(self, n: int, *, seed: int = 0) -> Outputs:
        self.require("simulate")
        if n < 1 or seed < 0:
            raise InvalidInput(f"n is {n} and seed is {seed}; n starts at 1, and seed at 0.")
        self.limits.check_shape("The result", n, self.fit.n_features)
        return self._table(self.fit.simulate(n, seed))

    def save(self, file: str | os.PathLike[str] | IO[bytes]) -> None:
        if isinstance(file, str | os.PathLike):
            with Path(file).open("wb") as opened:
                artifact.write(self.contents, opened)
        else:
            artifact.write(self.contents, file)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the artifact, so that it opens in later releases too."""
        self.save(buffer := io.BytesIO())
        return _unpickled, (buffer.getvalue(), self.limits)

    def require(self, operation: Operation) -> None:
        if operation not in self.fit.operations:
            raise UnsupportedOperation(
                f"This {self.spec.kind} model cannot {operation}; "
                f"it offers {quoted(sorted(self.fit.operations))}."
            )

    def _projection_extras(self, include: Iterable[str]) -> set[str]:
        extras = {include} if isinstance(include, str) else set(include)
        if refused := extras - self.fit.projection_extras:
            raise UnsupportedOperation(
                message(
                    "This {} model cannot `include` {} with its scores. The only extra is "
                    "'explanation', of t2 and q, from a pca model or a pipeline of dineof and pca.",
                    self.spec.kind,
                    quoted(sorted(refused)),
                )
            )
        return extras

    @cached_property
    def _sources_and_names(self) -> tuple[IntArray, AnyArray]:
        """The user's column behind each that the fit sees, and their names or else positions."""
        schema, encoder = self.contents.schema, self.contents.encoder
        names = np.array(schema.names or range(schema.count), dtype=object)
        return np.arange(schema.count) if encoder is None else encoder.sources, names

    def _classifier(self, action: str) -> tuple[Classes, ClassifierSpec]:
        classes, spec = self.fit.label_classes, self.fit.classifier_spec
        if classes is None or spec is None:
            raise UnsupportedOperation(
                f"This {self.spec.kind} model cannot {action}, as it gives no probabilities."
            )
        return classes, spec

    def _rows(
        self,
        operation: Operation,
        X: Any,
        absent: Absent | None,
        unknown: Unknown | None,
        missing: Missing | None,
    ) -> tuple[FloatArray, Outputs, BoolArray | None, FloatArray]:
        """The encoded rows, what reading found, which are novel, and the rows before encoding."""
        self.require(operation)
        fit, schema, encoder = self.fit, self.contents.schema, self.contents.encoder
        table = as_table(X, limits=self.limits)
        n_rows = len(table.values)
        self.limits.check_shape("X, in the model's columns,", n_rows, self._width)
        unknown, missing = unknown or fit.spec.unknown, missing or fit.spec.missing
        omits_zeros = absent is None and table.file is not None and table.file.omits_zeros
        rows = schema.read(table, absent or fit.spec.absent, unknown, missing, omits_zeros)
        fit.spec.check_rows(table, schema, rows.X)
        if operation != "impute" and (table.file or not rows.is_complete):
            may_fill = encoder is not None and fit.spec.outcome_type is not None
            _check_rows(table, schema, rows, fit.spec, missing, may_fill, fit.accepts_missing)
        diagnostics: Outputs = {}
        if unknown == "ignore" and fit.is_compositional:
            diagnostics["unknown_share"] = _ignored_share(rows, schema)
        if encoder is None:
            return rows.X, diagnostics, None, rows.X
        if rows.is_complete:
            filled, unseen, is_novel = np.zeros(n_rows, np.int64), np.zeros(n_rows, np.int64), None
        else:
            filled, unseen, is_novel = count_missing(rows.X, self._was_complete)
        if rows.is_zeroed is not None:
            # An empty part is the usual way to write a count of 0.
            numbers = schema.positions("number")
            lacks = np.asarray(rows.is_zeroed[:, numbers[self._was_complete[numbers]]].any(axis=1))
            is_novel = lacks if is_novel is None else is_novel | lacks
        diagnostics["filled"] = filled if rows.zeroed is None else filled + rows.zeroed
        diagnostics["unseen"] = unseen
        is_ready = rows.is_complete and self._takes_columns_as_they_are
        return rows.X if is_ready else encoder.encode(rows.X), diagnostics, is_novel, rows.X

    @cached_property
    def _explainer(self) -> Explainer:
        n_components = self.fit.n_components if isinstance(self.fit, PipelineFit) else 0
        return Explainer(self.contents.schema, self.contents.encoder, n_components)

    @cached_property
    def _width(self) -> int:
        return max(self.fit.n_features, self.contents.schema.count)

    @cached_property
    def _was_complete(self) -> BoolArray:
        return np.asarray(np.asarray(self.contents.schema.missing_shares) == 0)

    @cached_property
    def _takes_columns_as_they_are(self) -> bool:
        return self.contents.encoder is None or self.contents.encoder.keeps(self.contents.schema)

    def _table(self, X: FloatArray) -> Outputs:
        return {"features": self.encoded_features, "X": X}


def fit(
    spec: Spec | dict[str, Any],
    X: Any,
    y: Any = None,
    *,
    features: Sequence[str] | None = None,
    groups: Any = None,
    weights: Any = None,
    ids: Any = None,
    set_aside: Sequence[str] = (),
    na: Sequence[str | float] = (),
    keep: Sequence[str] = (),
    context: FitContext | None = None,
) -> Model:
    """Fit a model.

    `set_aside` names non-feature columns that later tables may also have. `na` lists further
    spellings of a missing value. `keep` names features that look like something else.
    """
    context = context or FitContext()
    spec = with_outcome(as_spec(spec), "classes") if is_categorical(y) else as_spec(spec)
    if spec.outcome_type and spec.missing is None:
        spec = msgspec.structs.replace(spec, missing="fill")
    table = as_table(X, features, context.limits)
    schema, rows, statistics, warnings = read_training_table(spec, table, set_aside, na, keep)
    keys = None if ids is None else as_keys("ids", ids)
    data = Dataset.checked(rows, schema.names, y, groups, weights, keys)
    data = replace(data, types=schema.types)
    if data.y is not None:
        spec = spec.for_outcomes(data.y)
    id_hashes = None if keys is None else key_hashes(keys)
    group_hashes = None if groups is None else key_hashes(as_keys("groups", groups))

    encoder, encoded = None, data
    if spec.outcome_type or not schema.is_numeric.all():
        fills = not takes_missing(spec)
        plan = Plan(schema, spec.encoding, spec.outcome_type, fills, spec.seed, context.limits)
        encoder, encoded = fit_encoding(plan, data, statistics)
    trained = FITS[type(spec)].train(spec, encoded, context)
    if spec.outcome_type and spec.learns and data.y is not None:
        units = linked_groups(data.groups, data.ids)
        warnings += leakage_warnings(schema, rows, data.y, units, spec.outcome_type == "classes")
    repeated = None
    if spec.outcome_type and spec.learns and trained.summary().get("validation"):
        last = spec.steps[-1] if isinstance(spec, PipelineSpec) else spec
        folds = getattr(last, "folds", None)
        _, repeated = find_repeated_rows(encoded, folds, spec.is_compositional)
    bins = None
    if trained.keeps_columns:
        n_groups = None if group_hashes is None else len(group_hashes)
        bins = TrainingBins.learn(schema, rows, spec.is_compositional, n_groups)
    else:
        schema, encoder = Schema(trained.n_features), None
    contents = artifact.Contents(
        schema, len(rows), trained, id_hashes, group_hashes, None, encoder, warnings, repeated, bins
    )
    return Model(contents, context.limits)


def read_training_table(
    spec: Spec,
    table: Table,
    set_aside: Sequence[str] = (),
    na: Sequence[str | float] = (),
    keep: Sequence[str] = (),
) -> Inferred:
    """How a fit with this spec reads the table, with the same refusals."""
    predicts = spec.outcome_type is not None
    rules = ColumnRules(
        predicts,
        spec.is_compositional,
        spec.types or {},
        spec.covariates,
        spec.absent,
        spec.missing,
        [na] if isinstance(na, str) else list(map(str, na)),
        [keep] if isinstance(keep, str) else keep,
        set_aside,
    )
    inferred = infer_schema(table, rules)
    rows = Rows(inferred.X, inferred.statistics.n_filled.min() == len(inferred.X))
    spec.check_rows(table, inferred.schema, rows.X)
    _check_rows(table, inferred.schema, rows, spec, spec.missing, predicts, takes_missing(spec))
    return inferred


def _check_rows(
    table: Table,
    schema: Schema,
    rows: Rows,
    spec: Spec,
    missing: Missing | None,
    may_fill: bool,
    accepts_missing: bool,
) -> None:
    """Refuse the missing cells that nothing will fill in."""
    if not rows.is_complete:
        if missing == "error":
            schema.refuse_missing(table, rows.X, message("fill it in, since `missing` is 'error'"))
        elif not (may_fill or accepts_missing):
            remedy = message(
                "this {} model does not accept missing values. Fill it in, or say `missing=zero`",
                spec.kind,
            )
            numbers = schema.positions("number", "part")
            schema.refuse_missing(table, rows.X, remedy, numbers)
        elif spec.is_compositional:
            remedy = message(
                "a part cannot be filled in. If an empty cell means 0, say `missing=zero`"
            )
            schema.refuse_missing(table, rows.X, remedy, schema.positions("part"))
    # The geometry would find a faulty cell too, but would not know its names.
    if spec.is_compositional and table.file and (table.file.row_names or rows.X.min() < 0):
        parts = schema.positions("part") if schema.types else np.arange(schema.count)
        check_compositions(
            rows.X[:, parts], table.row_label, lambda at: column_label(parts[at], schema.names)
        )


def load(file: str | os.PathLike[str] | IO[bytes], limits: Limits = DEFAULT_LIMITS) -> Model:
    """Open an artifact, as exported by the service or written by `Model.save`."""
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            return Model(artifact.read(opened, limits), limits)
    return Model(artifact.read(file, limits), limits)


def _unpickled(data: bytes, limits: Limits) -> Model:
    return Model(artifact.read(io.BytesIO(data), Limits(artifact_bytes=len(data))), limits)


def key_hashes(keys: Iterable[str]) -> IntArray:
    """Sorted 64-bit hashes, which tell whether a key was in training without storing it."""
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=8).digest() for key in set(keys))
    return np.sort(np.frombuffer(digests, "<i8"))


def _ignored_share(rows: Rows, schema: Schema) -> FloatArray:
    if rows.ignored is None:
        return np.zeros(len(rows.X))
    left_out = np.nansum(np.abs(rows.ignored), axis=1)
    parts = rows.X[:, schema.positions("part")] if schema.types else rows.X
    total = left_out + np.nansum(parts, axis=1)
    share: FloatArray = np.divide(left_out, total, out=np.zeros(len(total)), where=total > 0)
    return share
