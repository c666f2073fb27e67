"""The OpenAPI document, and a page that shows it without the internet."""

import asyncio
from importlib.resources import files

from litestar import MediaType, Response, get
from litestar.openapi.plugins import SwaggerRenderPlugin
from litestar.static_files import create_static_files_router

from chartwise_service.infrastructure.http.contract import Contract
from chartwise_service.infrastructure.http.openapi import Json
from chartwise_service.infrastructure.http.requests import AnyRequest, prefix_of, root_of

_OPEN = Contract(None)
_ASSETS = "/docs/assets"


@get("/openapi.json", contract=_OPEN)
async def openapi_document(request: AnyRequest) -> Json:
    return await _document(request, prefix_of(request.scope))


@get("/docs", contract=_OPEN)
async def docs_page(request: AnyRequest) -> Response[bytes]:
    root = root_of(request.scope)
    swagger = SwaggerRenderPlugin(
        js_url=f"{root}{_ASSETS}/swagger-ui-bundle.js",
        css_url=f"{root}{_ASSETS}/swagger-ui.css",
        standalone_preset_js_url=f"{root}{_ASSETS}/swagger-ui-standalone-preset.js",
        favicon='<link rel="icon" href="data:,">',
    )
    page = swagger.render(request, await _document(request, f"{root}/"))
    return Response(page, media_type=MediaType.HTML)


async def _document(request: AnyRequest, server: str) -> Json:
    described: Json = await asyncio.to_thread(request.app.state["openapi"])
    return described | {"servers": [{"url": server}]} if server else described


ROUTES = [
    openapi_document,
    docs_page,
    create_static_files_router(
        _ASSETS, [str(files("litestar_offline_docs") / "static")], opt={"contract": _OPEN}
    ),
]
