"""Templates into replies, for pages and for their errors."""

import asyncio
from functools import cache, partial
from typing import Any

import jinja2
from litestar import MediaType, Response

from chartwise.calibration.alarm import FIRES_AT
from chartwise.data.levels import MIN_PUBLIC_ROWS
from chartwise_service.infrastructure.http import access
from chartwise_service.infrastructure.http.problems import problem_response, report
from chartwise_service.infrastructure.http.requests import AnyRequest, root_of
from chartwise_service.ui import columns, formats, wording
from chartwise_service.ui.commands import Commands
from chartwise_service.ui.links import Links
from chartwise_service.ui.plots.routes import IMAGE_HEADERS
from chartwise_service.ui.views import MAX_MOVES

PRIVATE = {
    "Cache-Control": "private, no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HEADERS = PRIVATE | {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # Under no-referrer, a browser would send the form with the Origin "null".
    "Referrer-Policy": "same-origin",
}
_CHALLENGE = 'Basic realm="chartwise", charset="UTF-8"'
_SIGN_IN = "Reload the page, and enter an API key as the password. Any user name will do."
_TITLES = {
    401: "A key is needed",
    403: "Not allowed",
    404: "Not found",
    422: "That cannot be shown",
}
# They keep a page small, and quick to render, whatever the model.
_BOUNDS = {
    "MAX_BOXES": 30,
    "MAX_LEVELS": 6,
    "MAX_COMPONENTS": 8,
    "MAX_CONFUSION_CLASSES": 20,
    "MAX_LISTED": 60,
    "MAX_MOVES": MAX_MOVES,
}


async def page(
    request: AnyRequest, template: str, status: int = 200, **values: Any
) -> Response[str]:
    values |= {"commands": Commands.of(request.scope), "may": partial(access.allows, request.scope)}
    return _reply(await asyncio.to_thread(_render, request, template, values), status, {})


def image(svg: bytes) -> Response[bytes]:
    return Response(svg, media_type="image/svg+xml", headers=PRIVATE | IMAGE_HEADERS)


def error_response(request: AnyRequest, error: Exception) -> Response[Any]:
    """A page under /ui, and a problem document elsewhere."""
    if not access.is_page(request.scope):
        return problem_response(request, error)
    problem, headers = report(request, error)
    if problem.status == 401:
        headers["WWW-Authenticate"] = _CHALLENGE
        if problem.code == "unauthenticated":
            problem.detail = _SIGN_IN
    elif problem.code == "not_found":
        problem.detail = "There is no page at this address."
    values = {"problem": problem, "title": _TITLES.get(problem.status, problem.title)}
    return _reply(_render(request, "error.html", values), problem.status, headers)


def _reply(html: str, status: int, headers: dict[str, str]) -> Response[str]:
    return Response(html, status_code=status, media_type=MediaType.HTML, headers=_HEADERS | headers)


def _render(request: AnyRequest, template: str, values: dict[str, Any]) -> str:
    return _environment().get_template(template).render(values, links=Links(root_of(request.scope)))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= formats.FILTERS
    environment.globals |= _BOUNDS | {"columns": columns, "wording": wording, "FIRES_AT": FIRES_AT}
    environment.globals["MIN_PUBLIC_ROWS"] = MIN_PUBLIC_ROWS
    return environment
