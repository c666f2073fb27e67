"""Routes that move aliases. An alias's ETag is its version's number."""

import asyncio
from typing import Annotated

import msgspec
from litestar import Response, delete, get, put
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import Meta

from chartwise_service.api.contract import MODEL, Contract
from chartwise_service.api.requests import AnyRequest, PageQuery, header, parse_json, parse_query
from chartwise_service.names import parse_ref
from chartwise_service.storage.records import AliasMove
from chartwise_service.usecases.aliases import Alias, Expected
from chartwise_service.usecases.services import Services
from chartwise_service.usecases.versions import Page

_ALIAS = MODEL + "/aliases/{alias:str}"
_IF_MATCH = {"If-Match": 'Act only if the alias is now at this version, such as `"3"`.'}


class Promotion(msgspec.Struct, forbid_unknown_fields=True):
    version: Annotated[int | str, Meta(description="A number, another alias or `latest`.")]
    force: Annotated[
        bool, Meta(description="Promote even if the columns, classes or operations change.")
    ] = False


@get(_ALIAS, contract=Contract("read", {200: Alias}))
async def get_alias(
    services: NamedDependency[Services], name: FromPath[str], alias: FromPath[str]
) -> Response[Alias]:
    """Show where an alias points."""
    return _tagged(await asyncio.to_thread(services.aliases.get, name, alias))


@put(
    _ALIAS,
    contract=Contract(
        "manage", {200: Alias}, body=Promotion, headers=_IF_MATCH, example={"version": 1}
    ),
)
async def promote(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    alias: FromPath[str],
) -> Response[Alias]:
    """Point an alias at a version, once that has proved loadable."""
    promotion = await parse_json(request, Promotion)
    ref = parse_ref(str(promotion.version))
    return _tagged(
        await services.aliases.promote(
            name, alias, ref, force=promotion.force, expected=_expected(request)
        )
    )


@delete(_ALIAS, contract=Contract("manage", {204: None}, headers=_IF_MATCH))
async def delete_alias(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    alias: FromPath[str],
) -> None:
    """Remove an alias. Its version stays."""
    await asyncio.to_thread(services.aliases.remove, name, alias, expected=_expected(request))


@get(_ALIAS + "/history", contract=Contract("read", {200: Page[AliasMove]}, query=PageQuery))
async def alias_history(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    alias: FromPath[str],
) -> Page[AliasMove]:
    """List an alias's moves, oldest first."""
    query = parse_query(request, PageQuery)
    history = services.versions.alias_history
    return await asyncio.to_thread(history, name, alias, query.after_number, query.limit)


def _tagged(alias: Alias) -> Response[Alias]:
    return Response(alias, headers={"ETag": f'"{alias.version}"'})


def _expected(request: AnyRequest) -> Expected:
    tags = header(request.scope, b"if-match")
    return [tag.strip(' "') for tag in tags.split(",")] if tags else None


ROUTES = [get_alias, promote, delete_alias, alias_history]
