"""Errors as RFC 9457 problem documents. This is the one place that gives them statuses."""

from http import HTTPStatus
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException

from chartwise.errors import ChartwiseError, InvalidInput, LimitExceeded, Segment, quoted
from chartwise_service.codecs.errors import NotAcceptable, Undecodable, UnsupportedMediaType
from chartwise_service.codecs.media import JSON
from chartwise_service.infrastructure import errors
from chartwise_service.infrastructure.logs import log

MEDIA_TYPE = "application/problem+json"
_NAMED = ("row", "id", "column", "option")
_STATUSES: dict[type[ChartwiseError], int] = {
    Undecodable: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    NotAcceptable: 406,
    errors.Conflict: 409,
    errors.PreconditionFailed: 412,
    LimitExceeded: 413,
    UnsupportedMediaType: 415,
    InvalidInput: 422,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
}


class Problem(msgspec.Struct, omit_defaults=True):
    """An error. `code` is stable, and `detail` names the cause and the remedy.

    `row`, `id`, `column` and `option` are the first of each that it names. `segments` is `detail`
    in pieces, with all that it names.
    """

    type: str
    title: str
    status: int
    code: str
    detail: str
    row: int | None = None
    id: str | None = None
    column: str | int | None = None
    option: str | None = None
    segments: tuple[Segment, ...] = ()


class ProtocolError(msgspec.Struct, omit_defaults=True):
    """An error under `/v2`, whose clients show `error`. The other fields are as in a problem."""

    error: str
    code: str
    row: int | None = None
    id: str | None = None
    column: str | int | None = None
    option: str | None = None


def is_protocol(path: str) -> bool:
    return path.lstrip("/").partition("/")[0] == "v2"


def as_problem(error: Exception) -> Problem:
    named: dict[str, Any] = {}
    if isinstance(error, ChartwiseError):
        status = next((_STATUSES[base] for base in type(error).mro() if base in _STATUSES), 500)
        code, detail = error.code, error.detail
        named = {name: getattr(error, name) for name in (*_NAMED, "segments")}
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
        code = HTTPStatus(status).name.lower()
    else:
        status, code = 500, "internal_error"
        detail = "The request failed through a fault in chartwise; the server's log has details."
    return Problem("about:blank", HTTPStatus(status).phrase, status, code, detail, **named)


def report(request: Request[Any, Any, Any], error: Exception) -> tuple[Problem, dict[str, str]]:
    """Note a request's failure for the log, and return the problem and the headers to send."""
    problem = as_problem(error)
    headers = dict(getattr(error, "headers", None) or {})
    if problem.code == "not_found":
        problem.detail = f"There is no route {quoted([request.scope['path']])}; /docs lists them."
    elif problem.status == 405:
        problem.detail = f"This route takes {headers['allow']}, not {request.method}."
    elif problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    elif problem.status in (429, 503):
        headers["Retry-After"] = "1"
    elif problem.code == "internal_error":
        log.error("request failed", exc_info=error)
    if problem.status == 503 and error.__cause__:
        request.scope["state"]["cause"] = str(error.__cause__).partition("\n")[0]
    request.scope["state"]["problem"] = problem.code
    return problem, headers


def problem_response(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    problem, headers = report(request, error)
    body, media_type = msgspec.json.encode(problem), MEDIA_TYPE
    if is_protocol(request.scope["path"]):
        named = {name: getattr(problem, name) for name in _NAMED}
        body = msgspec.json.encode(ProtocolError(problem.detail, problem.code, **named))
        media_type = JSON
    return Response(body, status_code=problem.status, media_type=media_type, headers=headers)
