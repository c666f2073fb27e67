"""What a reader of files is told beforehand, by the spec of a fit or by a fitted model."""

from collections.abc import Iterable, Sequence

import msgspec

from chartwise.data.columns import fold
from chartwise.data.labels import Label
from chartwise.data.schema import Column, ReadOptions


class Hints(msgspec.Struct, frozen=True, kw_only=True):
    features: frozenset[str] = frozenset()
    """The model's columns, which a reader never leaves out."""
    set_aside: tuple[str, ...] = ()
    text: frozenset[str] = frozenset()
    """The folded names of categories and dates, whose cells keep their spelling."""
    covariates: tuple[str, ...] = ()
    """These may come from a sheet of metadata."""
    options: ReadOptions = ReadOptions()
    has_text_labels: bool = False
    missing_is_zero: bool = False

    @classmethod
    def of_model(
        cls,
        features: Iterable[str] | None,
        set_aside: Iterable[str],
        schema: Sequence[Column] | None,
        options: ReadOptions,
        classes: Sequence[Label] | None,
        missing: str | None,
    ) -> "Hints":
        others = [column for column in schema or () if column.type != "part"]
        has_parts = len(others) < len(schema or ())
        named = others if features is not None else []
        return cls(
            features=frozenset(features or ()),
            set_aside=tuple(set_aside),
            text=frozenset(fold(column.name) for column in named if column.type != "number"),
            covariates=tuple(column.name for column in named) if has_parts else (),
            options=options,
            has_text_labels=bool(classes and isinstance(classes[0], str)),
            missing_is_zero=missing == "zero",
        )


NO_HINTS = Hints()
