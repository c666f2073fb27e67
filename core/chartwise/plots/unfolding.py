"""A neighbourhood on the simplex surface, before and after its `unfolding`."""

from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.fit import ChartFit
from chartwise.charts.kernels.layout import ONE_FACE, TWO_FACES
from chartwise.charts.surface import surface_distances, unfold
from chartwise.charts.view import Member
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots import marks
from chartwise.plots.palette import GREY, INK, PALE
from chartwise.plots.paths import some_rows, training_row
from chartwise.plots.plot import Options, Plot, Subject, always
from chartwise.plots.text import counted
from chartwise.preprocessing.geometry import Geometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.sheet import Sheet

_BLOCK = 24
_ROWS_TRIED = 200
_VERDICTS = {
    "one_face": "All lie on one face, so nothing moves.",
    "two_faces": "The other face turns about the seam, and every distance is kept.",
    "tied_maxima": "A row has two\nlargest entries.",
    "multiple_faces": "The rows lie on\nmore than two faces.",
    "corner_clearance": "The neighbourhood\nreaches a third face.",
    "distance_mismatch": "Unfolding would\nchange a distance.",
}


class UnfoldingOptions(Options, frozen=True, kw_only=True):
    row: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="The training row at the centre. By default one near a seam."),
    ] = None


def _unfolding_members(fit: ChartFit) -> list[Member]:
    unfolds = fit.spec.unfold and fit.n_parts > 1
    return [
        each for view in fit.views if unfolds and view.space.on_surface for each in view.members
    ]


def _unfolding(sheet: "Sheet", subject: Subject[ChartFit], options: UnfoldingOptions) -> None:
    fit = subject.fit
    size = max(_unfolding_members(fit), key=lambda member: member.weight).chart.support_size
    U = Geometry("simplex").prepare(fit.X[:, : fit.n_parts])
    row = _telling_row(fit, U, size) if options.row is None else training_row(fit, options.row)
    support = _nearest(U, row, size)
    before, query = U[support], U[row]
    result = unfold(before, query, spec=fit.spec)
    home, other = _two_faces(before, query)
    home_name, other_name = subject.names([home, other])

    folded, flat = (
        sheet.panels(2, height=380) if sheet.is_narrow else sheet.panels(1, 2, height=215)
    )
    groups = marks.class_groups(fit.classes.labels, np.arange(2))
    codes = (fit.outcomes[support] >= 0.5).astype(np.int64)
    marks.class_dots(sheet, folded, before[:, other], before[:, home], codes, groups)
    _mark_query(sheet, folded, query[other], query[home])
    corner = before[:, [home, other]].min()
    folded.plot([corner, 1, 1], [1, 1, corner], color=PALE, linewidth=1, zorder=1)
    folded.set(title="Before: the two faces, edge on", xlabel=other_name, ylabel=home_name)
    sheet.note(
        f"The {counted(len(support), 'row')} nearest training row {row:,}, scaled to a top of 1."
    )
    if fit.n_parts < fit.n_features:
        sheet.note("Only the parts count here.")
    verdict = _VERDICTS[result["certificate"]]
    if (after := result["coordinates"]) is None:
        flat.set(title=f"Refused: {result['certificate']}", xticks=[], yticks=[])
        flat.spines[:].set_visible(False)
        text = f"{verdict}\nThis chart falls back."
        flat.text(0.5, 0.5, text, size=8.5, color=GREY, ha="center", va="center")
        return

    spreads = after.std(axis=0)
    spreads[[home, other]] = -1, -2
    third = int(spreads.argmax())
    marks.class_dots(sheet, flat, after[:, other], after[:, third], codes, groups)
    _mark_query(sheet, flat, query[other], query[third])
    if result["certificate"] == "two_faces":
        sheet.key("Seam", flat.axvline(1, color=GREY, linewidth=0.8, linestyle="--"))
    flat.set(title="After: one flat face, from above", xlabel=other_name)
    flat.set_ylabel(subject.names([third])[0])
    sheet.note(verdict)


def _mark_query(sheet: "Sheet", axes: "Axes", x: float, y: float) -> None:
    (ring,) = axes.plot(x, y, "o", color=INK, fillstyle="none", markersize=9, zorder=4)
    axes.locator_params(nbins=4)
    sheet.key("Query", ring)


def _telling_row(fit: ChartFit, U: FloatArray, size: int) -> int:
    """The row nearest a seam, preferring one that unfolds two faces, and then one face."""
    rows = some_rows(fit)
    runner_up = np.partition(U[rows], -2, axis=1)[:, -2]
    ranked = rows[np.argsort(-np.where(runner_up < 1, runner_up, -1), kind="stable")]
    tried = np.r_[ranked[:_ROWS_TRIED], ranked[:: 1 + len(ranked) // _ROWS_TRIED]]
    atlas = Atlas(U, fit.outcomes, None, fit.spec, on_surface=True)
    certificates = atlas.fit(atlas.plan([Chart("pls", size, 0, 0.0)]), U[tried])["certificate"][
        :, 0
    ]
    return int(tried[np.argmax(2 * (certificates == TWO_FACES) + (certificates == ONE_FACE))])


def _nearest(U: FloatArray, row: int, size: int) -> IntArray:
    """Along the surface. The straight distance is a lower bound, so few rows need measuring."""
    straight = np.linalg.norm(U - U[row], axis=1)
    order, along = np.argsort(straight, kind="stable"), np.empty(0)
    for start in range(0, len(U), _BLOCK):
        block = order[start : start + _BLOCK]
        if np.count_nonzero(along < straight[block[0]] * (1 - 1e-9)) >= size:
            break
        along = np.r_[along, surface_distances(U[np.r_[row, block]])["distances"][0, 1:]]
    measured = order[: len(along)]
    nearest: IntArray = measured[np.lexsort([measured, along])[:size]]
    return nearest


def _two_faces(rows: FloatArray, query: FloatArray) -> tuple[int, int]:
    """The query's face, and the one that holds most of the other rows, or else lies nearest."""
    home = int(query.argmax())
    claims = np.bincount(rows.argmax(axis=1), minlength=len(query)) + rows.mean(axis=0) / 2
    claims[home] = -1
    return home, int(claims.argmax())


PLOTS = (
    Plot(
        "unfolding",
        "Unfolding of a neighbourhood",
        "On the left, a row's neighbours bend round the seam between two faces of the simplex; "
        "on the right, they are laid flat, where a plain regression can follow them.",
        _unfolding,
        of=ChartFit,
        shows_rows=always,
        options=UnfoldingOptions,
        when=lambda subject: bool(_unfolding_members(subject.fit)),
    ),
)
