"""The command that judges a version on a labelled file."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from chartwise_service.cli.remote.failures import printable
from chartwise_service.cli.remote.options import (
    FILE,
    FILE_OPTIONS,
    JSON_OPTION,
    USE_OPTIONS,
    file_options,
    remote_command,
)
from chartwise_service.cli.remote.registry import tabulated
from chartwise_service.cli.remote.requests import as_form, model_path

if TYPE_CHECKING:
    from chartwise_service.cli.remote.connection import Connection

_OF_NUMBERS = ("n", "rmse", "constant_rmse", "mae", "bias", "interval_coverage")
_OF_TWO_CLASSES = ("n", "auc", "auc_lower", "auc_upper", "brier", "intercept", "slope", "alarm")
_OF_MANY_CLASSES = ("n", "macro_auc", "multiclass_brier", "intercept", "slope", "alarm")
_OF_A_CLASS = ("n", "recall", "precision")
_MAX_CONFUSION_CLASSES = 12


@remote_command("evaluate")
@click.argument("model")
@click.argument("file", type=FILE)
@USE_OPTIONS
@click.option(
    "--segment",
    metavar="COLUMN",
    multiple=True,
    help="A column whose values each get a report. It may be a feature. May be repeated.",
)
@click.option(
    "--sampling",
    type=click.Choice(["population", "case_control"]),
    help="How the rows were drawn, for a model with a prevalence.",
)
@click.option("--ordered", is_flag=True, help="The rows are in order of time, for the alarm.")
@file_options(*FILE_OPTIONS)
@JSON_OPTION
def evaluate(service: "Connection", model: str, version: str, as_json: bool, **fields: Any) -> None:
    """Report how well MODEL does on the labelled rows in FILE.

    FILE is in any format that `chartwise fit` takes, and goes in one request. Nothing is stored.

    \b
      chartwise evaluate risk test.csv --target outcome --segment site
    """
    path, query = model_path(model, "evaluate"), {"version": version}
    report = service.json("POST", path, params=query, **as_form(fields))
    click.echo(json.dumps(report) if as_json else "\n\n".join(paragraphs(report)))


def paragraphs(report: dict[str, Any]) -> Iterator[str]:
    yield f"Version {report['version']} of {report['model']}"
    parts = [
        (f"{name}={value}", part)
        for name, values in report.get("by_segment", {}).items()
        for value, part in values.items()
    ]
    names: tuple[str, ...] = _OF_NUMBERS
    if "brier" in report:
        names = _OF_MANY_CLASSES if "macro_auc" in report else _OF_TWO_CLASSES
    of_a_class: tuple[str, ...] = _OF_A_CLASS
    # Only a report on records has a range of time.
    if "since" in report:
        names = (*(name for name in names if not name.startswith("auc_")), "pending")
        of_a_class += ("mean_probability",)
    yield tabulated(
        ("ROWS", *map(str.upper, names)),
        [(title, *_cells(part, names)) for title, part in [("all", report), *parts]],
    )
    if classes := report.get("by_class"):
        header = ["CLASS", *map(str.upper, of_a_class)]
        rows = [[_label(each), *_cells(each, of_a_class)] for each in classes]
        if report["confusion"] and len(classes) <= _MAX_CONFUSION_CLASSES:
            header += [f"PREDICTED {printable(_label(each))}" for each in classes]
            for row, counts in zip(rows, report["confusion"], strict=True):
                row += map(_cell, counts)
        yield tabulated(header, rows)
    notes = _notes(report) + [f"{title}: {note}" for title, part in parts for note in _notes(part)]
    if notes:
        yield "\n".join(map(printable, notes))


def _notes(report: dict[str, Any]) -> list[str]:
    return [*report.get("faults", ()), *report["notes"]]


def _label(figures: dict[str, Any]) -> str:
    return label if isinstance(label := figures["label"], str) else json.dumps(label)


def _cells(figures: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    # An older server lacks some.
    return [_cell(figures.get(name)) for name in names]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "firing" if value["firing"] else "quiet"
    if value is None:
        return "-"
    return (
        f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    )


COMMANDS = [evaluate]
