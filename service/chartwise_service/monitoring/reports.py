"""Judging a version by its records. Every call blocks."""

from datetime import datetime

import msgspec
import numpy as np

from chartwise.calibration import BrierDifference, compute_report
from chartwise.calibration.comparison import loss_difference, top_label_losses
from chartwise.errors import InvalidInput, UnsupportedOperation, quoted
from chartwise.evaluation import TOP_LABEL_NOTE
from chartwise.numerics.arrays import FloatArray
from chartwise_service.infrastructure.database.bulk import take
from chartwise_service.infrastructure.names import Ref, check_name
from chartwise_service.monitoring import staging
from chartwise_service.monitoring.drift import drift_of
from chartwise_service.monitoring.history import periods_of
from chartwise_service.monitoring.metrics import Baseline, MonitoringMetrics
from chartwise_service.monitoring.reading import Records, Span, read
from chartwise_service.monitoring.replies import (
    Calibration,
    Comparison,
    Drift,
    History,
    Overview,
    Waiting,
)
from chartwise_service.monitoring.state import Spans, State
from chartwise_service.monitoring.store import policies
from chartwise_service.monitoring.store.ledger import Ledger
from chartwise_service.monitoring.store.predictions import JUDGED, LEFT_OUT
from chartwise_service.monitoring.tally import count_pending
from chartwise_service.monitoring.watcher import Watcher
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.records import Entry, Version, as_time

PERIODS = 40
_REPORTED = (*JUDGED, "status")
_FLAGS = ("fallback", "out_of_support")


class Reports:
    def __init__(self, ledger: Ledger, watcher: Watcher, metrics: MonitoringMetrics) -> None:
        self._ledger, self._watcher, self._metrics = ledger, watcher, metrics

    def calibration(self, name: str, ref: Ref, span: Span) -> Calibration:
        entry, version = self.classifier(name, ref, "has no calibration")
        state = self._watcher.catch_up(entry.id)
        records = read(self._ledger, entry, span, _REPORTED)
        return self._calibration(version, span, state, records)

    def history(self, name: str, ref: Ref, span: Span, periods: int = PERIODS) -> History:
        entry, _ = self.classifier(name, ref, "has no calibration")
        records = read(self._ledger, entry, span, _REPORTED)
        return History(name, entry.version, periods_of(*records, periods))

    def drift(self, name: str, ref: Ref, span: Span) -> Drift:
        entry, version = self._version(name, ref)
        records = read(self._ledger, entry, span, ("made_at", "value", "status", *_FLAGS))
        return self._drift(entry, version, records)

    def overview(self, name: str, ref: Ref, span: Span, periods: int = PERIODS) -> Overview:
        entry, version = self._version(name, ref)
        state = self._watcher.catch_up(entry.id)
        records = read(self._ledger, entry, span, (*_REPORTED, *_FLAGS))
        drift = self._drift(entry, version, records)
        if version.classes is None:
            return Overview(None, None, drift)
        history = History(name, entry.version, periods_of(*records, periods))
        return Overview(self._calibration(version, span, state, records), history, drift)

    def comparison(self, name: str, ref: Ref, against: Ref, span: Span) -> Comparison:
        (entry, ours), (other, theirs) = (self._version(name, each) for each in (ref, against))
        for version in (ours, theirs):
            if "predict" not in version.operations:
                raise UnsupportedOperation(
                    f"Version {version.version} of '{name}' makes no predictions to compare."
                )
        if ours.classes != theirs.classes:
            raise InvalidInput(
                f"Version {ours.version} has the classes [{quoted(ours.classes or ())}] and "
                f"version {theirs.version} has [{quoted(theirs.classes or ())}]; "
                "only versions with the same classes can be compared.",
                "incompatible_version",
            )
        rows = read(self._ledger, entry, span, (*JUDGED, "group_key"), other).rows
        losses = _losses(ours, rows["value"], rows["outcome"])
        rivals = _losses(theirs, rows["their_value"], rows["their_outcome"])
        pending = count_pending(take(rows, ~np.isnan(rows["their_value"])))
        difference = BrierDifference(0)
        if (both := ~np.isnan(losses + rivals)).any():
            difference = loss_difference(losses[both], rivals[both], rows["group_key"][both])
        return Comparison(
            **msgspec.structs.asdict(difference),
            pending=pending,
            coverage=difference.n / shared if (shared := difference.n + pending) else None,
            model=name,
            version=entry.version,
            against=other.version,
        )

    def classifier(self, name: str, ref: Ref, otherwise: str) -> tuple[Entry, Version]:
        entry, version = self._version(name, ref)
        if version.classes is None:
            raise UnsupportedOperation(
                f"This {version.kind} model {otherwise}, as it gives no probabilities."
            )
        return entry, version

    def _version(self, name: str, ref: Ref) -> tuple[Entry, Version]:
        """With every accepted outcome in its records."""
        staging.finish(self._ledger, check_name(name))
        with self._ledger.read() as connection:
            index = registry_store.model_index(connection, name)
            entry = index.resolve(ref)
            return entry, registry_store.version(connection, index, entry)

    def _drift(self, entry: Entry, version: Version, records: Records) -> Drift:
        traffic = self._metrics.traffic.find(entry.model, entry.version)
        baseline = Baseline.of(version.summary)
        return drift_of(
            entry, *records, baseline, traffic, has_probabilities=version.classes is not None
        )

    def _calibration(
        self, version: Version, span: Span, state: State, records: Records
    ) -> Calibration:
        with self._ledger.read() as connection:
            wait = Spans.of(policies.settings_of(connection, version.model)).wait
        rows, statuses = records
        paired, left_out = ~np.isnan(rows["outcome"]), rows["standing"] == LEFT_OUT
        at, shown = state.waiting_at, state.shown
        waiting = Waiting(
            state.waiting,
            _time(at),
            _time(at and at + wait),
            shown.passed_over,
            shown.alarm.is_one_sided,
        )
        report = compute_report(
            rows["value"][paired],
            rows["outcome"][paired],
            statuses=rows["status"][paired],
            pending=count_pending(rows),
            alarm=state.alarm,
            notes=_notes(version, waiting, int(left_out.sum())),
        )
        by_status = {statuses[int(code)]: figures for code, figures in report.by_status.items()}
        report = msgspec.structs.replace(report, by_status=dict(sorted(by_status.items())))
        return Calibration(
            **msgspec.structs.asdict(report),
            model=version.model,
            version=version.version,
            since=span.since,
            until=span.until,
            waiting=waiting,
            alarm_reset_at=_time(state.reset_at),
        )


def _losses(version: Version, values: FloatArray, outcomes: FloatArray) -> FloatArray:
    if (n_classes := len(version.classes or ())) > 2:
        return top_label_losses(values, outcomes, n_classes)
    return np.square(values - outcomes)


def _notes(version: Version, waiting: Waiting, left_out: int) -> tuple[str, ...]:
    notes, classes = [], version.classes or ()
    if len(classes) > 2:
        notes.append(TOP_LABEL_NOTE)
    elif version.positive is None:
        notes.append(f"No class is positive, so the figures refer to {quoted(classes[1:])}.")
    if left_out:
        notes.append(
            "Predictions made after their outcome arrived, or whose outcome is no class of this "
            f"version, are left out: {left_out:,} here."
        )
    if waiting.pairs and waiting.behind and waiting.until:
        notes.append(
            f"The alarm is waiting for the outcome of a prediction made at {_shown(waiting.behind)}"
            f", until {_shown(waiting.until)}. Pairs held up behind it: {waiting.pairs:,}. "
            "If outcomes never take that long, shorten outcome_wait."
        )
    if waiting.passed_over:
        notes.append(
            "Predictions that the alarm passed over, as no outcome came within outcome_wait: "
            f"{waiting.passed_over:,}. If these are mostly of one class, the figures are biased."
        )
    if waiting.one_sided:
        notes.append(
            "The alarm is held back, as the latest outcomes are all of one class, and those that "
            "are missing could be of the other. Report both classes."
        )
    return tuple(notes)


def _time(microseconds: int | None) -> datetime | None:
    return as_time(microseconds / 1e6) if microseconds else None


def _shown(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
