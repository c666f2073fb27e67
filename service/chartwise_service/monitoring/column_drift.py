"""Drift by column: counting this replica's traffic, and reading that of all replicas.

A request only sets its rows aside. They are binned some hundreds at a time, and every few seconds
the counts go to the database as one new period. Only `observe` may run on the event loop.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from chartwise import Model
from chartwise.data.levels import MIN_PUBLIC_ROWS
from chartwise.drift import MAX_COLUMNS, MIN_ROWS, ColumnDrift, Counts, TrainingBins
from chartwise.numerics.arrays import FloatArray
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.monitoring.store import MonitoringStore, clock, column_counts
from chartwise_service.monitoring.store.clock import microseconds
from chartwise_service.monitoring.store.column_counts import CountedVersion, Period
from chartwise_service.monitoring.store.streams import MonitoringSettings
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Entry, Version, as_time

FLUSH_SECONDS = 5.0

_DAY = 86_400
# Each divides the next. Periods merge into one of these once a whole later one has passed.
_PERIOD_LENGTHS = [microseconds(each) for each in (1, 60, 600, 3600, _DAY, 30 * _DAY, 360 * _DAY)]
# Binning takes a millisecond at most, and is worth starting for this many rows of a wide table.
_MIN_WAITING_CELLS, _WAITING_ROWS, _MAX_WAITING_CELLS = 2**12, 64, 2**17
_MIN_GAUGE_ROWS = 1000
_MAX_UNALIASED_VERSIONS = 5
_MAX_NAMED_COLUMNS, _MAX_LABEL_LENGTH = 5, 100
# A version's gauges rest for this many times as long as they took.
_REST_FACTOR = 50


class Findings(NamedTuple):
    columns: list[ColumnDrift]
    n_rows: int = 0
    since: datetime | None = None
    until: datetime | None = None


class _Tally:
    """What one version has answered since the last flush."""

    def __init__(self, model: Model, bins: TrainingBins) -> None:
        self.schema, self.bins = model.contents.schema, bins
        self.first_at = self.last_at = clock.now()
        self.counts: Counts | None = None
        self.waiting = bytearray()
        """Rows yet to be binned. They are copied, as an array may hold on to a whole request."""
        cells = max(_WAITING_ROWS * self.schema.count, _MIN_WAITING_CELLS)
        self.max_bytes = 8 * min(cells, _MAX_WAITING_CELLS)

    def add(self, counts: Counts) -> None:
        self.counts = counts if self.counts is None else self.counts + counts

    def take_waiting(self) -> FloatArray:
        waiting, self.waiting = self.waiting, bytearray()
        return np.frombuffer(waiting).reshape(-1, self.schema.count)


class ColumnCounter:
    def __init__(self, store: MonitoringStore) -> None:
        self._store = store
        self._tallies: dict[int, _Tally] = {}
        # The event loop takes this one, so it is never held for binning or for SQL.
        self._lock = threading.Lock()
        self._flushing = threading.Lock()

    def observe(self, version_id: int, model: Model, X: FloatArray) -> None:
        """Count rows that were answered, as the model's schema read them."""
        if (bins := model.training_bins) is None:
            return
        with self._lock:
            tally = self._tally(version_id, model, bins)
            if X.nbytes < tally.max_bytes:
                tally.waiting += X.tobytes()
                if len(tally.waiting) < tally.max_bytes:
                    return
                X = tally.take_waiting()
        counts = bins.count(X)
        with self._lock:
            # A flush may have taken the first tally meanwhile.
            self._tally(version_id, model, bins).add(counts)

    def flush(self, version_id: int | None = None) -> None:
        """Store one version's counts, or all. In an outage they are kept, and go on adding up."""
        with self._flushing:
            for key in list(self._tallies) if version_id is None else [version_id]:
                with self._lock:
                    if (tally := self._tallies.pop(key, None)) is None:
                        continue
                if tally.waiting:
                    tally.add(tally.bins.count(tally.take_waiting()))
                try:
                    self._write(key, tally)
                except Unavailable:
                    self._put_back(key, tally)
                    raise

    def add_past(self, version_id: int, model: Model, X: FloatArray, times: list[int]) -> None:
        """Store rows as if they had been answered at these times."""
        assert model.training_bins is not None
        tally = _Tally(model, model.training_bins)
        tally.add(tally.bins.count(X))
        tally.first_at, tally.last_at = min(times), max(times)
        self._write(version_id, tally)

    def _tally(self, version_id: int, model: Model, bins: TrainingBins) -> _Tally:
        if (tally := self._tallies.get(version_id)) is None:
            tally = self._tallies[version_id] = _Tally(model, bins)
        tally.last_at = clock.now()
        return tally

    def _put_back(self, version_id: int, tally: _Tally) -> None:
        with self._lock:
            if (later := self._tallies.setdefault(version_id, tally)) is not tally:
                later.first_at = tally.first_at
                if tally.counts is not None:
                    later.add(tally.counts)

    def _write(self, version_id: int, tally: _Tally) -> None:
        if tally.counts is None:
            return
        with _locked(self._store, version_id) as connection:
            if not column_counts.has_reference(connection, version_id):
                reference = tally.bins.reference(tally.schema)
                column_counts.save_reference(connection, version_id, reference)
            for group in _due_merges(column_counts.periods(connection, version_id), clock.now()):
                column_counts.merge(connection, version_id, group)
            column_counts.insert(
                connection, version_id, tally.first_at, tally.last_at, tally.counts
            )


def _locked(store: MonitoringStore, version_id: int) -> AbstractContextManager[sa.Connection]:
    """Not the model's own lock, for which recording waits."""
    return store.locked(f"columns/{version_id}")


def _due_merges(periods: list[Period], now: int) -> list[list[Period]]:
    groups = defaultdict(list)
    for period in periods:
        at = period.first_at
        if lengths := [each for each in _PERIOD_LENGTHS if now // each - at // each >= 2]:
            groups[lengths[-1], at // lengths[-1]].append(period)
    return [group for group in groups.values() if len(group) > 1]


class _Gauges(NamedTuple):
    model: str
    version: int
    periods: list[Period]
    n_drifting: int
    findings: Findings
    """With only the columns that may be named."""
    largest_distance: float
    rests_until: float


class ColumnMonitor(Collector):
    """Reports, gauges and upkeep. A scrape reads only a copy."""

    def __init__(self, store: MonitoringStore, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self.counter = ColumnCounter(store)
        self._gauges: dict[int, _Gauges] = {}

    def report(self, entry: Entry, after: int, up_to: int) -> Findings:
        """Over every period that reaches into the range."""
        # So that a caller of this replica finds the rows that it has just sent.
        with suppress(Unavailable):
            self.counter.flush(entry.id)
        with self._store.read() as connection:
            periods = column_counts.periods(connection, entry.id)
            chosen = [each for each in periods if each.last_at > after and each.first_at <= up_to]
            return _compare(connection, entry.id, chosen)

    def run_due(self) -> None:
        self.counter.flush()
        with self._store.read() as connection:
            counted = column_counts.counted_versions(connection)
        now = clock.now()
        for version in counted:
            if version.model is None:
                with _locked(self._store, version.id) as connection:
                    column_counts.remove(connection, version.id)
            elif version.retention is not None:
                kept_from = now - microseconds(version.retention)
                if (version.first_at or now) < kept_from:
                    with _locked(self._store, version.id) as connection:
                        column_counts.delete_before(connection, version.id, kept_from)
        gauges = {each.id: self._measure(each, now) for each in self._to_publish(counted, now)}
        self._gauges = {key: each for key, each in gauges.items() if each.findings.n_rows}

    def forget_deleted(self) -> None:
        find = self._catalog.find
        self._gauges = {
            key: each for key, each in self._gauges.items() if find(each.model, each.version)
        }

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(
                f"chartwise_drift_{name}", description, labels=["model", "version", *labels]
            )

        rows = gauge("rows", "Recent rows that were compared with the training table.")
        drifting = gauge("columns", "Columns that are drifting in those rows.")
        largest = gauge("largest_distance", "The largest distance of any column.")
        distance = gauge("distance", "The distances of the five most drifting columns.", "column")
        for each in self._gauges.values():
            labels = [each.model, str(each.version)]
            rows.add_metric(labels, each.findings.n_rows)
            drifting.add_metric(labels, each.n_drifting)
            largest.add_metric(labels, each.largest_distance)
            # Names that are cut short may coincide.
            named = {c.name[:_MAX_LABEL_LENGTH]: c.distance for c in each.findings.columns[::-1]}
            for name, value in named.items():
                distance.add_metric([*labels, name], value)
        yield from (rows, drifting, largest, distance)

    def _to_publish(self, counted: list[CountedVersion], now: int) -> Iterator[CountedVersion]:
        """Of those used in the last day: the aliased versions, and each model's latest others."""
        aliased = {entry.id for entry in self._catalog.aliased()}
        n_others: dict[str, int] = defaultdict(int)
        for version in sorted(counted, key=lambda each: -(each.last_at or 0)):
            if version.model is not None and (version.last_at or 0) > now - microseconds(_DAY):
                n_others[version.model] += version.id not in aliased
                if version.id in aliased or n_others[version.model] <= _MAX_UNALIASED_VERSIONS:
                    yield version

    def _measure(self, version: CountedVersion, now: int) -> _Gauges:
        known, started = self._gauges.get(version.id), time.thread_time()
        if known and time.monotonic() < known.rests_until:
            return known
        with self._store.read() as connection:
            window = version.window or MonitoringSettings().window
            periods = _recent(column_counts.periods(connection, version.id), now, window)
            if known and known.periods == periods:
                return known
            findings = _compare(connection, version.id, periods)
        drifting = [column for column in findings.columns if column.drifting]
        return _Gauges(
            version.model or "",
            version.version or 0,
            periods,
            len(drifting),
            findings._replace(columns=drifting[:_MAX_NAMED_COLUMNS]),
            max((column.distance for column in findings.columns), default=0.0),
            time.monotonic() + _REST_FACTOR * (time.thread_time() - started),
        )


def _recent(periods: list[Period], now: int, window: float) -> list[Period]:
    """A whole day, since traffic varies by the hour, and more of the window if that is too few."""
    periods = [each for each in periods if each.last_at > now - microseconds(window)]
    n_later = accumulate((each.n_rows for each in periods), initial=0)
    return [
        each
        for each, n_rows in zip(periods, n_later, strict=False)
        if each.last_at > now - microseconds(_DAY) or n_rows < _MIN_GAUGE_ROWS
    ]


def _compare(connection: sa.Connection, version_id: int, periods: list[Period]) -> Findings:
    if not periods:
        return Findings([])
    counts = column_counts.total(connection, periods)
    # The distances of one row would tell a reader which bin each of its cells is in.
    is_public = counts.n_rows >= MIN_PUBLIC_ROWS
    return Findings(
        column_counts.load_reference(connection, version_id).compare(counts) if is_public else [],
        counts.n_rows,
        as_time(min(each.first_at for each in periods) / 1e6),
        as_time(max(each.last_at for each in periods) / 1e6),
    )


def column_notes(version: Version, findings: Findings) -> list[str]:
    # A version without a schema is of format 1, or else does not keep its table's columns.
    if version.schema is None and version.kind != "chart" and not findings.n_rows:
        if version.spec.get("dual"):
            return ["Columns are not compared, as a dual PCA takes others than it was fitted on."]
        return [
            "Columns are not compared, as artifact format 1 has no bins of them. Fit this version "
            "again. Only a chart, or a PCA of a long table that keeps all components, holds the "
            "training rows to derive them from."
        ]
    notes = []
    if 0 < findings.n_rows < MIN_PUBLIC_ROWS:
        notes.append(f"Columns are not compared on fewer than {MIN_PUBLIC_ROWS} rows.")
    elif 0 < findings.n_rows < MIN_ROWS:
        notes.append(f"No column counts as drifting on fewer than {MIN_ROWS} rows.")
    if findings.n_rows and version.n_features > MAX_COLUMNS:
        notes.append(
            f"Of {version.n_features:,} columns, the {MAX_COLUMNS:,} that were least often zero "
            "or missing in training are compared."
        )
    return notes
