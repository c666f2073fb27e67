"""The list of models, a model's page, and what every page needs."""

import asyncio

from litestar import Response, get
from litestar.datastructures import CacheControlHeader
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.response import Redirect
from litestar.static_files import create_static_files_router

from chartwise_service.api.access import PAGES
from chartwise_service.api.contract import Contract
from chartwise_service.api.pages import links
from chartwise_service.api.pages.rendering import page
from chartwise_service.api.proxies import root_of
from chartwise_service.api.requests import AnyRequest, PageQuery, parse_query
from chartwise_service.usecases.services import Services


class ListQuery(PageQuery, frozen=True, forbid_unknown_fields=False):
    """Links gather parameters as they are passed around, so pages ignore unknown ones."""


@get("/", contract=Contract(None))
async def home(request: AnyRequest) -> Redirect:
    return Redirect(root_of(request.scope) + PAGES)


@get(PAGES, contract=Contract("read"))
async def models_page(request: AnyRequest, services: NamedDependency[Services]) -> Response[str]:
    cursor = parse_query(request, ListQuery).cursor
    view = await asyncio.to_thread(services.browsing.models, cursor)
    return await page(request, "models.html", view=view, cursor=cursor)


@get(links.MODEL, contract=Contract("read"))
async def model_page(
    request: AnyRequest, services: NamedDependency[Services], name: FromPath[str]
) -> Response[str]:
    cursor = parse_query(request, ListQuery).after_number or None
    view = await asyncio.to_thread(services.browsing.model, name, cursor)
    return await page(request, "model.html", view=view, cursor=cursor)


ROUTES = [
    home,
    models_page,
    model_page,
    # Open to all, as the page that asks for a key needs them too.
    create_static_files_router(
        links.ASSETS,
        [links.ASSET_FOLDER],
        name="page_assets",
        cache_control=CacheControlHeader(max_age=86_400),
        opt={"contract": Contract(None)},
    ),
]
