"""The register of kinds that stand alone or as steps of a pipeline. Add a new kind here."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, get_type_hints

from chartwise import charts, projections, supervised
from chartwise.kinds.base import Fit, Spec
from chartwise.numerics import kernels

STEP_FITS: tuple[type[Fit], ...] = (*charts.FITS, *projections.FITS, *supervised.FITS)
FIT_OF_STEP: dict[type[Spec], type[Fit]] = {get_type_hints(fit)["spec"]: fit for fit in STEP_FITS}

if TYPE_CHECKING:
    StepSpec = Spec
    StepFit = Fit
else:
    StepSpec = reduce(or_, FIT_OF_STEP.keys())
    StepFit = reduce(or_, FIT_OF_STEP.values())


def compile_kernels() -> None:
    """Compile every kind's kernels, or load them from the cache, so that no request waits."""
    charts.compile_kernels()
    kernels.compile_kernels()
