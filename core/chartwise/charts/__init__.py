"""Charts: local logistic regressions among each query's nearest training rows."""

import numpy as np

from chartwise.base import Fit, FitContext
from chartwise.charts.fit import ChartFit
from chartwise.charts.spec import ChartSpec
from chartwise.charts.surface import surface_distances, unfold
from chartwise.dataset import Dataset

__all__ = ["FITS", "ChartFit", "ChartSpec", "compile_kernels", "surface_distances", "unfold"]

FITS: tuple[type[Fit], ...] = (ChartFit,)


def compile_kernels() -> None:
    """Compile every kernel, or load it from the cache, so that no request waits for one."""
    X = np.eye(2)
    spec = ChartSpec(geometry="simplex", directions="pls", support_size=2, dimension=1, ridge=1.0)
    ChartFit.train(spec, Dataset(X, y=np.arange(2.0)), FitContext()).warm_up()
    surface_distances(X)
