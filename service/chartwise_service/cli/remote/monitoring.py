"""Commands about recorded predictions."""

import json
from typing import TYPE_CHECKING

import click

from chartwise_service.cli.remote.options import JSON_OPTION, remote_command
from chartwise_service.cli.remote.requests import model_path

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection


@remote_command("alarm")
@click.argument("model")
@click.option("--version", default="production", show_default=True, help="A number or an alias.")
@JSON_OPTION
def alarm(service: "Connection", model: str, version: str, as_json: bool) -> None:
    """Show whether the calibration alarm of MODEL is firing, since when and which way."""
    # The alarm covers every outcome whatever the range, so an empty one spares reading them.
    query = {"version": version, "until": "1970-01-01"}
    report = service.json("GET", model_path(model, "calibration"), params=query)
    status = report["alarm"]
    if as_json:
        click.echo(json.dumps(status))
        return
    verb = "is" if status["firing"] else "is not"
    click.echo(f"The alarm of {model}, version {report['version']}, {verb} firing.")
    click.echo(f"Outcomes counted: {status['n']:,}")
    if status["onset"]:
        click.echo(f"Probabilities: {status['direction'].replace('_', ' ')}")
        click.echo(f"Since about: {_minute(status['onset'])}")
    if status["fired_time"]:
        click.echo(f"Fired at the prediction of: {_minute(status['fired_time'])}")
    if oldest := report["waiting"]["behind"]:
        click.echo(f"Oldest prediction that awaits an outcome: {_minute(oldest)}")


def _minute(time: str) -> str:
    return f"{time[:16].replace('T', ' ')} UTC"


COMMANDS = [alarm]
