"""How a fit reads its request, and showing that without fitting anything. Calls block."""

from typing import Annotated, Any

import msgspec

from chartwise.data.labels import OutcomeType, as_outcomes
from chartwise.data.schema import Column, ReadOptions
from chartwise.errors import InvalidInput, message
from chartwise.kinds.base import Spec
from chartwise.kinds.registry import as_spec, with_outcome
from chartwise.model import read_training_table
from chartwise_service.codecs import Decoded, FitForm

_OUTCOME_WORDS = {"classes": "classes", "number": "a number", None: "nothing"}


class Inspection(msgspec.Struct, frozen=True):
    """A table as a fit would read it. `warnings` says what the reader left out or changed."""

    n_rows: int
    ids: list[str] | None
    schema: tuple[Column, ...]
    set_aside: tuple[str, ...]
    read_options: ReadOptions
    warnings: tuple[str, ...]
    outcome: Annotated[
        OutcomeType | None,
        msgspec.Meta(description="What the model would predict. Null without outcomes."),
    ]


def spec_of(request: Decoded[Any]) -> Spec:
    """The checked spec of a `TrainingForm`, with what the request says of its outcomes."""
    form = request.fields
    spec = as_spec(form.spec if isinstance(form, FitForm) else {"kind": "chart"} | form.spec)
    if form.outcome or request.is_y_categorical:
        spec = with_outcome(spec, form.outcome or "classes")
    if form.outcome not in (None, spec.outcome_type):
        raise InvalidInput(
            message(
                "`outcome` is '{}', but with this spec the {} model predicts {}; leave it out, or "
                "change the spec.",
                form.outcome,
                spec.kind,
                _OUTCOME_WORDS[spec.outcome_type],
            ),
            "invalid_spec",
        )
    return spec


def inspect_table(request: Decoded[Any]) -> Inspection:
    """`request` has a `TrainingForm`. It is refused as its fit would be."""
    table, spec, outcome = request.table, spec_of(request), None
    assert table is not None
    found = read_training_table(spec, table, request.set_aside, request.na, request.keep)
    if request.y is not None:
        outcome = spec.for_outcomes(as_outcomes(request.y)).outcome_type
    schema = found.schema
    return Inspection(
        len(found.X),
        request.row_ids,
        schema.describe() or (),
        schema.set_aside,
        schema.read_options,
        found.notes,
        outcome,
    )
