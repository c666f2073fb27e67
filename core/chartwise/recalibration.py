"""Recalibration of a whole classifier, of any kind, from its recorded predictions."""

import msgspec
import numpy as np

from chartwise.calibration import (
    BrierDifference,
    LogisticMap,
    Report,
    brier_difference,
    compute_report,
    fit_logistic_map,
    log_odds,
)
from chartwise.calibration.by_class import ClassReport
from chartwise.data.folds import held_out_rows
from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput
from chartwise.evaluation import monitored
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs

MIN_PAIRS = 50
MIN_OF_EACH_OUTCOME = 5
_FOLDS = 5
# Keeps a top label strictly on top.
_MARGIN = 1 - 1e-9


class Recalibration(msgspec.Struct, frozen=True):
    """A map of the monitored log odds, with its check on held-out pairs."""

    map: LogisticMap
    share: float
    """The mean outcome of the pairs, which the map takes for the prevalence."""
    before: Report
    after: Report
    """Each pair is scored by a map that was fitted without it or its group."""
    change: BrierDifference
    """`after` against `before`."""
    by_class: ClassReport | None = None
    """Goes with `after`. The pairs of a top label do not tell it."""

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.change.upper is not None and self.change.upper < 0:
            return ()
        return ("On held-out outcomes, recalibration did not clearly lower the Brier loss.",)

    def following(self, earlier: "Recalibration | None") -> "Recalibration":
        if earlier is None:
            return self
        return msgspec.structs.replace(self, map=earlier.map.then(self.map))

    def amend(self, summary: Outputs) -> Outputs:
        """A fit's summary, with the check added and taken as the model's `validation`."""
        check: Outputs = msgspec.to_builtins(self)
        del check["by_class"]
        check = {**check.pop("map"), "n": self.before.n, **check}
        # The fit's skill and figures by class were the old probabilities'. Its statuses still hold.
        earlier = dict(summary.get("validation") or {})
        for name in ("skill", *ClassReport.__struct_fields__):
            earlier.pop(name, None)
        validation = check["after"] | {
            "by_status": check["after"]["by_status"] or earlier.get("by_status", {}),
            "baselines": {"global_constant": self.after.uncertainty},
        }
        if self.by_class:
            validation = self.by_class.added_to(validation)
        return summary | {"recalibrated": check, "validation": earlier | validation}

    def apply(self, outputs: Outputs, classes: Classes, threshold: float) -> Outputs:
        """A `predict` reply, with all that follows from the log odds mapped."""
        p = self.map.probability(monitored(outputs)[0])
        if len(classes.labels) > 2:
            probabilities = _with_top(outputs["probabilities"], p)
        else:
            probabilities = _of_both(classes, p)
        outputs = outputs | classes.outputs(probabilities, threshold)
        if "lower" in outputs:
            ends = [self.map.probability(outputs[end]) for end in ("lower", "upper")]
            outputs |= {"lower": np.minimum(*ends), "upper": np.maximum(*ends)}
        if (explanation := outputs.get("explanation")) is not None:
            outputs["explanation"] = {
                name: values * self.map.slope if values.dtype == np.float64 else values
                for name, values in explanation.items()
            }
        return outputs


def fit_recalibration(
    p: FloatArray,
    y: FloatArray,
    groups: IntArray | None = None,
    *,
    statuses: AnyArray | None = None,
    seed: int = 0,
    classes: Classes | None = None,
    threshold: float = 0.5,
) -> Recalibration:
    """Fit the map to monitored probabilities and whether each came true, and cross-validate it.

    Given a model's two `classes` and its `threshold`, the check also has figures by class.
    """
    before = compute_report(p, y, groups=groups, statuses=statuses)
    answered = np.flatnonzero(~np.isnan(p))
    z, outcomes = log_odds(p[answered]), y[answered].astype(np.float64)
    scarcest = min(outcomes.sum(), (1 - outcomes).sum())
    if len(z) < MIN_PAIRS or scarcest < MIN_OF_EACH_OUTCOME:
        raise InvalidInput(
            f"Recalibration needs {MIN_PAIRS} outcomes, with {MIN_OF_EACH_OUTCOME} on each "
            f"side, but there are {len(z)}, with {scarcest:g} on the scarcer side; "
            "send more outcomes, or widen the time range.",
            "too_few_outcomes",
        )

    def fit_on(rows: AnyArray) -> LogisticMap:
        return fit_logistic_map(z[rows], outcomes[rows], may_reverse=True)

    every, checked = np.arange(len(z)), np.full(len(p), np.nan)
    of_answered = None if groups is None else groups[answered]
    for rows in held_out_rows(_FOLDS, outcomes, of_answered, seed=seed):
        checked[answered[rows]] = fit_on(np.delete(every, rows)).probability(p[answered[rows]])
    by_class = None
    if classes and len(classes.labels) == 2:
        P = _of_both(classes, checked)
        predicted = classes.outputs(P, threshold)["predicted"]
        by_class = ClassReport.of(classes, P, predicted, _of_both(classes, y.astype(np.float64)))
    return Recalibration(
        fit_on(every),
        float(outcomes.mean()),
        before,
        compute_report(checked, y, groups=groups, statuses=statuses),
        brier_difference(checked, p, y, groups),
        by_class,
    )


def _of_both(classes: Classes, p: FloatArray) -> FloatArray:
    """A column for each of two classes, from that of the monitored one."""
    return np.column_stack((p, 1 - p) if classes.positive_index == 0 else (1 - p, p))


def _with_top(probabilities: FloatArray, top: FloatArray) -> FloatArray:
    """Give each row's top label this probability, and the others the rest in proportion.

    The label stays on top: it gets at least an even share, and rivals are evened out as needed.
    """
    n_rows, n_classes = probabilities.shape
    rows, best = np.arange(n_rows), probabilities.argmax(axis=1)
    top = np.maximum(top, 1 / (n_classes * _MARGIN**2))[:, None]
    rest = np.maximum(probabilities, 1e-300)
    rest[rows, best] = 0
    rest *= (1 - top) / rest.sum(axis=1, keepdims=True)
    even, rival = (1 - top) / (n_classes - 1), rest.max(axis=1, keepdims=True)
    excess = rival - top * _MARGIN
    blend = np.divide(excess, rival - even, out=np.zeros_like(top), where=excess > 0)
    rest += blend * (even - rest)
    rest[rows, best] = top[:, 0]
    return rest
