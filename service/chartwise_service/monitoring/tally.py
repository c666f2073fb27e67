"""Brier loss and its parts: from rows, or from sums that rows can join and leave."""

from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.calibration import log_odds
from chartwise.calibration.curve import Pooled, isotonic
from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise_service.infrastructure.database.bulk import Rows
from chartwise_service.monitoring.store.predictions import LEFT_OUT

# In log odds, so that rare events are told apart too. Stored tallies depend on these.
_CELL_WIDTH = 0.02
_LAST_CELL = 500


class Figures(NamedTuple):
    n: int
    pending: int
    coverage: float | None = None
    brier: float | None = None
    miscalibration: float | None = None
    discrimination: float | None = None
    uncertainty: float | None = None


class Tally(msgspec.Struct):
    pending: int = 0
    loss: float = 0.0
    squared_outcomes: float = 0.0
    cells: dict[int, tuple[int, float]] = {}
    """For each narrow range of probabilities, its pairs and the sum of their outcomes."""

    def add(self, rows: Rows, sign: int = 1) -> None:
        p, y = self._add_totals(rows, sign)
        cells = np.clip(log_odds(p) // _CELL_WIDTH, -_LAST_CELL, _LAST_CELL).astype(np.int64)
        counts, sums = (np.bincount(cells + _LAST_CELL, weights) for weights in (None, y))
        for index in np.flatnonzero(counts).tolist():
            n, total = self.cells.pop(index - _LAST_CELL, (0, 0.0))
            if n := n + sign * int(counts[index]):
                self.cells[index - _LAST_CELL] = n, total + sign * float(sums[index])

    def figures(self) -> Figures:
        """As in a report, but for the pooling within cells, whose effect falls with n."""
        cells = np.array([self.cells[cell] for cell in sorted(self.cells)], np.float64)
        counts, sums = cells.reshape(-1, 2).T
        return self._figures(counts, sums / counts)

    @classmethod
    def exact_figures(cls, rows: Rows) -> Figures:
        totals = cls()
        p, y = totals._add_totals(rows, 1)
        pooled = Pooled.of(p, y, np.ones(len(p)))
        return totals._figures(pooled.weight, pooled.y)

    def _add_totals(self, rows: Rows, sign: int) -> tuple[FloatArray, FloatArray]:
        """Return the pairs."""
        paired = ~np.isnan(rows["value"] + rows["outcome"])
        p, y = rows["value"][paired], rows["outcome"][paired]
        self.pending += sign * count_pending(rows)
        self.loss += sign * float(np.square(p - y).sum())
        self.squared_outcomes += sign * float(np.square(y).sum())
        return p, y

    def _figures(self, counts: FloatArray, means: FloatArray) -> Figures:
        if not (n := int(counts.sum())):
            return Figures(0, self.pending, 0.0 if self.pending else None)
        share, brier = float(counts @ means) / n, max(self.loss / n, 0.0)
        uncertainty = max(self.squared_outcomes / n - share**2, 0.0)
        gain = float(counts @ (isotonic(means, counts) - share) ** 2) / n
        # The probabilities themselves are an isotonic fit, and pooling may have hidden theirs.
        gain = max(gain, uncertainty - brier)
        miscalibration = max(brier - uncertainty + gain, 0.0)
        coverage = n / (n + self.pending)
        return Figures(n, self.pending, coverage, brier, miscalibration, gain, uncertainty)


def is_pending(rows: Rows) -> BoolArray:
    """Nothing waits for the outcome of an abstention."""
    answered = ~np.isnan(rows["value"]) & (rows["standing"] != LEFT_OUT)
    pending: BoolArray = answered & np.isnan(rows["outcome"])
    return pending


def count_pending(rows: Rows) -> int:
    return int(is_pending(rows).sum())
