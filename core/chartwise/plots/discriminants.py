"""A discriminant's decision `regions`, and its classes' `scores`."""

from typing import TYPE_CHECKING

import numpy as np

from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots import marks
from chartwise.plots.base import Options, Plot, Subject, always
from chartwise.plots.palette import DASHES, GREY, INK
from chartwise.plots.text import counted
from chartwise.supervised.discriminant import DiscriminantFit
from chartwise.supervised.rules import LinearRule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.figure import StyledFigure

_MAX_PROBABILITIES = 20_000_000
_FINEST_SIDE = 560


def _regions(figure: "StyledFigure", subject: Subject[DiscriminantFit], options: Options) -> None:
    from matplotlib.colors import to_rgb

    fit, plane = subject.fit, subject.fit.plane
    groups = marks.class_groups(fit.classes.labels, plane.codes)
    (axes,) = figure.panels(height=290 if len(plane.basis) == 2 else 60 + 28 * len(groups))
    _rows(figure, axes, subject, plane.coordinates, _plane_labels(subject), groups)
    across, up = axes.get_xlim(), axes.get_ylim()
    side = min(_FINEST_SIDE, int((_MAX_PROBABILITIES / len(fit.classes.labels)) ** 0.5))
    lines = [np.linspace(*limits, side) for limits in (across, up)[: len(plane.basis)]]
    points = np.column_stack([each.ravel() for each in np.meshgrid(*lines)])
    blocks = np.array_split(points, 20)
    codes = np.concatenate([_predicted(subject, block) for block in blocks]).reshape(-1, side)

    tints = np.empty((len(fit.classes.labels), 3))
    for group in groups:
        tints[group.codes] = 0.84 + 0.16 * np.array(to_rgb(group.style["color"]))
    picture = tints[codes]
    picture[:, 1:][np.diff(codes, axis=1) != 0] = to_rgb(GREY)
    picture[1:][np.diff(codes, axis=0) != 0] = to_rgb(GREY)
    extent = *across, *up
    axes.imshow(picture, origin="lower", extent=extent, aspect="auto", interpolation="hanning")
    if fit.n_features > len(plane.basis):
        figure.add_note(
            f"The regions are a cut through {subject.extent}, so a row that lies off "
            "the plane may be predicted otherwise."
        )


def _predicted(subject: Subject[DiscriminantFit], points: FloatArray) -> IntArray:
    fit = subject.fit
    outputs = fit.predict_in_plane(points)
    if recalibration := subject.model.contents.recalibration:
        outputs = recalibration.apply(outputs, fit.classes, fit.spec.threshold)
    return fit.classes.codes(outputs["predicted"])


def _plane_labels(subject: Subject[DiscriminantFit]) -> list[str]:
    fit = subject.fit
    if fit.n_features <= 2:
        labels = subject.names(range(fit.n_features), 36)
        for at in range(fit.n_features):
            if subject.is_standardized(at) or at >= fit.n_features - fit.geometry.n_covariates:
                labels[at] += " (rescaled)"
            elif fit.is_compositional:
                labels[at] += f" ({fit.geometry.name})"
        return labels
    found = fit.n_scores if fit.spec.method == "lda" else len(fit.classes.labels) - 1
    noun = "Class-mean direction" if fit.spec.method == "qda" else "Discriminant"
    labels = [f"{noun} {index + 1}" for index in range(min(found, 2))]
    return [*labels, "Widest remaining direction", "Next widest direction"]


def _scores(figure: "StyledFigure", subject: Subject[DiscriminantFit], options: Options) -> None:
    fit, plane = subject.fit, subject.fit.plane
    groups = marks.class_groups(fit.classes.labels, plane.codes)
    decides = isinstance(fit.rule, LinearRule) and fit.spec.method != "lda"
    # These directions span the plane, so the coordinates give the rows' scores exactly.
    if decides and isinstance(fit.rule, LinearRule):
        scores = plane.coordinates @ (plane.basis @ fit.rule.slopes.T) + fit.rule(plane.origin)
        labels = ["Decision"]
    elif fit.n_scores:
        directions = fit.directions[:2].T
        offset = (plane.origin - fit.center) @ directions
        scores = plane.coordinates @ (plane.basis @ directions) + offset
        shares = fit.eigenvalues / (fit.eigenvalues.sum() or 1)
        labels = [
            f"Discriminant {index + 1}" + f" ({share:.0%} of the separation)" * (fit.n_scores > 1)
            for index, share in enumerate(shares[:2])
        ]
    else:
        scores, labels = plane.coordinates, _plane_labels(subject)
    (axes,) = figure.panels(height=290 if scores.shape[1] == 2 else 210)
    if scores.shape[1] == 1 and len(groups) <= len(DASHES):
        _histograms(figure, axes, scores[:, 0], plane.codes, groups)
        axes.set_xlabel(labels[0])
        _count_rows(figure, subject)
    else:
        _rows(figure, axes, subject, scores, labels, groups)
        figure.gridlines(axes, "both")
    if decides:
        figure.add_legend_entry(
            "Boundary", axes.axvline(0, color=INK, linewidth=0.9, linestyle=":")
        )
    figure.add_note("New rows will separate less cleanly than those that were fitted.")


def _histograms(
    figure: "StyledFigure",
    axes: "Axes",
    scores: FloatArray,
    codes: IntArray,
    groups: list[marks.Group],
) -> None:
    count = int(np.clip(2 * np.sqrt(len(scores)), 8, 50))
    margin = 0.01 * np.ptp(scores) + 1e-9 * np.abs(scores).max() or 1
    edges = np.linspace(scores.min() - margin, scores.max() + margin, count + 1)
    for group, dashes in zip(groups, DASHES, strict=False):
        counts = np.histogram(scores[np.isin(codes, group.codes)], edges)[0]
        colour = group.style["color"]
        axes.stairs(counts, edges, fill=True, color=colour, alpha=0.2)
        outline = axes.stairs(counts, edges, color=colour, linestyle=dashes, linewidth=1.3)
        figure.add_legend_entry(group.label, outline)
    axes.set_ylabel("Rows")
    figure.integer_ticks(axes.yaxis)
    figure.gridlines(axes)


def _rows(
    figure: "StyledFigure",
    axes: "Axes",
    subject: Subject[DiscriminantFit],
    points: FloatArray,
    labels: list[str],
    groups: list[marks.Group],
) -> None:
    """The sampled rows in two coordinates, or along one in a strip for each group."""
    codes = subject.fit.plane.codes
    if points.shape[1] == 2:
        up = points[:, 1]
        axes.set_ylabel(labels[1])
    else:
        up = np.random.default_rng(0).uniform(-0.3, 0.3, len(codes))
        for strip, group in enumerate(groups):
            up[np.isin(codes, group.codes)] += strip
        figure.label_rows(axes, [group.label for group in groups])
    marks.class_dots(figure, axes, points[:, 0], up, codes, groups)
    axes.set_xlabel(labels[0])
    _count_rows(figure, subject)


def _count_rows(figure: "StyledFigure", subject: Subject[DiscriminantFit]) -> None:
    shown, n_rows = len(subject.fit.plane.codes), subject.model.contents.n_rows
    figure.add_note(f"{f'{shown:,} of ' * (shown < n_rows)}{counted(n_rows, 'training row')}.")


PLOTS = (
    Plot(
        "regions",
        "Decision regions",
        "Each shade is where the model predicts one class, and the points are training rows, "
        "marked by their true class.",
        _regions,
        of=DiscriminantFit,
        shows_rows=always,
        when=lambda subject: subject.fit.rule is not None and len(subject.fit.plane.basis) > 0,
    ),
    Plot(
        "scores",
        "Scores by class",
        "The training rows lie along the directions that best separate the classes, and the less "
        "the classes overlap, the easier they are to tell apart.",
        _scores,
        of=DiscriminantFit,
        shows_rows=always,
        when=lambda subject: len(subject.fit.plane.basis) > 0,
    ),
)
