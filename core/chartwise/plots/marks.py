"""Marks that several plots share, which stay readable and small however much they show."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots.palette import MARKERS, PALE, class_style
from chartwise.plots.text import display_names

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from chartwise.plots.figure import StyledFigure

MAX_CLASSES = len(MARKERS)
_MAX_VECTOR_DOTS = 250
_MAX_LINE_POINTS = 1200


@dataclass(frozen=True)
class Group:
    label: str
    codes: IntArray
    """The classes in it."""
    style: dict[str, Any]


def class_groups(labels: "Sequence[object]", codes: IntArray) -> list[Group]:
    """A group for each class. Among many, the smaller classes share one, which comes last."""
    named = np.arange(len(labels))
    if len(labels) > MAX_CLASSES:
        sizes = np.bincount(codes, minlength=len(labels))
        named = np.sort(np.argsort(-sizes, kind="stable")[:7])
    names = class_names(labels[code] for code in named.tolist())
    groups = [
        Group(name, named[rank : rank + 1], class_style(rank)) for rank, name in enumerate(names)
    ]
    if (rest := np.delete(np.arange(len(labels)), named)).size:
        style = {"color": PALE, "marker": "o", "zorder": 1.5}
        groups.append(Group(f"{len(rest):,} other classes", rest, style))
    return groups


def class_names(labels: "Iterable[object]") -> list[str]:
    return display_names(
        label if isinstance(label, str | bool) else f"y = {label:.15g}" for label in labels
    )


def dot_size(count: int) -> float:
    return float(np.clip(16 / max(count, 1) ** 0.24, 2.2, 5.5))


def dots(axes: "Axes", x: FloatArray, y: FloatArray, among: int = 0, /, **style: Any) -> "Line2D":
    """Draw points, sized for a panel that has `among` in all. Returns a mark for the legend."""
    count = max(among, len(x))
    style = {"marker": "o", "linestyle": "none", "markeredgewidth": 0, **style}
    style.setdefault("markersize", dot_size(count))
    style.setdefault("alpha", 0.85 if count < 1000 else 0.65)
    axes.plot(x, y, rasterized=count > _MAX_VECTOR_DOTS, **style)
    style.update(markersize=5.5, alpha=1)
    return axes.plot([], [], **style)[0]


def class_dots(
    figure: "StyledFigure",
    axes: "Axes",
    x: FloatArray,
    y: FloatArray,
    codes: IntArray,
    groups: list[Group],
) -> None:
    for group in groups:
        rows = np.isin(codes, group.codes)
        # A small class lies on top of a large one.
        style = {"zorder": 3 - rows.mean()} | group.style
        if len(groups[-1].codes) > 1 == len(group.codes):
            # The few named classes must stand out from the crowd.
            style |= {"markersize": min(dot_size(int(rows.sum())), 3.8), "alpha": 1}
        figure.add_legend_entry(group.label, dots(axes, x[rows], y[rows], len(x), **style))


def series(axes: "Axes", values: FloatArray, color: str) -> None:
    """Values by position. A long series becomes the band between its extremes, around its mean."""
    if len(values) <= _MAX_LINE_POINTS:
        marker = "." if len(values) <= 120 or np.isnan(values).any() else ""
        axes.plot(values, color=color, linewidth=0.9, marker=marker, markersize=2.5)
        return
    starts = np.linspace(0, len(values), _MAX_LINE_POINTS // 2, endpoint=False).astype(np.int64)
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    seen = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
    mean = np.add.reduceat(np.nan_to_num(values), starts) / np.where(seen, seen, np.nan)
    axes.fill_between(starts, low, high, color=color, alpha=0.3, linewidth=0)
    axes.plot(starts, mean, color=color, linewidth=0.7)


def is_banded(values: FloatArray) -> bool:
    return len(values) > _MAX_LINE_POINTS
