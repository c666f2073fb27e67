"""Every kind, as the tagged unions that decode specs and stored fits."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

from chartwise.base import Fit, Spec
from chartwise.errors import InvalidInput, quoted
from chartwise.steps import STEP_FITS

FITS: dict[type[Spec], type[Fit]] = {get_type_hints(fit)["spec"]: fit for fit in STEP_FITS}
KINDS = tuple(str(spec.__struct_config__.tag) for spec in FITS)

if TYPE_CHECKING:
    AnySpec = Spec
    AnyFit = Fit
else:
    AnySpec = reduce(or_, FITS.keys(), Spec if not FITS else next(iter(FITS)))
    AnyFit = reduce(or_, FITS.values(), Fit if not FITS else next(iter(FITS.values())))


def as_spec(spec: Any) -> Spec:
    """Check a spec, given as a dict or as a `Spec`, and fill in its defaults."""
    if isinstance(spec, Spec):
        # A constructor does not check types or ranges.
        spec = msgspec.to_builtins(spec)
    if not isinstance(spec, dict) or spec.get("kind") not in KINDS:
        raise InvalidInput(
            f"spec must be an object whose kind is one of {quoted(KINDS, len(KINDS))}.",
            "invalid_spec",
        )
    try:
        return msgspec.convert(spec, AnySpec)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"spec: {error}".replace("`$.", "`spec."), "invalid_spec") from None
