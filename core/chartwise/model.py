"""A fitted model as callers see it: tables in, named arrays out."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np

from chartwise import artifact, evaluation
from chartwise.data.columns import Absent, Columns, Unknown
from chartwise.data.dataset import Dataset, as_keys, check_lengths, group_numbers
from chartwise.data.labels import Classes, as_outcomes
from chartwise.data.table import as_table, refuse_gaps
from chartwise.errors import InvalidInput, UnsupportedOperation, quoted
from chartwise.kinds.base import ClassifierSpec, Extra, Fit, FitContext, Operation, Spec
from chartwise.kinds.registry import FITS, as_spec
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.projections.components import chosen_scores, used_components
from chartwise.recalibration import Recalibration


@dataclass(frozen=True)
class Model:
    """An immutable model, from `fit` or `load`.

    `X` is an array, a data frame, or a list of rows. Its columns are matched by name when both
    sides have names. `absent` and `unknown` default to the spec's.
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
        return self.contents.columns.names

    @property
    def warnings(self) -> tuple[str, ...]:
        recalibration = self.contents.recalibration
        return self.fit.warnings + (recalibration.warnings if recalibration else ())

    def summary(self) -> Outputs:
        summary, recalibration = self.fit.summary(), self.contents.recalibration
        return recalibration.amend(summary) if recalibration else summary

    def fitted(self) -> Outputs:
        return self.fit.fitted()

    def predict(
        self,
        X: Any,
        *,
        include: Iterable[str] = (),
        absent: Absent | None = None,
        unknown: Unknown | None = None,
    ) -> Outputs:
        rows, diagnostics = self._rows("predict", X, absent, unknown)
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
        outputs["diagnostics"] |= diagnostics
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
        ordered: bool = False,
        sampling: evaluation.Sampling | None = None,
        absent: Absent | None = None,
        unknown: Unknown | None = None,
    ) -> Outputs:
        """The calibration report on these rows. Its alarm shuffles them, unless `ordered`."""
        classes, spec = self._classifier("be evaluated")
        prevalence, recalibration = spec.prevalence, self.contents.recalibration
        evaluation.check_sampling(sampling, prevalence)
        if y is None:
            raise InvalidInput(
                "Evaluation needs outcomes: send y, or name a file's column in target.",
                "missing_target",
            )
        if recalibration:
            prevalence = recalibration.share
        outputs = self.predict(X, absent=absent, unknown=unknown)
        check_lengths(len(outputs["probabilities"]), y=y, groups=groups)
        report = evaluation.evaluate(
            outputs,
            classes,
            as_outcomes(y),
            None if groups is None else group_numbers(groups),
            shuffle_seed=None if ordered else self.spec.seed,
            shift_from=prevalence if sampling == "case_control" else None,
        )
        return cast("Outputs", msgspec.to_builtins(report))

    def recalibrated(self, recalibration: Recalibration) -> "Model":
        """This model with its log odds mapped, by `fit_recalibration` on its own predictions."""
        self._classifier("be recalibrated")
        whole = recalibration.following(self.contents.recalibration)
        return Model(msgspec.structs.replace(self.contents, recalibration=whole), self.limits)

    def project(
        self, X: Any, *, absent: Absent | None = None, unknown: Unknown | None = None
    ) -> Outputs:
        rows, diagnostics = self._rows("project", X, absent, unknown)
        outputs = self.fit.project(rows)
        outputs["diagnostics"] |= diagnostics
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
            given = self.project(X, absent=absent, unknown=unknown)["scores"].take(used, axis=1)
        else:
            table = as_table(scores, limits=self.limits)
            given, used = chosen_scores(table, n_components, components, n_scores)
            if not self.fit.takes_gaps:
                refuse_gaps(given, None, "scores need a number in every cell")
        self.limits.check_shape("The result", len(given), self.fit.n_features)
        return self._table(self.fit.reconstruct(given, used))

    def impute(
        self, X: Any, *, absent: Absent | None = None, unknown: Unknown | None = None
    ) -> Outputs:
        rows, _ = self._rows("impute", X, absent, unknown)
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

    def _classifier(self, action: str) -> tuple[Classes, ClassifierSpec]:
        classes, spec = self.fit.label_classes, self.fit.classifier_spec
        if classes is None or spec is None:
            raise UnsupportedOperation(
                f"This {self.spec.kind} model cannot {action}, as it gives no probabilities."
            )
        return classes, spec

    def _rows(
        self, operation: Operation, X: Any, absent: Absent | None, unknown: Unknown | None
    ) -> tuple[FloatArray, Outputs]:
        """The rows in the model's own columns, and the diagnostics of matching them."""
        self.require(operation)
        fit, table = self.fit, as_table(X, limits=self.limits)
        self.limits.check_shape("X, in the model's columns,", len(table.values), fit.n_features)
        unknown = unknown or fit.spec.unknown
        rows, ignored = self.contents.columns.align(table, absent or fit.spec.absent, unknown)
        if operation != "impute" and not fit.takes_gaps:
            refuse_gaps(rows, self.features, f"this {fit.spec.kind} model takes none here")
        if unknown == "ignore" and fit.is_compositional:
            return rows, {"unknown_share": _ignored_share(rows, ignored)}
        return rows, {}

    def _table(self, X: FloatArray) -> Outputs:
        return {"features": self.features, "X": X}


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
    context: FitContext | None = None,
) -> Model:
    """Fit a model. `set_aside` names non-feature columns that later tables may also have."""
    context = context or FitContext()
    spec = as_spec(spec)
    table = as_table(X, features, context.limits)
    table.refuse_unusable()
    n_rows, n_columns = table.values.shape
    rows, _ = Columns(n_columns, table.columns).align(table, spec.absent, "error")
    data = Dataset.checked(rows, table.columns, y, groups, weights)
    check_lengths(n_rows, ids=ids)
    id_hashes = None if ids is None else key_hashes(as_keys("ids", ids))
    group_hashes = None if groups is None else key_hashes(as_keys("groups", groups))

    trained = FITS[type(spec)].train(spec, data, context)
    columns = Columns(trained.n_features)
    if trained.keeps_columns:
        columns = Columns(n_columns, table.columns, tuple(set_aside))
    contents = artifact.Contents(columns, n_rows, trained, id_hashes, group_hashes)
    return Model(contents, context.limits)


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


def _ignored_share(rows: FloatArray, ignored: FloatArray | None) -> FloatArray:
    if ignored is None:
        return np.zeros(len(rows))
    left_out = np.nansum(np.abs(ignored), axis=1)
    total = left_out + np.nansum(rows, axis=1)
    share: FloatArray = np.divide(left_out, total, out=np.zeros(len(rows)), where=total > 0)
    return share
