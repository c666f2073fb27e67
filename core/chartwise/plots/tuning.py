"""How a chart model was chosen, and how its fits end: `tuning` and `statuses`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from chartwise.charts.fit import ChartFit
from chartwise.charts.grid import Space
from chartwise.charts.kernels.layout import FIRST_FALLBACK, VERDICTS
from chartwise.charts.view import spaced_rows
from chartwise.numerics.arrays import Outputs
from chartwise.plots import marks
from chartwise.plots.palette import BLUE, GREEN, GREY, INK, ORANGE, PALE, SKY, VERMILION
from chartwise.plots.plot import Options, Plot, Subject, never
from chartwise.plots.text import counted, percent

if TYPE_CHECKING:
    from chartwise.plots.sheet import Sheet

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


def _tuning(sheet: "Sheet", subject: Subject[ChartFit], options: Options) -> None:
    summary = subject.fit.summary()
    candidates, validation = summary["candidates"], summary["validation"]
    members = {tuple(map(member.get, _CHOICES)) for member in summary["members"]}

    def kind(candidate: Outputs) -> str:
        if tuple(map(candidate.get, _CHOICES)) in members:
            return "In the model"
        return str(candidate["directions"]).upper() if candidate["dimension"] else "No directions"

    spaces = list(map(_space_label, candidates))
    strips = list(dict.fromkeys(spaces))
    losses = np.array([each["loss"] for each in candidates])
    kinds = np.array([kind(each) for each in candidates])
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(candidates))
    up = np.array([strips.index(space) for space in spaces]) + jitter

    (axes,) = sheet.panels(height=max(120, 50 + 26 * len(strips)))
    for label, style in _CANDIDATE_STYLES.items():
        if (at := kinds == label).any():
            sheet.key(label, marks.dots(axes, losses[at], up[at], len(losses), **style))
    for label, loss, colour, dashes in (
        ("Tuned model", validation["brier"], BLUE, "-"),
        ("Local constant", validation["baselines"]["local_constant"], INK, "--"),
        ("Global constant", validation["baselines"]["global_constant"], INK, ":"),
    ):
        line = axes.axvline(loss, color=colour, linestyle=dashes, linewidth=1.2)
        sheet.key(f"{label}: {loss:.3g}", line)
    axes.set_xlabel("Held-out Brier loss")
    sheet.name_rows(axes, strips)
    sheet.rule(axes)
    has_covariates = "covariate_weight" in candidates[0]
    by = "geometry, metric and the covariates' weight" if has_covariates else "geometry and metric"
    sheet.note(f"{counted(len(candidates), 'candidate')}, by {by}.")
    sheet.note("The best are partly lucky; the tuned model's line is not flattered by the choice.")
    if subject.fit.spec.prevalence is not None:
        sheet.note("Only the lines are reweighted to the prevalence.")


def _space_label(candidate: Outputs) -> str:
    details = [candidate["metric"]] * (candidate["metric"] != "plain")
    if (weight := candidate.get("covariate_weight")) is not None:
        details.append(f"weight {weight:g}")
    return ",\n".join(filter(None, [candidate["geometry"], ", ".join(details)]))


def _statuses(sheet: "Sheet", subject: Subject[ChartFit], options: Options) -> None:
    fit, losses = subject.fit, {}
    if validation := fit.summary()["validation"]:
        shares = validation["status_shares"]
        losses = {status: figures["brier"] for status, figures in validation["by_status"].items()}
        rows = counted(validation["n"], "held-out row")
    else:
        sample = np.ascontiguousarray(spaced_rows(fit.X, _affordable_rows(fit)))
        found = fit.predict(sample, frozenset())["diagnostics"]["status"]
        names, counts = np.unique(found, return_counts=True)
        shares = dict(zip(names, counts / len(sample), strict=True))
        rows = f"{counted(len(sample), 'training row')}, each among its own neighbours"
    statuses = sorted(shares, key=lambda status: -shares[status])
    falls_back = {status: VERDICTS.index(status) >= FIRST_FALLBACK for status in statuses}

    (axes,) = sheet.panels(height=50 + 24 * len(statuses))
    for position, status in enumerate(statuses):
        style: dict[str, Any] = {"color": BLUE}
        if falls_back[status]:
            style = {"color": ORANGE, "hatch": "////", "edgecolor": "white", "linewidth": 0}
        bar = axes.barh(position, shares[status], 0.62, **style)
        sheet.key("Fallback" if falls_back[status] else "Fitted as asked", bar)
        text, loss = percent(shares[status]), losses.get(status)
        inside = shares[status] > (0.45 if sheet.is_narrow else 0.6)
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
    sheet.percentages(axes.xaxis)
    sheet.name_rows(axes, statuses)
    sheet.rule(axes, "x")
    fallbacks = sum(shares[status] for status in statuses if falls_back[status])
    sheet.note(f"{percent(fallbacks)} fell back, of {rows}.")


def _affordable_rows(fit: ChartFit) -> int:
    """As many as take a second or two."""
    return int(np.clip(2e6 / fit.row_cost, 20, 2000))


PLOTS = (
    Plot(
        "tuning",
        "Tuning",
        "Each point is a candidate chart and further left is better, so the tuned model's "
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
