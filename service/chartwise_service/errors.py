"""Refusals that the service adds to the core's. Their HTTP statuses are the API's business."""

from chartwise.errors import ChartwiseError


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
