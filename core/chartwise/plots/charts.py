"""Diagnostic plots of a chart model: `unfolding`, `tuning` and `statuses`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta

from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.family import Bernoulli
from chartwise.charts.fit import ChartFit
from chartwise.charts.grid import Space
from chartwise.charts.kernels.layout import FIRST_FALLBACK, ONE_FACE, STATUSES, TWO_FACES
from chartwise.charts.surface import surface_distances, unfold
from chartwise.charts.view import Member, spaced_rows
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs
from chartwise.plots import marks
from chartwise.plots.base import Options, Plot, Subject, always, never
from chartwise.plots.palette import BLUE, GREEN, GREY, INK, ORANGE, PALE, SKY, VERMILION
from chartwise.plots.slices import sampled_rows, training_row
from chartwise.plots.text import counted, percent, significant
from chartwise.preprocessing.geometry import Geometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.figure import StyledFigure

_BLOCK = 24
_MAX_CANDIDATE_ROWS = 200
_LOGARITHMIC_RATIO = 30
_CERTIFICATE_NOTES = {
    "one_face": "All lie on one face, so nothing moves.",
    "two_faces": "The other face turns about the seam, and every distance is kept.",
    "tied_maxima": "A row has two\nlargest entries.",
    "multiple_faces": "The rows lie on\nmore than two faces.",
    "corner_clearance": "The neighbourhood\nreaches a third face.",
    "distance_mismatch": "Unfolding would\nchange a distance.",
}

_CHOICES = (*Space._fields, "directions", "support_size", "dimension", "ridge")
_CANDIDATE_STYLES: dict[str, dict[str, Any]] = {
    "PLS": {"color": SKY, "marker": "o"},
    "PCA": {"color": GREEN, "marker": "^"},
    "No directions": {"color": PALE, "marker": "s"},
    "In the model": {
        "color": VERMILION,
        "marker": "D",
        "markersize": 4.5,
        "markeredgewidth": 0.5,
        "markeredgecolor": "white",
        "alpha": 1,
    },
}
_PATH_STYLES: dict[bool, dict[str, Any]] = {
    True: {"color": VERMILION, "marker": "D"},
    False: {"color": GREY, "marker": "o", "markerfacecolor": "white"},
}
_TUNING_LINES = (
    ("Tuned model", BLUE, "-"),
    ("Local constant", INK, "--"),
    ("Global constant", INK, ":"),
)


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


def _unfolding(
    figure: "StyledFigure", subject: Subject[ChartFit], options: UnfoldingOptions
) -> None:
    fit = subject.fit
    size = max(_unfolding_members(fit), key=lambda member: member.weight).chart.support_size
    U = Geometry("simplex").prepare(fit.X[:, : fit.n_parts])
    row = _row_near_seam(fit, U, size) if options.row is None else training_row(fit, options.row)
    support = _nearest(U, row, size)
    before, query = U[support], U[row]
    result = unfold(before, query, spec=fit.spec)
    home, other = _two_faces(before, query)
    home_name, other_name = subject.names([home, other])

    folded, flat = (
        figure.panels(2, height=380) if figure.is_narrow else figure.panels(1, 2, height=215)
    )
    scatter = _by_outcome(figure, fit, support, [folded, flat])
    scatter(folded, before[:, other], before[:, home])
    _mark_query(figure, folded, query[other], query[home])
    corner = before[:, [home, other]].min()
    folded.plot([corner, 1, 1], [1, 1, corner], color=PALE, linewidth=1, zorder=1)
    folded.set(title="Before: the two faces, edge on", xlabel=other_name, ylabel=home_name)
    figure.add_note(
        f"The {counted(len(support), 'row')} nearest training row {row:,}, scaled to a top of 1."
    )
    if fit.n_parts < fit.n_features:
        figure.add_note("Only the parts count here.")
    explanation = _CERTIFICATE_NOTES[result["certificate"]]
    if (after := result["coordinates"]) is None:
        flat.set(title=f"Refused: {result['certificate']}", xticks=[], yticks=[])
        flat.spines[:].set_visible(False)
        text = f"{explanation}\nThis chart falls back."
        flat.text(0.5, 0.5, text, size=8.5, color=GREY, ha="center", va="center")
        return

    spreads = after.std(axis=0)
    spreads[[home, other]] = -1, -2
    third = int(spreads.argmax())
    scatter(flat, after[:, other], after[:, third])
    _mark_query(figure, flat, query[other], query[third])
    if result["certificate"] == "two_faces":
        figure.add_legend_entry("Seam", flat.axvline(1, color=GREY, linewidth=0.8, linestyle="--"))
    flat.set(title="After: one flat face, from above", xlabel=other_name)
    flat.set_ylabel(subject.names([third])[0])
    figure.add_note(explanation)


def _by_outcome(
    figure: "StyledFigure", fit: ChartFit, rows: IntArray, panels: "list[Axes]"
) -> "Callable[[Axes, FloatArray, FloatArray], object]":
    """A function that draws these training rows, by class or on a scale of their numbers."""
    y = fit.outcomes[rows]
    if fit.classes is None:
        scale = figure.sequential_scale(y)
        figure.add_colorbar(scale, panels, "Outcome")
        area, colours = marks.dot_size(len(y)) ** 2, scale.to_rgba(y)
        return lambda axes, across, up: axes.scatter(across, up, area, colours, lw=0, zorder=2)
    labels = fit.classes.labels
    if len(labels) == 2:
        present, codes = np.arange(2), (y >= 0.5).astype(np.int64)
    else:
        present, codes = np.unique(y.astype(np.int64), return_inverse=True)
    groups = marks.class_groups([labels[code] for code in present], codes)
    return partial(marks.class_dots, figure, codes=codes, groups=groups)


def _mark_query(figure: "StyledFigure", axes: "Axes", x: float, y: float) -> None:
    (ring,) = axes.plot(x, y, "o", color=INK, fillstyle="none", markersize=9, zorder=4)
    axes.locator_params(nbins=4)
    figure.add_legend_entry("Query", ring)


def _row_near_seam(fit: ChartFit, U: FloatArray, size: int) -> int:
    """The row nearest a seam, preferring one that unfolds two faces, and then one face."""
    rows = sampled_rows(fit)
    runner_up = np.partition(U[rows], -2, axis=1)[:, -2]
    ranked = rows[np.argsort(-np.where(runner_up < 1, runner_up, -1), kind="stable")]
    tried = np.r_[ranked[:_MAX_CANDIDATE_ROWS], ranked[:: 1 + len(ranked) // _MAX_CANDIDATE_ROWS]]
    atlas = Atlas(U, np.zeros(len(U)), None, Bernoulli(), fit.spec, on_surface=True)
    results = atlas.fit(atlas.plan([Chart("pls", size, 0, 0.0)]), U[tried])
    certificates = results["certificate"].ravel()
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


def _tuning(figure: "StyledFigure", subject: Subject[ChartFit], options: Options) -> None:
    summary = subject.fit.summary()
    candidates, stops = summary["candidates"], summary["global_candidates"]
    measure, factor, lines = _tuning_scale(summary["validation"])
    members = {tuple(map(member.get, _CHOICES)) for member in summary["members"]}

    def kind(candidate: Outputs) -> str:
        if tuple(map(candidate.get, _CHOICES)) in members:
            return "In the model"
        return str(candidate["directions"]).upper() if candidate["dimension"] else "No directions"

    spaces = list(map(_space_label, candidates))
    strips = list(dict.fromkeys(spaces))
    losses = factor * np.array([each["loss"] for each in candidates])
    kinds = np.array([kind(each) for each in candidates])
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(candidates))
    up = np.array([strips.index(space) for space in spaces]) + jitter
    models = list(dict.fromkeys(each["model"] for each in stops))

    (axes,) = figure.panels(height=max(120, 50 + 26 * (len(strips) + len(models))))
    for label, style in _CANDIDATE_STYLES.items():
        if (at := kinds == label).any():
            figure.add_legend_entry(
                label, marks.dots(axes, losses[at], up[at], len(losses), **style)
            )
    has_covariates = "covariate_weight" in candidates[0]
    by = "geometry, metric and the covariates' weight" if has_covariates else "geometry and metric"
    figure.add_note(f"{counted(len(candidates), 'candidate chart')}, by {by}.")
    if models:
        axes.axhline(len(strips) - 0.5, color=GREY, linewidth=0.6)
        figure.add_note("Below them, each global model at each of its rounds or ridges.")
    weights = {member["model"]: member["weight"] for member in summary["global_members"]}
    for model in models:
        path = [factor * each["loss"] for each in stops if each["model"] == model]
        is_member = model in weights
        steps = len(strips) + np.linspace(-0.25, 0.25, len(path))
        (line,) = axes.plot(path, steps, **_PATH_STYLES[is_member], linewidth=0.8, markersize=3)
        figure.add_legend_entry("Global, in the model" if is_member else "Global, left out", line)
        share = f",\nweight {percent(weights[model])}" if is_member else ""
        strips.append(model.replace("_", " ") + share)
    for (label, colour, dashes), loss in zip(_TUNING_LINES, lines, strict=True):
        line = axes.axvline(factor * loss, color=colour, linestyle=dashes, linewidth=1.2)
        figure.add_legend_entry(f"{label}: {significant(factor * loss)}", line)
    axes.set_xlabel(f"Held-out {measure}")
    # Where a model is nearly perfect, all that matters would lie against the left edge.
    least, most = axes.dataLim.intervalx
    if 0 < _LOGARITHMIC_RATIO * least < most:
        figure.log_scale(axes, "x")
    else:
        axes.locator_params(axis="x", nbins=4 if figure.is_narrow else 7)
    figure.label_rows(axes, strips)
    figure.gridlines(axes)
    figure.add_note(
        "The best are partly lucky; the tuned model's line is not flattered by the choice."
    )
    if subject.fit.spec.prevalence is not None:
        figure.add_note("Only the lines are reweighted to the prevalence.")


def _tuning_scale(validation: Outputs) -> tuple[str, float, tuple[float, float, float]]:
    """The loss's name, the factor from the summary's losses to it, and the `_TUNING_LINES`."""
    local, flat = (validation["baselines"][f"{each}_constant"] for each in ("local", "global"))
    if "rmse" in validation:
        return "RMSE", 1, (validation["rmse"], local, flat)
    if "multiclass_brier" not in validation:
        return "Brier loss", 1, (validation["brier"], local, flat)
    # The report's `brier` is the top class's. Tuning goes by half the loss over all classes.
    skill = validation["skill"]
    return "Brier loss, all classes", 2, (skill["brier"], local, skill["brier_against"])


def _space_label(candidate: Outputs) -> str:
    details = [candidate["metric"]] * (candidate["metric"] != "plain")
    if (weight := candidate.get("covariate_weight")) is not None:
        details.append(f"weight {weight:g}")
    return ",\n".join(filter(None, [candidate["geometry"], ", ".join(details)]))


def _statuses(figure: "StyledFigure", subject: Subject[ChartFit], options: Options) -> None:
    fit, losses = subject.fit, {}
    if validation := fit.summary()["validation"]:
        shares = validation["status_shares"]
        losses = {status: each["brier"] for status, each in validation.get("by_status", {}).items()}
        rows = counted(validation["n"], "held-out row")
    else:
        sample = np.ascontiguousarray(spaced_rows(fit.X, _max_status_rows(fit)))
        found = fit.predict(sample, frozenset())["diagnostics"]["status"]
        names, counts = np.unique(found, return_counts=True)
        shares = dict(zip(names, counts / len(sample), strict=True))
        rows = f"{counted(len(sample), 'training row')}, each among its own neighbours"
    statuses = sorted(shares, key=lambda status: -shares[status])
    falls_back = {status: STATUSES.index(status) >= FIRST_FALLBACK for status in statuses}

    (axes,) = figure.panels(height=50 + 24 * len(statuses))
    for position, status in enumerate(statuses):
        style: dict[str, Any] = {"color": BLUE}
        if falls_back[status]:
            style = {"color": ORANGE, "hatch": "////", "edgecolor": "white", "linewidth": 0}
        bar = axes.barh(position, shares[status], 0.62, **style)
        figure.add_legend_entry("Fallback" if falls_back[status] else "Fitted as asked", bar)
        text, loss = percent(shares[status]), losses.get(status)
        inside = shares[status] > (0.45 if figure.is_narrow else 0.6)
        axes.bar_label(
            bar,
            [text if loss is None else f"{text}, Brier {loss:.3g}"],
            label_type="center" if inside else "edge",
            padding=0 if inside else 4,
            size=8,
            color=INK if inside else GREY,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 2} if inside else None,
        )
    axes.set(xlabel="Share of rows", xlim=(0, 1))
    figure.percent_ticks(axes.xaxis)
    figure.label_rows(axes, statuses)
    figure.gridlines(axes, "x")
    fallbacks = sum(shares[status] for status in statuses if falls_back[status])
    figure.add_note(f"{percent(fallbacks)} fell back, of {rows}.")
    if losses and fit.family.width > 1:
        figure.add_note("The Brier loss is that of the top class.")
    if fit.global_members:
        share = percent(sum(member.weight for member in fit.global_members))
        figure.add_note(f"Global models, with {share} of the weight, have no status.")


def _max_status_rows(fit: ChartFit) -> int:
    """As many as take a second or two."""
    return int(np.clip(2e6 / fit.row_cost, 20, 2000))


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
    Plot(
        "tuning",
        "Tuning",
        "Each point is a candidate and further left is better, so the tuned model's "
        "distance from the constants' lines is what it gains over them.",
        _tuning,
        of=ChartFit,
        shows_rows=never,
        when=lambda subject: subject.fit.tuning is not None,
    ),
    Plot(
        "statuses",
        "Statuses",
        "Each bar is the share of rows whose local fit ended that way, and hatched bars are "
        "fallbacks, which get a constant or no answer.",
        _statuses,
        of=ChartFit,
        shows_rows=never,
    ),
)
