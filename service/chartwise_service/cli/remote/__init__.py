"""Commands that call a running service."""

from chartwise_service.cli.remote import fitting, predicting, registry

COMMANDS = [*fitting.COMMANDS, *predicting.COMMANDS, *registry.COMMANDS]
