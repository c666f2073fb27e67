"""The register of kinds that stand alone or as steps of a pipeline. Add a new kind here."""

from chartwise import charts, projections, supervised
from chartwise.base import Fit

STEP_FITS: tuple[type[Fit], ...] = (*charts.FITS, *projections.FITS, *supervised.FITS)


def compile_kernels() -> None:
    """Compile every kind's kernels, or load them from the cache, so that no request waits."""
    charts.compile_kernels()
