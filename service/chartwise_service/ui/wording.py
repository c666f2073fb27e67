"""Diagnostics and reports in plain words."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from chartwise.calibration.report import is_slope_telling
from chartwise.errors import quoted
from chartwise.plots.text import counted
from chartwise.plots.validation import class_words
from chartwise.supervised import validation as supervised_validation
from chartwise_service.monitoring.replies import Calibration
from chartwise_service.registry.records import Version
from chartwise_service.ui import columns
from chartwise_service.ui.formats import first_row, label, like, number, percent
from chartwise_service.ui.trial import Trial

STATUSES = {
    "converged": "The fit ended as it should.",
    "constant": "The average of the nearest rows, as the model chose.",
    "tied_maxima": "Two columns tie for the largest, in this row or a nearby one.",
    "multiple_faces": "Nearby rows are led by more than two different columns.",
    "corner_clearance": "The neighbourhood comes too close to a third leading column.",
    "distance_mismatch": "Laying the neighbourhood flat would distort it.",
    "iteration_limit": "The fit stopped before it converged.",
    "singular_hessian": "Nearby rows are too alike to fit a slope.",
    "line_search_failed": "The fit could not be improved further.",
    "zero_weight": "No nearby row has any weight.",
}
BASELINES = {
    "global_constant": "Always the overall rate",
    "local_constant": "The rate among the nearest rows",
}
NUMERIC_BASELINES = {
    "global_constant": "Always the mean",
    "local_constant": "The mean of the nearest rows",
}
GLOBAL_MODELS = {
    "trees": "Boosted trees",
    "forest": "A forest of randomised trees",
    "random_trees": "Boosted trees with random splits",
    "linear": "A linear model",
}
SIGNALS = {
    "fallback": ("Fallbacks", "Rows that got no local fit."),
    "out_of_support": ("Out of support", "Rows unlike the training rows."),
    "outlier": ("Outliers", "Rows past the limit of T² or Q."),
    "probabilities": ("Shifted probabilities", "The part of the histogram that has moved."),
}
ENOUGH_OUTCOMES = 100
"""With fewer, a quiet alarm says little."""
# The alarm's mildest alternatives are a shift of 0.4 and slopes of 0.7 and 1.5. These are halfway.
_NOTABLE_SHIFT, _FLAT_SLOPE, _STEEP_SLOPE = 0.2, 0.85, 1.25
_MAX_SHARE_OUTSIDE_BAND = 1 / 3
_WIDE_INTERVAL = 0.5
MAX_CLASSES = 8


class Finding(NamedTuple):
    tone: Literal["good", "warn", "bad", "plain"]
    title: str
    text: str


def miscalibration(report: Calibration, version: Version) -> str:
    """How the probabilities in a report are wrong."""
    if not (faults := _faults(report, version)):
        return "This range as a whole shows no simple bias, so look at other ranges."
    return f"In this range, {', and '.join(faults)}."


def _faults(report: Calibration, version: Version) -> list[str]:
    faults, shift, slope = [], report.intercept or 0, 1 if report.slope is None else report.slope
    if abs(shift) > _NOTABLE_SHIFT:
        subject = class_words(version.classes or (), version.positive)
        faults.append(f"{subject} came true {'more' if shift > 0 else 'less'} often than predicted")
    if not _FLAT_SLOPE < slope < _STEEP_SLOPE and is_slope_telling(slope, report.log_odds_sd):
        faults.append(f"the probabilities were too {'extreme' if slope < 1 else 'cautious'}")
    return faults


def is_overconfident(validation: dict[str, Any]) -> bool:
    return supervised_validation.is_overconfident(
        validation["n"], validation["slope"], validation.get("log_odds_sd")
    )


def is_undecided(report: Calibration, version: Version) -> bool:
    """Whether the outcomes so far look wrong, while awaited ones may keep the alarm quiet."""
    if (curve := report.curve) is None or report.waiting.behind is None or not report.pending:
        return False
    points = zip(curve.lower, curve.observed, curve.upper, strict=True)
    n_outside = sum(not lower <= observed <= upper for lower, observed, upper in points)
    # With a single class there is no intercept.
    is_biased = report.intercept is None or bool(_faults(report, version))
    return is_biased and n_outside > _MAX_SHARE_OUTSIDE_BAND * len(curve.observed)


def findings(trial: Trial, version: Version) -> Iterator[Finding]:
    """How far to trust the answer to a tried row."""
    if trial.prediction:
        yield from _of_prediction(trial, trial.prediction, version)
    if trial.projection and "outlier" in trial.projection["diagnostics"]:
        yield _of_projection(first_row(trial.projection["diagnostics"]), version.summary)
    if trial.unseen:
        text = f"No training row has this row’s level of {_named(trial.unseen)}."
        title = counted(len(trial.unseen), "unseen level")
        yield Finding("warn", title, f"{text} The model treats such a level as a missing value.")
    if trial.missing:
        title = counted(len(trial.missing), "missing value")
        text = f"The row has no value for {_named(trial.missing)}"
        if trial.prediction:
            text += ". The model used what is typical of its training rows."
            yield Finding("warn", f"{title} filled in", text)
        else:
            yield Finding("warn", title, f"{text}, so the scores rest on its other columns.")
    if trial.n_zeroed:
        title = f"{counted(trial.n_zeroed, 'missing value')} counted as zero"
        yield Finding("plain", title, "The row left some numbers empty.")
    if trial.n_absent:
        text = f"The row did not name all of the model’s {version.n_features:,} columns."
        yield Finding("plain", f"{counted(trial.n_absent, 'absent column')} counted as zero", text)
    if trial.ignored:
        text = f"The model does not know {quoted(trial.ignored)}."
        reply = trial.prediction or trial.projection or {}
        if share := first_row(reply["diagnostics"]).get("unknown_share"):
            text += f" That leaves out {percent(share)} of the row’s total."
        yield Finding("warn", f"{counted(len(trial.ignored), 'unknown column')} ignored", text)


def abstains(reply: dict[str, Any]) -> bool:
    return reply["predicted" if "classes" in reply else "prediction"][0] is None


def with_interval(reply: dict[str, Any]) -> tuple[str, str, str]:
    """A prediction and any interval's ends, to the digits that tell them apart."""
    value = reply["prediction"][0]
    if "lower" not in reply:
        return number(value), "", ""
    lower, upper = reply["lower"][0], reply["upper"][0]
    return like(value, upper - lower), like(lower, upper - lower), like(upper, upper - lower)


def likeliest(reply: dict[str, Any]) -> list[tuple[object, float]]:
    pairs = zip(reply["classes"], reply["probabilities"][0], strict=True)
    return sorted(pairs, key=lambda pair: -pair[1])[:MAX_CLASSES]


def effect_of(trial: Trial, column: str | int, slope: float | None) -> str:
    """What a column's effect in an explanation stands for. Only a number has a slope."""
    if column in trial.flagged or (slope is None and column in trial.missing + trial.unseen):
        return "No value"
    return "Its value" if slope is None else "More of it"


def favoured(reply: dict[str, Any], effect: float) -> str:
    """What an effect in an explanation speaks for."""
    if "prediction" in reply:
        return "A higher value" if effect > 0 else "A lower value"
    classes = reply["classes"]
    if len(classes) > 2:
        if effect < 0:
            return "Another class"
        side = likeliest(reply)[0][0]
    else:
        explained = classes.index(reply.get("positive", classes[1]))
        side = classes[explained if effect > 0 else 1 - explained]
    return side if isinstance(side, str) else f"class {label(side)}"


def example_row(version: Version) -> str:
    firsts = zip(columns.of(version), (120, 35), strict=False)
    cells = {each.name: label(columns.example(version, each, value)) for each, value in firsts}
    if version.features is None:
        return ", ".join([*cells.values(), "…"])
    return "".join(f"{label(name)} = {cell}\n" for name, cell in cells.items()) + "…"


def _named(names: list[str | int]) -> str:
    return quoted(names) if isinstance(names[0], str) else f"column {quoted(names)}"


def _out_of_support(trial: Trial) -> Finding:
    causes = []
    if trial.is_far:
        causes.append("It lies further from the training rows than 99% of them do.")
    if trial.unseen:
        causes.append(f"The model has never seen its level of {_named(trial.unseen)}.")
    if trial.never_missing:
        causes.append(f"No training row lacked {_named(trial.never_missing)}, as this one does.")
    title = "Far from the training rows" if trial.is_far else "Unlike the training rows"
    advice = "The answer is an extrapolation, so do not rely on it."
    return Finding("bad", title, " ".join([*causes, advice]))


def _of_prediction(trial: Trial, reply: dict[str, Any], version: Version) -> Iterator[Finding]:
    row = first_row(reply["diagnostics"])
    reason, is_local = STATUSES.get(row["status"], ""), "effective_support" in row
    if row["out_of_support"]:
        yield _out_of_support(trial)
    wholes = sum(member["weight"] for member in version.summary.get("global_members", ()))
    if abstains(reply):
        answer = "probability" if "classes" in reply else "prediction"
        yield Finding("bad", "The model abstains", f"{reason} So it gives no {answer}.")
    elif row["fallback"]:
        part = f"the charts’ {percent(1 - wholes)} of the answer" if wholes else "this"
        yield Finding("warn", "A fallback answer", f"{reason} So {part} is only a rough average.")
    elif row["status"] == "iteration_limit":
        yield Finding("warn", "An unfinished fit", f"{reason} The answer may be off.")
    elif version.kind == "external":
        how = "recalibrated" if "recalibrated" in version.summary else "unchanged"
        text = f"They come back {how}. This version cannot tell whether their row was unusual."
        yield Finding("plain", "Another model’s probabilities", text)
    elif not is_local and version.schema is None:
        text = "This version cannot check whether a row is like its training rows. A new fit can."
        yield Finding("plain", "Support is not checked", text)
    elif not is_local and not row["out_of_support"]:
        text = "It lies as near the training rows’ mean as 99% of them do."
        yield Finding("good", "Within the range of the training rows", text)
    elif not row["out_of_support"]:
        support = f"about {counted(round(row['effective_support']), 'nearby training row')}"
        text = f"The {'leading chart takes' if wholes else 'answer is'} the average of {support}."
        if row["dimension"]:
            text = (
                f"A local fit converged on {support}, in {counted(row['dimension'], 'direction')}."
            )
        if share := row.get("fallback_share"):
            text += f" Of the charts that the model averages, {percent(share)} fell back."
        if wholes:
            text += f" Models of the whole table give {percent(wholes)} of the answer."
        yield Finding("good", "Close to the training rows", text)
    lower, upper = (reply.get(end, [None])[0] for end in ("lower", "upper"))
    if "probabilities" in reply and lower is not None and upper - lower > _WIDE_INTERVAL:
        text = f"The training rows allow any probability from {percent(lower)} to {percent(upper)}."
        yield Finding("warn", "An uncertain answer", text)


def _of_projection(row: dict[str, Any], summary: dict[str, Any]) -> Finding:
    sentences = []
    for name, symbol, within, beyond in (
        ("t2", "T²", "Its scores are of a usual size", "Its scores are extreme"),
        ("q", "Q", "The components describe it well", "The components describe it poorly"),
    ):
        value, limit = row[name], summary.get(f"{name}_limit")
        if value is not None and limit is not None:
            words = beyond if value > limit else within
            sentences.append(
                f"{words} ({symbol} is {number(value)}; the limit is {number(limit)})."
            )
    if row["outlier"]:
        return Finding("bad", "An outlier", " ".join(sentences))
    return Finding("good", "Not an outlier", " ".join(sentences))
