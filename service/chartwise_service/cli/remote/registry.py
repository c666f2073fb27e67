"""Commands about models, versions and aliases."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chartwise_service.cli.remote.failures import printable
from chartwise_service.cli.remote.options import JSON_OPTION, remote_command, replacing
from chartwise_service.cli.remote.requests import model_path

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection


@remote_command("models")
@JSON_OPTION
def models(service: "Connection", as_json: bool) -> None:
    """List the models."""
    items = list(service.items("/v1/models"))
    rows = [
        (
            item["model"],
            item["n_versions"],
            item["latest"],
            " ".join(f"{alias}={number}" for alias, number in item["aliases"].items()),
        )
        for item in items
    ]
    header = ("MODEL", "VERSIONS", "LATEST", "ALIASES")
    click.echo(json.dumps(items) if as_json else tabulated(header, rows))


@remote_command("versions")
@click.argument("model")
@JSON_OPTION
def versions(service: "Connection", model: str, as_json: bool) -> None:
    """List the versions of MODEL, oldest first."""
    items = list(service.items(model_path(model, "versions")))
    rows = [
        (
            *(item[name] for name in ("version", "kind", "n_rows", "n_features")),
            item["created_at"][:16].replace("T", " "),
            " ".join(item["aliases"]),
            item["description"],
        )
        for item in items
    ]
    header = ("VERSION", "KIND", "ROWS", "COLUMNS", "CREATED (UTC)", "ALIASES", "DESCRIPTION")
    click.echo(json.dumps(items) if as_json else tabulated(header, rows))


@remote_command("promote")
@click.argument("model")
@click.argument("version")
@click.option("--alias", default="production", show_default=True, help="The alias to move.")
@click.option("--force", is_flag=True, help="Even if the columns, classes or operations change.")
def promote(service: "Connection", model: str, version: str, alias: str, force: bool) -> None:
    """Point an alias of MODEL at VERSION.

    VERSION is a number, another alias or latest.
    """
    body = {"version": version, "force": force}
    moved = service.json("PUT", model_path(model, "aliases", alias), json=body)
    click.echo(f"{alias} is now version {moved['version']} of {model}.")


@remote_command("export")
@click.argument("model")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--version", default="production", show_default=True, help="A number or an alias.")
def export(service: "Connection", model: str, file: Path, version: str) -> None:
    """Save a version of MODEL as FILE.

    chartwise.load opens it, and `chartwise import` adds it to another server.
    """
    with replacing(file) as output:
        output.write(
            service.send("GET", model_path(model, "versions", version, "artifact")).content
        )


def tabulated(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


COMMANDS = [models, versions, promote, export]
