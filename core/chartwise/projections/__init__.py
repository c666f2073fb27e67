"""The projections kinds."""

from chartwise.base import Fit

FITS: tuple[type[Fit], ...] = ()
