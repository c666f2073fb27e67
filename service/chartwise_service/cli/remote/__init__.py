"""Commands that call a running service."""

from chartwise_service.cli.remote import evaluating, fitting, monitoring, predicting, registry

COMMANDS = [
    command
    for module in (fitting, predicting, evaluating, registry, monitoring)
    for command in module.COMMANDS
]
