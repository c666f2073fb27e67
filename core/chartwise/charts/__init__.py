"""Charts: local regressions among each query's nearest training rows."""

import numpy as np

from chartwise.charts.atlas import Atlas
from chartwise.charts.ensemble import Blender
from chartwise.charts.extent import Extent
from chartwise.charts.family import Bernoulli, Link
from chartwise.charts.fit import ChartFit
from chartwise.charts.kernels.layout import RESULT
from chartwise.charts.metric import Metric
from chartwise.charts.spec import ChartSpec
from chartwise.charts.surface import surface_distances, unfold
from chartwise.kinds.base import Fit

__all__ = ["FITS", "ChartFit", "ChartSpec", "compile_kernels", "surface_distances", "unfold"]

FITS: tuple[type[Fit], ...] = (ChartFit,)


def compile_kernels() -> None:
    """Compile every kernel, or load it from the cache, so that no request waits for one."""
    X = np.eye(2)
    Metric("relevance", np.arange(2), None, np.ones((2, 1))).apply(X)
    blender = Blender(np.ones(1), np.ones(1), (), Link(), Bernoulli(), tuned=False)
    blender(np.zeros((1, 1, 1), RESULT), ())
    Atlas(X, X[0], None, Bernoulli(), ChartSpec(), on_surface=False).visiting_order(X)
    Extent(None, None).flag(X, np.zeros(2, np.bool_))
    unfold(X, X[0])
    surface_distances(X)
