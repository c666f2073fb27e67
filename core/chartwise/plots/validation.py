"""How any classifier did on rows that it had not seen: `reliability` and `roc`."""

from typing import TYPE_CHECKING

from chartwise.data.labels import Label
from chartwise.kinds.base import Fit
from chartwise.numerics.arrays import Outputs
from chartwise.plots.base import Options, Plot, Subject, never
from chartwise.plots.palette import BLUE, GREY, INK, PALE, VERMILION
from chartwise.plots.text import counted, display_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.figure import StyledFigure


def monitored_class(subject: Subject[Fit]) -> str:
    """What the probabilities of a report or an interval refer to."""
    classes = subject.fit.label_classes
    assert classes is not None
    return class_words(classes.labels, classes.labels[classes.positive_index != 0])


def class_words(labels: tuple[Label, ...], positive: Label | None) -> str:
    if len(labels) > 2:
        return "the top class"
    return f"class {display_name(labels[-1] if positive is None else positive)}"


def _report(subject: Subject[Fit]) -> Outputs:
    is_classifier = subject.fit.label_classes is not None
    return (is_classifier and subject.model.summary().get("validation")) or {}


def paint_curve(figure: "StyledFigure", axes: "Axes", curve: Outputs) -> None:
    predicted, sparse = curve["predicted"], len(curve["predicted"]) <= 20
    (line,) = axes.plot(
        predicted, curve["observed"], color=BLUE, linewidth=1.8, marker="o" * sparse, markersize=4
    )
    figure.add_legend_entry("Observed", line)
    (diagonal,) = axes.plot([0, 1], [0, 1], color=INK, linestyle="--", linewidth=0.8, zorder=1.5)
    figure.add_legend_entry("Calibrated", diagonal)
    bounds = predicted, curve["lower"], curve["upper"]
    # The outline keeps the band visible where all the probabilities are equal.
    band = axes.fill_between(*bounds, color=PALE, alpha=0.45, linewidth=4 if sparse else 0)
    figure.add_legend_entry("95% band if calibrated", band)
    axes.set(ylabel="Share that came true", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    figure.gridlines(axes, "both")


def _reliability(figure: "StyledFigure", subject: Subject[Fit], options: Options) -> None:
    report = _report(subject)
    curve, histogram = report["curve"], report["histogram"]
    axes, below = figure.panels(2, height=300, sharex=True, height_ratios=[9, 2])
    paint_curve(figure, axes, curve)
    below.bar(histogram["edges"][:-1], histogram["shares"], 0.1, align="edge", color=GREY, ec="w")
    below.set(xlabel=f"Probability of {monitored_class(subject)}", ylabel="Rows")
    figure.percent_ticks(below.yaxis)
    figure.align_ylabels()
    figures = f"Brier loss {report['brier']:.3g}"
    if (constant := report.get("baselines", {}).get("global_constant")) is not None:
        figures += f" (a constant: {constant:.3g})"
    figures += f", miscalibration {report['miscalibration']:.2g}"
    figure.add_note(f"{counted(report['n'], 'held-out row')}. {figures}.")


def _roc(figure: "StyledFigure", subject: Subject[Fit], options: Options) -> None:
    report = _report(subject)
    (axes,) = figure.panels(height=270)
    rates = report["roc"]["false_positive_rate"], report["roc"]["true_positive_rate"]
    (line,) = axes.plot(*rates, color=BLUE, linewidth=1.8)
    figure.add_legend_entry("This model", line)
    (diagonal,) = axes.plot([0, 1], [0, 1], color=INK, linestyle="--", linewidth=0.8, zorder=1.5)
    figure.add_legend_entry("Chance", diagonal)
    if len(report.get("by_class", ())) == 2:
        first, second = (each["recall"] for each in report["by_class"])
        classes = subject.fit.label_classes
        found, cleared = (
            (first, second) if classes and classes.positive_index == 0 else (second, first)
        )
        (point,) = axes.plot(1 - cleared, found, "o", color=VERMILION, mec="w", markersize=7)
        figure.add_legend_entry("Its predicted classes", point)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    figure.percent_ticks(axes.xaxis)
    figure.percent_ticks(axes.yaxis)
    figure.gridlines(axes, "both")
    area = f"AUC {report['auc']:.3f}"
    if report["auc_lower"] is not None:
        area += f" (95% interval {report['auc_lower']:.3f} to {report['auc_upper']:.3f})"
    figure.add_note(f"{counted(report['n'], 'held-out row')}. {area}.")
    figure.add_note(f"A row is positive if {monitored_class(subject)} came true.")


PLOTS = (
    Plot(
        "reliability",
        "Reliability",
        "Where the curve stays inside the band around the diagonal, the probabilities came true "
        "as often as they claimed on held-out rows.",
        _reliability,
        of=Fit,
        shows_rows=never,
        when=lambda subject: bool(_report(subject).get("curve")),
    ),
    Plot(
        "roc",
        "ROC curve",
        "The nearer the curve comes to the top left corner, the more positives a threshold on the "
        "probability can find for few false ones.",
        _roc,
        of=Fit,
        shows_rows=never,
        when=lambda subject: bool(_report(subject).get("roc")),
    ),
)
