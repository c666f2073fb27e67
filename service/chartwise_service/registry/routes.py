"""Routes for models, versions and aliases. An alias's ETag is its version's number."""

import asyncio
from functools import partial
from typing import Annotated, Any

import msgspec
from litestar import Response, delete, get, put
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import UNSET, Meta, UnsetType

from chartwise_service import codecs
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor
from chartwise_service.infrastructure.http.contract import MODEL, VERSION, Contract, Media
from chartwise_service.infrastructure.http.requests import (
    AnyRequest,
    PageQuery,
    Query,
    header,
    parse_json,
    parse_query,
    prefix_of,
)
from chartwise_service.infrastructure.names import parse_ref
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.fitted import encode_fitted
from chartwise_service.registry.records import AliasMove, ListedVersion, ModelInfo, Version
from chartwise_service.registry.service import Alias, Aliases, Expected, Page, Versions

ZIP = "application/zip"
_ALIAS = MODEL + "/aliases/{alias:str}"
_IF_MATCH = {"If-Match": 'Act only if the alias is now at this version, such as `"3"`.'}


class ForceQuery(Query, frozen=True):
    force: Annotated[bool, Meta(description="Delete even what an alias points to.")] = False


class FittedQuery(Query, frozen=True):
    array: Annotated[
        str | UnsetType, Meta(description="Only this array. Every format but JSON needs one.")
    ] = UNSET


def version_headers(model: str, version: int) -> dict[str, str]:
    """The headers that say which version a reply is from."""
    return {"Chartwise-Model": model, "Chartwise-Version": str(version)}


async def created(request: AnyRequest, versions: Versions, name: str, number: int) -> Response[Any]:
    version = await asyncio.to_thread(versions.version, name, number)
    location = {"Location": f"{prefix_of(request.scope)}/v1/models/{name}/versions/{number}"}
    return Response(version, status_code=201, headers=version_headers(name, number) | location)


@get("/v1/models", contract=Contract("read", {200: Page[ModelInfo]}, query=PageQuery))
async def list_models(request: AnyRequest, versions: NamedDependency[Versions]) -> Page[ModelInfo]:
    """List the models, by name."""
    query = parse_query(request, PageQuery)
    return await asyncio.to_thread(versions.list_models, query.cursor, query.limit)


@get(MODEL, contract=Contract("read", {200: ModelInfo}))
async def get_model(versions: NamedDependency[Versions], name: FromPath[str]) -> ModelInfo:
    """Show a model's aliases and its latest version."""
    return await asyncio.to_thread(versions.model, name)


@delete(MODEL, contract=Contract("manage", {204: None}, query=ForceQuery))
async def delete_model(
    request: AnyRequest, versions: NamedDependency[Versions], name: FromPath[str]
) -> None:
    """Delete every version of a model. Their numbers are never used again."""
    force = parse_query(request, ForceQuery).force
    await asyncio.to_thread(versions.delete_model, name, force=force)


@get(MODEL + "/versions", contract=Contract("read", {200: Page[ListedVersion]}, query=PageQuery))
async def list_versions(
    request: AnyRequest, versions: NamedDependency[Versions], name: FromPath[str]
) -> Page[ListedVersion]:
    """List a model's versions, oldest first."""
    query = parse_query(request, PageQuery)
    after = query.after_number
    return await asyncio.to_thread(versions.list_versions, name, after, query.limit)


@get(VERSION, contract=Contract("read", {200: Version}))
async def get_version(
    versions: NamedDependency[Versions], name: FromPath[str], ref: FromPath[str]
) -> Response[Version]:
    """Show a version."""
    version = await asyncio.to_thread(versions.version, name, parse_ref(ref))
    return Response(version, headers=version_headers(name, version.version))


@delete(VERSION, contract=Contract("manage", {204: None}, query=ForceQuery))
async def delete_version(
    request: AnyRequest,
    versions: NamedDependency[Versions],
    name: FromPath[str],
    ref: FromPath[str],
) -> None:
    """Delete a version, with its artifact and its records."""
    force = parse_query(request, ForceQuery).force
    await asyncio.to_thread(versions.delete_version, name, parse_ref(ref), force=force)


@get(
    VERSION + "/fitted",
    contract=Contract("manage", {200: dict[str, Any]}, query=FittedQuery, gives_files=True),
)
async def get_fitted(
    request: AnyRequest,
    cache: NamedDependency[ModelCache],
    executor: NamedDependency[BoundedExecutor],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[bytes]:
    """Show the fitted arrays that grow with the table. They can reveal training rows."""
    array = parse_query(request, FittedQuery).array or None
    media_type = codecs.choose_format(header(request.scope, b"accept"))
    entry, model = await cache.open(name, parse_ref(ref))
    body = await executor.run(LONG, partial(encode_fitted, model, array, media_type))
    return Response(body, media_type=media_type, headers=version_headers(name, entry.version))


@get(VERSION + "/artifact", contract=Contract("manage", {200: Media((ZIP,))}))
async def export_artifact(
    versions: NamedDependency[Versions],
    executor: NamedDependency[BoundedExecutor],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[bytes]:
    """Download a version's artifact, for `chartwise.load` or for another server."""
    export = partial(versions.export, name, parse_ref(ref))
    entry, data = await executor.run(LONG, export)
    attachment = {"Content-Disposition": f'attachment; filename="{name}-{entry.version}.zip"'}
    return Response(data, media_type=ZIP, headers=version_headers(name, entry.version) | attachment)


class Promotion(msgspec.Struct, forbid_unknown_fields=True):
    version: Annotated[int | str, Meta(description="A number, another alias or `latest`.")]
    force: Annotated[
        bool, Meta(description="Promote even if the columns, classes or operations change.")
    ] = False


@get(_ALIAS, contract=Contract("read", {200: Alias}))
async def get_alias(
    aliases: NamedDependency[Aliases], name: FromPath[str], alias: FromPath[str]
) -> Response[Alias]:
    """Show where an alias points."""
    return _tagged(await asyncio.to_thread(aliases.get, name, alias))


@put(
    _ALIAS,
    contract=Contract(
        "manage", {200: Alias}, body=Promotion, headers=_IF_MATCH, example={"version": 1}
    ),
)
async def promote(
    request: AnyRequest,
    aliases: NamedDependency[Aliases],
    name: FromPath[str],
    alias: FromPath[str],
) -> Response[Alias]:
    """Point an alias at a version, once that has proved loadable."""
    promotion = await parse_json(request, Promotion)
    ref = parse_ref(str(promotion.version))
    return _tagged(
        await aliases.promote(name, alias, ref, force=promotion.force, expected=_expected(request))
    )


@delete(_ALIAS, contract=Contract("manage", {204: None}, headers=_IF_MATCH))
async def delete_alias(
    request: AnyRequest,
    aliases: NamedDependency[Aliases],
    name: FromPath[str],
    alias: FromPath[str],
) -> None:
    """Remove an alias. Its version stays."""
    await asyncio.to_thread(aliases.remove, name, alias, expected=_expected(request))


@get(_ALIAS + "/history", contract=Contract("read", {200: Page[AliasMove]}, query=PageQuery))
async def alias_history(
    request: AnyRequest,
    versions: NamedDependency[Versions],
    name: FromPath[str],
    alias: FromPath[str],
) -> Page[AliasMove]:
    """List an alias's moves, oldest first."""
    query = parse_query(request, PageQuery)
    history = versions.alias_history
    return await asyncio.to_thread(history, name, alias, query.after_number, query.limit)


def _tagged(alias: Alias) -> Response[Alias]:
    return Response(alias, headers={"ETag": f'"{alias.version}"'})


def _expected(request: AnyRequest) -> Expected:
    tags = header(request.scope, b"if-match")
    return [tag.strip(' "') for tag in tags.split(",")] if tags else None


VERSION_ROUTES = [
    list_models,
    get_model,
    delete_model,
    list_versions,
    get_version,
    delete_version,
    get_fitted,
    export_artifact,
]
ALIAS_ROUTES = [get_alias, promote, delete_alias, alias_history]
