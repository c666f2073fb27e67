"""The options and arguments that the commands share."""

import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import click

from chartwise_service.cli.remote.failures import EXIT_CODES

Decorator: TypeAlias = Callable[[Callable[..., None]], Any]


class _SeekableFile(click.File):
    """Retries and binary formats need to seek, so a pipe goes to a temporary file first."""

    def convert(self, value: Any, param: Any, ctx: Any) -> IO[Any]:
        file = super().convert(value, param, ctx)
        if file.seekable():
            return file
        copy: IO[bytes] = ctx.with_resource(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        return copy


FILE = _SeekableFile("rb")


def _column(name: str, description: str, *, many: bool = False) -> Decorator:
    description += " May be repeated." if many else ""
    return click.option(f"--{name}", metavar="COLUMN", multiple=many, help=description)


def _switch(name: str, description: str) -> Decorator:
    return click.option(f"--{name}/--no-{name}", default=None, help=description)


FILE_OPTIONS: dict[str, Decorator] = {
    "target": _column("target", "The column of outcomes."),
    "id": _column("id", "The column of row ids. An unnamed first one is row_names."),
    "group": _column("group", "The column whose value rows of one subject share."),
    "weight": _column("weight", "The column of row weights."),
    "drop": _column("drop", "A column to leave out.", many=True),
    "keep": _column("keep", "A column that is a feature, whatever its name.", many=True),
    "verbatim": _column("verbatim", "A column in which NA, TRUE and 1 are text.", many=True),
    "na": click.option(
        "--na", multiple=True, help="A further spelling of a missing value. May be repeated."
    ),
    "sheet": click.option("--sheet", help="The workbook's sheet, if several have data."),
    "rank": click.option(
        "--rank",
        type=click.Choice(
            ["kingdom", "phylum", "class", "order", "family", "genus", "species", "strain"]
        ),
        metavar="RANK",
        help="The rank at which to read lineages, from kingdom to strain.",
    ),
    "metadata": click.option(
        "--metadata", type=FILE, help="A sheet with more columns, joined by sample id."
    ),
    "transpose": _switch("transpose", "The file has a row per feature, as QIIME exports do."),
    "header": _switch("header", "Whether a first row of numbers names the columns."),
    "totals": _switch("totals", "Whether the last row holds totals, to leave out."),
    "decimal": click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, if numbers such as 1,234 leave it open.",
    ),
}
JSON_OPTION = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, wrap: wrap(f), decorators[::-1], command)


def file_options(*names: str) -> Decorator:
    return together(*(FILE_OPTIONS[name] for name in names))


MISSING_OPTION = click.option(
    "--missing", type=click.Choice(["fill", "error", "zero"]), help="For missing values."
)
USE_OPTIONS = together(
    click.option(
        "--version", default="production", show_default=True, help="A number or an alias."
    ),
    click.option(
        "--absent", type=click.Choice(["error", "zero"]), help="For columns that the file lacks."
    ),
    click.option(
        "--unknown", type=click.Choice(["error", "ignore"]), help="For columns new to the model."
    ),
    MISSING_OPTION,
)
SPEC_OPTIONS = together(
    click.option("--spec", metavar="JSON|FILE", help="The spec, or a file that holds it."),
    click.option("--kind", help="The spec's kind.  [default: chart]"),
    click.option(
        "--set",
        metavar="OPTION=VALUE",
        multiple=True,
        help="An option of the spec, as JSON or as a word. May be repeated.",
    ),
    click.option(
        "--type",
        metavar="COLUMN=TYPE",
        multiple=True,
        help="Read a column as a number, category, date or part. May be repeated.",
    ),
    click.option(
        "--outcome",
        type=click.Choice(["classes", "number"]),
        help="What a chart's target stands for. By default, its values tell.",
    ),
    _column("covariate", "A column that is no part of the composition.", many=True),
    MISSING_OPTION,
)


def with_spec(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options, with one spec in place of the `SPEC_OPTIONS` that the API lacks."""
    fields = options.copy()
    spec = _read_spec(fields.pop("spec"))
    spec["kind"] = fields.pop("kind") or spec.get("kind", "chart")
    for assignment in fields.pop("set"):
        name, equals, value = assignment.partition("=")
        if not equals:
            raise click.BadParameter(f"write {assignment!r} as OPTION=VALUE.", param_hint="--set")
        spec[name] = value
        with suppress(ValueError):
            spec[name] = json.loads(value)
    try:
        for assignment in fields.pop("type"):
            name, equals, kind = assignment.rpartition("=")
            if not equals or kind not in ("number", "category", "date", "part"):
                raise click.BadParameter(
                    f"write {assignment!r} as COLUMN=number, category, date or part.",
                    param_hint="--type",
                )
            spec["types"] = (spec.get("types") or {}) | {name: kind}
        if covariates := list(fields.pop("covariate")):
            spec["covariates"] = list(dict.fromkeys((spec.get("covariates") or []) + covariates))
    except TypeError:
        raise click.UsageError("In a spec, types is an object, and covariates a list.") from None
    if missing := fields.pop("missing"):
        spec["missing"] = missing
    return fields | {"spec": spec}


def _read_spec(text: str | None) -> dict[str, Any]:
    try:
        is_json = text is None or text.lstrip().startswith("{")
        spec = json.loads((text or "{}") if is_json else Path(str(text)).read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(
            f"give a JSON object, or a file that holds one ({error}).", param_hint="--spec"
        ) from None
    if not isinstance(spec, dict):
        raise click.BadParameter("the file must hold a JSON object.", param_hint="--spec")
    return spec


def remote_command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command that takes a `Connection` as its first argument."""

    def decorate(command: Callable[..., None]) -> click.Command:
        @functools.wraps(command)
        def run(url: str, key: str | None, patience: float, **options: Any) -> None:
            from chartwise_service.cli.remote.connection import Connection

            try:
                with closing(Connection(url, key, patience)) as service:
                    command(service, **options)
            except BrokenPipeError:
                raise
            except OSError as error:
                raise click.ClickException(str(error)) from error

        made = click.command(name, epilog=EXIT_CODES)(run)
        for flag, variable, default, description in (
            ("--url", "URL", "http://127.0.0.1:8000", "Where the service is."),
            ("--key", "API_KEY", None, "An API key. The variable keeps it out of process lists."),
            ("--patience", "PATIENCE", 60.0, "Seconds to wait for a busy or restarting server."),
        ):
            shown: dict[str, Any] = {"show_default": True, "show_envvar": True}
            option = click.option(
                flag, envvar=f"CHARTWISE_{variable}", default=default, help=description, **shown
            )
            option(made)
        return made

    return decorate


@contextmanager
def replacing(path: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, or a file that takes the place of `path` only once it is whole."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    elif not (path := path.resolve()).parent.is_dir():
        raise click.UsageError(f"There is no folder {str(path.parent)!r} to write to.")
    else:
        with tempfile.TemporaryDirectory(prefix=".chartwise-", dir=path.parent) as folder:
            with (draft := Path(folder, path.name)).open("wb") as file:
                yield file
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
