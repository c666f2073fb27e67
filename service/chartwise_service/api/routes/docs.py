"""The OpenAPI document, and a page that shows it without the internet."""

import asyncio
from importlib.resources import files

from litestar import MediaType, Response, get
from litestar.openapi.plugins import SwaggerRenderPlugin
from litestar.static_files import create_static_files_router

from chartwise_service.api.contract import Contract
from chartwise_service.api.openapi import document
from chartwise_service.api.requests import AnyRequest

_OPEN = Contract(None)
_ASSETS = "/docs/assets"
_SWAGGER = SwaggerRenderPlugin(
    js_url=f"{_ASSETS}/swagger-ui-bundle.js",
    css_url=f"{_ASSETS}/swagger-ui.css",
    standalone_preset_js_url=f"{_ASSETS}/swagger-ui-standalone-preset.js",
    favicon='<link rel="icon" href="data:,">',
)


@get("/openapi.json", contract=_OPEN)
async def openapi_document(request: AnyRequest) -> dict[str, object]:
    return await asyncio.to_thread(document, request.app)


@get("/docs", contract=_OPEN)
async def docs_page(request: AnyRequest) -> Response[bytes]:
    page = _SWAGGER.render(request, await asyncio.to_thread(document, request.app))
    return Response(page, media_type=MediaType.HTML)


ROUTES = [
    openapi_document,
    docs_page,
    create_static_files_router(
        _ASSETS, [str(files("litestar_offline_docs") / "static")], opt={"contract": _OPEN}
    ),
]
