"""The calibration page, and its figures."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Literal

from litestar import Response, get
from litestar.di import NamedDependency
from litestar.params import FromPath

from chartwise import InvalidInput
from chartwise_service.api.contract import Contract
from chartwise_service.api.pages import links
from chartwise_service.api.pages.rendering import image, page
from chartwise_service.api.requests import AnyRequest, Query
from chartwise_service.api.spans import parse_span_query
from chartwise_service.names import parse_ref
from chartwise_service.usecases.browsing import VersionView
from chartwise_service.usecases.monitoring.reading import Span
from chartwise_service.usecases.services import Services

_CALIBRATION = links.MODEL + "/calibration"
_RANGES = {
    "1h": ("Last hour", timedelta(hours=1)),
    "24h": ("Last 24 hours", timedelta(days=1)),
    "7d": ("Last 7 days", timedelta(days=7)),
    "30d": ("Last 30 days", timedelta(days=30)),
    "90d": ("Last 90 days", timedelta(days=90)),
    "all": ("All time", None),
}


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

    def span(self) -> Span:
        if self.chosen_range == "custom":
            return Span(_in_utc(self.since), _in_utc(self.until))
        if (length := _RANGES[self.range][1]) is None:
            return Span()
        return Span((datetime.now(UTC) - length).replace(microsecond=0))


@get(_CALIBRATION, contract=Contract("read"))
async def calibration_page(
    request: AnyRequest, services: NamedDependency[Services], name: FromPath[str]
) -> Response[str]:
    query = parse_span_query(request, CalibrationQuery)
    view, span = await _view(services, name, query), query.span()
    reading = await services.dashboard.read(view.version, span)
    return await page(
        request,
        "calibration.html",
        view=view,
        reading=reading,
        span=span,
        ranges={key: words for key, (words, _) in _RANGES.items()},
        chosen_range=query.chosen_range,
    )


@get(_CALIBRATION + "/{figure:str}", contract=Contract("read"))
async def calibration_figure(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    figure: FromPath[str],
) -> Response[bytes]:
    query = parse_span_query(request, CalibrationQuery)
    version = (await _view(services, name, query)).version
    return image(await services.dashboard.draw(version, query.span(), figure, narrow=query.narrow))


async def _view(services: Services, name: str, query: CalibrationQuery) -> VersionView:
    ref = None if query.version is None else parse_ref(query.version)
    return await asyncio.to_thread(services.browsing.version, name, ref)


def _in_utc(time: datetime | None) -> datetime | None:
    if time is None or time.tzinfo is None:
        return time and time.replace(tzinfo=UTC)
    try:
        return time.astimezone(UTC)
    except OverflowError:
        raise InvalidInput(f"The time {time.isoformat()} is out of range.") from None


ROUTES = [calibration_page, calibration_figure]
