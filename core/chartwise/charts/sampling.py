"""Seeded samples of a large table."""

import numpy as np

from chartwise.numerics.arrays import FloatArray, IntArray


def balanced_sample(
    y: FloatArray, weights: FloatArray, most: int, seed: int
) -> tuple[IntArray, FloatArray]:
    """At most `most` ascending rows that have weight, and how many rows each stands for.

    The rarer class gets up to half of the places, since it is what the rest is judged by.
    """
    random = np.random.default_rng(seed)
    rare, common = sorted(
        (np.flatnonzero((weights > 0) & side) for side in (y >= 0.5, y < 0.5)), key=len
    )
    n_rare = min(len(rare), most // 2)
    stands_for = np.zeros(len(y))
    for rows, count in ((rare, n_rare), (common, min(len(common), most - n_rare))):
        stands_for[random.choice(rows, count, replace=False)] = len(rows) / max(count, 1)
    sample = np.flatnonzero(stands_for)
    return sample, stands_for[sample]
