"""Refusals that the service adds to the core's. Their HTTP statuses are the API's business."""

from collections.abc import Iterator

import msgspec

from chartwise.errors import ChartwiseError, Message, Segment


class NotFound(ChartwiseError):
    code = "not_found"


class Conflict(ChartwiseError):
    code = "conflict"


class PreconditionFailed(ChartwiseError):
    code = "precondition_failed"


class Unauthenticated(ChartwiseError):
    code = "unauthenticated"


class Forbidden(ChartwiseError):
    code = "forbidden"


class Overloaded(ChartwiseError):
    code = "overloaded"


class Unavailable(ChartwiseError):
    """Something that the request needs is down or damaged. The request itself is sound."""

    code = "unavailable"


class FitFailed(ChartwiseError):
    """A fit stopped through a fault of the service."""

    code = "fit_failed"


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    """An error in a form that can cross between processes, and wait in the database."""

    error_class: str
    code: str
    detail: str
    segments: tuple[Segment, ...] = ()
    """They hold the row, id, column and option, if the error names any."""


def as_failure(error: ChartwiseError) -> Failure:
    return Failure(type(error).__name__, error.code, error.detail, error.segments)


def as_error(failure: Failure) -> ChartwiseError:
    classes = {each.__name__: each for each in _descendants(ChartwiseError)}
    detail = Message(failure.segments) or failure.detail
    return classes.get(failure.error_class, FitFailed)(detail, failure.code)


def _descendants(base: type[ChartwiseError]) -> Iterator[type[ChartwiseError]]:
    for child in base.__subclasses__():
        yield child
        yield from _descendants(child)
