"""Errors that a caller can mend. Each has a stable `code`, and a message that names the cause."""

from collections.abc import Iterable
from itertools import islice


class ChartwiseError(Exception):
    """The base of every deliberate refusal."""

    code = "error"

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        if code is not None:
            self.code = code


class InvalidInput(ChartwiseError, ValueError):
    """A spec, table or option that cannot be used as given."""

    code = "invalid_input"


class UnsupportedOperation(InvalidInput):
    code = "unsupported_operation"


class InvalidArtifact(InvalidInput):
    code = "invalid_artifact"


class LimitExceeded(ChartwiseError, ValueError):
    """An input or a result that is larger than a stated limit."""

    code = "limit_exceeded"


def quoted(values: Iterable[object], most: int = 8) -> str:
    """List users' values in a message, without letting them make it long.

    >>> quoted("abc", most=2)
    "'a', 'b' and 1 more"
    """
    remaining = iter(values)
    shown = ", ".join(_shortened(repr(value)) for value in islice(remaining, most))
    hidden = sum(1 for _ in remaining)
    return f"{shown} and {hidden} more" if hidden else shown


def _shortened(text: str) -> str:
    """The end stays, as long names such as lineages differ only there.

    >>> _shortened("k__Bacteria;" + "rank;" * 20 + "g__Blautia").endswith("g__Blautia")
    True
    """
    return text if len(text) <= 80 else f"{text[:29]}…{text[-50:]}"
