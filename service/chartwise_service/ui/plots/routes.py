"""Routes that list a version's plots, and draw one."""

from typing import Annotated

from litestar import Response, get
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import UNSET, Meta, UnsetType

from chartwise.plots import Format
from chartwise_service import codecs
from chartwise_service.infrastructure.http import access
from chartwise_service.infrastructure.http.contract import VERSION, Contract, Media
from chartwise_service.infrastructure.http.requests import (
    AnyRequest,
    Query,
    header,
    parse_query,
    query_of,
)
from chartwise_service.infrastructure.names import parse_ref
from chartwise_service.registry.routes import version_headers
from chartwise_service.ui.plots.service import PlotList, Plots, access_to

_MEDIA_TYPES: dict[Format, str] = {"svg": "image/svg+xml", "png": "image/png"}
_FORMATS = {media_type: format for format, media_type in _MEDIA_TYPES.items()}
IMAGE_HEADERS = {
    # An SVG is a document, and holds users' names. Nothing in it may run or fetch.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
    "Vary": "Accept",
}


class PlotQuery(Query, frozen=True, forbid_unknown_fields=False):
    """The other parameters are the plot's own options."""

    format: Annotated[
        Format | UnsetType, Meta(description="By default `Accept` decides, or else SVG.")
    ] = UNSET


@get(VERSION + "/plots", contract=Contract("read", {200: PlotList}))
async def list_plots(
    plots: NamedDependency[Plots], name: FromPath[str], ref: FromPath[str]
) -> Response[PlotList]:
    """List a version's plots, with the options of each and the scope that it needs."""
    listed = await plots.available(name, parse_ref(ref))
    return Response(listed, headers=version_headers(name, listed.version))


@get(
    VERSION + "/plots/{plot:str}",
    contract=Contract("read", {200: Media(tuple(_FORMATS))}, query=PlotQuery),
)
async def draw_plot(
    request: AnyRequest,
    plots: NamedDependency[Plots],
    name: FromPath[str],
    ref: FromPath[str],
    plot: FromPath[str],
) -> Response[bytes]:
    """Draw a plot, with its options in the query. One that shows training rows needs `manage`."""
    format = parse_query(request, PlotQuery).format
    if format is UNSET:
        format = _FORMATS[codecs.choose_format(header(request.scope, b"accept"), tuple(_FORMATS))]
    entry, offer = await plots.find(name, parse_ref(ref), plot)
    access.require(request.scope, access_to(offer))
    options = {key: value for key, value in query_of(request.scope).items() if key != "format"}
    image = await plots.draw(entry, offer, options, format)
    headers = IMAGE_HEADERS | version_headers(name, entry.version)
    return Response(image, media_type=_MEDIA_TYPES[format], headers=headers)


ROUTES = [list_plots, draw_plot]
