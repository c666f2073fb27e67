"""The paths and bodies of requests."""

import json
import re
from typing import Any
from urllib.parse import quote

_HEADER = re.compile(rb'(?:"[^"]*"|[^"\n])*+\n')


def model_path(name: str, *rest: object) -> str:
    # A dot is escaped too, or ".." would lead to another route.
    steps = (quote(str(step), safe="").replace(".", "%2E") for step in (name, *rest))
    return "/v1/models/" + "/".join(steps)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


def as_form(fields: dict[str, Any]) -> dict[str, Any]:
    """A multipart form. Lists go as JSON, since a column's name may hold a comma."""
    fields = given(fields)
    files = {name: (name, fields.pop(name)) for name in ("file", "metadata") if name in fields}
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in fields.items()}
    return {"files": files, "data": texts}


def split_header(csv: bytes) -> tuple[bytes, bytes]:
    """A CSV reply's header, whose names may hold line ends, and its rows."""
    end = found.end() if (found := _HEADER.match(csv)) else 0
    return csv[:end], csv[end:]
