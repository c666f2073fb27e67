"""Commands that call a running service."""

from chartwise_service.cli.remote import evaluating, fitting, predicting, registry

COMMANDS = [*fitting.COMMANDS, *predicting.COMMANDS, *evaluating.COMMANDS, *registry.COMMANDS]
