"""Projections: PCA with rank selection, EOF and DINEOF for gappy tables, and supervised PCA."""

from chartwise.kinds.base import Fit
from chartwise.projections.dineof import DineofFit
from chartwise.projections.eof import EofFit
from chartwise.projections.ispca import IspcaFit
from chartwise.projections.pca import PcaFit
from chartwise.projections.spca import SpcaFit

FITS: tuple[type[Fit], ...] = (PcaFit, EofFit, DineofFit, SpcaFit, IspcaFit)

__all__ = ["FITS"]
