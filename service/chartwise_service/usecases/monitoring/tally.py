"""Sums from which Brier loss and its parts follow, and which rows can join and leave."""

from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.calibration import log_odds
from chartwise.calibration.curve import isotonic
from chartwise_service.storage.bulk import Rows
from chartwise_service.storage.predictions import LEFT_OUT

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
        answered = ~np.isnan(rows["value"]) & (rows["standing"] != LEFT_OUT)
        paired = answered & ~np.isnan(rows["outcome"])
        p, y = rows["value"][paired], rows["outcome"][paired]
        self.pending += sign * (int(answered.sum()) - len(p))
        self.loss += sign * float(np.square(p - y).sum())
        self.squared_outcomes += sign * float(np.square(y).sum())
        cells = np.clip(log_odds(p) // _CELL_WIDTH, -_LAST_CELL, _LAST_CELL).astype(np.int64)
        counts, sums = (np.bincount(cells + _LAST_CELL, weights) for weights in (None, y))
        for index in np.flatnonzero(counts).tolist():
            n, total = self.cells.pop(index - _LAST_CELL, (0, 0.0))
            if n := n + sign * int(counts[index]):
                self.cells[index - _LAST_CELL] = n, total + sign * float(sums[index])

    def figures(self) -> Figures:
        """As in a report, but for the pooling of probabilities within a cell."""
        if not self.cells:
            return Figures(0, self.pending, 0.0 if self.pending else None)
        counts, sums = np.array([self.cells[cell] for cell in sorted(self.cells)], np.float64).T
        n = int(counts.sum())
        share, brier = float(sums.sum()) / n, max(self.loss / n, 0.0)
        uncertainty = max(self.squared_outcomes / n - share**2, 0.0)
        gain = float(counts @ (isotonic(sums / counts, counts) - share) ** 2) / n
        # The probabilities themselves are an isotonic fit, and pooling may have hidden theirs.
        gain = max(gain, uncertainty - brier)
        miscalibration = max(brier - uncertainty + gain, 0.0)
        coverage = n / (n + self.pending)
        return Figures(n, self.pending, coverage, brier, miscalibration, gain, uncertainty)
