"""Making a version whose probabilities are mended by another's recorded outcomes."""

import numpy as np

from chartwise import Limits
from chartwise.recalibration import fit_recalibration
from chartwise_service.logs import log
from chartwise_service.names import Ref
from chartwise_service.storage.bulk import take
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.predictions import JUDGED
from chartwise_service.storage.streams import Ledger
from chartwise_service.usecases.artifacts import load_model
from chartwise_service.usecases.monitoring.reading import Span, read
from chartwise_service.usecases.monitoring.reports import Reports
from chartwise_service.usecases.versions import Versions

# Enough to fix two numbers, and it bounds the time that the serving process spends on them.
_MOST_PAIRS = 100_000


class Recalibrator:
    def __init__(
        self, ledger: Ledger, reports: Reports, versions: Versions, objects: Objects, limits: Limits
    ) -> None:
        self._ledger, self._reports, self._versions = ledger, reports, versions
        self._objects, self._limits = objects, limits

    def recalibrate(self, name: str, ref: Ref, span: Span) -> int:
        """Return the new version's number. This blocks."""
        entry, version = self._reports.classifier(name, ref, "cannot be recalibrated")
        rows, statuses = read(self._ledger, entry, span, (*JUDGED, "status", "group_key"))
        pairs = take(rows, np.flatnonzero(~np.isnan(rows["outcome"]))[-_MOST_PAIRS:])
        model = load_model(self._objects, entry, self._limits)
        # Numbered by their first rows, so that the folds do not depend on this process's hashes.
        _, firsts, groups = np.unique(pairs["group_key"], return_index=True, return_inverse=True)
        recalibration = fit_recalibration(
            pairs["value"],
            pairs["outcome"],
            np.argsort(np.argsort(firsts))[groups] if len(firsts) < len(groups) else None,
            statuses=np.array(statuses, dtype=object)[pairs["status"]],
            seed=model.spec.seed,
        )
        mark = "Synthetic data. " if version.is_synthetic else ""
        number = self._versions.add(
            name,
            model.recalibrated(recalibration),
            f"{mark}Version {entry.version}, recalibrated on {recalibration.before.n:,} outcomes.",
        )
        log.info("version created", model=name, version=number, recalibrates=entry.version)
        return number
