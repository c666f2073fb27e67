"""Local probability models, projections and discriminants."""

from chartwise.errors import ChartwiseError, InvalidArtifact, InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise.model import Model, fit, load

__all__ = [
    "ChartwiseError",
    "InvalidArtifact",
    "InvalidInput",
    "LimitExceeded",
    "Limits",
    "Model",
    "fit",
    "load",
]
