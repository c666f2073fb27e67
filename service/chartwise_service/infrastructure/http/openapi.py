"""The OpenAPI document, built from each route's `Contract`.

Litestar's generator cannot see bodies that are decoded strictly, and it omits discriminators
and `additionalProperties`. msgspec's schemas have them.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple, TypeAlias

import msgspec
from litestar.handlers import HTTPRouteHandler

from chartwise.kinds.registry import AnySpec
from chartwise_service import codecs
from chartwise_service.codecs.fields import schema_of
from chartwise_service.codecs.tensors import BINARY
from chartwise_service.infrastructure.http import problems
from chartwise_service.infrastructure.http.contract import Contract, Media
from chartwise_service.infrastructure.http.router import FastRoute
from chartwise_service.infrastructure.names import NAME_PATTERN, NUMBER_PATTERN

Json: TypeAlias = dict[str, Any]

_BINARY = {"type": "string", "format": "binary"}
_BYTES = Media((BINARY,))
_NAME = f"^{NAME_PATTERN}$"
_PATH_PARAMETERS = {
    "name": ("The model's name.", _NAME, "demo"),
    "alias": ("The alias's name.", _NAME, "production"),
    "ref": (
        "A version's number, an alias or `latest`.",
        f"^({NUMBER_PATTERN}|{NAME_PATTERN})$",
        "1",
    ),
    "plot": ("A name from the version's list of plots.", "^[a-z0-9_]+$", "slice"),
    "job_id": ("The job's id.", "^[0-9a-f]{32}$", "0" * 32),
}
# A file supplies these, so they are no parameters beside it.
_FROM_FILE = {"X", "y", "features", "ids", "groups", "weights", "segments", "scores"}
_DESCRIPTION = (
    "Fit, version and serve local probability models, projections and discriminants. "
    "Errors are problem documents with a stable `code`; under `/v2` they are `{error, code}`. "
    "A table is JSON, a file in a multipart form, or a file as the whole body, "
    "with the other fields in the query string."
)


class _Operation(NamedTuple):
    path: str
    method: str
    name: str
    summary: str
    contract: Contract
    tag: str


def document(routes: Mapping[str, Iterable[object]]) -> Json:
    """`routes` has the routes of either router, by tag."""
    operations = [each for tag in routes for each in _documented(routes[tag], tag)]
    schemas = _Schemas([each.contract for each in operations])
    paths: dict[str, Json] = {}
    for each in operations:
        paths.setdefault(each.path, {})[each.method] = _describe(each, schemas)
    refusals = {
        "Problem": {problems.MEDIA_TYPE: {"schema": schemas.of(problems.Problem)}},
        "ProtocolError": _content(problems.ProtocolError, schemas),
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "chartwise",
            "version": version("chartwise"),
            "description": _DESCRIPTION,
        },
        "tags": [{"name": tag} for tag in dict.fromkeys(each.tag for each in operations)],
        "paths": paths,
        "components": {
            "schemas": schemas.components(),
            "responses": {
                name: {"description": "A refusal.", "content": content}
                for name, content in refusals.items()
            },
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


class _Schemas:
    """JSON Schemas for all the types that the contracts name, with shared components."""

    def __init__(self, contracts: list[Contract]) -> None:
        named = [each for c in contracts for each in (c.body, c.query, *c.replies.values())]
        types = [AnySpec, problems.Problem, problems.ProtocolError, codecs.FileOptions]
        types += [each for each in named if each is not None and not isinstance(each, Media)]
        schemas, self._components = msgspec.json.schema_components(
            types, ref_template="#/components/schemas/{name}"
        )
        self._by_type = dict(zip(types, schemas, strict=True))
        self._inlined = {c.query.__name__ for c in contracts if c.query} | {"FileOptions"}
        # The form leaves the spec to the core, which checks it with better messages.
        self.fields(codecs.FitForm)["spec"] = self.of(AnySpec)

    def of(self, annotation: Any) -> Json:
        return self._by_type[annotation]

    def fields(self, struct: Any) -> dict[str, Json]:
        fields: dict[str, Json] = self._components[struct.__name__]["properties"]
        return fields

    def components(self) -> Json:
        return {
            name: _for_generators(self._components[name])
            for name in sorted(self._components.keys() - self._inlined)
        }


def _for_generators(schema: Any) -> Any:
    """The same schema with plain `items` in every array, as generators stop at any other."""
    if isinstance(schema, list):
        return list(map(_for_generators, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: _for_generators(value) for key, value in schema.items()}
    if plain.get("items") is False:
        del plain["items"]
        first, *others = plain["prefixItems"]
        if all(other == first for other in others):
            plain["items"] = plain.pop("prefixItems")[0]
    elif plain.get("type") == "array":
        plain.setdefault("items", {})
    return plain


def _documented(routes: Iterable[object], tag: str) -> Iterator[_Operation]:
    for route in routes:
        if isinstance(route, FastRoute):
            yield _Operation(route.template, "post", route.name, route.summary, route.contract, tag)
        elif isinstance(route, HTTPRouteHandler) and (contract := route.opt["contract"]).replies:
            (path,), (method,) = route.paths, route.http_methods - {"HEAD"}
            path, summary = path.replace(":str}", "}"), inspect.getdoc(route.fn) or ""
            yield _Operation(path, method.lower(), route.handler_name, summary, contract, tag)


def _describe(route: _Operation, schemas: _Schemas) -> Json:
    path, contract = route.path, route.contract
    refusal = "ProtocolError" if problems.is_protocol(path) else "Problem"
    problem = {"$ref": f"#/components/responses/{refusal}"}
    operation: Json = {
        "operationId": route.name,
        "tags": [route.tag],
        "summary": route.summary.replace("`", ""),  # Not Markdown.
        "parameters": list(_parameters(path, contract, schemas)),
        "responses": {
            **{str(status): _response(status, contract, schemas) for status in contract.replies},
            "4XX": problem,
            "5XX": problem,
        },
    }
    if contract.access is not None:
        operation["description"] = (
            f"If the server has keys, this needs the scope `{contract.access}`."
        )
        operation["security"] = [{"key": []}, {}]
    if contract.body is not None:
        operation["requestBody"] = {"required": True, "content": _bodies(contract, schemas)}
    return operation


def _parameters(path: str, contract: Contract, schemas: _Schemas) -> Iterator[Json]:
    for name in re.findall(r"{(\w+)}", path):
        description, pattern, example = _PATH_PARAMETERS[name]
        schema = {"type": "string", "pattern": pattern, "description": description}
        yield _parameter(name, "path", schema) | {"required": True, "example": example}
    query = dict(schemas.fields(contract.query)) if contract.query else {}
    if contract.takes_files:
        query |= _beside_a_file(contract, schemas)
    for name, schema in query.items():
        yield _parameter(name, "query", schema)
    for name, description in contract.headers.items():
        yield _parameter(name, "header", {"type": "string", "description": description})


def _parameter(name: str, place: str, schema: Json) -> Json:
    described = {"description": schema["description"]} if "description" in schema else {}
    schema = {key: value for key, value in schema.items() if key != "description"}
    parameter = {"name": name, "in": place, **described, "schema": schema}
    return parameter | {"explode": False} if schema.get("type") == "array" else parameter


def _beside_a_file(contract: Contract, schemas: _Schemas) -> dict[str, Json]:
    """The fields that go with a file, as text: none is null, and none is sent by default."""
    fields = schemas.fields(contract.body) | {
        name: {**schema, "description": f"With a file only. {schema['description']}"}
        for name, schema in schemas.fields(codecs.FileOptions).items()
        if name in schema_of(contract.body).file_options
    }
    plain = {}
    for name, schema in fields.items():
        if name == "spec":
            plain[name] = {"type": "string", "description": "The spec, as JSON text."}
        elif name not in _FROM_FILE:
            kept = {key: value for key, value in schema.items() if key not in ("anyOf", "default")}
            plain[name] = schema.get("anyOf", [{}])[0] | kept
    return plain


def _bodies(contract: Contract, schemas: _Schemas) -> Json:
    content = _content(contract.body, schemas)
    if contract.example is not None:
        content[codecs.JSON]["example"] = contract.example
    if contract.takes_files:
        parts = {"file": _BINARY, "metadata": _BINARY, **_beside_a_file(contract, schemas)}
        form = {"type": "object", "properties": parts, "required": ["file"]}
        content["multipart/form-data"] = {"schema": form}
        content |= _content(Media(tuple(codecs.FILE_TYPES)), schemas)
    # The server tells a file's format from its bytes, and generated clients know only this type.
    if contract.takes_files or contract.has_binary_tensors or isinstance(contract.body, Media):
        content |= _content(_BYTES, schemas)
    return content


def _response(status: int, contract: Contract, schemas: _Schemas) -> Json:
    response: Json = {"description": HTTPStatus(status).phrase}
    if (body := contract.replies[status]) is not None:
        files = Media(tuple(codecs.REPLY_TYPES) if contract.gives_files else contract.file_types)
        response["content"] = _content(files, schemas) | _content(body, schemas)
        if contract.has_binary_tensors:
            response["content"] |= _content(_BYTES, schemas)
    return response


def _content(body: Any, schemas: _Schemas) -> Json:
    if isinstance(body, Media):
        return {media_type: {"schema": _BINARY} for media_type in body.types}
    return {codecs.JSON: {"schema": schemas.of(body)}}
