"""Commands that back up, restore and check what the service has stored."""

from pathlib import Path

import click
from click.core import ParameterSource

from chartwise_service.cli.options import STORAGE, with_settings
from chartwise_service.infrastructure.settings import Settings

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("folder", type=_FOLDER)
@with_settings(STORAGE)
def backup(settings: Settings, folder: Path) -> None:
    """Copy the database and the artifacts into a new FOLDER. The service may go on running."""
    from chartwise_service.backup import service

    _require_one_place()
    _report(*service.back_up(settings, folder))


@click.command()
@click.argument("folder", type=_FOLDER)
@click.option("--replace", is_flag=True, help="Discard what the database holds now.")
@click.option(
    "--skip-numbers",
    type=click.IntRange(0, 1_000_000),
    default=1000,
    show_default=True,
    help="Version numbers to leave unused, if the store cannot tell which came after the backup.",
)
@click.option("--allow-damage", is_flag=True, help="Go on if some artifacts are damaged.")
@click.option("--artifacts-only", is_flag=True, help="Only put back missing or damaged artifacts.")
@with_settings(STORAGE)
def restore(
    settings: Settings,
    folder: Path,
    replace: bool,
    skip_numbers: int,
    allow_damage: bool,
    artifacts_only: bool,
) -> None:
    """Restore the backup in FOLDER, which may be from either set-up."""
    from chartwise_service.backup import service

    _require_one_place()
    if artifacts_only:
        findings = service.mend_objects(settings, folder)
    else:
        findings = service.restore(
            settings, folder, replace=replace, skip_numbers=skip_numbers, allow_damage=allow_damage
        )
    _report(*findings)


@click.command()
@with_settings(STORAGE)
def verify(settings: Settings) -> None:
    """Check the database, and that every version matches its digest and loads."""
    from chartwise_service.backup import service

    _require_one_place()
    _report(*service.verify(settings))


def _require_one_place() -> None:
    """A variable left in the shell would turn a check or a trial restore on the live service."""
    source = click.get_current_context().get_parameter_source
    if source("data_dir") is ParameterSource.COMMANDLINE:
        for name in ("database_url", "artifacts_url"):
            if source(name) is ParameterSource.ENVIRONMENT:
                raise click.UsageError(
                    f"CHARTWISE_{name.upper()} is set, and would take the place of --data-dir. "
                    "Unset it to use the folder alone. To use both, name the folder in "
                    "CHARTWISE_DATA_DIR."
                )


def _report(notes: list[str], faults: list[str]) -> None:
    click.echo("\n".join(notes))
    if faults:
        raise click.ClickException("\n".join(faults))


COMMANDS = [backup, restore, verify]
