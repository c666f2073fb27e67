"""The supervised kinds: discriminants, and linear and logistic regression."""

from chartwise.kinds.base import Fit
from chartwise.supervised.discriminant import DiscriminantFit
from chartwise.supervised.linear import LinearFit
from chartwise.supervised.logistic import LogisticFit

FITS: tuple[type[Fit], ...] = (DiscriminantFit, LinearFit, LogisticFit)
