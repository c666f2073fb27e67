"""The command that shows how a file would be read. It needs no server."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chartwise_service.cli import kernels
from chartwise_service.cli.remote.failures import Refused, printable
from chartwise_service.cli.remote.options import (
    FILE,
    FILE_OPTIONS,
    JSON_OPTION,
    SPEC_OPTIONS,
    file_options,
    with_spec,
)
from chartwise_service.cli.remote.registry import tabulated
from chartwise_service.cli.remote.requests import as_form

if TYPE_CHECKING:
    from collections.abc import Sequence

    from chartwise.data.schema import Column
    from chartwise_service.training.inspection import Inspection

_MAX_NAMES = 5
_MAX_ALIKE = 20


@click.command("inspect")
@click.argument("file", type=FILE)
@SPEC_OPTIONS
@file_options(*FILE_OPTIONS)
@JSON_OPTION
def inspect(as_json: bool, **options: Any) -> None:
    """Show how `chartwise fit` would read FILE, with no server.

    \b
      chartwise inspect train.xlsx --target outcome --type zip=category
    """
    form = as_form(with_spec(options))
    context = click.get_current_context()
    kernels.choose_cache(Path(context.with_resource(tempfile.TemporaryDirectory())))
    import httpx
    import msgspec

    from chartwise import ChartwiseError, Limits
    from chartwise_service.codecs import Payload, TrainingForm, decode
    from chartwise_service.training.inspection import inspect_table

    # The request is never sent. Decoding it is what makes the reading the same as a fit's.
    request = httpx.Request("POST", "/", **form)
    payload = Payload(request.headers["Content-Type"], request.read(), {})
    try:
        found = inspect_table(decode(payload, TrainingForm, Limits()))
    except ChartwiseError as error:
        raise Refused.of(error) from None
    click.echo(json.dumps(msgspec.to_builtins(found)) if as_json else _report(found))


def _report(found: "Inspection") -> str:
    options = found.read_options
    lines = [f"{found.n_rows:,} rows × {len(found.schema):,} columns"]
    for label, names in (
        ("Ids", found.ids),
        ("Outcome", [found.outcome] if found.outcome else ()),
        ("Not features", found.set_aside),
        ("Also missing", options.na),
        ("Rank", [options.rank] if options.rank else ()),
    ):
        if names:
            lines.append(f"{label}: {printable(_some(names))}")
    rows, counts = [], dict[str, int]()
    for column in found.schema:
        counts[column.type] = counts.get(column.type, 0) + 1
        if counts[column.type] <= _MAX_ALIKE:
            rows.append((column.name, column.type, _share(column.missing), _levels(column)))
    lines += ["", tabulated(("COLUMN", "TYPE", "MISSING", "LEVELS"), rows)]
    lines += [
        f"… and {count - _MAX_ALIKE:,} more of type {kind}; --json lists them all."
        for kind, count in counts.items()
        if count > _MAX_ALIKE
    ]
    if found.warnings:
        lines += ["", *(f"Note: {printable(note)}" for note in found.warnings)]
    return "\n".join(lines)


def _share(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}" if share else "none"


def _levels(column: "Column") -> str:
    if column.n_levels is None:
        return ""
    listed = f": {_some(column.levels, column.n_levels)}" if column.levels else ""
    return f"{column.n_levels:,}{listed}"


def _some(names: "Sequence[str]", count: int = 0) -> str:
    shown = names[:_MAX_NAMES]
    return ", ".join(shown) + ", …" * (max(count, len(names)) > len(shown))


COMMANDS = [inspect]
