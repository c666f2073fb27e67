"""Turning `Settings` into flags and variables, and refusals into exit messages."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import click
import msgspec
from msgspec import inspect

from chartwise_service.cli import kernels
from chartwise_service.infrastructure.runtime import freeze_gc
from chartwise_service.infrastructure.settings import Settings

STORAGE = ("data_dir", "database_url", "artifacts_url", "log_level")
_CLICK_TYPES = {inspect.IntType: int, inspect.FloatType: float, inspect.StrType: str}


def with_settings(
    names: Collection[str] = Settings.__struct_fields__,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the named settings as options, and `Settings` as its first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**options: Any) -> None:
            settings = _checked({name: options.pop(name) for name in names})
            kernels.choose_cache(settings.data_path)
            with freeze_gc():
                from chartwise import ChartwiseError
                from chartwise_service.infrastructure.logs import configure_logs

            configure_logs(settings.log_level)
            try:
                command(settings, **options)
            except (ChartwiseError, OSError) as error:
                cause = f" ({error.__cause__})" if error.__cause__ else ""
                raise click.ClickException(f"{error}{cause}") from error

        described = inspect.type_info(Settings)
        assert isinstance(described, inspect.StructType)
        for field in reversed(described.fields):
            if field.name in names:
                _option(field)(run)
        return run

    return decorate


def _option(field: inspect.Field) -> Callable[[Any], Any]:
    assert isinstance(field.type, inspect.Metadata) and field.type.extra_json_schema
    value_type = field.type.type
    if isinstance(value_type, inspect.UnionType):
        value_type = value_type.types[0]
    flag = field.name.replace("_", "-")
    click_type: Any = _CLICK_TYPES.get(type(value_type))
    if isinstance(value_type, inspect.LiteralType):
        click_type = click.Choice(value_type.values)
    return click.option(
        f"--{flag}/--no-{flag}" if isinstance(value_type, inspect.BoolType) else f"--{flag}",
        type=click_type,
        default=field.default,
        envvar=f"CHARTWISE_{field.name.upper()}",
        show_default=field.default not in (None, ""),
        show_envvar=True,
        help=field.type.extra_json_schema["description"],
    )


def _checked(values: dict[str, Any]) -> Settings:
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error).replace("`$.", "`")) from None
