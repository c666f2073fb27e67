"""A version's columns as the pages list them, and made-up values that suit their types."""

from collections import Counter

import numpy as np

from chartwise.data.schema import Column
from chartwise.plots.text import counted
from chartwise_service import codecs
from chartwise_service.codecs.media import CSV
from chartwise_service.codecs.text import FORMULA_SIGNS
from chartwise_service.registry.records import ListedVersion

_PLURALS = {"category": "categories"}


def of(version: ListedVersion) -> tuple[Column, ...]:
    """A version without a schema has only numbers."""
    names = version.features or map(str, range(version.n_features))
    return version.schema or tuple(Column(name, "number", 0.0) for name in names)


def notable(version: ListedVersion, count: int) -> list[Column]:
    """In their own order. Among too many, rare types come first, and then missing values."""
    columns = of(version)
    if len(columns) <= count:
        return list(columns)
    sizes = Counter(column.type for column in columns)
    return sorted(columns, key=lambda column: (sizes[column.type], not column.missing))[:count]


def census(version: ListedVersion) -> str:
    sizes = Counter(column.type for column in of(version))
    return ", ".join(
        f"{size:,} {_PLURALS[kind]}" if size > 1 and kind in _PLURALS else counted(size, kind)
        for kind, size in sizes.most_common()
    )


def example(version: ListedVersion, column: Column, number: int) -> str | float:
    """`number` serves a number or a part. A category may have no level that can be shown."""
    if version.kind == "external":
        return round(1 / max(version.n_features, 2), 6)
    if column.type == "category":
        # CSV escapes a level that looks like a formula, and it would not read back as itself.
        plain = (level for level in column.levels or () if not level.startswith(FORMULA_SIGNS))
        return next(plain, "other")
    return version.created_at.date().isoformat() if column.type == "date" else number


def blank_row(version: ListedVersion) -> bytes:
    """As CSV, with zeros for numbers."""
    row = [example(version, column, 0) for column in of(version)]
    return codecs.encode({"features": version.features, "X": np.array([row], dtype=object)}, CSV)
