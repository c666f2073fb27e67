"""Commands that use a model on a file of any size."""

import os
import sys
import tempfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from chartwise_service.cli import kernels
from chartwise_service.cli.remote.options import (
    FILE,
    USE_OPTIONS,
    file_options,
    remote_command,
    replacing,
    together,
)
from chartwise_service.cli.remote.requests import given, model_path

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection

_ROWS_OPTIONS = together(
    click.argument("model"),
    click.argument("file", type=FILE),
    click.option(
        "--output",
        "-o",
        type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
        help="The CSV file to write, once every row is answered.  [default: standard output]",
    ),
    USE_OPTIONS,
    click.option(
        "--batch-rows",
        type=click.IntRange(min=1),
        default=50_000,
        show_default=True,
        help="Most rows in a request. Wide tables and servers' limits make it fewer.",
    ),
    file_options("id", "drop", "verbatim", "na", "sheet", "rank", "metadata"),
    file_options("transpose", "header", "totals", "decimal"),
)


@remote_command("predict")
@_ROWS_OPTIONS
@file_options("group")
@click.option(
    "--segment",
    metavar="COLUMN",
    multiple=True,
    help="A column to monitor calibration by. It may be a feature. May be repeated.",
)
@click.option(
    "--include",
    type=click.Choice(["details", "interval", "explanation"]),
    multiple=True,
    help="Further columns to add. May be repeated.",
)
@click.option(
    "--record",
    type=click.Choice(["required", "best_effort", "off"]),
    default="required",
    show_default=True,
    help="Whether rows with --id are recorded, so that outcomes can follow.",
)
def predict(service: "Connection", **options: Any) -> None:
    """Predict each row of FILE with MODEL, as CSV.

    FILE is in any format that `chartwise fit` takes, and of any size, or - for standard input. It
    goes in batches, all to the version that the alias has at the start.

    \b
      chartwise predict risk new.csv --id sample -o answers.csv
    """
    if options["id"] is None:
        if options["segment"]:
            raise click.UsageError("--segment needs --id, as only rows with ids are recorded.")
        # The names of a file's samples are echoed, but not recorded.
        options["record"] = "off"
    _answer(service, "predict", **options)


@remote_command("project")
@_ROWS_OPTIONS
@click.option(
    "--include",
    type=click.Choice(["explanation"]),
    multiple=True,
    help="For PCA, add the columns that contribute most to t2 and to q.",
)
def project(service: "Connection", **options: Any) -> None:
    """Score each row of FILE on MODEL's components, as CSV.

    FILE is read as `chartwise predict` reads it.
    """
    _answer(service, "project", **options)


def _answer(
    service: "Connection",
    operation: str,
    model: str,
    file: IO[bytes],
    output: Path | None,
    version: str,
    batch_rows: int,
    metadata: IO[bytes] | None,
    **options: Any,
) -> None:
    status = os.fstat(file.fileno())
    if output is not None:
        if output.exists() and os.path.samestat(output.stat(), status):
            raise click.BadParameter("it would replace the input.", param_hint="--output")
        if output.suffix.lower() in (".tsv", ".json", ".parquet", ".arrow", ".npy", ".xlsx", ".gz"):
            raise click.BadParameter(
                "the answers are CSV; name a .csv file.", param_hint="--output"
            )
    facts = service.json("GET", model_path(model, "versions", version))
    context = click.get_current_context()
    # Reading a file compiles nothing, but numba wants a folder all the same.
    kernels.choose_cache(Path(context.with_resource(tempfile.TemporaryDirectory())))
    from chartwise_service.cli.remote.batches import Batches

    batches = Batches(service, facts, operation, given(options), batch_rows)
    is_shown = sys.stderr.isatty() and (output is not None or not sys.stdout.isatty())
    with (
        replacing(output) as answers,
        click.progressbar(
            length=status.st_size, label=model, file=sys.stderr, hidden=not is_shown
        ) as bar,
    ):
        for text in batches.answer(file, metadata.read() if metadata else None):
            answers.write(text)
            bar.update(max(file.tell() - bar.pos, 0))
        answers.flush()
    click.echo(f"Version {facts['version']} of {model} answered {batches.n_rows:,} rows.", err=True)
    if batches.has_unrecorded_rows:
        click.echo("Some rows were not recorded; --record required says why.", err=True)


COMMANDS = [predict, project]
