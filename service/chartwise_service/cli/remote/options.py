"""The options and arguments that the commands share."""

import functools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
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
