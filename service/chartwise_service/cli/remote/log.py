"""The command that exports the log of predictions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chartwise_service.cli.remote.options import remote_command, replacing
from chartwise_service.cli.remote.requests import given, model_path, split_header

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection


@remote_command("log")
@click.argument("model")
@click.option("--id", help="Only the records of this id.")
@click.option("--group", help="Only the records of this group.")
@click.option("--version", help="A number or an alias.  [default: all]")
@click.option("--since", metavar="TIME", help="Only from this time on, as in 2027-01-31T09:00Z.")
@click.option("--until", metavar="TIME", help="Only before this time.")
@click.option(
    "--labelled", is_flag=True, help="Write a training file: ids, stored inputs and outcomes."
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The CSV file to write, once it is whole.  [default: standard output]",
)
@click.option(
    "--batch-rows",
    type=click.IntRange(1, 1_000_000),
    default=50_000,
    show_default=True,
    help="Most records in a reply.",
)
def log(
    service: "Connection", model: str, output: Path | None, batch_rows: int, **filters: Any
) -> None:
    """Write the recorded predictions of MODEL and their outcomes as CSV, oldest first.

    \b
      chartwise log risk --id visit-1
      chartwise log risk --labelled -o train.csv
    """
    path, query = model_path(model, "predictions"), given(filters) | {"limit": batch_rows}
    first_header, cursor = None, ""
    with replacing(output) as file:
        while cursor is not None:
            reply = service.send(
                "GET", path, params=query | {"cursor": cursor}, headers={"Accept": "text/csv"}
            )
            header, rows = split_header(reply.content)
            if first_header is None:
                file.write(first_header := header)
            elif header != first_header:
                raise click.ClickException("The log's columns changed meanwhile; run this again.")
            file.write(rows)
            cursor = reply.headers.get("Chartwise-Next")
        file.flush()


COMMANDS = [log]
