"""The pages, and their figures."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal

from litestar import Response, get, post
from litestar.datastructures import CacheControlHeader
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.response import Redirect
from litestar.static_files import create_static_files_router

from chartwise import InvalidInput, LimitExceeded
from chartwise_service import codecs
from chartwise_service.codecs.media import CSV
from chartwise_service.inference.service import Inference
from chartwise_service.infrastructure.errors import Unauthenticated, Unavailable
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor
from chartwise_service.infrastructure.http import access
from chartwise_service.infrastructure.http.access import PAGES
from chartwise_service.infrastructure.http.contract import Contract
from chartwise_service.infrastructure.http.problems import as_problem
from chartwise_service.infrastructure.http.requests import (
    AnyRequest,
    PageQuery,
    Query,
    parse_query,
    read_body,
    root_of,
)
from chartwise_service.infrastructure.keys import Access
from chartwise_service.infrastructure.names import parse_ref
from chartwise_service.monitoring.reports import TimeRange
from chartwise_service.monitoring.routes import parse_time_range_query
from chartwise_service.registry.cache import ModelCache
from chartwise_service.ui import columns, links, trial
from chartwise_service.ui.dashboard import Dashboard
from chartwise_service.ui.plots.service import Plots, access_to
from chartwise_service.ui.rendering import PRIVATE, image, page
from chartwise_service.ui.trial import RowForm
from chartwise_service.ui.views import VersionView, Views

_MAX_FORM_BYTES = 4 * 2**20
_CALIBRATION = links.MODEL + "/calibration"
_RANGES = {
    "1h": ("Last hour", timedelta(hours=1)),
    "24h": ("Last 24 hours", timedelta(days=1)),
    "7d": ("Last 7 days", timedelta(days=7)),
    "30d": ("Last 30 days", timedelta(days=30)),
    "90d": ("Last 90 days", timedelta(days=90)),
    "all": ("All time", None),
}


class ListQuery(PageQuery, frozen=True, forbid_unknown_fields=False):
    """Links gather parameters as they are passed around, so pages ignore unknown ones."""


class ScopeQuery(Query, frozen=True, forbid_unknown_fields=False):
    scope: Access = "read"


class ImageQuery(Query, frozen=True, forbid_unknown_fields=False):
    narrow: bool = False


class CalibrationQuery(Query, frozen=True, forbid_unknown_fields=False):
    version: str | None = None
    range: Literal["1h", "24h", "7d", "30d", "90d", "all"] = "30d"
    since: datetime | None = None
    until: datetime | None = None
    narrow: bool = False

    @property
    def chosen_range(self) -> str:
        """Either time takes the place of `range`."""
        return "custom" if self.since or self.until else self.range

    def time_range(self) -> TimeRange:
        if self.chosen_range == "custom":
            return TimeRange(_in_utc(self.since), _in_utc(self.until))
        if (length := _RANGES[self.range][1]) is None:
            return TimeRange()
        return TimeRange((datetime.now(UTC) - length).replace(microsecond=0))


@get("/", contract=Contract(None))
async def home(request: AnyRequest) -> Redirect:
    return Redirect(root_of(request.scope) + PAGES)


@get(PAGES, contract=Contract("read"))
async def models_page(request: AnyRequest, views: NamedDependency[Views]) -> Response[str]:
    cursor = parse_query(request, ListQuery).cursor
    view = await asyncio.to_thread(views.models, cursor)
    return await page(request, "models.html", view=view, cursor=cursor)


@get(links.MODEL, contract=Contract("read"))
async def model_page(
    request: AnyRequest, views: NamedDependency[Views], name: FromPath[str]
) -> Response[str]:
    cursor = parse_query(request, ListQuery).after_number or None
    view = await asyncio.to_thread(views.model, name, cursor)
    return await page(request, "model.html", view=view, cursor=cursor)


@get(links.VERSION, contract=Contract("read"))
async def version_page(
    request: AnyRequest,
    views: NamedDependency[Views],
    plots: NamedDependency[Plots],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[str]:
    # A browser asks for another password only after a 401.
    if not access.allows(request.scope, scope := parse_query(request, ScopeQuery).scope):
        raise Unauthenticated(
            f"Reload the page, and enter a key with the scope '{scope}' as the password.",
            "scope_too_small",
        )
    view = await asyncio.to_thread(views.version, name, parse_ref(ref))
    form = RowForm(view.version.spec["absent"], view.version.spec["unknown"])
    return await _page(request, plots, view, form)


@post(links.VERSION, contract=Contract("predict"))
async def try_row(
    request: AnyRequest,
    views: NamedDependency[Views],
    cache: NamedDependency[ModelCache],
    inference: NamedDependency[Inference],
    executor: NamedDependency[BoundedExecutor],
    plots: NamedDependency[Plots],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[str]:
    body = await read_body(request.scope, request.receive, _MAX_FORM_BYTES)
    view = await asyncio.to_thread(views.version, name, parse_ref(ref))
    form = await asyncio.to_thread(RowForm.read, body, view.version.spec)
    loaded = await cache.open(name, view.version.version)
    try:
        answer = await trial.try_form(inference, executor, loaded, form)
    except (InvalidInput, LimitExceeded, codecs.Undecodable, codecs.UnsupportedMediaType) as error:
        return await _page(request, plots, view, form, as_problem(error).status, refusal=error)
    return await _page(request, plots, view, form, answer=answer)


@get(links.VERSION + "/plots/{plot:str}", contract=Contract("read"))
async def plot_image(
    request: AnyRequest,
    plots: NamedDependency[Plots],
    name: FromPath[str],
    ref: FromPath[str],
    plot: FromPath[str],
) -> Response[bytes]:
    entry, offer = await plots.find(name, parse_ref(ref), plot)
    access.require(request.scope, access_to(offer))
    narrow = parse_query(request, ImageQuery).narrow
    return image(await plots.draw(entry, offer, {}, "svg", narrow=narrow))


@get(links.VERSION + "/row.csv", contract=Contract("read"))
async def blank_row(
    views: NamedDependency[Views],
    executor: NamedDependency[BoundedExecutor],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[bytes]:
    version = (await asyncio.to_thread(views.version, name, parse_ref(ref))).version
    body = await executor.run(LONG, partial(columns.blank_row, version))
    attachment = {"Content-Disposition": f'attachment; filename="{name}-row.csv"'}
    return Response(body, media_type=CSV, headers=PRIVATE | attachment)


async def _page(
    request: AnyRequest,
    plots: Plots,
    view: VersionView,
    form: RowForm,
    status: int = 200,
    *,
    answer: trial.Trial | None = None,
    refusal: Exception | None = None,
) -> Response[str]:
    # The rest of the page needs no artifact, and is wanted most when that is broken.
    try:
        listed = await plots.available(view.version.model, view.version.version)
        items, outage = listed.items, None
    except Unavailable as error:
        items, outage = [], error
    shown = {"form": form, "trial": answer, "refusal": refusal, "plots": items, "outage": outage}
    return await page(request, "version.html", status, view=view, **shown)


@get(_CALIBRATION, contract=Contract("read"))
async def calibration_page(
    request: AnyRequest,
    views: NamedDependency[Views],
    dashboard: NamedDependency[Dashboard],
    name: FromPath[str],
) -> Response[str]:
    query = parse_time_range_query(request, CalibrationQuery)
    view, time_range = await _view(views, name, query), query.time_range()
    reading = await dashboard.read(view.version, time_range)
    return await page(
        request,
        "calibration.html",
        view=view,
        reading=reading,
        time_range=time_range,
        ranges={key: words for key, (words, _) in _RANGES.items()},
        chosen_range=query.chosen_range,
    )


@get(_CALIBRATION + "/{figure:str}", contract=Contract("read"))
async def calibration_figure(
    request: AnyRequest,
    views: NamedDependency[Views],
    dashboard: NamedDependency[Dashboard],
    name: FromPath[str],
    figure: FromPath[str],
) -> Response[bytes]:
    query = parse_time_range_query(request, CalibrationQuery)
    version = (await _view(views, name, query)).version
    return image(await dashboard.draw(version, query.time_range(), figure, narrow=query.narrow))


async def _view(views: Views, name: str, query: CalibrationQuery) -> VersionView:
    ref = None if query.version is None else parse_ref(query.version)
    return await asyncio.to_thread(views.version, name, ref)


def _in_utc(time: datetime | None) -> datetime | None:
    if time is None or time.tzinfo is None:
        return time and time.replace(tzinfo=UTC)
    try:
        return time.astimezone(UTC)
    except OverflowError:
        raise InvalidInput(f"The time {time.isoformat()} is out of range.") from None


ROUTES = [
    home,
    models_page,
    model_page,
    version_page,
    try_row,
    plot_image,
    blank_row,
    calibration_page,
    calibration_figure,
    # Open to all, as the page that asks for a key needs them too.
    create_static_files_router(
        links.ASSETS,
        [links.ASSET_FOLDER],
        name="page_assets",
        cache_control=CacheControlHeader(max_age=86_400),
        opt={"contract": Contract(None)},
    ),
]
