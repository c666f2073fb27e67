"""Every kind, as the tagged unions that decode specs and stored fits."""

from contextlib import suppress
from typing import Any, TypeAlias, cast

import msgspec
import numpy as np

from chartwise.charts.spec import ChartSpec
from chartwise.data.labels import OutcomeType
from chartwise.errors import InvalidInput, failure_message, message, quoted
from chartwise.kinds.base import Fit, Spec
from chartwise.kinds.choices import choices_at
from chartwise.kinds.pipeline import PipelineFit, PipelineSpec
from chartwise.kinds.steps import FIT_OF_STEP, StepFit, StepSpec
from chartwise.supervised.external import ExternalFit, ExternalSpec

FITS: dict[type[Spec], type[Fit]] = {
    **FIT_OF_STEP,
    PipelineSpec: PipelineFit,
    ExternalSpec: ExternalFit,
}
KINDS = tuple(str(spec.__struct_config__.tag) for spec in FITS)
AnySpec: TypeAlias = StepSpec | PipelineSpec | ExternalSpec
AnyFit: TypeAlias = StepFit | PipelineFit | ExternalFit


def takes_missing(spec: Spec) -> bool:
    """Whether the model, or a pipeline's first step, deals with missing cells itself."""
    return FITS[type(spec.steps[0] if isinstance(spec, PipelineSpec) else spec)].accepts_missing


def with_outcome(spec: Spec, outcome: OutcomeType) -> Spec:
    """With this `outcome`, if the spec is of a chart that leaves it open, or ends in one."""
    if isinstance(spec, PipelineSpec):
        *earlier, last = spec.steps
        return msgspec.structs.replace(spec, steps=(*earlier, with_outcome(last, outcome)))
    is_open = isinstance(spec, ChartSpec) and spec.outcome is None
    return msgspec.structs.replace(spec, outcome=outcome) if is_open else spec


def as_spec(spec: Any) -> Spec:
    """Check a spec, given as a dict or as a `Spec`, and fill in its defaults."""
    # Copying a long list of cells would take a third of its fit's time.
    if isinstance(spec, dict) and not any(map(_may_hold_structs, spec.values())):
        with suppress(msgspec.ValidationError):
            return cast("Spec", msgspec.convert(spec, AnySpec))
    # A constructor does not check types or ranges, so a `Spec` is taken apart too.
    spec = msgspec.to_builtins(spec, enc_hook=_from_numpy)
    if not isinstance(spec, dict) or spec.get("kind") not in KINDS:
        raise InvalidInput(
            message("spec must be an object whose `kind` is one of {}.", quoted(KINDS, len(KINDS))),
            "invalid_spec",
        )
    try:
        return cast("Spec", msgspec.convert(spec, AnySpec))
    except msgspec.ValidationError as error:
        complaint, choices = failure_message(error, "spec"), choices_at(AnySpec, spec, error)
        raise InvalidInput(message("spec: {}.{}", complaint, choices), "invalid_spec") from None


def _may_hold_structs(option: Any) -> bool:
    values = option if isinstance(option, list | tuple) else [option]
    return any(issubclass(each, msgspec.Struct | dict) for each in set(map(type, values)))


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | range):
        return np.asarray(value).tolist()
    raise InvalidInput(
        f"spec holds {quoted([value])}; expected numbers, text, lists and dicts.", "invalid_spec"
    )
