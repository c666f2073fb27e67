"""Routes that list, show, export and delete models and versions."""

import asyncio
from functools import partial
from typing import Annotated, Any

from litestar import Response, delete, get
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import UNSET, Meta, UnsetType

from chartwise_service import codecs
from chartwise_service.api.contract import MODEL, VERSION, Contract, Media
from chartwise_service.api.requests import AnyRequest, PageQuery, Query, header, parse_query
from chartwise_service.names import parse_ref
from chartwise_service.storage.records import ListedVersion, ModelInfo, Version
from chartwise_service.usecases.batches import LONG
from chartwise_service.usecases.fitted import encode_fitted
from chartwise_service.usecases.services import Services
from chartwise_service.usecases.versions import Page

ZIP = "application/zip"


class ForceQuery(Query, frozen=True):
    force: Annotated[bool, Meta(description="Delete even what an alias points to.")] = False


class FittedQuery(Query, frozen=True):
    array: Annotated[
        str | UnsetType, Meta(description="Only this array. Every format but JSON needs one.")
    ] = UNSET


def naming(model: str, version: int) -> dict[str, str]:
    """The headers that say which version a reply is from."""
    return {"Chartwise-Model": model, "Chartwise-Version": str(version)}


@get("/v1/models", contract=Contract("read", {200: Page[ModelInfo]}, query=PageQuery))
async def list_models(request: AnyRequest, services: NamedDependency[Services]) -> Page[ModelInfo]:
    """List the models, by name."""
    query = parse_query(request, PageQuery)
    return await asyncio.to_thread(services.versions.list_models, query.cursor, query.limit)


@get(MODEL, contract=Contract("read", {200: ModelInfo}))
async def get_model(services: NamedDependency[Services], name: FromPath[str]) -> ModelInfo:
    """Show a model's aliases and its latest version."""
    return await asyncio.to_thread(services.versions.model, name)


@delete(MODEL, contract=Contract("manage", {204: None}, query=ForceQuery))
async def delete_model(
    request: AnyRequest, services: NamedDependency[Services], name: FromPath[str]
) -> None:
    """Delete every version of a model. Their numbers are never used again."""
    force = parse_query(request, ForceQuery).force
    await asyncio.to_thread(services.versions.delete_model, name, force=force)


@get(MODEL + "/versions", contract=Contract("read", {200: Page[ListedVersion]}, query=PageQuery))
async def list_versions(
    request: AnyRequest, services: NamedDependency[Services], name: FromPath[str]
) -> Page[ListedVersion]:
    """List a model's versions, oldest first."""
    query = parse_query(request, PageQuery)
    after = query.after_number
    return await asyncio.to_thread(services.versions.list_versions, name, after, query.limit)


@get(VERSION, contract=Contract("read", {200: Version}))
async def get_version(
    services: NamedDependency[Services], name: FromPath[str], ref: FromPath[str]
) -> Response[Version]:
    """Show a version."""
    version = await asyncio.to_thread(services.versions.version, name, parse_ref(ref))
    return Response(version, headers=naming(name, version.version))


@delete(VERSION, contract=Contract("manage", {204: None}, query=ForceQuery))
async def delete_version(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    ref: FromPath[str],
) -> None:
    """Delete a version, with its artifact and its records."""
    force = parse_query(request, ForceQuery).force
    await asyncio.to_thread(services.versions.delete_version, name, parse_ref(ref), force=force)


@get(
    VERSION + "/fitted",
    contract=Contract("manage", {200: dict[str, Any]}, query=FittedQuery, gives_files=True),
)
async def get_fitted(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[bytes]:
    """Show the fitted arrays that grow with the table. They can reveal training rows."""
    array = parse_query(request, FittedQuery).array or None
    media_type = codecs.choose_format(header(request.scope, b"accept"))
    entry, model = await services.inference.open(name, parse_ref(ref))
    body = await services.batches.run(LONG, partial(encode_fitted, model, array, media_type))
    return Response(body, media_type=media_type, headers=naming(name, entry.version))


@get(VERSION + "/artifact", contract=Contract("manage", {200: Media((ZIP,))}))
async def export_artifact(
    services: NamedDependency[Services], name: FromPath[str], ref: FromPath[str]
) -> Response[bytes]:
    """Download a version's artifact, for `chartwise.load` or for another server."""
    export = partial(services.versions.export, name, parse_ref(ref))
    entry, data = await services.batches.run(LONG, export)
    attachment = {"Content-Disposition": f'attachment; filename="{name}-{entry.version}.zip"'}
    return Response(data, media_type=ZIP, headers=naming(name, entry.version) | attachment)


ROUTES = [
    list_models,
    get_model,
    delete_model,
    list_versions,
    get_version,
    delete_version,
    get_fitted,
    export_artifact,
]
