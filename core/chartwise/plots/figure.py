"""The styled figure behind every plot, and its encoding. Importing this imports matplotlib."""

import io
import textwrap
import threading
import warnings
from collections.abc import Sequence
from datetime import UTC
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import offset_copy

from chartwise.numerics.arrays import FloatArray
from chartwise.plots.palette import BLUE, FAINT, GREY, INK, PALE, VERMILION
from chartwise.plots.text import width

# Lengths are in points. The width is 560 pixels on a page, and twice that in a PNG.
_WIDTH, _NARROW_WIDTH = 420, 255
_RESOLUTIONS, _MAX_BYTES = (192, 128, 96, 64), 1_000_000
_MARGIN, _TITLE_HEIGHT, _LINE_HEIGHT = 6, 17, 11.5
_FONT_SIZE, _LETTER, _TITLE_LETTER = 8.5, 4.4, 7.2
_SVG_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "chartwise",
    "svg.image_inline": True,
}
_rendering = threading.Lock()


class StyledFigure(Figure):
    """Styles its own artists in `finish`, so that matplotlib's settings stay as they are."""

    def __init__(self, *, narrow: bool = False) -> None:
        super().__init__(dpi=96, facecolor="white")
        self.is_narrow, self._width = narrow, _NARROW_WIDTH if narrow else _WIDTH
        self._height = 0.0
        self._notes: list[str] = []
        self._legend_entries: dict[str, Any] = {}

    def panels(self, rows: int = 1, columns: int = 1, *, height: float, **how: Any) -> list[Axes]:
        """A grid of axes, row by row. `height` leaves out the heading and the legend."""
        self._height = height
        grid: list[Axes] = list(self.subplots(rows, columns, squeeze=False, **how).flat)
        for axes in grid:
            axes.set(axisbelow=True, facecolor="white")
            axes.spines[["top", "right"]].set_visible(False)
            axes.ticklabel_format(scilimits=(-4, 6), useMathText=False)
        return grid

    def max_chars(self, share: float) -> int:
        """How many average characters fit in this share of the width."""
        return round(share * self._width / _LETTER)

    def add_note(self, sentence: str) -> None:
        """Add to the text under the title."""
        self._notes.append(sentence)

    def add_legend_entry(self, label: str, artist: object) -> None:
        """Add to the legend, once for each label."""
        self._legend_entries.setdefault(label, artist)

    def add_colorbar(
        self, shaded: ScalarMappable, beside: Sequence[Axes], label: str, **how: Any
    ) -> None:
        scale = self.colorbar(shaded, ax=beside, label=label, aspect=28, pad=0.02, **how)
        scale.ax.spines[:].set_visible(False)

    def finish(self, title: str) -> None:
        titles = textwrap.wrap(title, int(self._width / _TITLE_LETTER))
        lines = textwrap.wrap(" ".join(self._notes), int(self._width / _LETTER))
        above = _TITLE_HEIGHT * len(titles)
        heading = _MARGIN + above + _LINE_HEIGHT * len(lines) + 4 * bool(lines)
        height = heading + self._height + self._add_legend()
        self.set_size_inches(self._width / 72, height / 72)
        body = 0, 0, 1, 1 - heading / height
        self.set_layout_engine(ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.05, rect=body))
        self.set_label(title)
        for number, line in enumerate(titles):
            self._add_heading(line, _TITLE_HEIGHT * number, size=11, weight="bold", color=INK)
        for number, line in enumerate(lines):
            self._add_heading(line, above + _LINE_HEIGHT * number, size=8, color=GREY)
        for axes in self.axes:
            axes.spines[:].set(color=PALE, linewidth=0.8)
            axes.tick_params(which="both", labelsize=8, labelcolor=INK, color=PALE)
            for axis in (axes.xaxis, axes.yaxis):
                axis.get_offset_text().set(size=8, color=INK)
                axis.label.set(size=_FONT_SIZE, color=INK)
            axes.title.set(size=_FONT_SIZE, color=INK)
        for text in self.findobj(Text):
            text.set(parse_math=False, usetex=False)

    @staticmethod
    def gridlines(axes: Axes, along: Literal["x", "y", "both"] = "y") -> None:
        axes.grid(axis=along, color=FAINT, linewidth=0.6)

    @staticmethod
    def integer_ticks(axis: Axis, max_ticks: int = 7) -> None:
        axis.set_major_locator(
            MaxNLocator(max_ticks, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )
        axis.set_major_formatter("{x:,.0f}")

    @staticmethod
    def percent_ticks(axis: Axis) -> None:
        axis.set_major_formatter(lambda share, _: f"{100 * share:z.4g}%")

    @staticmethod
    def log_scale(axes: Axes, along: Literal["x", "y"]) -> None:
        """A scale for values that span a factor of ten or more, labelled in plain text."""
        axes.set(**{f"{along}scale": "log"})
        axis = axes.xaxis if along == "x" else axes.yaxis
        axis.set_major_locator(LogLocator(numticks=8))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())

    def date_ticks(self, axis: Axis) -> None:
        """Label an axis of days since 1970, in UTC."""
        locator = AutoDateLocator(UTC, 2, 5 if self.is_narrow else 8)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]

    @staticmethod
    def label_rows(axes: Axes, names: Sequence[str]) -> None:
        """Label the positions 0, 1, … from the top down."""
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)

    @staticmethod
    def diverging_colormap() -> Colormap:
        colours = LinearSegmentedColormap.from_list("diverging", [BLUE, "white", VERMILION], 255)
        return colours.with_extremes(bad=PALE)

    @staticmethod
    def sequential_scale(values: FloatArray) -> ScalarMappable:
        scale = ScalarMappable(cmap="viridis")
        scale.set_clim(values.min(), values.max())
        return scale

    def _add_heading(self, text: str, down: float, **style: Any) -> Artist:
        corner = offset_copy(self.transFigure, self, _MARGIN, -_MARGIN - down - 9, "points")
        return self.text(0, 1, text, transform=corner, **style)

    def _add_legend(self) -> float:
        """Put it under the axes in as few rows as fit, and return its height."""
        if not (labels := list(self._legend_entries)):
            return 0
        widths = [4.7 * width(label) + 34 for label in labels]
        for rows in range(1, len(labels) + 1):
            columns = -(-len(labels) // rows)
            if sum(sorted(widths)[-columns:]) <= self._width:
                break
        self.legend(
            list(self._legend_entries.values()),
            labels,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=8,
            labelcolor=INK,
            handletextpad=0.5,
            columnspacing=1.4,
        )
        return 8 + 12 * rows

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """What a notebook shows."""
        return encode(self, "png"), {"width": _WIDTH * 96 // 72}


def encode(figure: Figure, format: Literal["svg", "png"]) -> bytes:
    """The same figure gives the same bytes."""
    unstamped = {"Date": None, "Creator": None} if format == "svg" else {"Software": None}
    metadata = unstamped | {"Title": str(figure.get_label())}
    # matplotlib takes these choices from its settings alone, so they are set for the call.
    with _rendering, matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        # An SVG's reader supplies the glyph, and a PNG shows a box.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        # Dense noise does not compress, and loses nothing by being coarser.
        for dpi in _RESOLUTIONS:
            figure.savefig(file := io.BytesIO(), format=format, dpi=dpi, metadata=metadata)
            if file.tell() < _MAX_BYTES:
                break
    return file.getvalue()
