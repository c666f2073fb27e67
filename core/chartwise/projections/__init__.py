"""Projections: PCA with rank selection, EOF and DINEOF for gappy tables, and supervised PCA."""

from chartwise.base import Fit
from chartwise.projections.compiled import compile_kernels
from chartwise.projections.pca import PcaFit

FITS: tuple[type[Fit], ...] = (PcaFit,)

__all__ = ["FITS", "compile_kernels"]
