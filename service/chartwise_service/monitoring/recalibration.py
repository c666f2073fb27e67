"""Creating a version whose probabilities are recalibrated on recorded outcomes."""

import numpy as np
from msgspec.structs import replace

from chartwise import InvalidInput, Limits
from chartwise.recalibration import MIN_PAIRS, fit_recalibration
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.names import Ref
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.monitoring.monitor import Durations, is_pending
from chartwise_service.monitoring.reports import Reports, TimeRange, read_records
from chartwise_service.monitoring.store import MonitoringStore, clock, streams
from chartwise_service.monitoring.store.clock import microseconds
from chartwise_service.monitoring.store.predictions import PAIR_COLUMNS
from chartwise_service.registry.artifacts import load_model
from chartwise_service.registry.records import Entry, Version
from chartwise_service.registry.service import Versions

# Enough to fit two parameters, and it bounds the time that the serving process spends on them.
_MAX_PAIRS = 100_000
# Pending outcomes, as a share of the minority class. It bounds their effect on the mean log odds.
_MAX_PENDING_SHARE = 0.05


class Recalibrator:
    def __init__(
        self,
        store: MonitoringStore,
        reports: Reports,
        versions: Versions,
        objects: ObjectStore,
        limits: Limits,
    ) -> None:
        self._store, self._reports, self._versions = store, reports, versions
        self._objects, self._limits = objects, limits

    def recalibrate(self, name: str, ref: Ref, time_range: TimeRange) -> int:
        """Return the new version's number. This blocks."""
        entry, version = self._reports.classifier(name, ref, "cannot be recalibrated")
        onset = None if time_range.since else self._reports.onset(entry)
        if onset is None or microseconds(onset.timestamp()) > time_range.bounds()[1]:
            return self._recalibrate(entry, version, time_range)
        try:
            return self._recalibrate(entry, version, replace(time_range, since=onset))
        except InvalidInput as error:
            if error.code != "too_few_outcomes":
                raise
            raise InvalidInput(
                f"{error} Only predictions from the alarm's onset count, which is "
                f"{onset:%Y-%m-%dT%H:%M:%SZ}; set since to start elsewhere.",
                error.code,
            ) from None

    def _recalibrate(self, entry: Entry, version: Version, time_range: TimeRange) -> int:
        name = entry.model
        rows, statuses = read_records(
            self._store, entry, time_range, (*PAIR_COLUMNS, "status", "group_key")
        )
        if time_range.min_age is None:
            with self._store.read() as connection:
                wait = Durations.of(streams.load_settings(connection, name)).wait
            rows = _settled(rows, clock.now() - wait)
        pairs = take(rows, np.flatnonzero(~np.isnan(rows["outcome"]))[-_MAX_PAIRS:])
        model = load_model(self._objects, entry, self._limits)
        # Numbered by their first rows, so that the folds do not depend on this process's hashes.
        _, firsts, groups = np.unique(pairs["group_key"], return_index=True, return_inverse=True)
        recalibration = fit_recalibration(
            pairs["value"],
            pairs["outcome"],
            np.argsort(np.argsort(firsts))[groups] if len(firsts) < len(groups) else None,
            statuses=np.array(statuses, dtype=object)[pairs["status"]],
            seed=model.spec.seed,
            classes=model.fit.label_classes,
            threshold=spec.threshold if (spec := model.fit.classifier_spec) else 0.5,
        )
        mark = "Synthetic data. " if version.is_synthetic else ""
        number = self._versions.add(
            name,
            model.recalibrated(recalibration),
            f"{mark}Version {entry.version}, recalibrated on {recalibration.before.n:,} outcomes.",
        )
        log.info("version created", model=name, version=number, recalibrates=entry.version)
        return number


def _settled(rows: Rows, pending_from: int) -> Rows:
    """The longest run of rows, from the first, that the pending outcomes could hardly change.

    One class is often reported sooner, and the held-out check would share that bias.
    """
    y = rows["outcome"]
    n_pending = np.cumsum(is_pending(rows) & (rows["made_at"] >= pending_from))
    n_minority = np.minimum(np.nancumsum(y), np.nancumsum(1 - y))
    ends = np.flatnonzero(n_pending <= _MAX_PENDING_SHARE * n_minority)
    settled = take(rows, slice(ends[-1] + 1 if len(ends) else 0))
    n_settled, n_pairs = (int(np.isfinite(each).sum()) for each in (settled["outcome"], y))
    if n_settled < MIN_PAIRS <= n_pairs:
        raise InvalidInput(
            f"Recalibration needs {MIN_PAIRS} outcomes. There are {n_pairs:,}, but "
            f"{n_pending[-1]:,} more are awaited, and those that came first may not be typical. "
            "Send the rest, or set min_age to the longest usual delay in seconds: 0 uses them all.",
            "too_few_outcomes",
        )
    return settled
