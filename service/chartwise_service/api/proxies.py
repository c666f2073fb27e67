"""The service's address as its callers see it, which a proxy may have put under a path prefix."""

import re

from litestar.types import Scope

from chartwise_service.api.requests import header

# Two leading slashes would name another host.
_PREFIX = re.compile(r"(/[\w.~%@:+=-]+)+", re.ASCII)


def prefix_of(scope: Scope) -> str:
    """What a proxy says that it cut from the path, or else nothing."""
    prefix = header(scope, b"x-forwarded-prefix").rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else ""


def root_of(scope: Scope) -> str:
    """What to put before a path in a link. Being relative, it suits a proxy that says nothing."""
    return prefix_of(scope) or "/".join([".."] * (scope["raw_path"].count(b"/") - 1)) or "."


def address_of(scope: Scope) -> str:
    scheme = "https" if header(scope, b"x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{header(scope, b'host')}{prefix_of(scope)}"
