"""Commands that upload a file: to make a version, or to label predictions."""

import json
import sys
import time
import uuid
from typing import IO, TYPE_CHECKING, Any

import click

from chartwise_service.cli.remote.failures import Refused, printable
from chartwise_service.cli.remote.options import (
    FILE,
    FILE_OPTIONS,
    JSON_OPTION,
    SPEC_OPTIONS,
    file_options,
    remote_command,
    with_spec,
)
from chartwise_service.cli.remote.requests import as_form, given, model_path

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection

_DESCRIPTION = click.option("--description", help="A note to keep with the version.")
_STEPS = 1000


@remote_command("fit")
@click.argument("model")
@click.argument("file", type=FILE)
@SPEC_OPTIONS
@_DESCRIPTION
@file_options(*FILE_OPTIONS)
@JSON_OPTION
def fit(service: "Connection", model: str, as_json: bool, **options: Any) -> None:
    """Fit a new version of MODEL to the table in FILE.

    FILE is CSV, TSV, Parquet, Arrow, .npy, Excel, BIOM or .qza, or - for standard input. Ctrl-C
    cancels the fit.

    \b
      chartwise fit risk train.csv --target outcome --set geometry=compositional
    """
    form = as_form(with_spec(options))
    _make_version(service, model, "versions", as_json, {}, **form)


@remote_command("import")
@click.argument("model")
@click.argument("file", type=FILE)
@_DESCRIPTION
@JSON_OPTION
def import_(
    service: "Connection", model: str, file: IO[bytes], as_json: bool, **fields: Any
) -> None:
    """Add the saved model in FILE as a version of MODEL."""
    headers = {"Content-Type": "application/zip"}
    _make_version(service, model, "artifacts", as_json, headers, content=file, params=given(fields))


@remote_command("outcomes")
@click.argument("model")
@click.argument("file", type=FILE)
@file_options("id", "target", "verbatim", "na", "sheet", "header", "totals", "decimal")
@click.option("--overwrite", is_flag=True, help="Replace earlier, different outcomes.")
@JSON_OPTION
def outcomes(service: "Connection", model: str, as_json: bool, **fields: Any) -> None:
    """Label MODEL's predictions with the outcomes in FILE.

    FILE has a column of ids and one of outcomes, named id and y unless the options say otherwise.
    Sending it again changes nothing.
    """
    reply = service.json("POST", model_path(model, "outcomes"), **as_form(fields))
    if as_json:
        return click.echo(json.dumps(reply))
    unknown = reply["unknown"]
    click.echo(
        f"{reply['accepted']:,} accepted, {reply['repeated']:,} repeated, {len(unknown):,} unknown."
    )
    if unknown:
        some = ", ".join(map(repr, unknown[:5])) + (", …" if len(unknown) > 5 else "")
        click.echo(f"No prediction is recorded for {some}; --json lists all such ids.", err=True)
    return None


def _make_version(
    service: "Connection",
    model: str,
    route: str,
    as_json: bool,
    headers: dict[str, str],
    **request: Any,
) -> None:
    headers = headers | {"Prefer": "respond-async", "Idempotency-Key": uuid.uuid4().hex}
    job = service.json("POST", model_path(model, route), headers=headers, **request)
    try:
        job = _follow(service, job)
    except KeyboardInterrupt:
        job = service.json("DELETE", f"/v1/jobs/{job['id']}")
    if job["state"] == "failed":
        raise Refused(job["error"])
    if job["state"] != "succeeded":
        raise click.ClickException("The job was cancelled, and made no version.")
    version = service.json("GET", model_path(model, "versions", job["version"]))
    for warning in version["warnings"]:
        click.echo(f"Warning: {printable(warning)}", err=True)
    click.echo(json.dumps(version) if as_json else _announcement(version))


def _follow(service: "Connection", job: dict[str, Any]) -> dict[str, Any]:
    pause, is_hidden = 0.02, not sys.stderr.isatty()
    with click.progressbar(
        length=_STEPS, label=job["model"], file=sys.stderr, hidden=is_hidden
    ) as bar:
        while job["state"] in ("queued", "running"):
            time.sleep(pause := min(1.3 * pause, 0.5))
            job = service.json("GET", f"/v1/jobs/{job['id']}")
            bar.label = f"{job['model']}: {job['state']}"
            bar.update(round(_STEPS * job["progress"]) - bar.pos)
            bar.render_progress()
    return job


def _announcement(version: dict[str, Any]) -> str:
    model, number = version["model"], version["version"]
    # A chart may have chosen between the two by itself.
    outcome = f" for {len(version['classes']):,} classes" if version["classes"] else " for a number"
    outcome *= "predict" in version["operations"]
    made = (
        f"Version {number} of {model}: {version['kind']}{outcome}, "
        f"{version['n_rows']:,} rows × {version['n_features']:,} columns."
    )
    if "production" in version["aliases"]:
        return f"{made} It is in production."
    return f"{made} To put it in production: chartwise promote {model} {number}"


COMMANDS = [fit, import_, outcomes]
