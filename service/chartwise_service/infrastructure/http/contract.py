"""What a route declares about itself. `admit` enforces `access`; OpenAPI shows all of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chartwise_service.infrastructure.keys import Access

MODEL = "/v1/models/{name:str}"
VERSION = MODEL + "/versions/{ref:str}"


@dataclass(frozen=True)
class Media:
    """A body that is not JSON."""

    types: tuple[str, ...]


@dataclass(frozen=True)
class Contract:
    access: Access | None
    """The least scope of key that may call the route, or None if it needs no key."""
    replies: Mapping[int, Any] = field(default_factory=dict)
    """The type of each successful status's body: a msgspec type, `Media` or None.

    A route without any is left out of the OpenAPI document.
    """
    body: Any = None
    query: Any = None
    """A Struct of the query parameters."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Request headers, with their descriptions."""
    takes_files: bool = False
    """Whether `body` is a form that a table file can stand in for."""
    gives_files: bool = False
    """Whether `Accept` selects the format of the reply."""
    file_types: tuple[str, ...] = ()
    """The formats that `Accept` selects besides JSON, if they are not those of `gives_files`."""
    has_binary_tensors: bool = False
    """Whether raw cells may follow the JSON of the request and of the reply."""
    example: Any = None
    """A JSON body."""
