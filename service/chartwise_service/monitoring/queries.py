"""A span of time in a request, as people type it."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from chartwise.errors import InvalidInput, quoted
from chartwise_service.infrastructure.http.requests import (
    AnyRequest,
    VersionQuery,
    parse_fields,
    query_of,
)
from chartwise_service.monitoring.reading import Span

T = TypeVar("T")
Since = Annotated[
    datetime | None,
    Meta(description="Only predictions made from this time on. Without a zone, it is UTC."),
]
Until = Annotated[datetime | None, Meta(description="Only predictions made before this time.")]
MinAge = Annotated[
    Annotated[float, Meta(ge=0, le=1e10)] | None,
    Meta(description="Leave out predictions younger than this, in seconds."),
]


class SpanQuery(VersionQuery, frozen=True):
    since: Since = None
    until: Until = None
    min_age: MinAge = None

    @property
    def span(self) -> Span:
        return Span(self.since, self.until, self.min_age)


def parse_span_query(request: AnyRequest, query_type: type[T], body: Any = None) -> T:
    """Read a query, with any fields of a body, taking times as people type them."""
    fields = query_of(request.scope)
    for name in fields.keys() & (body or {}).keys():
        raise InvalidInput(f"{name} is in both the query and the body; keep one.", "repeated_field")
    fields |= body or {}
    for name in fields.keys() & {"since", "until"}:
        # A form sends an empty box too.
        if (given := fields.pop(name)) not in ("", None):
            fields[name] = _iso_time(name, given)
    return parse_fields(fields, query_type)


def _iso_time(name: str, given: object) -> str:
    # The + of a zone arrives as a space unless it is escaped.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", str(given))
    with suppress(ValueError):
        # Digits alone could be a year, a date or a count of seconds.
        if not text.isdecimal():
            return datetime.fromisoformat(text).isoformat()
    raise InvalidInput(
        f"{name} is {quoted([given])}; write a time such as 2027-01-31 or 2027-01-31T09:00:00Z."
    )
