"""Calibration, history, drift and comparison reports on a version's records. Every call blocks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

from chartwise.calibration import BrierDifference, Histogram, compute_report
from chartwise.calibration.comparison import loss_difference, top_label_losses
from chartwise.calibration.top_label import TopLabelReport
from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput, UnsupportedOperation, quoted
from chartwise.evaluation import TOP_LABEL_NOTE
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise_service.infrastructure.database.bulk import Rows, concatenate, take
from chartwise_service.infrastructure.names import Ref, check_name
from chartwise_service.monitoring.alarm import AlarmState, Verdict
from chartwise_service.monitoring.column_drift import ColumnMonitor, Findings, column_notes
from chartwise_service.monitoring.metrics import Baseline, MonitoringMetrics, Traffic
from chartwise_service.monitoring.monitor import Durations, MonitorState, RunningSums, count_pending
from chartwise_service.monitoring.outcomes import finish_staged_batches
from chartwise_service.monitoring.regression import errors_by_status, errors_of, faults
from chartwise_service.monitoring.replies import (
    Calibration,
    Comparison,
    Drift,
    History,
    NumericCalibration,
    NumericHistory,
    NumericPeriod,
    NumericSegmentReport,
    Overview,
    Period,
    SegmentReport,
    Signal,
    Waiting,
)
from chartwise_service.monitoring.scheduler import Scheduler
from chartwise_service.monitoring.segment_alarms import firing_segments
from chartwise_service.monitoring.segments import Partition, named
from chartwise_service.monitoring.store import (
    MonitoringStore,
    clock,
    predictions,
    segments,
    streams,
)
from chartwise_service.monitoring.store.clock import microseconds
from chartwise_service.monitoring.store.predictions import ERROR_COLUMNS, EXCLUDED, PAIR_COLUMNS
from chartwise_service.monitoring.store.segments import Segment
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.records import Entry, Version, as_time

# Turning this many rows into arrays holds the GIL for a millisecond or two.
_CHUNK_ROWS = 4000

DEFAULT_PERIODS = 40
_FLAG_COLUMNS = ("fallback", "out_of_support")
_HOUR, _DAY = 3600, 86_400
_PERIOD_SECONDS = (1, 5, 15, 60, 300, 900, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 2 * _DAY)
_WEEK = 7 * _DAY
# The alert rules in deploy/prometheus use the same numbers.
_MIN_ROWS = 200
_MAX_SHARE_INCREASE = 0.1
_MAX_TOTAL_VARIATION = 0.25


class TimeRange(msgspec.Struct, frozen=True):
    """The predictions from `since` to before `until` that are at least `min_age` seconds old."""

    since: datetime | None = None
    until: datetime | None = None
    min_age: float | None = None

    def bounds(self) -> tuple[int, int]:
        after = 0 if self.since is None else _as_microseconds(self.since) - 1
        up_to = clock.NEVER if self.until is None else _as_microseconds(self.until) - 1
        if self.since is not None and after > up_to:
            raise InvalidInput("since is later than until; swap them.")
        if self.min_age:
            up_to = min(up_to, clock.now() - microseconds(self.min_age))
        return after, up_to


class Records(NamedTuple):
    rows: Rows
    """In order of time. `status` is an index, and `group_key` a number that a group shares."""
    statuses: list[str]


def read_records(
    store: MonitoringStore,
    entry: Entry,
    time_range: TimeRange,
    columns: Sequence[str],
    against: Entry | None = None,
    *,
    classes: Classes | None = None,
    by: Mapping[int, Segment] | None = None,
) -> Records:
    """Each chunk has a transaction of its own, as a long one would keep SQLite's log growing.

    With `classes`, the `label` of each pair is an index among them.
    `by` adds what reports on those segments need, with `segments` as their `Partition`'s codes.
    """
    if partition := Partition(by) if by else None:
        columns = tuple(dict.fromkeys((*columns, "segments", "out_of_support")))
    after, up_to = time_range.bounds()
    with store.read() as connection:
        last_at = streams.last_recorded_at(connection, entry.id, entry.model, entry.version)
    up_to, other = min(up_to, last_at or 0), against and against.id
    codes: dict[str, int] = defaultdict(count().__next__)
    chunks = []
    while True:
        with store.read() as connection:
            rows = predictions.between(
                connection, entry.id, after, up_to, _CHUNK_ROWS, columns, against=other or None
            )
        times = rows["made_at"]
        if "status" in rows:
            rows["status"] = np.fromiter(map(codes.__getitem__, rows["status"]), np.uint8)
        if partition:
            rows["segments"] = partition.codes(rows["segments"])
        if "group_key" in rows:
            # A row without a group stands alone.
            keys = zip(rows["group_key"], times.tolist(), strict=True)
            rows["group_key"] = np.fromiter((hash(key or at) for key, at in keys), np.int64)
        if classes and "label" in rows:
            rows["label"] = _class_indices(classes, rows["label"], rows["outcome"])
        for name in rows.keys() & {"standing", "fallback", "out_of_support"}:
            rows[name] = rows[name].astype(np.int8)
        chunks.append(rows)
        if len(times) < _CHUNK_ROWS:
            return Records(concatenate(chunks), list(codes))
        after = int(times[-1])


def _class_indices(classes: Classes, labels: AnyArray, outcomes: FloatArray) -> IntArray:
    indices, paired = np.full(len(labels), -1), ~np.isnan(outcomes)
    indices[paired] = classes.codes(labels[paired])
    return indices


def _as_microseconds(time: datetime) -> int:
    """A time without a zone is in UTC."""
    return microseconds((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())


class Reports:
    def __init__(
        self,
        store: MonitoringStore,
        scheduler: Scheduler,
        metrics: MonitoringMetrics,
        columns: ColumnMonitor,
    ) -> None:
        self._store, self._scheduler, self._metrics = store, scheduler, metrics
        self._columns = columns

    def calibration(
        self, name: str, ref: Ref, time_range: TimeRange, by: str | None = None
    ) -> Calibration | NumericCalibration:
        entry, version = self._predictor(name, ref)
        state = self._scheduler.catch_up(entry.id)
        known = self._segments(entry)
        chosen = {} if by is None else named(known, by, entry.version)
        records = self._report_records(entry, version, time_range, by=chosen)
        return self._with_segments(version, time_range, state, records, known, chosen)

    def onset(self, entry: Entry) -> datetime | None:
        """When the fault began, if the version's alarm is firing."""
        return self._scheduler.catch_up(entry.id).alarm.verdict.status.onset

    def history(
        self, name: str, ref: Ref, time_range: TimeRange, periods: int = DEFAULT_PERIODS
    ) -> History | NumericHistory:
        entry, version = self._predictor(name, ref)
        columns = (*_pair_columns(version), "status")
        return _history(version, read_records(self._store, entry, time_range, columns), periods)

    def drift(self, name: str, ref: Ref, time_range: TimeRange) -> Drift:
        entry, version = self._version(name, ref)
        records = read_records(
            self._store, entry, time_range, ("made_at", "value", "status", *_FLAG_COLUMNS)
        )
        return self._drift(entry, version, time_range, records)

    def overview(
        self, name: str, ref: Ref, time_range: TimeRange, periods: int = DEFAULT_PERIODS
    ) -> Overview:
        entry, version = self._version(name, ref)
        state = self._scheduler.catch_up(entry.id)
        known = self._segments(entry)
        records = self._report_records(entry, version, time_range, *_FLAG_COLUMNS, by=known)
        drift = self._drift(entry, version, time_range, records)
        if "predict" not in version.operations:
            return Overview(None, None, drift)
        history = _history(version, records, periods)
        report = self._with_segments(version, time_range, state, records, known, known)
        return Overview(report, history, drift)

    def comparison(self, name: str, ref: Ref, against: Ref, time_range: TimeRange) -> Comparison:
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
        rows = read_records(
            self._store, entry, time_range, (*_pair_columns(ours), "group_key"), other
        ).rows
        losses = _losses(ours, rows["value"], rows["outcome"])
        other_losses = _losses(theirs, rows["their_value"], rows["their_outcome"])
        pending = count_pending(take(rows, ~np.isnan(rows["their_value"])))
        difference = BrierDifference(0)
        if (both := ~np.isnan(losses + other_losses)).any():
            difference = loss_difference(losses[both], other_losses[both], rows["group_key"][both])
        errors = errors_against = None
        if ours.classes is None:
            pairs = take(rows, both)
            errors = errors_of(pairs)
            errors_against = errors_of(
                {key: pairs[f"their_{key}"] for key in ("value", "outcome", "margin")}
            )
        return Comparison(
            **msgspec.structs.asdict(difference),
            pending=pending,
            coverage=difference.n / shared if (shared := difference.n + pending) else None,
            model=name,
            version=entry.version,
            against=other.version,
            errors=errors,
            errors_against=errors_against,
        )

    def classifier(self, name: str, ref: Ref, otherwise: str) -> tuple[Entry, Version]:
        entry, version = self._version(name, ref)
        if version.classes is None:
            raise UnsupportedOperation(
                f"This {version.kind} model {otherwise}, as it gives no probabilities."
            )
        return entry, version

    def _predictor(self, name: str, ref: Ref) -> tuple[Entry, Version]:
        entry, version = self._version(name, ref)
        if "predict" not in version.operations:
            raise UnsupportedOperation(
                f"This {version.kind} model has no calibration, as it makes no predictions."
            )
        return entry, version

    def _report_records(
        self,
        entry: Entry,
        version: Version,
        time_range: TimeRange,
        *more: str,
        by: Mapping[int, Segment],
    ) -> Records:
        columns, classes = [*_pair_columns(version), "status", *more], None
        if version.classes is None:
            columns += ["group_key"]
        elif len(version.classes) > 2:
            columns += ["group_key", "class_index", "label"]
            classes = Classes(version.classes)
        return read_records(self._store, entry, time_range, columns, classes=classes, by=by)

    def _version(self, name: str, ref: Ref) -> tuple[Entry, Version]:
        """With every accepted outcome in its records."""
        finish_staged_batches(self._store, check_name(name))
        with self._store.read() as connection:
            index = registry_store.model_index(connection, name)
            entry = index.resolve(ref)
            return entry, registry_store.version(connection, index, entry)

    def _drift(
        self, entry: Entry, version: Version, time_range: TimeRange, records: Records
    ) -> Drift:
        traffic = self._metrics.traffic.find(entry.model, entry.version)
        baseline = Baseline.of(version.summary)
        findings = self._columns.report(entry, *time_range.bounds())
        return _compute_drift(version, *records, baseline, traffic, findings)

    def _segments(self, entry: Entry) -> dict[int, Segment]:
        with self._store.read() as connection:
            return segments.of_version(connection, entry.id)

    def _with_segments(
        self,
        version: Version,
        time_range: TimeRange,
        state: MonitorState,
        records: Records,
        known: Mapping[int, Segment],
        chosen: Mapping[int, Segment],
    ) -> Calibration | NumericCalibration:
        """The report, with the alarms of the `known` segments and reports on the `chosen`."""
        with self._store.read() as connection:
            wait = Durations.of(streams.load_settings(connection, version.model)).wait
        report = self._calibration(version, time_range, state, records, wait)
        form: type[msgspec.Struct] = NumericSegmentReport
        if isinstance(report, Calibration):
            form, firing = SegmentReport, firing_segments(known, state.segments)
            report = msgspec.structs.replace(report, firing_segments=firing)
        if not chosen:
            return report
        by_segment: dict[str, dict[str, Any]] = defaultdict(dict)
        n_within: dict[str, int] = defaultdict(int)
        for key, own in Partition(chosen).parts(records.rows["segments"]):
            rows, (name, value, _) = take(records.rows, own), chosen[key]
            alarm = AlarmState(verdict=state.segments.get(key, Verdict()))
            own_state = msgspec.structs.replace(state, alarm=alarm)
            part = self._calibration(
                version, time_range, own_state, records._replace(rows=rows), wait, len(chosen)
            )
            fields: dict[str, Any] = msgspec.structs.asdict(part) | {
                "notes": tuple(note for note in part.notes if note not in report.notes),
                "out_of_support_share": float(rows["out_of_support"].mean()) if len(own) else None,
            }
            by_segment[name][value] = form(
                **{each: fields[each] for each in form.__struct_fields__}
            )
            n_within[name] += len(own)
        notes = report.notes + tuple(
            f"Records without a value of {quoted([name])} are in none of its segments: {n:,} here."
            for name, within in n_within.items()
            if (n := len(records.rows["made_at"]) - within)
        )
        return msgspec.structs.replace(report, by_segment=dict(by_segment), notes=notes)

    def _calibration(
        self,
        version: Version,
        time_range: TimeRange,
        state: MonitorState,
        records: Records,
        wait: int,
        n_reports: int = 1,
    ) -> Calibration | NumericCalibration:
        if version.classes is None:
            return _numeric_calibration(version, time_range, records, n_reports)
        rows, statuses = records
        paired, excluded = ~np.isnan(rows["outcome"]), rows["standing"] == EXCLUDED
        verdict = state.alarm.verdict
        at = verdict.awaited_from
        waiting = Waiting(
            0,
            _as_datetime(at),
            _as_datetime(at and at + wait),
            verdict.passed_over,
            verdict.is_one_sided,
        )
        report = compute_report(
            rows["value"][paired],
            rows["outcome"][paired],
            statuses=rows["status"][paired],
            pending=count_pending(rows),
            alarm=verdict.status,
            notes=_notes(version, waiting, int(excluded.sum())),
        )
        by_status = {statuses[int(code)]: figures for code, figures in report.by_status.items()}
        report = msgspec.structs.replace(report, by_status=dict(sorted(by_status.items())))
        by_class = confusion = None
        if len(version.classes) > 2:
            pairs = take(rows, paired & ~np.isnan(rows["value"]))
            columns = (pairs[key] for key in ("class_index", "value", "label", "group_key"))
            top = TopLabelReport.of(version.classes, *columns)
            by_class, confusion = top.by_class, top.confusion
            report = msgspec.structs.replace(report, notes=report.notes + top.notes)
        return Calibration(
            **msgspec.structs.asdict(report),
            model=version.model,
            version=version.version,
            since=time_range.since,
            until=time_range.until,
            waiting=waiting,
            alarm_reset_at=_as_datetime(state.reset_at),
            by_class=by_class,
            confusion=confusion,
        )


def _pair_columns(version: Version) -> tuple[str, ...]:
    return ERROR_COLUMNS if version.classes is None else PAIR_COLUMNS


def _numeric_calibration(
    version: Version, time_range: TimeRange, records: Records, n_reports: int
) -> NumericCalibration:
    rows, notes = records.rows, []
    errors = errors_of(rows)
    if excluded := int((rows["standing"] == EXCLUDED).sum()):
        notes.append(
            "Predictions made after their outcome arrived, or whose outcome is no number, are "
            f"left out: {excluded:,} here."
        )
    if abstained := int((np.isnan(rows["value"]) & ~np.isnan(rows["outcome"])).sum()):
        notes.append(f"Abstentions are left out of the figures: {abstained:,} here.")
    if not errors.n:
        notes.append("There are no pairs to judge.")
    elif unbounded := errors.n - errors.n_intervals:
        notes.append(
            "Predictions that were recorded without an interval are left out of "
            f"interval_coverage and interval_width: {unbounded:,} here."
        )
    return NumericCalibration(
        **msgspec.structs.asdict(errors),
        **_completeness(rows, errors.n),
        model=version.model,
        version=version.version,
        since=time_range.since,
        until=time_range.until,
        by_status=errors_by_status(*records),
        faults=faults(rows, errors, n_reports),
        notes=tuple(notes),
    )


def _completeness(rows: Rows, n_pairs: int) -> dict[str, Any]:
    total = n_pairs + (pending := count_pending(rows))
    return {"pending": pending, "coverage": n_pairs / total if total else None}


def _losses(version: Version, values: FloatArray, outcomes: FloatArray) -> FloatArray:
    if (n_classes := len(version.classes or ())) > 2:
        return top_label_losses(values, outcomes, n_classes)
    return np.square(values - outcomes)


def _notes(version: Version, waiting: Waiting, excluded: int) -> tuple[str, ...]:
    notes, classes = [], version.classes or ()
    if len(classes) > 2:
        notes.append(TOP_LABEL_NOTE)
    elif version.positive is None:
        notes.append(f"No class is positive, so the figures refer to {quoted(classes[1:])}.")
    if excluded:
        notes.append(
            "Predictions made after their outcome arrived, or whose outcome is no class of this "
            f"version, are left out: {excluded:,} here."
        )
    if waiting.behind and waiting.until:
        notes.append(
            "The alarm takes each awaited outcome in the model's favour, so it is slower while "
            "many are missing. The oldest belongs to a prediction made at "
            f"{_format_time(waiting.behind)}, and is awaited until {_format_time(waiting.until)}. "
            "If outcomes never take that long, shorten outcome_wait."
        )
    if waiting.passed_over:
        notes.append(
            "Predictions that the alarm skipped, as no outcome came within outcome_wait: "
            f"{waiting.passed_over:,}. If these are mostly of one class, the figures are biased."
        )
    if waiting.one_sided:
        notes.append(
            "The alarm is held back, as the latest outcomes are all of one class, and those that "
            "are missing could be of the other. Report both classes."
        )
    return tuple(notes)


def _as_datetime(microseconds: int | None) -> datetime | None:
    return as_time(microseconds / 1e6) if microseconds else None


def _format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def _history(version: Version, records: Records, max_periods: int) -> History | NumericHistory:
    periods = _split_into_periods(*records, max_periods)
    if version.classes is not None:
        losses = [
            Period(**own, **RunningSums.exact_metrics(rows)._asdict()) for own, rows in periods
        ]
        return History(version.model, version.version, losses)
    numeric = []
    for own, rows in periods:
        errors = errors_of(rows)
        own |= msgspec.structs.asdict(errors) | _completeness(rows, errors.n)
        numeric.append(NumericPeriod(**own))
    return NumericHistory(version.model, version.version, numeric)


def _split_into_periods(
    rows: Rows, statuses: Sequence[str], max_periods: int
) -> Iterator[tuple[dict[str, Any], Rows]]:
    """At most `max_periods`, of the shortest round length that allows it: their fields and rows."""
    times = rows["made_at"]
    if not len(times):
        return
    first, last = int(times[0]) // 10**6, int(times[-1]) // 10**6
    weeks = _WEEK * math.ceil((last - first + 1) / (max_periods - 1) / _WEEK)
    length = next((s for s in _PERIOD_SECONDS if last // s - first // s < max_periods), weeks)
    edges = length * np.arange(first // length, last // length + 2)
    starts = np.searchsorted(times, edges * 10**6).tolist()
    for index, since in enumerate(edges[:-1].tolist()):
        within = take(rows, slice(*starts[index : index + 2]))
        bounds = {"since": as_time(since), "until": as_time(since + length)}
        yield bounds | {"status_shares": status_shares(within, statuses)}, within


def status_shares(rows: Rows, statuses: Sequence[str]) -> dict[str, float]:
    counts = np.bincount(rows["status"], minlength=len(statuses)).tolist()
    n = len(rows["status"])
    return {name: count / n for name, count in sorted(zip(statuses, counts, strict=True)) if count}


def _compute_drift(
    version: Version,
    rows: Rows,
    statuses: Sequence[str],
    baseline: Baseline,
    traffic: Traffic | None,
    findings: Findings,
) -> Drift:
    n, signals, notes = len(rows["status"]), {}, []
    # Older records of other kinds than charts do not say.
    if (rows["out_of_support"] >= 0).any():
        for name in ("fallback", "out_of_support"):
            signals[name] = _signal(n, int(rows[name].sum()), baseline.shares.get(name))
    if "outlier" in baseline.shares:
        counts = (traffic.projected, traffic.flagged["outlier"]) if traffic else (0, 0)
        signals["outlier"] = _signal(*counts, baseline.shares["outlier"])
        notes.append(
            "Projections are not recorded, so outlier covers what this replica has projected "
            "since it started, whatever the time range."
        )
    histogram = None
    if version.classes is not None:
        histogram = Histogram.of(rows["value"][~np.isnan(rows["value"])])
        if baseline.histogram is None:
            notes.append(
                "This version has no validation figures to compare its probabilities with."
            )
        elif answered := sum(histogram.counts):
            total_variation = float(
                np.abs(np.subtract(histogram.shares, baseline.histogram.shares)).sum() / 2
            )
            drifting = answered >= _MIN_ROWS and total_variation > _MAX_TOTAL_VARIATION
            signals["probabilities"] = Signal(answered, total_variation, 0.0, drifting)
    if any(signal.n < _MIN_ROWS for signal in signals.values()):
        notes.append(f"No signal counts as drifting on fewer than {_MIN_ROWS} rows.")
    return Drift(
        model=version.model,
        version=version.version,
        n=n,
        drifting=any(signal.drifting for signal in signals.values())
        or any(column.drifting for column in findings.columns),
        columns=findings.columns,
        n_counted=findings.n_rows,
        counted_since=findings.since,
        counted_until=findings.until,
        signals=signals,
        status_shares=status_shares(rows, statuses),
        expected_status_shares=baseline.status_shares,
        histogram=histogram,
        expected_histogram=baseline.histogram,
        notes=(*notes, *column_notes(version, findings)),
    )


def _signal(n: int, count: int, expected: float | None) -> Signal:
    drifting = (
        n >= _MIN_ROWS and expected is not None and count / n > expected + _MAX_SHARE_INCREASE
    )
    return Signal(n, count / n if n else None, expected, drifting)
