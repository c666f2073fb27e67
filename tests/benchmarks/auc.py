"""How often the 95% interval for the AUC holds the true one, in binormal samples."""

import sys

import numpy as np
from scipy.special import expit, ndtr, ndtri

from chartwise.calibration.curve import Pooled
from chartwise.calibration.roc import auc_interval
from tests.benchmarks.timing import Figure, report

SAMPLES = 2000
SITUATIONS = {
    "200 + 200 rows, AUC 0.8": {"sizes": (200, 200), "auc": 0.8},
    "10 + 10 rows, AUC 0.7": {"sizes": (10, 10), "auc": 0.7},
    "15 + 500 rows, AUC 0.9": {"sizes": (15, 500), "auc": 0.9},
    "30 + 30 rows, AUC 0.99": {"sizes": (30, 30), "auc": 0.99},
    "Three tied values": {"sizes": (60, 60), "auc": 0.8, "is_tied": True},
    "Lognormal weights": {"sizes": (100, 100), "auc": 0.8, "spread": 1.0},
    "15 + 15 groups of 10": {"sizes": (15, 15), "auc": 0.8, "repeats": 10},
}


def coverage(samples, sizes, auc, is_tied=False, spread=0.0, repeats=1):
    random, gap, cuts = np.random.default_rng(0), np.sqrt(2) * ndtri(auc), np.array([0.0, 1.0])
    if is_tied:
        above, below = (np.diff(ndtr(cuts - mean), prepend=0, append=1) for mean in (gap, 0))
        auc = above @ (below.cumsum() - below / 2)
    y, groups = np.repeat([1.0, 0.0], sizes).repeat(repeats), np.arange(sum(sizes)).repeat(repeats)
    held = 0
    for _ in range(samples):
        z = gap * y + 0.8 * random.normal(size=sum(sizes))[groups] + random.normal(0, 0.6, len(y))
        p, w = (
            expit(1.0 * cuts.searchsorted(z) if is_tied else z),
            random.lognormal(0, spread, len(y)),
        )
        pooled = Pooled.of(p, y, w)
        lower, upper = auc_interval(pooled.auc(), pooled, y, w, groups if repeats > 1 else None)
        held += lower <= auc <= upper
    return held / samples


def figures():
    for name, situation in SITUATIONS.items():
        yield Figure(f"Coverage: {name}", coverage(SAMPLES, **situation), 0.93)


if __name__ == "__main__":
    sys.exit(report(figures()))
