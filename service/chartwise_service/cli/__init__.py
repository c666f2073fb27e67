"""The `chartwise` command. Commands import what they need as they run, so that help is instant."""

import click

from chartwise_service.cli import backups, inspection, remote, server


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="chartwise")
def main() -> None:
    """Fit, version and serve local probability models, projections and discriminants."""


for command in (*server.COMMANDS, *backups.COMMANDS, *inspection.COMMANDS, *remote.COMMANDS):
    main.add_command(command)
