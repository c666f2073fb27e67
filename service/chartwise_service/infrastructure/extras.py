"""The optional parts of an installation."""

from importlib.util import find_spec

from chartwise.errors import ChartwiseError


class MissingExtra(ChartwiseError, ImportError):
    code = "missing_extra"


def require_extra(extra: str, package: str, purpose: str) -> None:
    """Say how to install `extra`, unless the top-level `package` that it brings is there."""
    if find_spec(package) is None:
        raise MissingExtra(
            f"{purpose} needs the package {package}. To install it, run "
            f'`pip install ".[{extra}]"` in chartwise\'s source folder.'
        )
