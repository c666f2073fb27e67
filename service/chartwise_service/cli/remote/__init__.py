"""Commands that call a running service."""

from chartwise_service.cli.remote import evaluating, fitting, log, monitoring, predicting, registry

COMMANDS = [
    command
    for module in (fitting, predicting, evaluating, registry, monitoring, log)
    for command in module.COMMANDS
]
