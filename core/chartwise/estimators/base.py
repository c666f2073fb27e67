"""What every estimator shares: parameters from a spec, and scikit-learn's rules for input."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

import chartwise
from chartwise.data.conversion import frame_names
from chartwise.data.table import unmasked
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Spec
from chartwise.kinds.registry import FITS, as_spec
from chartwise.model import Model
from chartwise.numerics.arrays import AnyArray

_FIT_OF_KIND = {spec.__struct_config__.tag: fit for spec, fit in FITS.items()}
_SPEC_OF_KIND = {spec.__struct_config__.tag: spec for spec in FITS}
_UNSUPERVISED = ("pca", "eof", "dineof")


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass sets `kind`, and gets a keyword parameter for each option of that spec.

    Once fitted, it has `model_`, the `Model` that gives diagnostics and summaries.
    """

    kind: ClassVar[str]
    _fixed: ClassVar[Mapping[str, Any]] = {}
    """Options that the class settles, and which are not parameters."""
    model_: Model

    if TYPE_CHECKING:

        def __init__(self, **options: Any) -> None: ...

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            fields: list[Any] = [
                (field.name, field.type, *([] if field.required else [field.default]))
                for field in cls._options()
            ]
            parameters = dataclasses.make_dataclass(cls.__name__, fields, kw_only=True)
            cls.__init__ = parameters.__init__  # type: ignore[method-assign,misc]

    @classmethod
    def _options(cls) -> list[msgspec.structs.FieldInfo]:
        fields = msgspec.structs.fields(_SPEC_OF_KIND[cls.kind])
        return [field for field in fields if field.name not in cls._fixed]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle lacks the options that were added after it was made."""
        defaults = {field.name: field.default for field in self._options() if not field.required}
        super().__setstate__(defaults | state)

    def to_spec(self) -> Spec:
        """The parameters, checked, as `chartwise.fit` takes them."""
        return as_spec(_plain(self))

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, weights: Any = None) -> Self:
        """Fit to an array or a data frame. Rows that share a group stay in one fold.

        `weights` are not counts of repeated rows, which is what `sample_weight` would promise.
        """
        spec, needs_y = self.to_spec(), self._needs_y()
        if needs_y and y is None:
            raise InvalidInput(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        rows, min_columns = X, 2 if "dineof" in self._kinds() else 1
        if not _is_typed(X):
            rows = self._as_array(X, ensure_min_samples=2, ensure_min_features=min_columns)
        target = getattr(y, "name", None)
        outcomes = _as_column(y) if needs_y else None
        if outcomes is not None:
            self._check_outcomes(outcomes)
        model = chartwise.fit(
            spec,
            rows,
            outcomes,
            groups=groups,
            weights=weights,
            set_aside=[target] if isinstance(target, str) and _is_beside(target, X) else [],
        )
        self._adopt(model, outcomes)
        return self

    def save(self, file: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the artifact that the service imports and `chartwise.load` opens."""
        check_is_fitted(self)
        self.model_.save(file)

    def _check_outcomes(self, y: AnyArray) -> None:
        """Refuse, in scikit-learn's words, what its tools expect to be refused."""

    def _adopt(self, model: Model, y: AnyArray | None) -> None:
        self.model_, self.n_features_in_ = model, model.contents.schema.count
        self.__dict__.pop("feature_names_in_", None)
        if model.features is not None:
            self.feature_names_in_ = np.array(model.features, dtype=object)

    def _rows(self, X: Any) -> Any:
        """New rows for `model_`, which matches a frame's columns by name."""
        if "model_" not in vars(self):
            check_is_fitted(self)
        if _is_typed(X):
            return X
        # scikit-learn's checks take longer than predicting a row does.
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size
        if not (is_plain and np.isfinite(np.vdot(X, X))):
            X = self._as_array(X)
        if X.shape[1] != self.n_features_in_:
            raise InvalidInput(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input.",
                "wrong_column_count",
            )
        return X

    def _as_array(self, X: Any, **checks: Any) -> Any:
        finite = "allow-nan" if self._accepts_missing() else True
        return check_array(
            unmasked(X),
            dtype=np.float64,
            ensure_all_finite=finite,
            estimator=self,
            input_name="X",
            **checks,
        )

    def _kinds(self) -> Iterator[Any]:
        """Of each step. Tags are read before the parameters are checked, so any may be wrong."""
        steps = getattr(self, "steps", None)
        for step in steps if steps and isinstance(steps, list | tuple) else [self]:
            yield step.get("kind") if isinstance(step, dict) else getattr(step, "kind", None)

    def _accepts_missing(self) -> bool:
        kinds, missing = list(self._kinds()), getattr(self, "missing", None)
        fit, last = _FIT_OF_KIND.get(kinds[0]), _SPEC_OF_KIND.get(kinds[-1])
        is_filled = missing == "zero" or (last is not None and last.outcome_type is not None)
        return missing != "error" and (
            is_filled or (fit is not None and fit.accepts_missing is True)
        )

    def _needs_y(self) -> bool:
        return any(kind not in _UNSUPERVISED for kind in self._kinds())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._accepts_missing()
        tags.target_tags.required = self._needs_y()
        return tags


def _plain(value: Any) -> Any:
    """A pipeline's steps may be estimators."""
    if isinstance(value, Estimator):
        return _plain({"kind": value.kind, **value._fixed} | value.get_params(deep=False))
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _is_typed(X: Any) -> bool:
    """Whether X has names or text, which scikit-learn's checks would lose or refuse."""
    if isinstance(X, np.ndarray):
        has_text = X.dtype == object and any(isinstance(cell, str) for cell in X.flat)
        return X.ndim == 2 and (has_text or X.dtype.kind in "UM")
    if isinstance(X, list | tuple) and X:
        return isinstance(X[0], dict) or _is_typed(np.array(X, dtype=object))
    kinds = getattr(X, "dtypes", ()) if hasattr(X, "columns") else ()
    return frame_names(X) is not None or any(kind.kind not in "fiub" for kind in kinds)


def _is_beside(name: str, X: Any) -> bool:
    return name not in (frame_names(X) or [name])


def _as_column(y: Any) -> AnyArray:
    column: AnyArray = column_or_1d(unmasked(y), warn=True)
    if column.dtype.kind == "U" and isinstance(y, list):
        # numpy has turned any NaN among the labels into the label "nan".
        return np.array(y, dtype=object).ravel()
    return column
