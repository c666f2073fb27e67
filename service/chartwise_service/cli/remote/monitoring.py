"""Commands about recorded predictions."""

import json
from typing import TYPE_CHECKING, Any

import click

from chartwise_service.cli.remote.evaluating import paragraphs
from chartwise_service.cli.remote.failures import printable
from chartwise_service.cli.remote.options import JSON_OPTION, remote_command
from chartwise_service.cli.remote.registry import tabulated
from chartwise_service.cli.remote.requests import given, model_path

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection


@remote_command("alarm")
@click.argument("model")
@click.option("--version", default="production", show_default=True, help="A number or an alias.")
@click.option("--by", metavar="SEGMENT", help="Show the alarm of each value of this segment.")
@JSON_OPTION
def alarm(service: "Connection", model: str, version: str, by: str | None, as_json: bool) -> None:
    """Show whether the calibration alarm of MODEL is firing, since when and which way."""
    # The alarm covers every outcome whatever the range, so an empty one spares reading them.
    query = {"version": version, "until": "1970-01-01"} | ({} if by is None else {"by": by})
    report = service.json("GET", model_path(model, "calibration"), params=query)
    if (status := report.get("alarm")) is None:
        raise click.ClickException(
            f"Version {report['version']} of {model} predicts a number, so it has no alarm. "
            "`chartwise calibration` shows its errors."
        )
    by_segment = {
        name: {value: part["alarm"] for value, part in values.items()}
        for name, values in report.get("by_segment", {}).items()
    }
    # An older server has no segments.
    firing = report.get("firing_segments", [])
    if as_json:
        segments = {"firing_segments": firing, "by_segment": by_segment}
        click.echo(json.dumps(status | {name: each for name, each in segments.items() if each}))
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
    for each in firing:
        where = printable(f"{each['segment']}={each['value']}")
        click.echo(f"Firing for {where}: {_fault(each['alarm'])}")
    for name, alarms in by_segment.items():
        rows = [(value, f"{each['n']:,}", _fault(each)) for value, each in alarms.items()]
        click.echo("\n" + tabulated((printable(name).upper(), "OUTCOMES", "ALARM"), rows))


def _fault(status: dict[str, Any]) -> str:
    if not status["firing"]:
        return "quiet"
    return f"{status['direction'].replace('_', ' ')} since about {_minute(status['onset'])}"


@remote_command("calibration")
@click.argument("model")
@click.option("--version", default="production", show_default=True, help="A number or an alias.")
@click.option("--since", metavar="TIME", help="Only predictions from this time on, in ISO 8601.")
@click.option("--until", metavar="TIME", help="Only predictions made before this time.")
@click.option("--min-age", type=float, metavar="SECONDS", help="Leave out younger predictions.")
@click.option("--by", metavar="SEGMENT", help="Also report on each value of this segment.")
@JSON_OPTION
def calibration(service: "Connection", model: str, as_json: bool, **query: Any) -> None:
    """Report how well the recorded predictions of MODEL match their outcomes."""
    report = service.json("GET", model_path(model, "calibration"), params=given(query))
    click.echo(json.dumps(report) if as_json else "\n\n".join(paragraphs(report)))


@remote_command("drift")
@click.argument("model")
@click.option("--version", default="production", show_default=True, help="A number or an alias.")
@click.option("--since", help="Only rows from this time on, such as 2027-01-31T09:00Z.")
@click.option("--until", help="Only rows before this time.")
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, help="Columns to list."
)
@JSON_OPTION
def drift(
    service: "Connection", model: str, top: int, as_json: bool, **options: str | None
) -> None:
    """Show which columns of MODEL's traffic have moved away from its training table."""
    report = service.json("GET", model_path(model, "drift"), params=given(options))
    if as_json:
        click.echo(json.dumps(report))
        return
    verb, columns = "is" if report["drifting"] else "is not", report["columns"]
    click.echo(f"The traffic of {model}, version {report['version']}, {verb} drifting.")
    click.echo(f"Rows counted: {report['n_counted']:,}")
    if signals := [name for name, signal in report["signals"].items() if signal["drifting"]]:
        click.echo(f"Drifting signals: {', '.join(signals)}")
    if columns:
        n_drifting = sum(column["drifting"] for column in columns)
        click.echo(f"Drifting columns: {n_drifting:,} of {len(columns):,}")
        click.echo("DISTANCE  DRIFTING  COLUMN")
    for column in columns[:top]:
        name = column["name"] if column["name"].isprintable() else json.dumps(column["name"])
        click.echo(f"{column['distance']:8.2f}  {'yes' if column['drifting'] else 'no':8}  {name}")
    for note in report["notes"]:
        click.echo(note)


def _minute(time: str) -> str:
    return f"{time[:16].replace('T', ' ')} UTC"


COMMANDS = [alarm, calibration, drift]
